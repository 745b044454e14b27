"""The demo's three stages, one a package."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np
from tqdm import trange

import frazil.tensor as ft
from frazil import chacha
from frazil.fft import Grid

from .._common import loader
from .._errors import CommandError
from . import fields, network, picture

SLOPES = np.arange(1, 4.5, 0.5, dtype=np.float32)


@dataclass(frozen=True)
class Job:
    size: int  # cells a side
    fields: int  # for each slope; a quarter are held out
    batch: int
    steps: int


JOBS = {"cpu": Job(32, 32, 64, 400), "cuda:0": Job(64, 64, 256, 1500)}


def _require_gpu() -> None:
    for package in ("chacha", "fft", "tensor"):
        loader.require_gpu(sys.modules[f"frazil.{package}._native"])
    if jax.default_backend() != "gpu":
        raise RuntimeError(
            "JAX cannot use a GPU: it has no working CUDA plugin. Run `frazil doctor`."
        )


def _choose_device(request: str) -> str:
    if request != "cpu":
        try:
            _require_gpu()
            return "cuda:0"
        except RuntimeError as error:
            if request == "gpu":
                raise CommandError(str(error)) from error
            print("Running on the CPU: no GPU can be used, and `frazil doctor` says why.\n")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_default_device", jax.devices("cpu")[0])
    return "cpu"


def _timed(function: Callable[..., jax.Array], *arguments: jax.Array) -> tuple[jax.Array, float]:
    """The result, and the seconds that a call takes once it is compiled."""
    compiled, calls = jax.jit(function), 5
    for _ in range(2):  # The first round compiles, and grows the memory pool.
        started = time.perf_counter()
        for _ in range(calls):
            result = compiled(*arguments)
        result.block_until_ready()
    return result, (time.perf_counter() - started) / calls


def _train(step: Callable[[], ft.Tensor], steps: int) -> tuple[list[float], float]:
    """The losses, and the median seconds of a step, which leaves compilation out."""
    losses, seconds = [], []
    progress = trange(steps, desc="training", unit="step", leave=False, mininterval=0.5)
    for _ in progress:
        started = time.perf_counter()
        losses.append(float(step()))
        seconds.append(time.perf_counter() - started)
        progress.set_postfix_str(f"error {losses[-1] ** 0.5:.3f}", refresh=False)
    return losses, float(np.median(seconds))


def _report(*columns: str) -> None:
    print("{:<15}{:<8}{:<18}{:<32}{}".format(*columns), flush=True)


def run_stages(*, device: str, output: Path, steps: int | None, seed: int | None) -> None:
    device = _choose_device(device)
    job = JOBS[device]
    steps = steps or job.steps
    _report("package", "device", "back end", "work", "throughput")

    key = chacha.key() if seed is None else chacha.insecure_key(seed)
    shape = (len(SLOPES), job.fields, job.size, job.size, job.size)
    noise, seconds = _timed(partial(chacha.normal, shape=shape), key)
    work, rate = f"{noise.size / 1e6:.1f} million normal values", noise.nbytes / seconds / 1e9
    _report("frazil.chacha", device, chacha.backend(), work, f"{rate:.1f} GB/s")

    grid = Grid(shape[2:])
    shaped, seconds = _timed(partial(fields.shape_fields, grid, slopes=SLOPES), noise)
    work, rate = f"{len(SLOPES) * job.fields} fields of {job.size}³", noise.size / seconds / 1e6
    _report("frazil.fft", device, grid.backend, work, f"{rate:,.0f} million cells/s")

    kept = job.fields * 3 // 4
    images = ft.from_dlpack(fields.slices(shaped[:, :kept]))
    held_out = ft.from_dlpack(fields.slices(shaped[:, kept:]))
    # The network learns the offset from the mean slope, so that it starts at a fair guess.
    targets = ft.asarray(np.repeat(SLOPES - SLOPES.mean(), kept * job.size), device=device)
    if seed is not None:
        ft.random.seed(seed)
    model = network.build(job.size).to(device)
    losses, seconds = _train(network.trainer(model, images, targets, job.batch, steps), steps)
    backend = "OpenBLAS" if device == "cpu" else "cuDNN, cuBLASLt"
    work = f"{steps} steps of {job.batch} slices"
    _report("frazil.tensor", device, backend, work, f"{job.batch / seconds:,.0f} slices/s")

    groups = ft.unstack(ft.reshape(held_out, (len(SLOPES), -1, 1, job.size, job.size)))
    estimates = np.stack([np.asarray(model(group))[:, 0] for group in groups]) + SLOPES.mean()
    error = np.sqrt(np.mean((estimates - SLOPES[:, None]) ** 2))
    print(f"\nRMS held-out error: {error:.3f} in the slope (a constant guess: {SLOPES.std():.3f})")

    examples = np.stack([np.asarray(group[0, 0]) for group in groups])
    picture.save(output, SLOPES, examples, losses, estimates)
    print(f"Saved {output}")
