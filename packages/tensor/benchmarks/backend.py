"""Times training steps of unchanged PyTorch models under torch.compile, with each back end.

    python backend.py [MODEL ...] [--backends frazil inductor eager] [--profile] [--json FILE]

Every measurement has a fresh process and empty caches. One back end's processes take their first
steps side by side, and are then timed one at a time. The method is in docs/project/benchmarks.md.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from bench import CACHES
from timing import ROUNDS, seconds
from zoo import TASKS

WARM_STEPS = 8
Result = dict[str, Any]


def kernel_times(step: Any) -> list[tuple[str, int, float]]:
    """Our kernels by name and shapes, with their count and milliseconds, the dearest first."""
    from frazil.tensor._torch._compiled import CompiledGraph

    rows: list[Any] = []
    CompiledGraph.profile = rows
    step()
    times: dict[str, float] = {}
    names = [
        f"{name} {' '.join(inputs)} -> {' '.join(outputs)}" for name, inputs, outputs, *_ in rows
    ]
    for name, row in zip(names, rows, strict=True):
        times[name] = times.get(name, 0) + 1e3 * row[3]
    counts = Counter(names)
    return sorted(((name, counts[name], ms) for name, ms in times.items()), key=lambda r: -r[2])


def measure(name: str, backend: str, args: argparse.Namespace, driver: Connection) -> None:
    """Sends a word when it has a model, and again after its first step. Each time it waits."""
    os.environ.update({cache: str(args.cache / name / backend / cache) for cache in CACHES})
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, batch = TASKS[name]()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    run = model if backend == "eager" else torch.compile(model, backend=backend)

    def gradients() -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            loss: torch.Tensor = run(**batch)
        loss.backward()
        return loss.detach()

    def step() -> torch.Tensor:
        loss = gradients()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    def wait_for_turn() -> None:
        optimizer.zero_grad()
        torch.cuda.empty_cache()
        driver.send(None)
        driver.recv()

    wait_for_turn()
    start, wait = time.perf_counter(), torch.cuda.synchronize
    result: Result = {"first_s": seconds(gradients, wait, 1), "card": torch.cuda.get_device_name()}
    print(f"{name}, {backend}: first step in {time.perf_counter() - start:.1f} s", flush=True)
    wait_for_turn()
    result["losses"] = [step().item() for _ in range(WARM_STEPS)]
    torch.cuda.reset_peak_memory_stats()
    count = max(round(args.seconds / ROUNDS / seconds(step, wait, 2)), 2)
    result["ms"] = statistics.median(1e3 * seconds(step, wait, count) for _ in range(ROUNDS))
    result["gib"] = torch.cuda.max_memory_allocated() / 2**30
    if args.profile and backend == "frazil":
        result["kernels"] = kernel_times(step)
    driver.send(result)


def wave(names: list[str], backend: str, args: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    """The results of the processes that do not fail."""
    context = multiprocessing.get_context("spawn")
    pipes = {}
    for name in names:
        pipes[name], theirs = context.Pipe()
        context.Process(target=measure, args=(name, backend, args, theirs)).start()
        theirs.close()

    def hear(name: str) -> Any:
        try:
            return pipes[name].recv()
        except EOFError:
            del pipes[name]

    for name in list(pipes):
        hear(name)
    for pipe in pipes.values():
        pipe.send(None)
    for name in list(pipes):
        hear(name)
    for name, pipe in list(pipes.items()):
        pipe.send(None)
        if result := hear(name):
            yield name, result


def compare(results: dict[str, dict[str, Result]], peer: str) -> None:
    pairs = [
        (runs["frazil"], runs[peer]) for runs in results.values() if {"frazil", peer} <= set(runs)
    ]
    for key, what in (("ms", "steady step"), ("first_s", "first step")) if pairs else ():
        ratios = [theirs[key] / ours[key] for ours, theirs in pairs]
        print(
            f"{what} against {peer}: {statistics.geometric_mean(ratios):.2f}x in geometric mean "
            f"over {len(ratios)} models, {min(ratios):.2f}x at worst"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description="Times torch.compile's back ends on a GPU.")
    add = parser.add_argument
    add("models", nargs="*", help=f"{', '.join(TASKS)}; by default all")
    add("--backends", nargs="+", default=["frazil", "inductor"], help="eager means no compiler")
    add("--together", type=int, default=len(TASKS), help="how many take their first step at once")
    add("--seconds", type=float, default=1.0, help="for how long each is timed")
    add("--profile", action="store_true", help="also time each of our kernels, for the JSON file")
    add("--cache", type=Path, help="keep the caches here; first steps may then find them warm")
    add("--json", type=Path, help="where to write every measurement")
    args = parser.parse_args()
    names = args.models or list(TASKS)
    if unknown := [name for name in names if name not in TASKS]:
        parser.error(f"there is no model {unknown[0]}; choose from {', '.join(TASKS)}")
    if args.together < 1 or not args.seconds > 0:
        parser.error("--together and --seconds must be positive")
    if not torch.cuda.is_available():
        parser.error("it needs a GPU, and a build of PyTorch for it")

    results: dict[str, dict[str, Result]] = {name: {} for name in names}
    with tempfile.TemporaryDirectory() as folder:
        args.cache = (args.cache or Path(folder)).absolute()
        for backend in args.backends:
            for first in range(0, len(names), args.together):
                for name, result in wave(names[first : first + args.together], backend, args):
                    results[name][backend] = result
                    print(
                        f"{name:16}{backend:9}{result['ms']:8.2f} ms,",
                        f"first {result['first_s']:5.1f} s, {result['gib']:6.2f} GiB,",
                        f"loss {result['losses'][0]:.3f} to {result['losses'][-1]:.3f}",
                        flush=True,
                    )
                    if args.json:
                        args.json.write_text(json.dumps(results))
    for peer in set(args.backends) - {"frazil"}:
        compare(results, peer)
    return int(any(len(runs) < len(args.backends) for runs in results.values()))


if __name__ == "__main__":
    sys.exit(main())
