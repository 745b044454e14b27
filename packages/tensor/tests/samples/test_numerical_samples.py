import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import frazil.tensor as ft


def sample(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "samples" / f"{name}.py"))


def test_quantization_keeps_the_answers_in_a_third_of_the_bytes(device):
    pytest.importorskip("sklearn")
    full, small = sample("quantization")["compare"](device).values()
    assert small.accuracy >= max(full.accuracy - 0.01, 0.94)
    assert small.bytes < full.bytes / 3
    assert 0 < np.linalg.norm(small.logits - full.logits) < 0.02 * np.linalg.norm(full.logits)


def test_the_calculus_sample_prints_a_taylor_series(device, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["calculus.py", "--device", device])
    sample("calculus")["main"]()
    assert "-0.125, -0.066667, -0.004167]" in capsys.readouterr().out


def test_monte_carlo_finds_an_integral_and_its_derivative(device):
    estimate = ft.jit(ft.value_and_grad(sample("calculus")["bell"], has_aux=True))
    key = ft.random.key(0, device=device)
    (value, error), slope = estimate(ft.asarray(1.0, device=device), key, 100_000)
    line = math.sqrt(math.pi) * math.erf(1)
    assert abs(float(value) - line**3) < 4 * float(error) < 0.03
    assert float(slope) == pytest.approx(3 * line**2 * (line - 2 / math.e), rel=0.01)
