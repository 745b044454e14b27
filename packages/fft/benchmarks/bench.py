"""Times frazil.fft beside jnp.fft and, where it is installed, jaxDecomp; checks that they agree.

On a GPU it times grids on one device. On the CPU it times a Poisson solve over 8 devices, whose
output buffers are fresh for each call.
"""

import argparse
import importlib
import importlib.util
import itertools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.fft
import numpy as np
from jax.sharding import AbstractMesh, AxisType, NamedSharding

from frazil.fft import Grid, _spectral

Row = dict[str, Any]
Shape = tuple[int, ...]
Peers = dict[str, Callable[..., jax.Array]]

jaxdecomp = importlib.import_module("jaxdecomp") if importlib.util.find_spec("jaxdecomp") else None

TUNED = [(n,) * 3 for n in (64, 128, 256, 320, 500, 512, 640, 768, 1000, 1024)]
TUNED += [(n, n) for n in (1024, 4096, 6000, 8192, 16384)]
# The kernels' tiles were chosen without timing these.
UNSEEN = [(n,) * 3 for n in (96, 288, 420, 675, 896)]
UNSEEN += [(1200, 360, 560), (1500, 1500), (5120, 5120), (10000, 10000), (3072, 14000)]
SMALL = [(64,) * 3, (128,) * 3, (1024, 1024)]
EVERY_OPERATION = [*SMALL, (512,) * 3, (420,) * 3]
WITH_JAXDECOMP = [(512,) * 3, (1024,) * 3]
BOUNDED = [(64,) * 3, (256,) * 3, (512,) * 3, (4096, 4096), (420,) * 3]


class Case(NamedTuple):
    name: str
    peers: Peers  # The first is frazil, whose result the others must match.
    operands: Callable[[], tuple[jax.Array, ...]]
    x64: bool = False


def compile_case(case: Case) -> tuple[Any, dict[str, Any]]:
    """The program that makes the operands, and each peer's."""
    with jax.enable_x64(case.x64):
        maker = jax.jit(case.operands).lower().compile()
        likes = maker.out_info
        return maker, {name: jax.jit(f).lower(*likes).compile() for name, f in case.peers.items()}


