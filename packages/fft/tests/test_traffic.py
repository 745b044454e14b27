"""What compiled programs send and hold, and the planner's account of it."""

import math
import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from frazil.fft import Grid, autotune, plan

COLLECTIVE = re.compile(
    r"= (.+?) (all-to-all|all-gather|all-reduce|reduce-scatter|collective-permute)(?:-start)?\("
)


def compiled(function, *args):
    return jax.jit(function).lower(*args).compile()


def collectives(function, *args):
    return Counter(name for _, name in COLLECTIVE.findall(compiled(function, *args).as_text()))


def exchanged_bytes(program):
    """The size of each all-to-all's result."""
    return [
        sum(
            int(bits) // 8 * math.prod(map(int, lengths.split(",")))
            for bits, lengths in re.findall(r"[cf](\d+)\[([\d,]+)\]", shapes)
        )
        for shapes, _ in COLLECTIVE.findall(program.as_text())
    ]


@pytest.mark.parametrize(
    ("mesh", "count", "shape"),
    [
        ("slab", 1, (32, 7, 10)),
        ("pencil/staged", 2, (32, 7, 10)),
        ("pencil", 2, (4, 8, 8)),
        ("batched-auto", 2, (4, 8, 8)),
    ],
    ids=str,
)
def test_transforms_only_transpose(make_grid, mesh, count, shape):
    grid = make_grid(shape, mesh, pad=shape[1] == 7)
    x = grid.put(np.ones((2, *grid.shape)))

    def smooth(x):
        kx, ky, kz = grid.wavenumbers(real=True)
        return grid.filter(x, jnp.exp(-(kx**2) - ky**2 - kz**2))

    assert collectives(grid.fft, x) == {"all-to-all": count}
    assert collectives(grid.irfft, grid.rfft(x)) == {"all-to-all": count}
    assert collectives(lambda x: grid.transpose(x, 2, 0), x) == {"all-to-all": count}
    assert collectives(smooth, x) == {"all-to-all": 2 * count}
    gradient = jax.grad(lambda x: jnp.sum(grid.solve_poisson(x) ** 2))
    assert collectives(gradient, x) == {"all-to-all": 4 * count}


@pytest.mark.parametrize(
    ("mesh", "shape", "pad", "count"),
    [("pencil", (8, 8, 6), False, 6), ("slab-auto/staged", (13, 7, 10), True, 3)],
    ids=str,
)
def test_chunks_cut_each_exchange_and_change_no_value(
    make_grid, noise, close, mesh, shape, pad, count
):
    grid, x = make_grid(shape, mesh, pad=pad, chunks=3), noise((2, *shape))
    field, alone = grid.put(x), Grid(shape)

    def gradient(grid, x):
        return jax.grad(lambda x: jnp.sum(grid.solve_poisson(x) ** 2))(x)

    assert collectives(grid.rfft, field) == {"all-to-all": count}
    assert collectives(grid.solve_poisson, field) == {"all-to-all": 2 * count}
    close(grid.rfft(field), np.fft.rfftn(x, axes=(1, 2, 3)))
    close(grid.irfft(grid.rfft(field)), x)
    close(jax.jit(gradient, static_argnums=0)(grid, field), gradient(alone, x), slack=10)


@pytest.mark.parametrize("mesh", ["pencil", "pencil-auto"])
def test_a_spectrum_that_goes_back_does_not_slow_filters(make_grid, mesh):
    grid = make_grid((4, 4 if mesh == "pencil" else 6, 8), mesh)
    x = grid.put(np.ones(grid.shape))
    assert grid.rfft(x).sharding.is_equivalent_to(grid.sharding, 3)
    assert collectives(grid.rfft, x) == {"all-to-all": 4}
    assert collectives(grid.solve_poisson, x) == {"all-to-all": 4}
    on_host = np.ones(grid.rfft(x).shape)
    assert collectives(lambda x: grid.filter(x, on_host), x) == {"all-to-all": 4}
    assert collectives(grid.filter, x, grid.rfft(x)) == {"all-to-all": 6}


def test_solvers_only_transpose(make_grid):
    grid, walls, free = (
        make_grid((4, 8, 6), "pencil-auto", boundary=kind)
        for kind in ("periodic", "neumann", "free")
    )
    x, odd = grid.put(np.ones(grid.shape)), make_grid((4, 8, 5), "pencil-auto")
    assert collectives(odd.dct, odd.put(np.ones(odd.shape))) == {"all-to-all": 2}
    assert collectives(lambda x: grid.fft(x, axes=0), x) == {"all-to-all": 2}
    assert not collectives(lambda x: grid.rfft(x, axes=2), x)
    finer = make_grid((6, 12, 9), "pencil-auto")
    for run in (
        walls.solve_poisson,
        free.solve_poisson,
        grid.gradient,
        lambda x: grid.resample(x, finer),
    ):
        assert collectives(run, x) == {"all-to-all": 4}
    assert set(collectives(grid.power_spectrum, x)) == {"all-to-all", "all-reduce"}


