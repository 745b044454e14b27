import os
import re
import subprocess
import sys

import pytest


def demo(folder, *flags, **environment):
    return subprocess.run(
        [sys.executable, "-m", "frazil.toolkit", "demo", *flags],
        cwd=folder,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )


def test_network_learns_the_slope(tmp_path):
    result = demo(tmp_path, "--seed", "1", "--steps", "150", "--output", "a picture.png")
    assert result.returncode == 0, result.stderr
    on_gpu = "cuda:0" in result.stdout
    assert on_gpu or os.environ.get("FRAZIL_REQUIRE_GPU") != "1"
    for package in ("frazil.chacha", "frazil.fft", "frazil.tensor"):
        assert re.search(rf"{package} +(cpu|cuda:0) .*/s", result.stdout)
    error, guess = map(float, re.search(r"error: ([\d.]+).*?([\d.]+)\)", result.stdout).groups())
    assert error < 0.4 * guess
    assert (tmp_path / "a picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "gpu"], "cannot use a GPU: "),
        (["--steps", "0"], "--steps must be at least 1, got 0"),
        (["--seed", "-1"], "--seed must be from 0"),
        (["--output", "missing/demo.png"], "the folder missing does not exist"),
        (["--output", "demo.txt"], "names no picture format"),
    ],
)
def test_bad_request_gets_a_message(tmp_path, flags, message):
    result = demo(tmp_path, *flags, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_fields_have_the_asked_slope():
    import jax
    import numpy as np

    from frazil import chacha
    from frazil.fft import Grid
    from frazil.toolkit._demo.fields import shape_fields

    size, slopes = 32, np.array([1.0, 3.5], np.float32)
    noise = chacha.normal(chacha.insecure_key(0), (2, 8, size, size, size))
    fields = jax.device_get(shape_fields(Grid((size,) * 3), noise, slopes))

    k = np.sqrt(sum(axis**2 for axis in np.meshgrid(*[np.fft.fftfreq(size)] * 3))).ravel()
    for group, slope in zip(fields, slopes, strict=True):
        power = np.mean(np.abs(np.fft.fftn(group, axes=(1, 2, 3))) ** 2, axis=0).ravel()
        fitted = np.polyfit(np.log(k[1:]), np.log(power[1:]), 1)[0]
        assert fitted == pytest.approx(-slope, abs=0.05)
