import os
import sys
from pathlib import Path

import jax
import pytest

from frazil import chacha
from frazil.chacha import _native

sys.path.insert(0, str(Path(__file__).parent))  # For chacha_model.

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def key():
    return chacha.key(bytes(range(32)))


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def strict():
    """For our own code. Peers, and some of jax.random, promote freely."""
    with jax.numpy_dtype_promotion("strict"):
        yield


@pytest.fixture
def gpu():
    if jax.default_backend() != "gpu":
        stop = pytest.fail if os.environ.get("FRAZIL_REQUIRE_GPU") == "1" else pytest.skip
        stop("JAX sees no GPU")
    return jax.devices()[0]


@pytest.fixture
def cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture(params=[*_native.available_simd(), "gpu"])
def backend(request):
    """Runs a test on each set of kernels."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
        yield "gpu"
        return
    request.getfixturevalue("cpu")
    before = _native.simd()
    _native.set_simd(request.param)
    yield request.param
    _native.set_simd(before)
