"""Each message gives what was expected and what was received."""

import importlib.util
import pickle
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from frazil.fft import Grid, _native, autotune, compat, plan
from frazil.fft._common import loader

X = np.ones((8, 8, 6))


def on(grid, *spec):
    return NamedSharding(grid.sharding.mesh, P(*spec))


CASES = [
    (lambda g: Grid((8,)), "2 or 3 axes", "(8,)"),
    (lambda g: Grid(8), "2 or 3 axes", "8"),
    (lambda g: Grid((8, 0)), "from 1", "0"),
    (lambda g: Grid((8, 2.5)), "an integer", "2.5"),
    (lambda g: Grid((2**30,) * 3), "2^56", "(1073741824,"),
    (lambda g: Grid((8, 8), spacing=(1, 2, 3)), "one spacing or 2", "(1, 2, 3)"),
    (lambda g: Grid((8, 8), spacing=float("nan")), "positive", "nan"),
    (lambda g: Grid((8, 8), spacing="1"), "positive", "'1'"),
    (lambda g: Grid((8, 8), backend="fftw"), "'cufft'", "'fftw'"),
    (lambda g: Grid((8, 8), communication="mpi"), "'nccl'", "'mpi'"),
    (lambda g: Grid((8, 8), chunks=0), "chunks", "0"),
    (lambda g: Grid((8, 8), backend="cudecomp", chunks=2), "chunks=1", "2"),
    (lambda g: Grid((8, 8), P("x")), "NamedSharding", "('x',)"),
    (lambda g: Grid((8, 8), g.sharding), "first 1", "('x', 'y'"),
    (lambda g: Grid(X.shape, on(g, "x", None, "y")), "first 2", "('x', None, 'y')"),
    (lambda g: Grid(X.shape, on(g, ("y", "x"))), "('x', 'y')", "('y', 'x')"),
    (lambda g: g.put(X[:7]), "(8, 8, 6)", "(7, 8, 6)"),
    (lambda g: g.put(lambda index: X), "(4, 2, 6)", "(8, 8, 6)"),
    (lambda g: g.put(lambda i: X[i].astype("f4" if i[0].start else "f8")), "float64", "float32"),
    (lambda g: g.crop(X[0]), "(8, 8, 6)", "(8, 6)"),
    (lambda g: Grid((8, 8, 4), g.sharding, pad=True).crop(X[..., :4]), "real=True", "None"),
    (lambda g: g.fft(X[0]), "(8, 8, 6)", "(8, 6)"),
    (lambda g: g.fft("field.npy"), "numbers", "str"),
    (lambda g: g.put(X.astype(np.longdouble)), "double precision", "float128"),
    (lambda g: Grid(X.shape, g.sharding, pad=True).ifft(X), "(8, 8, 8)", "(8, 8, 6)"),
    (lambda g: g.irfft(X), "(8, 8, 4)", "(8, 8, 6)"),
    (lambda g: g.rfft(X + 0j), "float64", "complex128"),
    (lambda g: g.fft(X.astype(jnp.bfloat16)), "float32", "bfloat16"),
    (lambda g: g.solve_poisson(X + 0j), "float64", "complex128"),
    (lambda g: g.fft(X, norm="unit"), "'ortho'", "'unit'"),
    (lambda g: g.filter(X, X), "(8, 8, 4)", "(8, 8, 6)"),
    (lambda g: g.filter(np.ones((2, 8, 8, 6)), np.ones((3, 1, 1, 1))), "(2, 8,", "(3, 1, 1, 1)"),
    (lambda g: g.filter(X, np.exp), "numbers", "ufunc"),
    (lambda g: g.fft(jax.device_put(X, on(g, "y", "x"))), "('x', 'y', None)", "('y', 'x'"),
    (lambda g: jax.jit(g.fft)(jax.device_put(X, on(g, "y"))), "('x', 'y', None)", "('y',"),
    (lambda g: Grid(X.shape).fft(g.put(X)), "(None, None, None)", "without a sharding"),
    (lambda g: g.fft(X, axes=(1, 3)), "from -3 to 2", "3"),
    (lambda g: g.dct(X, axes=(2, -1)), "each once", "(2, -1)"),
    (lambda g: g.rfft(X, axes=()), "at least one axis", "()"),
    (lambda g: g.irfft(X, axes=0), "(5, 8, 6)", "(8, 8, 6)"),
    (lambda g: g.dst(X, "ortho"), "type to be an integer from 1 to 4", "'ortho'"),
    (lambda g: Grid((1, 2)).idct([[1, 2]], 1), "at least 2 cells", "(1, 2)"),
    (lambda g: Grid((8, 8), boundary="wall"), "'dirichlet'", "'wall'"),
    (lambda g: Grid((8, 8), boundary=["free", "neumann"]), "every axis", "['free', 'neumann']"),
    (lambda g: g.solve_helmholtz(X, [1.0, 2.0]), "one real number", "float64[2]"),
    (lambda g: g.solve_helmholtz(X, 1j), "one real number", "complex128"),
    (lambda g: g.solve_helmholtz(X, np.nan), "finite", "nan"),
    (lambda g: Grid(X.shape, boundary="free").solve_helmholtz(X, -1), "at least 0", "-1"),
    (lambda g: Grid(X.shape, boundary="free").gradient(X), "periodic or walled", "'free'"),
    (lambda g: g.resample(X, (12, 12, 9)), "a target Grid", "(12, 12, 9)"),
    (lambda g: g.resample(X, Grid((12, 12, 9))), "sharding", "Grid((12, 12, 9), None"),
    (lambda g: g.power_spectrum(X, X[None]), "(8, 8, 6)", "(1, 8, 8, 6)"),
    (lambda g: g.power_spectrum(X, bins=[2, 1]), "rising", "[2, 1]"),
    (lambda g: g.power_spectrum(X, bins=10**9), "from 1 to 65536", "1000000000"),
    (lambda g: g.filter(X + 0j, X[..., :4]), "spectrum (8, 8, 6)", "(8, 8, 4)"),
    (lambda g: g.transpose(X, 2, 3), "from -3 to 2", "3"),
    (lambda g: g.add_halos(X, 3), "at most 2 on axis 1", "3"),
    (lambda g: g.add_halos(X, -1), "at least 0", "-1"),
    (lambda g: g.add_halos(X, (1, 1)), "one width or 3", "(1, 1)"),
    (lambda g: g.add_halos(X, 1, "no"), "True or False", "'no'"),
    (lambda g: Grid((7, 8, 6), g.sharding), "2 x 4", "(7, 8, 6). Use 6 or 8 cells on axis 0, or"),
    (lambda g: Grid((8, 6, 6), g.sharding), "2 x 4", "mesh of 4 x 2 or 8 x 1, or pass pad=True"),
    (lambda g: Grid((8, 8), pad="yes"), "True or False", "'yes'"),
    (lambda g: plan((7, 9, 6), "float32", 4), "2 x 2", "a mesh of 1 x 3, or pass pad=True"),
    (lambda g: plan((1021, 2**30 - 35, 2), "float32", 2**20), "1024 x 1024", "mesh of 1021 x 1,"),
    (lambda g: autotune((7, 9, 6), "float32", jax.devices("cpu")), "4 x 2", "pad=True"),
    (lambda g: g.fold_halos(X, 1), "(12, 16, 8)", "(8, 8, 6)"),
    (lambda g: plan(X.shape, "int32", 4), "float32", "'int32'"),
    (lambda g: plan(X.shape, "float32", 10**12), "to 1048576", "1000000000000"),
    (lambda g: autotune(X.shape, "float32", 4), "list of devices", "4"),
    (lambda g: autotune(X.shape, "float32", memory_limit=5), "at least", "5"),
    (lambda g: autotune(X.shape, "float32", memory_limit="1G"), "bytes", "'1G'"),
    (lambda g: autotune(X.shape, "float32", []), "list of devices", "[]"),
    (lambda g: autotune(X.shape, "float32", jax.devices()[:1] * 2), "each once", "["),
    (lambda g: autotune(X.shape, "float32", axis_type="auto"), "AxisType", "'auto'"),
    (lambda g: compat.pfft3d(g.put(X)), "(8, 8, 8)", "(8, 8, 6)"),
    (lambda g: compat.halo_exchange(g.put(X), (1, 1)), "at most 0 on axis 1", "1"),
    (lambda g: compat.get_fft_output_sharding(None), "NamedSharding", "None"),
    (lambda g: compat.get_output_specs("fft", P("x")), "FftType.FFT", "'fft'"),
    (
        lambda g: compat.get_output_specs(jax.lax.FftType.FFT, P(None, None, "x")),
        "first two",
        "'x'",
    ),
    (lambda g: compat.fftfreq3d(X), "complex", "float64"),
]


