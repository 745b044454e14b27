import os

import numpy as np
import pytest
from softplus import _native
from softplus._common import loader

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Three libraries share the GPU.


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Without a GPU the second case skips. In gpuCheck it fails."""
    if request.param == "cuda" and (problem := loader.gpu_problem(_native)):
        (pytest.fail if os.environ.get("FRAZIL_REQUIRE_GPU") == "1" else pytest.skip)(problem.cause)
    return request.param


@pytest.fixture(params=[(), (0, 3), (37, 29)], ids=str)
def x(request):
    return np.random.default_rng(0).normal(0, 30, request.param).astype(np.float32)


@pytest.fixture
def check(x):
    """Compares softplus(x), and its derivative if given, with NumPy's in double precision."""

    def compare(value, slope=None):
        wide = x.astype(np.float64)
        expected = np.logaddexp(wide, 0)
        assert np.shape(value) == x.shape
        np.testing.assert_allclose(value, expected, rtol=1e-5, atol=1e-30)
        if slope is not None:
            np.testing.assert_allclose(slope, np.exp(wide - expected), rtol=1e-5, atol=1e-6)

    return compare