def test_free_space_sends_no_zeros(make_grid):
    grids = (make_grid((8, 8, 7), "pencil", boundary=kind) for kind in ("periodic", "free"))
    x = np.ones((8, 8, 7))
    periodic, free = (sum(exchanged_bytes(compiled(g.solve_poisson, g.put(x)))) for g in grids)
    assert free == 3 * periodic  # The whole doubled box would be 8 times as much.


@pytest.mark.parametrize(("mesh", "axes"), [("slab-y", 1), ("pencil", 2), ("pencil-auto", 2)])
def test_halos_take_two_permutes_an_axis(make_grid, mesh, axes):
    grid = make_grid((8, 8, 4), mesh)
    x = grid.put(np.ones(grid.shape))
    y = grid.add_halos(x, 1)
    assert collectives(lambda x: grid.add_halos(x, 1), x) == {"collective-permute": 2 * axes}
    assert collectives(lambda y: grid.fold_halos(y, 1), y) == {"collective-permute": 2 * axes}
    assert not collectives(lambda y: grid.drop_halos(y, 1), y)


@pytest.mark.parametrize(
    ("shape", "dtype", "pad", "count"),
    [
        ((32, 48, 64), "float32", False, 4),
        ((24, 20, 18), "float32", False, 3),
        ((21, 30, 17), "complex128", True, 4),
        ((48, 70), "float64", False, 1),
    ],
)
def test_the_plan_matches_compiled_programs(shape, dtype, pad, count):
    entries = plan(shape, dtype, 8, pad=pad)
    assert len(entries) == count
    for entry in entries:
        mesh = Mesh(np.reshape(jax.devices("cpu"), entry.processes), ("x", "y"))
        grid = Grid(shape, NamedSharding(mesh, P(*"xy"[: len(shape) - 1])), pad=pad)
        transform = grid.rfft if np.dtype(dtype).kind == "f" else grid.fft
        program = compiled(transform, grid.put(np.ones(shape, dtype)))
        memory, sizes = program.memory_analysis(), exchanged_bytes(program)
        peers = [n for n in reversed(entry.processes) if n > 1]
        spectrum = program.output_shardings
        if entry.processes[0] > 1 and spectrum.is_equivalent_to(grid.sharding, len(shape)):
            peers += peers[::-1]
        elif entry.processes[1] > 1 and spectrum.shard_shape((8, 8, 8)) == (8, 1, 8):
            peers = [peers[0], 8]
        assert entry.all_to_alls == len(sizes)
        assert entry.sent_bytes == sum(s - s // n for s, n in zip(sizes, peers, strict=True))
        assert entry.field_bytes == memory.argument_size_in_bytes
        assert entry.spectrum_bytes == memory.output_size_in_bytes
        # The CPU's all-to-all also keeps a small table of its pieces.
        assert entry.scratch_bytes / 4 < memory.temp_size_in_bytes <= entry.scratch_bytes + 1024


def test_exchanges_are_flat(make_grid):
    # XLA's CPU compiler can take minutes over the copies around one with more axes.
    grid = make_grid((8, 8, 8), "pencil")
    text = jax.jit(grid.rfft).lower(grid.put(np.ones(grid.shape))).as_text()
    shapes = re.findall(r"all_to_all.*-> tensor<([\dx]+)xcomplex", text)
    assert [shape.count("x") for shape in shapes] == [1, 1]


def test_a_real_transform_moves_about_half(make_grid):
    grid = make_grid((16, 16, 256), "pencil")
    x = grid.put(np.ones(grid.shape, np.float32))
    real, full = (sum(exchanged_bytes(compiled(f, x))) for f in (grid.rfft, grid.fft))
    assert 0.5 < real / full < 0.52


def test_the_documented_plan():
    entries = {entry.processes: entry for entry in plan((4096,) * 3, "float32", 256, pad=True)}
    assert next(iter(entries)) == (256, 1)
    assert entries[32, 8].field_bytes == 2**30
    assert entries[32, 8].sent_bytes == 8 * 128 * 512 * 257 * 7 + 8 * 128 * 128 * 257 * 31


def test_autotune_returns_the_fastest_grid_that_fits(noise, close):
    shape, devices = (8, 8, 8), jax.devices("cpu")[:4]
    entries = plan(shape, "float64", 4)
    limit = sorted(entry.memory_bytes for entry in entries)[1]
    grid, seconds = autotune(shape, "float64", devices, memory_limit=limit, repeats=1)
    assert set(seconds) == {(4, 1), (2, 2)}
    assert seconds[grid.sharding.mesh.devices.shape] == min(seconds.values()) > 0
    x = noise(shape)
    close(grid.rfft(grid.put(x)), np.fft.rfftn(x))
