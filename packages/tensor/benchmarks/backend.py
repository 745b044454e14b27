"""Times training steps of unchanged PyTorch models on frazil, beside Inductor's.

    python backend.py [MODEL ...] [--backends frazil jit inductor ...] [--profile] [--json FILE]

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
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from bench import CACHES
from doors import OURS, PEERS, dearest
from timing import ROUNDS, seconds
from zoo import HELD_OUT, TASKS

WARM_STEPS = 8
FIGURES = {"ms": "steady step", "first_s": "first step", "gib": "peak memory"}
Result = dict[str, Any]


def measure(name: str, backend: str, args: argparse.Namespace, driver: Connection) -> None:
    """Sends a word when it has a model, and again after its first step. Each time it waits."""
    os.environ.update({cache: str(args.cache / name / backend / cache) for cache in CACHES})
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    with torch.device("cuda"):
        task = TASKS[name]()
    door = (OURS | PEERS)[backend](task)
    del task

    def wait_for_turn() -> None:
        door.make_room()
        driver.send(None)
        driver.recv()

    wait_for_turn()
    result: Result = {"first_s": seconds(door.first, door.wait, 1)}
    print(f"{name}, {backend}: first step in {result['first_s']:.1f} s", flush=True)
    wait_for_turn()
    result["losses"] = [door.step().item() for _ in range(WARM_STEPS)]
    count = max(round(args.seconds / ROUNDS / seconds(door.step, door.wait, 2)), 2)
    times = [1e3 * seconds(door.step, door.wait, count) for _ in range(ROUNDS)]
    result |= {"ms": statistics.median(times), "gib": door.peak_bytes() / 2**30}
    if args.profile and backend in OURS:
        result["kernels"] = dearest(door.kernels())
    driver.send(result | {"card": torch.cuda.get_device_name()})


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


def compare(results: dict[str, dict[str, Result]], ours: str, title: str) -> None:
    """The steady step is held against the fastest peer, and the rest against Inductor."""
    for key, peers in (("ms", PEERS), ("first_s", ["inductor"]), ("gib", ["inductor"])):
        ratios = {
            name: min(runs[peer][key] for peer in peers if peer in runs) / runs[ours][key]
            for name, runs in results.items()
            if ours in runs and runs.keys() & peers
        }
        if ratios:
            worst = min(ratios, key=ratios.__getitem__)
            print(
                f"{ours}, {len(ratios)} {title}, {FIGURES[key]}: the peer's is",
                f"{statistics.geometric_mean(ratios.values()):.2f}x ours in geometric mean,",
                f"and {ratios[worst]:.2f}x at worst ({worst})",
            )


def main() -> int:
    parser = argparse.ArgumentParser(description="Times torch.compile's back ends on a GPU.")
    add = parser.add_argument
    add("models", nargs="*", help=f"{', '.join(TASKS)}; by default all")
    add(
        "--backends",
        nargs="+",
        choices=OURS | PEERS,
        default=[*OURS, "inductor", "reduce-overhead"],
    )
    add("--together", type=int, default=7, help="how many take their first step at once")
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
                        f"{name:16}{backend:16}{result['ms']:8.2f} ms,",
                        f"first {result['first_s']:5.1f} s, {result['gib']:6.2f} GiB,",
                        f"loss {result['losses'][0]:.3f} to {result['losses'][-1]:.3f}",
                        flush=True,
                    )
                    if args.json:
                        args.json.write_text(json.dumps(results))
    for ours in OURS:
        compare(results, ours, "models")
        compare({name: results[name] for name in names if name in HELD_OUT}, ours, "held out")
    return int(any(len(runs) < len(args.backends) for runs in results.values()))


if __name__ == "__main__":
    sys.exit(main())
