"""What only a GPU can run: the stages of a mesh's ranks, large grids, and running out of memory."""

import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout

from frazil.fft import Grid
from frazil.fft._stage import Side, Stage

pytestmark = pytest.mark.usefixtures("gpu")


def pack(x, side, fill):
    """(outer, length, ...) as the buffer of an all-to-all."""
    margins = [(0, 0), (0, side.parts * side.block - x.shape[1])] + [(0, 0)] * (x.ndim - 2)
    x = np.pad(x, margins, constant_values=fill)
    return np.moveaxis(x.reshape(len(x), side.parts, side.block, *x.shape[2:]), 1, 0)


def cut(length, parts):
    return Side(parts, -(-length // parts))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(
    ("kind", "lengths", "inner"),
    [
        ("complex", (35,), (3, 5)),
        ("complex", (1100,), (1000,)),
        ("complex", (10, 9), ()),
        ("to_half", (21,), ()),
        ("to_half", (4096,), ()),
        ("to_half", (7, 12), ()),
    ],
    ids=str,
)
def test_a_rank_s_cufft_stage_and_its_transpose(noise, close, kind, lengths, inner, dtype):
    real, axes = kind == "to_half", tuple(range(1, 1 + len(lengths)))
    x = noise((3, *lengths, *inner), np.finfo(dtype).dtype if real else dtype)
    modes = (np.fft.rfftn if real else np.fft.fftn)(x.astype(float if real else complex), axes=axes)
    source, target = cut(lengths[0], 1 if real else 4), cut(modes.shape[1], 3)
    stage = Stage(kind, lengths, -1, source, target, "cufft", scale=0.5)
    close(stage(jnp.asarray(pack(x, source, np.nan))), pack(0.5 * modes, target, 0))

    y = noise(modes.shape, dtype)
    whole = np.fft.fftn(y.astype(complex), lengths, axes)
    back = stage.transposed()(jnp.asarray(pack(y, target, np.nan)))
    close(back, pack(0.5 * (whole.real if real else whole), source, 0))


@pytest.mark.parametrize("backend", ["cufft", "xla"])
@pytest.mark.parametrize(
    "shape", [(128, 128, 128), (100, 90, 250), (2048, 4096), (3, 8192), (66, 26, 34)]
)
def test_larger_grids_with_spectra_that_are_not_hermitian(noise, close, backend, shape):
    grid = Grid(shape, backend=backend)
    x = noise(shape, np.float32)
    spectrum, axes = np.fft.rfftn(x.astype(float)), range(len(shape))
    m = noise(spectrum.shape, np.complex64)
    close(grid.rfft(x), spectrum)
    close(grid.irfft(m), np.fft.irfftn(m.astype(complex), shape, axes))
    close(grid.filter(x, m), np.fft.irfftn(spectrum * m, shape, axes))


@pytest.mark.parametrize("shape", [(32, 64, 64), (11, 13, 22)])
def test_operands_survive_and_may_have_any_layout(noise, close, shape):
    grid, x = Grid(shape), noise(shape, np.complex64)
    device = jnp.asarray(x)
    turned = jax.device_put(x, Format(Layout((2, 0, 1)), device.sharding))
    for operand in (device, turned):
        close(grid.fft(operand), np.fft.fftn(x.astype(complex)))
        np.testing.assert_array_equal(operand, x)
    half = grid.rfft(x.real)
    before = np.array(half)
    close(grid.irfft(half), x.real)
    np.testing.assert_array_equal(half, before)


def test_plans_may_be_evicted_while_their_work_is_queued(noise, close):
    fields = [noise((2, n), np.complex64) for n in range(11, 781, 11)]  # The cache holds 64.
    spectra = jax.jit(lambda fields: [Grid(x.shape).fft(x) for x in fields])(fields)
    for x, spectrum in zip(fields, spectra, strict=True):
        close(spectrum, np.fft.fftn(x.astype(complex)), slack=3)


def test_kernels_may_be_evicted_while_queued_but_not_from_a_graph(noise, close):
    grid, x = Grid((6, 10)), noise((300, 6, 10), np.complex64)
    spectra, sizes = np.fft.fft2(x.astype(complex)), range(1, 141)  # The cache holds 128.
    graph = {"xla_gpu_graph_min_graph_size": 1}
    twice = jax.jit(lambda x: grid.ifft(grid.fft(x)), compiler_options=graph)
    field = jnp.asarray(x)
    for options, extra in [({"xla_gpu_enable_command_buffer": ""}, 0), (graph, 140)]:
        for _ in range(3):
            close(twice(field), x)
        many = jax.jit(lambda xs: [grid.fft(x) for x in xs], compiler_options=options)(
            [x[: n + extra] for n in sizes]
        )
        for spectrum in many:
            close(spectrum, spectra[: len(spectrum)])
    close(twice(field), x)


@pytest.mark.parametrize("shape", [(22, 26), (64, 30), (200, 240, 250)], ids=str)
def test_kernels_run_within_cuda_graphs_and_cufft_between_them(noise, close, shape):
    grid, x = Grid(shape), noise(shape, np.float32)
    loop = jax.jit(
        lambda x: jax.lax.fori_loop(0, 4, lambda _, x: grid.irfft(2 * grid.rfft(x + 1)), x),
        compiler_options={"xla_gpu_graph_min_graph_size": 1},
    )
    for shift in range(3):
        close(loop(x + shift), 16 * (x + shift) + 30, slack=3)


@pytest.mark.parametrize("shape", [(200, 240, 250), (4200, 3000)], ids=str)
def test_passes_that_meet_in_l2_give_the_same_bits_each_time(noise, close, shape):
    grid, x = Grid(shape), jnp.asarray(noise(shape, np.float32))
    spectrum = np.asarray(jnp.fft.rfftn(x.astype(float)))
    close(grid.rfft(x), spectrum)
    m = jnp.ones(spectrum.shape[-1], np.float32)
    first = grid.filter(x, m)
    close(first, x)
    for _ in range(20):
        grid.filter(2 * x, m)  # Leaves other values wherever a block could read too early.
        assert jnp.array_equal(grid.filter(x, m), first)


UNDER_A_CAP = """
import jax, numpy as np, scipy.fft
from frazil.fft import Grid, _kernels, _native

jax.config.update("jax_enable_x64", True)
for shape, dtype in [((1024, 2, 64), "f4"), ((2048, 16384), "f4"), ((1000, 6000), "f8")]:
    x = np.random.default_rng(0).standard_normal(shape, dtype)
    words = _kernels.Transform("to_half", shape, -1, 1).encode(x[None, None], x[None, None], None)
    found, expected = np.asarray(Grid(shape).rfft(x)), scipy.fft.rfftn(x.astype(float))
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected) / np.finfo(dtype).eps
    print(max(launch.shared_bytes for launch in _native.plan_kernels(words).launches), error)
"""


def test_kernels_fit_the_shared_memory_of_sm_75():
    cap = {"FRAZIL_FFT_SHARED_BYTES": "65536"}
    output = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP], env=os.environ | cap)
    shared_bytes, errors = np.array(output.split(), float).reshape(3, 2).T
    assert shared_bytes.max() <= 65536
    assert errors.max() < 8