@pytest.mark.parametrize(("call", "expected", "received"), CASES)
def test_message(make_grid, call, expected, received):
    pattern = rf"^\w+: .*expected .*{re.escape(expected)}.* got .*{re.escape(received)}"
    with pytest.raises(ValueError, match=pattern):
        call(make_grid(X.shape, "pencil"))


@pytest.mark.parametrize("mesh", ["single", "pencil"])
def test_integers_never_wrap(make_grid, mesh):
    grid, counts = make_grid(X.shape, mesh), np.full(X.shape, -(2**31))
    with jax.enable_x64(False):
        assert np.asarray(grid.fft(counts, "forward"))[0, 0, 0] == pytest.approx(-(2**31))
        for call in (grid.put, grid.fft, lambda big: grid.filter(X, big[..., :1])):
            for big in (counts - 1, -counts, np.full(X.shape, 2**32, np.uint64)):
                with pytest.raises(ValueError, match=rf"fit u?int32.* got {big.max()}"):
                    call(big)


def test_precision_follows_the_setting_at_each_call():
    grid, counts = Grid(X.shape), np.ones(X.shape, np.int32)
    for x64, dtype in [(True, np.complex128), (False, np.complex64), (True, np.complex128)]:
        with jax.enable_x64(x64):
            assert grid.fft(counts).dtype == dtype


