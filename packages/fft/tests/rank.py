"""One of test_processes.py's four ranks: rank.py PLATFORM PORT BACKEND [RANK]."""

import json
import os
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from frazil.fft import Grid, autotune

platform, port, backend, *given = sys.argv[1:]
rank = int(given[0] if given else os.environ["OMPI_COMM_WORLD_RANK"])
# NCCL lets ranks share a GPU if each seems to be a host of its own.
os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
jax.config.update("jax_platforms", platform)
jax.config.update("jax_cpu_collectives_implementation", "gloo")
address = f"127.0.0.1:{port}"
jax.distributed.initialize(
    address,
    4,
    rank,
    [0],
    "deactivate",
    initialization_timeout=120,
    coordinator_bind_address=address,
)
report = {"errors": {}}


def compare(name, grid, result, expected):
    """Each rank checks its own shards."""
    pieces = [(values - expected[index]).ravel() for index, values in grid.crop_shards(result)]
    error = np.sqrt(np.mean(np.abs(np.concatenate(pieces)) ** 2) / np.mean(np.abs(expected) ** 2))
    report["errors"][f"{name} {grid.shape}"] = float(error)


def overlapped(function, x):
    """How many calls of our kernels the compiler schedules while an all-to-all is under way."""
    options = {"xla_gpu_enable_latency_hiding_scheduler": True}
    text = jax.jit(function, compiler_options=options).lower(x).compile().as_text()
    pending = count = 0
    for line in text[text.index("\nENTRY") :].splitlines():
        pending += len(re.findall(r" (?:all-to-all|async)-start\(", line))
        pending -= len(re.findall(r" (?:all-to-all|async)-done\(", line))
        count += pending > 0 and 'target="frazil_fft_kernels"' in line
    return count


def check(processes, shape, communication):
    mesh = jax.make_mesh(processes, ("x", "y"), (jax.sharding.AxisType.Explicit,) * 2)
    options = {"communication": communication} if backend == "cudecomp" else {}
    options["pad"] = shape[0] % processes[0] != 0
    options["chunks"] = 3 if backend != "cudecomp" and shape[1] == 64 else 1
    try:
        grid = Grid(shape, NamedSharding(mesh, P("x", "y")), backend=backend, **options)
    except RuntimeError as error:
        if "CUDA-aware" not in str(error):
            raise
        report["refused"] = communication
        return check(processes, shape, "nccl")
    report["backend"] = grid.backend
    whole = np.random.default_rng(0).standard_normal(shape, np.float32)
    asked = []
    x = grid.put(lambda index: asked.append(index) or whole[index])
    assert len(asked) == 1
    assert not x.is_fully_addressable

    @jax.jit
    def run(x):
        kx, ky, kz = grid.wavenumbers(real=True)
        blur = jnp.exp(-0.1 * (kx**2 + ky**2 + kz**2))
        gradient = jax.grad(lambda x: jnp.sum(grid.filter(x, blur) ** 2) / 2)(x)
        half = grid.rfft(x)
        moved = grid.transpose(x, 2, 0)
        first, second = jax.vmap(grid.rfft)(jnp.stack([x, 3 * x]))
        mapped = second - first
        return half, grid.irfft(half), grid.fft(x), grid.solve_poisson(x), gradient, moved, mapped

    spectrum = np.fft.rfftn(whole.astype(float))
    lines = np.fft.fftfreq(shape[0]), np.fft.fftfreq(shape[1]), np.fft.rfftfreq(shape[2])
    k2 = sum((2 * np.pi * k) ** 2 for k in np.ix_(*lines))
    expected = {
        "rfft": spectrum,
        "irfft": whole,
        "fft": np.fft.fftn(whole.astype(float)),
        "poisson": np.fft.irfftn(spectrum / np.where(k2 > 0, -k2, np.inf), shape, (0, 1, 2)),
        "gradient": np.fft.irfftn(spectrum * np.exp(-0.2 * k2), shape, (0, 1, 2)),
        "transpose": whole,
        "vmap": 2 * spectrum,
    }
    for (name, truth), result in zip(expected.items(), run(x), strict=True):
        compare(name, grid, result, truth)

    # Host data in a jitted function becomes a constant, and no array that spans processes.
    hosted = jax.jit(lambda x: grid.filter(x + grid.put(whole), np.exp(-0.2 * k2)))
    compare("host data", grid, hosted(x), 2 * expected["gradient"])

    if platform == "cuda" and options["chunks"] > 1:
        report["overlapped"] = overlapped(grid.solve_poisson, x)

    if grid.padded_shape == shape:
        # Folding what was added counts each cell once for every shard that holds a copy.
        widths, periodic = (2, 1, 0), (True, False, True)
        rows, columns = (np.arange(n) % (n // p) for n, p in zip(shape, processes, strict=False))
        across = 1 + (columns == 0) + (columns == columns.max())
        across[[0, -1]] = 1
        copies = np.outer(1 + (rows < 2) + (rows > rows.max() - 2), across)[..., None]
        haloed = grid.add_halos(x, widths, periodic)
        compare("halos", grid, grid.fold_halos(haloed, widths, periodic), whole * copies)
        gradient = jax.jit(
            jax.grad(lambda x: jnp.sum(grid.add_halos(x, widths, periodic) ** 2) / 2)
        )
        compare("halo gradient", grid, gradient(x), whole * copies)


def cudecomp_refusal(shape, result_shape, dtype, team, cut, halo):
    call = jax.ffi.ffi_call("frazil_fft_cudecomp", jax.ShapeDtypeStruct(result_shape, dtype))
    x = jnp.zeros(shape, dtype, device=jax.local_devices()[0])
    try:
        call(
            x, team=np.int64(team), cut=np.int64(cut), halo=halo, periodic=False
        ).block_until_ready()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        return str(error)
    return "accepted"


check((2, 2), (32, 64, 64), "nccl")
check((2, 2), (9, 11, 13), "nccl_pipelined")
check((4, 1), (32, 10, 12), "autotune")
if backend == "cudecomp":
    for cause, *arguments in [
        ("equal buffers", (2, 4), (2, 4), "float32", 0, 0, False),
        ("equal buffers", (2, 4, 4), (2, 4, 3), "float32", 0, 0, False),
        ("whole words", (2, 4, 4), (2, 4, 4), "int8", 0, 0, False),
        ("aliased only for a halo", (4, 4, 4), (4, 4, 4), "float32", 0, 0, True),
        ("grid of this process", (2, 4, 4), (2, 4, 4), "float32", -1, 0, False),
        ("grid of this process", (2, 4, 4), (2, 4, 4), "float32", 0, 2, False),
        ("one part for each device", (3, 4, 4), (3, 4, 4), "float32", 0, 0, False),
    ]:
        message = cudecomp_refusal(*arguments)
        assert cause in message, (arguments, message)
best, seconds = autotune((16, 16, 16), "float32", backend=backend, repeats=2)
report["tuned"] = [best.sharding.mesh.devices.shape, sorted(seconds.items())]
Path(f"{rank}.json").write_text(json.dumps(report))
jax.distributed.shutdown()