def test_a_donated_field_becomes_the_solution():
    x = jax.ShapeDtypeStruct((512,) * 3, np.float32)
    solve = jax.jit(Grid(x.shape).solve_poisson, donate_argnums=0)
    memory = solve.lower(x).compile().memory_analysis()
    assert memory.alias_size_in_bytes == memory.argument_size_in_bytes
    assert memory.temp_size_in_bytes <= 1.1 * memory.argument_size_in_bytes


def test_a_solve_needs_one_spectrum_of_scratch():
    x = jax.ShapeDtypeStruct((512,) * 3, np.float32)
    memory = jax.jit(Grid(x.shape).solve_poisson).lower(x).compile().memory_analysis()
    assert memory.temp_size_in_bytes <= 1.1 * memory.argument_size_in_bytes


@pytest.mark.parametrize(
    ("batch", "shape"), [((), (1296,) * 3), ((3,), (900,) * 3), ((), (1536, 1536, 1024))], ids=str
)
def test_beyond_two_billion_cells(batch, shape):
    if os.environ.get("FRAZIL_LARGE_TESTS") != "1":
        pytest.skip("needs most of an 80 GB GPU; set FRAZIL_LARGE_TESTS=1")
    grid = Grid(shape)

    @jax.jit
    def errors(one):
        # A constant and a spike in the very last cell, whose spectrum has unit modulus.
        x = jnp.full(batch + shape, one).at[..., -1, -1, -1].add(1000)
        spectrum = grid.rfft(x)
        corner = jnp.abs(spectrum[..., -1, -1, -2]) / 1000
        y = grid.irfft(spectrum).at[..., -1, -1, -1].add(-1000)
        return jnp.abs(y - 1).max(), jnp.abs(corner - 1).max()

    round_trip, modulus = errors(np.float32(1))
    assert round_trip < 1e-3
    assert modulus < 1e-3


NO_ROOM = """
import jax, numpy as np
from frazil.fft import Grid

grid = Grid((2, 15_485_863))
try:
    grid.fft(grid.put(np.ones(grid.shape, np.complex64))).block_until_ready()
except jax.errors.JaxRuntimeError as error:
    print(error)
print("then", Grid((6, 6)).rfft(np.ones((6, 6)))[0, 0].real)
"""


def test_a_plan_that_does_not_fit_raises():
    # Input and output take 0.5 GB, and a long prime length needs several times that to work in.
    share = 0.75 * 0.7e9 / jax.devices()[0].memory_stats()["bytes_limit"]
    limits = {"XLA_PYTHON_CLIENT_MEM_FRACTION": str(share), "XLA_PYTHON_CLIENT_PREALLOCATE": "true"}
    output = subprocess.check_output(
        [sys.executable, "-c", NO_ROOM], env=os.environ | limits, text=True
    )
    assert re.search(r"frazil\.fft: cuFFT transform of 15485863: .*memory", output)
    assert "then 36.0" in output
