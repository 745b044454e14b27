import os
from dataclasses import replace

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from frazil.fft import Grid
from frazil.fft._backend import Backend

# The tests that start other processes share the GPU with them.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Nearly all the time goes into compiling tiny programs for the CPU.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

TOLERANCE = {np.dtype("float32"): 1e-6, np.dtype("float64"): 1e-14}

# name: (mesh shape, spec, axis types)
EXPLICIT, AUTO = AxisType.Explicit, AxisType.Auto
MESHES = {
    "pencil": ({"x": 2, "y": 4}, P("x", "y"), (EXPLICIT,) * 2),
    "pencil-auto": ({"x": 2, "y": 2}, P("x", "y"), (AUTO,) * 2),
    "swapped": ({"x": 3, "y": 2}, P("y", "x"), (EXPLICIT,) * 2),
    "mixed": ({"x": 2, "y": 2}, P("x", "y"), (EXPLICIT, AUTO)),
    "slab": ({"x": 4}, P("x"), (EXPLICIT,)),
    "slab-auto": ({"x": 3}, P("x"), (AUTO,)),
    "slab-y": ({"x": 1, "y": 4}, P("x", "y"), (EXPLICIT,) * 2),
    "joined": ({"x": 2, "y": 2}, P(("x", "y")), (EXPLICIT,) * 2),
    "batch": ({"b": 2, "x": 1}, P("x"), (EXPLICIT,) * 2),
    "batched": ({"b": 2, "x": 2, "y": 2}, P("x", "y"), (EXPLICIT,) * 3),
    "batched-auto": ({"b": 2, "x": 2, "y": 2}, P("x", "y"), (AUTO,) * 3),
}


@pytest.fixture(scope="session")
def gpu():
    try:
        Grid((4, 4), backend="cufft")
    except RuntimeError as error:
        (pytest.fail if os.environ.get("FRAZIL_REQUIRE_GPU") == "1" else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def sharding():
    """A sharding over CPU devices, by its name in MESHES; "single" is None."""

    def make(name):
        if name == "single":
            return None
        sizes, spec, types = MESHES[name]
        shape = tuple(sizes.values())
        devices = np.array(jax.devices("cpu")[: np.prod(shape)]).reshape(shape)
        return NamedSharding(Mesh(devices, tuple(sizes), axis_types=types), spec)

    return make


@pytest.fixture(scope="session")
def make_grid(sharding):
    """A grid on a named mesh. "/staged" after the name cuts its work into the stages that a GPU
    would use, wherever they then run; "/xla" into those of the other accelerators."""

    def make(shape, mesh="single", **options):
        name, _, staged = mesh.partition("/")
        grid = Grid(shape, sharding(name), **options)
        if staged:
            grid._layout = replace(
                grid._layout, backend=Backend("xla" if staged == "xla" else "cufft")
            )
        return grid

    return make


@pytest.fixture
def noise():
    random = np.random.default_rng(7)

    def draw(shape, dtype=np.float64):
        values = random.standard_normal(shape)
        if np.dtype(dtype).kind == "c":
            values = values + 1j * random.standard_normal(shape)
        return np.asarray(values).astype(dtype)

    return draw


@pytest.fixture(scope="session")
def close():
    """Asserts a relative L2 error. Whatever `actual` has beyond `expected` must be zeros."""

    def check(actual, expected, slack=1):
        actual, expected = np.asarray(actual), np.asarray(expected)
        margins = [(0, a - e) for a, e in zip(actual.shape, expected.shape, strict=True)]
        if margins:
            np.testing.assert_array_equal(actual[np.pad(np.ones(expected.shape), margins) == 0], 0)
            expected = np.pad(expected, margins)
        limit = slack * TOLERANCE[np.finfo(actual.dtype).dtype]
        assert np.linalg.norm(actual - expected) <= limit * np.linalg.norm(expected)

    return check
