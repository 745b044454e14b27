"""The CUDA kernels against NumPy and SciPy: on a GPU if there is one, and compiled for the CPU.

On the CPU their source runs on emulated threads, under the plans of several GPUs. The tiny one
takes small grids by the routes that large ones take on a real GPU.
"""

import ctypes
import math
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft

from frazil.fft import Grid, _kernels, _native, _stage, _walls
from frazil.fft._backend import Backend
from frazil.fft._common import loader
from frazil.fft._fused import fused
from frazil.fft._stage import Side, Stage

# Shared memory and L2 in bytes, processors, and threads on each.
GPUS = {
    "tiny": (12288, 100_000, 2, 1024),
    "t4": (64 << 10, 4 << 20, 40, 1024),
    "h100": (227 << 10, 50 << 20, 132, 2048),
}
GUARD = 1024


class Emulator:
    """Takes the place of the FFI call. `plans` are those that it has run."""

    def __init__(self, folder, gpu, may_decline):
        self.folder, self.gpu, self.may_decline, self.plans = folder, gpu, may_decline, []

    def plan_kernels(self, words):
        program = _native.plan_kernels(words, self.gpu)
        assert program is not None or self.may_decline
        return program

    def compile_kernels(self, program):
        pass

    def build(self, program):
        text = (Path(__file__).parent / "emulated_gpu.h").read_text() + _native.library_source()
        for index, launch in enumerate(program.launches):
            source = program.source(launch).replace("frazil_fft(", f"kernel_{index}(")
            text += f"""namespace launch_{index} {{ {source}
                Arguments given;
                extern "C" bool run_{index}(const Arguments* args) {{
                  given = *args;
                  memset(given.finished, 0, {launch.counters} * sizeof(unsigned));
                  return launch([] {{ kernel_{index}(given); }}, {launch.blocks}, {launch.threads},
                                {launch.shared_bytes});
                }} }}"""
        path = self.folder / f"{len(self.plans)}.so"
        command = ["c++", "-std=c++17", "-shared", "-fPIC", "-fno-gnu-unique", "-xc++", "-", "-o"]
        subprocess.run([*command, path], input=text, text=True, check=True)
        self.plans.append(program)
        return ctypes.CDLL(path)

    def call(self, results, operands, aliases, transform, scale, edge, part):
        program = self.plan_kernels(transform.tolist())
        library, launches = self.build(program), list(enumerate(program.launches))
        assert all(launch.shared_bytes <= self.gpu[0] for launch in program.launches)

        def run(*operands):
            # Every byte starts as part of a NaN, and so do those around each buffer.
            likes = [*operands, *results]
            sizes = [like.size * like.dtype.itemsize for like in likes]
            rooms = [np.full(size + 2 * GUARD, 255, np.uint8) for size in sizes]
            arrays = [
                room[GUARD:-GUARD].view(like.dtype).reshape(like.shape)
                for room, like in zip(rooms, likes, strict=True)
            ]
            ins, outs = arrays[: len(operands)], arrays[len(operands) :]
            for array, operand in zip(ins, operands, strict=True):
                array[...] = operand
            for source, target in aliases.items():
                outs[target] = ins[source]
            addresses = [array.ctypes.data for array in (ins[0], ins[-1], outs[0], outs[-1])]
            chosen = {"head": launches[: program.head], "tail": launches[program.head :]}
            for index, launch in chosen.get(part, launches):
                kernel = getattr(library, f"run_{index}")
                kernel.restype = ctypes.c_bool
                assert kernel(program.arguments(launch, addresses, scale, edge))
            assert all((room[:GUARD] & room[-GUARD:] == 255).all() for room in rooms)
            assert aliases or ins[0].tobytes() == np.asarray(operands[0]).tobytes()
            return outs

        return jax.pure_callback(run, results, *operands)


