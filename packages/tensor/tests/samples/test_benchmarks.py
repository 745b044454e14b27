"""The benchmark still runs, and its verdicts follow from its measurements."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import report

    return report


def test_jit_and_eager_agree_on_miniature_models(tmp_path):
    options = "gpt2", "generate", "--miniature", "--seconds", "0.01", "--sides", "jit", "eager"
    command = [sys.executable, BENCHMARKS / "bench.py", *options, "--json", tmp_path / "out.json"]
    subprocess.run(command, check=True, timeout=120)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    losses = results["gpt2"]["frazil jit"]["values"]
    assert losses[-1] < losses[0]
    assert results["gpt2"]["frazil eager"]["values"] == pytest.approx(losses, rel=1e-5)


def test_the_faster_of_pytorchs_modes_counts(report):
    times = {"frazil jit": 10, "torch compile": 13, "torch reduce-overhead": 10.5}
    runs = {run: {"ms": ms, "first_s": [3]} for run, ms in times.items()}
    speed, start = report.rows({"gpt2": runs})
    assert speed.title.endswith("reduce-overhead")
    assert (speed.figure, speed.verdict()) == (1.05, "MISSED")
    assert (start.figure, start.verdict()) == (3, "met")


@pytest.mark.parametrize(
    ("ours", "agrees"), [([11, 10.81], True), ([11, 11], False), ([11, float("nan")], False)]
)
def test_a_model_that_does_not_learn_disagrees(report, ours, agrees):
    runs = {"frazil jit": {"values": ours}, "torch eager": {"values": [11, 10.8]}}
    assert (not list(report.disagreements({"gpt2": runs}))) == agrees


def test_the_model_of_scaling_hides_transfers_only_behind_the_backward_pass(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import scaling_model as model

    monkeypatch.setattr(model, "LATENCIES", (0, 0))
    step, rate = model.Step(1.0, 64 * 10**6, 32 * 10**6), 1e9 / model.REACHED
    # A ring of 64 sends 126 MB, and 63 MB for the last bucket.
    assert model.estimate(step, 64, rate) == pytest.approx((1.063, 1.126), abs=1e-4)
    assert model.estimate(step, 64, rate / 100) == pytest.approx((13.0, 13.6), abs=1e-4)