def milliseconds(programs: dict[str, Any], args: tuple[jax.Array, ...]) -> dict[str, float]:
    """Medians of several runs of queued calls, so that the wait at the end hardly counts."""

    def run(program: Any, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = None  # Frees the last output before the next is allocated.
            result = program(*args)
            if jax.default_backend() == "cpu":
                result.block_until_ready()
        assert result is not None
        result.block_until_ready()
        return (time.perf_counter() - start) / calls * 1e3

    rough = {name: run(p, 2) for name, p in programs.items()}
    if rough["frazil"] < 0.5:  # Mostly the wait.
        rough = {name: run(p, 20) for name, p in programs.items()}
    # Short calls are bound by the host, whose speed wanders, so they get many short turns.
    count, span = (25, 6) if rough["frazil"] < 0.1 else (5, 25)
    calls = {name: max(5, int(span / ms)) for name, ms in rough.items()}
    turns = [{name: run(p, calls[name]) for name, p in programs.items()} for _ in range(count)]
    return {name: statistics.median(turn[name] for turn in turns) for name in programs}


@jax.jit
def distance(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.sum(jnp.abs(a - b) ** 2) / jnp.sum(jnp.abs(b) ** 2))


def compare(case: Case, maker: Any, programs: dict[str, Any]) -> Row:
    args, scratch = maker(), {}
    ours = programs["frazil"](*args).block_until_ready()
    for name, program in programs.items():
        if name != "frazil":
            gap = float(distance(program(*args), ours))
            if not gap < 100 * np.finfo(args[0].dtype).eps:
                raise SystemExit(f"{case.name}: {name} and frazil differ by {gap:.1e}")
        size = args[0].addressable_data(0).nbytes
        scratch[name] = program.memory_analysis().temp_size_in_bytes / size
    del ours
    return {"case": case.name, "ms": milliseconds(programs, args), "scratch": scratch}


def noise(shape: Shape, dtype: Any) -> jax.Array:
    return jax.random.uniform(jax.random.key(0), shape, dtype, -1, 1)


def title(shape: Shape, dtype: Any = np.float32) -> str:
    power = f"{shape[0]}{'²³'[len(shape) - 2]}"
    return f"{power if len(set(shape)) == 1 else ' x '.join(map(str, shape))} {np.dtype(dtype)}"


def divide_by_laplacian(spectrum: jax.Array, k: Any) -> jax.Array:
    # The barrier keeps the compiler from folding k² into a constant as large as the grid.
    k2 = sum(line**2 for line in jax.lax.optimization_barrier(k))
    return spectrum * jnp.where(k2 > 0, -1 / k2, 0)


def solvers(grid: Grid, dtype: Any) -> Peers:
    lines = (*map(np.fft.fftfreq, grid.shape[:-1]), np.fft.rfftfreq(grid.shape[-1]))
    k = np.ix_(*((2 * np.pi * line).astype(dtype) for line in lines))

    def with_jnp(x: jax.Array) -> jax.Array:
        return jnp.fft.irfftn(divide_by_laplacian(jnp.fft.rfftn(x), k), x.shape)

    def with_jaxdecomp(x: jax.Array) -> jax.Array:
        assert jaxdecomp is not None
        spectrum = jaxdecomp.pfft3d(x)
        return jaxdecomp.pifft3d(divide_by_laplacian(spectrum, jaxdecomp.fftfreq3d(spectrum))).real

    peers: Peers = {"frazil": grid.solve_poisson, "jnp.fft": with_jnp}
    compared = grid.shape in WITH_JAXDECOMP or jax.default_backend() == "cpu"
    return peers | {"jaxDecomp": with_jaxdecomp} if jaxdecomp and compared else peers


def periodic(shape: Shape, dtype: Any = np.float32, everything: bool = False) -> Iterator[Case]:
    grid, fft = Grid(shape), jnp.fft
    field, half = partial(noise, shape, dtype), (*shape[:-1], shape[-1] // 2 + 1)

    def case(name: str, peer: Any, operands: Any) -> Case:
        peers = peer if isinstance(peer, dict) else {"frazil": getattr(grid, name), "jnp.fft": peer}
        return Case(f"{title(shape, dtype)} {name}", peers, operands, dtype == np.float64)

    yield case("solve_poisson", solvers(grid, dtype), lambda: (field(),))
    yield case("rfft", fft.rfftn, lambda: (field(),))
    if everything:
        yield case(
            "filter",
            lambda x, m: fft.irfftn(fft.rfftn(x) * m, shape),
            lambda: (field(), noise(half, dtype)),
        )
        yield case("irfft", partial(fft.irfftn, s=shape), lambda: (fft.rfftn(field()),))
        yield case("fft", fft.fftn, lambda: (field() * (1 + 2j),))
        yield case("ifft", fft.ifftn, lambda: (field() * (1 + 2j),))


def many_solves(case: Case) -> Case:
    """Twenty steps in one program, so that the cost of a call from Python does not count."""

    def steps(solve: Any, x: jax.Array, *rest: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, 20, lambda _, x: x + 1e-5 * solve(x, *rest), x, unroll=True)

    peers: Peers = {name: partial(steps, solve) for name, solve in case.peers.items()}
    return Case(f"{case.name}, 20 steps", peers, case.operands)


def least_call() -> Case:
    """What JAX takes to call any program."""
    return Case("x + 1 of one cell", {"frazil": lambda x: x + 1}, lambda: (jnp.zeros(1),))


def walls(shape: Shape) -> Case:
    k = np.ix_(*(np.pi * np.arange(n, dtype=np.float32) / n for n in shape))
    peers: Peers = {
        "frazil": Grid(shape, boundary="neumann").solve_poisson,
        "jax.scipy.fft": lambda x: jax.scipy.fft.idctn(
            divide_by_laplacian(jax.scipy.fft.dctn(x), k)
        ),
    }
    return Case(f"{title(shape)} walls", peers, lambda: (noise(shape, np.float32),))


def free_space(shape: Shape) -> Case:
    """The peer is given the spectrum of the Green's function, which frazil makes in each call."""
    grid, doubled = Grid(shape, boundary="free"), [2 * n for n in shape]

    def operands() -> tuple[jax.Array, ...]:
        green = grid.solve_poisson(jnp.zeros(shape).at[(0,) * len(shape)].set(1))
        for axis, n in enumerate(shape):
            distances = np.minimum(np.arange(2 * n), np.arange(2 * n, 0, -1))
            green = jnp.take(green, distances, axis, mode="clip")
        return noise(shape, np.float32), jnp.fft.rfftn(green).real

    def with_jnp(x: jax.Array, green: jax.Array) -> jax.Array:
        return jnp.fft.irfftn(jnp.fft.rfftn(x, doubled) * green)[tuple(map(slice, shape))]

    peers: Peers = {"frazil": lambda x, _: grid.solve_poisson(x), "jnp.fft": with_jnp}
    return Case(f"{title(shape)} free space", peers, operands)


def one_rank(n: int, real: bool, pad: bool) -> Case:
    """All that one rank of a 2 x 4 mesh does in a transform, but for the exchanges."""
    sharding = NamedSharding(AbstractMesh((2, 4), ("x", "y")), jax.P("x", "y"))
    layout = Grid((n,) * 3, sharding, pad=pad)._layout
    joined = layout.route(real) == "joined"
    z, y, x = _spectral.stages(layout, real, joined=joined)
    rows, columns, _ = layout.block(2)

    def local(shard: jax.Array) -> jax.Array:
        shard = y(z(shard).reshape(4, rows, columns, -1))
        shard = x(shard.reshape(2, -1, rows, *shard.shape[2:]))
        return _spectral._from_blocks(shard[0], layout, real) if joined else shard

    return Case(
        f"{n}³ {'rfft' if real else 'fft'}, 1 rank of 2 x 4, {pad=}",
        {"frazil": local},
        lambda: (noise((1, rows * columns, n), np.float32) * (1 if real else 1 + 2j),),
    )


def on_cpu_mesh(n: int) -> Case:
    mesh = jax.make_mesh((2, 4), ("x", "y"), (AxisType.Auto,) * 2, devices=jax.devices("cpu"))
    grid = Grid((n,) * 3, NamedSharding(mesh, jax.P("x", "y")), pad=n % 4 > 0)
    # jnp.fft is no peer here, since it gathers the whole array on every device.
    peers = {name: run for name, run in solvers(grid, np.float32).items() if name != "jnp.fft"}
    name = f"{n}³ float32 solve_poisson, 8 CPU devices"
    return Case(name, peers, lambda: (grid.put(noise(grid.shape, np.float32)),))


def cases(quick: bool, sizes: list[int] | None) -> Iterator[Case]:
    if jax.default_backend() != "gpu":
        yield from map(on_cpu_mesh, sizes or [32 if quick else 128])
    elif quick or sizes:
        for n in sizes or [512]:
            yield from periodic((n,) * 3, everything=True)
    else:
        for shape in TUNED + UNSEEN:
            yield from periodic(shape, everything=shape in EVERY_OPERATION)
        yield least_call()
        yield from itertools.chain(map(walls, BOUNDED), map(free_space, BOUNDED))
        yield from (many_solves(next(periodic(shape))) for shape in SMALL)
        yield from (many_solves(solve(SMALL[0])) for solve in (walls, free_space))
        yield from periodic((512,) * 3, np.float64)
        yield from (one_rank(2048, *how) for how in [(True, False), (True, True), (False, False)])


def rows(chosen: list[Case]) -> Iterator[Row]:
    with ThreadPoolExecutor() as pool:
        compiled = list(pool.map(compile_case, chosen))
    for case in chosen:
        with jax.enable_x64(case.x64):
            yield compare(case, *compiled.pop(0))  # A program keeps its cuFFT plans.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--quick", action="store_true", help="one small size")
    parser.add_argument("--sizes", type=int, nargs="+", help="sides of cubes, in single precision")
    args = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", 8)
    device = jax.devices()[0].device_kind
    print(f"{device}, jax {jax.__version__}. Times in ms, and each peer's as a multiple of ours.")
    results = []
    for row in rows(list(cases(args.quick, args.sizes))):
        results.append(row)
        ours = row["ms"]["frazil"]
        peers = [
            f"{k} {ms:8.3f} ({ms / ours:.2f}x)" for k, ms in row["ms"].items() if k != "frazil"
        ]
        line = f"{row['case']:42} {ours:8.3f}  scratch {row['scratch']['frazil']:.2f}x "
        print(line, "  ".join(peers), flush=True)
    if args.json:
        args.json.write_text(
            json.dumps({"device": device, "jax": jax.__version__, "rows": results})
        )


if __name__ == "__main__":
    main()