@pytest.fixture(params=["emulated", "gpu"])
def on(request, monkeypatch, tmp_path):
    """`on(name)` sends what follows to the kernels, and gives the list of emulated plans."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
        yield lambda *_: None
        return
    if shutil.which("c++") is None:
        pytest.skip("needs a C++ compiler")

    def choose(name, may_decline=False):
        emulator, run_kernel = Emulator(tmp_path, GPUS[name], may_decline), _stage.run_kernel

        def as_if_on_cuda(x, stage, platform, *more):
            return run_kernel(x, stage, "cuda" if stage.engine == "cuda" else platform, *more)

        def walled(x, alpha, box):
            return _walls._lower(x, alpha, box=box, platform="cuda")

        monkeypatch.setattr(_kernels, "_native", emulator)
        monkeypatch.setattr(_kernels, "_call", emulator.call)
        monkeypatch.setattr(_kernels, "_TWO_CALLS_BYTES", 2**16)
        monkeypatch.setattr("frazil.fft._stage.run_kernel", as_if_on_cuda)
        monkeypatch.setattr("frazil.fft._fused.run_kernel", as_if_on_cuda)
        monkeypatch.setattr(_walls, "_solve_p", SimpleNamespace(bind=walled))
        return emulator.plans

    # Traces and programs of other tests must not be reused here, nor these there.
    jax.clear_caches()
    with jax.default_device(jax.devices("cpu")[0]):
        yield choose
    jax.clear_caches()


def cuda_grid(shape, **options):
    grid = Grid(shape, **options)
    grid._layout = replace(grid._layout, backend=Backend("cufft"))
    return grid


def pack(x, side, fill):
    """(outer, length, ...) as the buffer of an all-to-all, cut short if the side is."""
    x = x[:, : side.parts * side.block]
    margins = [(0, 0), (0, side.parts * side.block - x.shape[1])] + [(0, 0)] * (x.ndim - 2)
    x = np.pad(x, margins, constant_values=fill)
    return np.moveaxis(x.reshape(len(x), side.parts, side.block, *x.shape[2:]), 1, 0)


def cut(length, parts):
    return Side(parts, -(-length // parts))


@pytest.mark.parametrize(
    ("gpu_name", "shape", "batch", "dtype", "trails"),
    [
        ("h100", (36, 20, 42), (2,), "float32", False),
        ("h100", (7, 1, 75), (), "float64", False),
        ("t4", (250, 144), (), "float32", False),
        ("tiny", (175, 48, 70), (2,), "float32", True),
        ("tiny", (3000, 200), (), "float32", True),
        ("tiny", (315, 27), (), "float64", False),
        ("t4", (6, 10, 256), (2,), "float32", False),
        ("t4", (1050, 315), (), "float32", False),
    ],
    ids=str,
)
def test_whole_grids(on, noise, close, gpu_name, shape, batch, dtype, trails):
    plans, grid, axes = on(gpu_name), cuda_grid(shape), tuple(range(-len(shape), 0))
    x = noise(batch + shape, dtype)
    spectrum = np.fft.rfftn(x.astype(float), axes=axes)
    m = noise(spectrum.shape, np.promote_types(dtype, np.complex64))
    close(grid.rfft(x), spectrum)
    close(grid.irfft(m), np.fft.irfftn(m.astype(complex), shape, axes))
    close(grid.filter(x, m), np.fft.irfftn(spectrum * m, shape, axes))
    for plan in plans or []:
        assert any(launch.lag for launch in plan.launches) == trails


def test_blocks_that_take_many_tiles(on, noise, close):
    plans, x = on("tiny"), noise((2, 5, 10, 350), np.float32)
    result = cuda_grid(x.shape[1:]).solve_poisson(x)
    close(result, solution(x.astype(float), ("periodic",) * 3, 0), slack=3)
    for plan in plans or []:
        assert [launch.persistent for launch in plan.launches] == [True, False, True]


@pytest.mark.parametrize(
    ("gpu_name", "shape"), [("tiny", (4, 48, 60)), ("tiny", (225, 64)), ("h100", (9, 10))], ids=str
)
def test_complex_grids(on, noise, close, gpu_name, shape):
    on(gpu_name)
    grid, z, m = cuda_grid(shape), noise(shape, np.complex64), noise(shape[-2:], np.float32)
    close(grid.ifft(z), np.fft.ifftn(z.astype(complex)))
    close(grid.filter(z, m), np.fft.ifftn(np.fft.fftn(z.astype(complex)) * m))


@pytest.mark.parametrize("shape", [(15, 6, 8), (225, 20)], ids=str)
def test_the_transpose_of_a_filter(on, noise, close, shape):
    on("tiny")
    grid, x, y = cuda_grid(shape), noise(shape), noise(shape)
    m = noise(np.fft.rfftn(x).shape, complex)
    (back,) = jax.vjp(lambda x: grid.filter(x, m), x)[1](y)
    expected = np.fft.irfftn(np.fft.rfftn(x) * m, shape, range(len(shape)))
    close(np.vdot(back, x), np.vdot(y, expected), slack=100)


def solution(x, boundary, alpha):
    """Of the Helmholtz equation with unit cells, over the last axes."""
    total, axes = alpha, range(-len(boundary), 0)
    for axis, kind in zip(axes, boundary, strict=True):
        n = x.shape[axis]
        k = np.pi * (np.arange(n) + (kind == "dirichlet")) / n
        k = 2 * np.pi * np.fft.fftfreq(n) if kind == "periodic" else k
        total = total + k.reshape(-1, *[1] * (-1 - axis)) ** 2
    names = {"periodic": "fft", "neumann": "dct", "dirichlet": "dst"}
    for axis, kind in zip(axes, boundary, strict=True):
        x = getattr(scipy.fft, names[kind])(x, axis=axis)
    x = x / np.where(total == 0, np.inf, -total)
    for axis, kind in zip(axes, boundary, strict=True):
        x = getattr(scipy.fft, "i" + names[kind])(x, axis=axis)
    return x.real


@pytest.mark.parametrize(
    ("gpu_name", "shape", "boundary", "dtype"),
    [
        ("h100", (45, 12, 10), ("periodic",) * 3, "float32"),
        ("tiny", (245, 32), ("periodic",) * 2, "float64"),
        ("tiny", (12, 270, 384), ("periodic",) * 3, "float32"),
        ("h100", (40, 6, 8), ("neumann",) * 3, "float32"),
        ("tiny", (6, 48, 100), ("dirichlet", "periodic", "neumann"), "float32"),
        ("t4", (9, 35, 21), ("periodic", "dirichlet", "dirichlet"), "float64"),
        ("t4", (75, 50), ("dirichlet", "periodic"), "float64"),
        ("t4", (12, 1, 2), ("periodic", "neumann", "dirichlet"), "float64"),
    ],
    ids=str,
)
def test_solves(on, noise, close, gpu_name, shape, boundary, dtype):
    plans = on(gpu_name)
    grid, x = cuda_grid(shape, boundary=boundary), noise((2, *shape), dtype)
    alpha = 0.5 if "dirichlet" in boundary else 0
    result = grid.solve_helmholtz(x, alpha) if alpha else grid.solve_poisson(x)
    close(result, solution(x.astype(float), boundary, alpha), slack=3)
    assert plans != []


@pytest.mark.parametrize("kind", ["periodic", "dirichlet"])
def test_a_mode_that_alpha_annihilates_is_left_out(on, close, kind):
    on("t4")
    grid = cuda_grid((12, 10), boundary=kind)
    i, j = (2 * np.pi * (np.arange(n) + 0.5) / n for n in grid.shape)
    resonant, other = (np.outer(np.sin(m * i), np.sin(j)).astype("f4") for m in (3, 1))
    alpha = -((2 * np.pi) ** 2) * (9 / 144 + 1 / 100)
    result = jax.jit(grid.solve_helmholtz)(resonant + other, alpha)
    close(result, other / ((2 * np.pi) ** 2 * 8 / 144), slack=10)


@pytest.mark.parametrize("seed", range(16))
def test_random_smooth_shapes_on_a_gpu(gpu, noise, close, seed):
    rng, rank = random.Random(seed), 2 + seed % 2
    lengths = [n for n in range(2, 4000 if rank == 2 else 300) if _native.is_smooth(n)]
    shape, axes = tuple(rng.choices(lengths, k=rank)), range(rank)
    grid, x = Grid(shape), noise(shape, rng.choice(["f4", "f8"]))
    spectrum = grid.rfft(x)
    close(spectrum, scipy.fft.rfftn(x.astype(float), axes=axes))
    close(grid.irfft(spectrum), x)
    for boundary in [
        ["periodic"] * rank,
        rng.choices(["periodic", "neumann", "dirichlet"], k=rank),
    ]:
        result = Grid(shape, boundary=tuple(boundary)).solve_helmholtz(x, 0.5)
        close(result, solution(x.astype(float), boundary, 0.5), slack=3)


@pytest.mark.parametrize("shape", [(6, 5, 9), (105, 128)], ids=str)
def test_free_space(on, noise, close, shape):
    x, reference = noise(shape), Grid(shape, boundary="free", backend="xla")
    expected = reference.solve_poisson(x)
    plans = on("tiny")
    close(cuda_grid(shape, boundary="free").solve_poisson(x), expected, slack=10)
    assert plans != []


@pytest.mark.parametrize(
    ("gpu_name", "kind", "lengths", "inner", "dtype"),
    [
        ("h100", "complex", (1029,), (), "complex64"),
        ("h100", "complex", (384,), (3, 5), "complex128"),
        ("h100", "to_half", (4096,), (), "complex64"),
        ("t4", "to_half", (25,), (), "complex128"),
        ("tiny", "complex", (250,), (7,), "complex64"),
        ("tiny", "complex", (210, 54), (), "complex64"),
        ("tiny", "to_half", (50, 112), (), "complex64"),
        ("tiny", "to_half", (200, 12), (), "complex128"),
    ],
    ids=str,
)
def test_a_rank_s_stage_and_its_transpose(on, noise, close, gpu_name, kind, lengths, inner, dtype):
    on(gpu_name)
    real, axes = kind == "to_half", tuple(range(1, 1 + len(lengths)))
    x = noise((3, *lengths, *inner), np.finfo(dtype).dtype if real else dtype)
    modes = (np.fft.rfftn if real else np.fft.fftn)(x.astype(float if real else complex), axes=axes)
    source, target = cut(lengths[0], 1 if real else 4), cut(modes.shape[1], 3)
    stage = Stage(kind, lengths, -1, source, target, "cuda", scale=0.5)
    close(stage(jnp.asarray(pack(x, source, np.nan))), pack(0.5 * modes, target, 0))

    y = noise(modes.shape, dtype)
    whole = np.fft.fftn(y.astype(complex), lengths, axes)
    back = stage.transposed()(jnp.asarray(pack(y, target, np.nan)))
    close(back, pack(0.5 * (whole.real if real else whole), source, 0))


@pytest.mark.parametrize("length", [64, 200])
def test_a_rank_s_fused_stage(on, noise, close, length):
    on("tiny")
    x, m, side = noise((2, length, 3, 5), "c8"), noise((2, length, 1, 5), "c8"), cut(length, 3)
    stage = Stage("complex", (length,), -1, side, Side(1, length), "cuda", scale=1 / length)
    result = fused(jnp.asarray(pack(x, side, np.nan)), jnp.asarray(m), stage, reciprocal=False)
    close(result, pack(np.fft.ifft(np.fft.fft(x.astype(complex), axis=1) * m, axis=1), side, 0))


def solve_plan(shape, dtype, gpu_name, boundary=None):
    x = jax.ShapeDtypeStruct((1, 1, *shape), dtype)
    transform = _kernels.Transform("to_half", shape, -1, 1, reciprocal=True, boundary=boundary)
    across = jax.ShapeDtypeStruct((1, 1, *shape[1:-1], shape[-1] // 2 + 1), dtype)
    return _native.plan_kernels(transform.encode(x, x, across), GPUS[gpu_name])


@pytest.mark.parametrize("gpu_name", ["t4", "h100"])
def test_every_smooth_length_has_a_plan_that_fits(gpu_name):
    rng = random.Random(gpu_name)
    lengths = [n for n in range(1, 4097) if _native.is_smooth(n)]
    assert len(lengths) == 248
    for n in lengths:
        shape = rng.choice([(n, n), (n, 6, n), (6, n, n), (16 * n, n)])
        walls = ("neumann",) * len(shape) if shape[0] <= n and rng.random() < 0.3 else None
        for launch in solve_plan(shape, rng.choice(["f4", "f8"]), gpu_name, walls).launches:
            assert launch.shared_bytes <= GPUS[gpu_name][0]
            assert launch.threads <= 1024


@pytest.mark.parametrize("shape", [(64,) * 3, (128,) * 3, (500,) * 3, (1024, 1024), (16384, 16384)])
def test_a_solve_takes_three_launches_and_one_spectrum_of_scratch(shape):
    plan = solve_plan(shape, "f4", "h100")
    assert len(plan.launches) == 3
    assert plan.scratch_bytes < 1.3 * 4 * math.prod(shape)


@pytest.mark.parametrize(("gpu_name", "architecture"), [("t4", 75), ("h100", 90)])
def test_nvrtc_compiles_the_kernels(gpu_name, architecture):
    info = loader.build_info(_native)
    if not info["cuda"]:
        pytest.skip("built without CUDA")
    loader.load_library("nvrtc", info)
    plan = solve_plan((210, 240, 250), "f4", gpu_name)
    assert any(launch.lag for launch in plan.launches)
    _native.compile_kernels(plan, architecture)
    with pytest.raises(RuntimeError, match="does not know sm_1;"):
        _native.compile_kernels(plan, 1)


def test_a_row_too_long_for_shared_memory_goes_to_the_library(on, noise, close):
    plans, x = on("tiny", True), noise((2, 65536), np.float32)
    close(cuda_grid(x.shape).rfft(x), np.fft.rfftn(x.astype(float)))
    assert not plans