def test_a_field_from_another_mesh(make_grid):
    field = make_grid(X.shape, "slab").put(X)
    with pytest.raises(ValueError, match=r"'y': 2.*got.*'x': 4"):
        make_grid(X.shape, "pencil-auto").fft(field)


def test_cufft_is_never_replaced_silently(sharding):
    reason = "cannot use a GPU" if loader.gpu_problem(_native) else "expected CUDA devices"
    with pytest.raises(RuntimeError, match=reason):
        Grid(X.shape, sharding("pencil"), backend="cufft")
    assert Grid(X.shape, sharding("pencil")).backend == "xla"


def test_a_build_without_cudecomp_says_how_to_get_it():
    if importlib.util.find_spec("frazil.fft._libcudecomp"):
        pytest.skip("built with CUDECOMP_ROOT")
    with pytest.raises(RuntimeError, match="CUDECOMP_ROOT"):
        Grid(X.shape, backend="cudecomp")


def test_equal_grids_share_compiled_code(sharding):
    grid = Grid(X.shape, sharding("slab"))
    assert {grid: 1}[Grid(list(X.shape), on(grid, "x", None), spacing=[1, 1, 1])] == 1
    for other in ({"spacing": 2}, {"pad": True}, {"boundary": "neumann"}):
        assert grid != Grid(X.shape, sharding("slab"), **other)


def test_a_pickled_grid_works_in_a_new_process():
    grid = Grid((2, 3), spacing=0.5, boundary="free", pad=True, backend="xla")
    unused = pickle.dumps(grid)
    grid.rfft(np.ones(grid.shape))
    assert pickle.dumps(grid) == unused
    assert pickle.loads(unused) == grid
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).fft([[1, 1, 1]] * 2)[0, 0])"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(grid))
    assert complex(printed.decode()) == 6
