"""How `frazil bench` runs what it finds. The repository's tests/release runs the real ones."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from frazil import toolkit

REPORTS = """
import json, os, sys
print("a table")
seen = {"flags": sys.argv[3:], "platforms": os.environ.get("JAX_PLATFORMS")}
with open(sys.argv[2], "w") as file:
    json.dump(seen, file)
"""


def bench(site, *flags, **scripts):
    (site / "frazil").mkdir()
    (site / "frazil/toolkit").symlink_to(Path(toolkit.__file__).parent)
    for name, script in scripts.items():
        (site / "frazil" / name / "_benchmarks").mkdir(parents=True)
        (site / "frazil" / name / "__init__.py").touch()
        (site / "frazil" / name / "_benchmarks/bench.py").write_text(script)
        (site / "frazil" / name / "_benchmarks/kernels.py").write_text(f"print('wide'){script}")
    command = [sys.executable, "-ES", "-m", "frazil.toolkit", "bench", *flags]
    return subprocess.run(command, cwd=site, capture_output=True, text=True)


def test_one_failure_loses_no_other_figures(tmp_path):
    flags = ["--quick", "--device", "cpu", "--json", "out.json"]
    result = bench(tmp_path, *flags, chacha="raise SystemExit(1)", tensor=REPORTS)
    assert result.returncode == 1
    assert "the benchmark of frazil.chacha failed" in result.stderr
    assert result.stdout == "== frazil.chacha\n== frazil.tensor\na table\n"
    figures = json.loads((tmp_path / "out.json").read_text())
    assert figures == {"tensor": {"flags": ["--quick"], "platforms": "cpu"}}


def test_a_wide_table_is_run_by_its_name(tmp_path):
    result = bench(tmp_path, "tensor.operations", "--json", "out.json", tensor=REPORTS)
    assert result.stdout == "== frazil.tensor.operations\nwide\na table\n"
    assert list(json.loads((tmp_path / "out.json").read_text())) == ["tensor.operations"]


@pytest.mark.parametrize(
    ("flags", "scripts", "message"),
    [
        ([], {}, "nothing to time"),
        (["fft"], {"tensor": REPORTS}, "frazil.fft is not installed"),
        (["fftw"], {"fft": REPORTS}, "no benchmark 'fftw'; choose from chacha, fft, tensor"),
        (["tensor.files"], {"fft": REPORTS}, "frazil.tensor is not installed"),
        (["tensor.files", "--quick"], {"tensor": REPORTS}, "no quick form"),
        (["--json", "a/b.json"], {"fft": REPORTS}, "the folder a does not exist"),
        (["--json", "a" * 300], {"fft": REPORTS}, "frazil bench: [Errno 36] File name too long"),
    ],
)
def test_bad_request_is_refused_before_anything_runs(tmp_path, flags, scripts, message):
    result = bench(tmp_path, *flags, **scripts)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
