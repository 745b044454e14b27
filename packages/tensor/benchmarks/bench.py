"""Times whole models beside PyTorch at its best, and checks that the losses agree.

    python bench.py [CASE ...] [--sides jit warm eager torch] [--profile] [--json FILE]

Every measurement has a fresh process. The processes prepare side by side, which is when
torch.compile does its work, and are then timed one at a time. The method is in
docs/project/benchmarks.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import report
from cases import CASES, compiles, miniature

import frazil.tensor as ft

SIDES = {
    "jit": "frazil under jit, from an empty cache",
    "warm": "its first step again, from the cache that jit left",
    "eager": "frazil without jit",
    "torch": "PyTorch, in each mode that the case is compared with",
}
CACHES = "FRAZIL_CACHE_DIR", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"
GROUPS = {
    "gpu": [name for name, case in CASES.items() if case.device == "cuda"],
    "cpu": [name for name, case in CASES.items() if case.device == "cpu"],
}


class Job(NamedTuple):
    case: str
    library: str
    mode: str


class Process:
    def __init__(self, job: Job, args: argparse.Namespace, folder: Path) -> None:
        case, library, mode = self.job = job
        self._results = folder / f"{'-'.join(job)}.json"
        self._ready, ready = os.pipe()
        shared = "threads", "seconds", "quick", "profile", "miniature"
        options = {name: getattr(args, name) for name in shared}
        options |= {"case": case, "mode": mode, "ready": ready}
        options |= {"results": str(self._results), "lock": str(folder / "lock")}
        cache = (args.cache or folder) / case / library / ("jit" if mode == "warm" else mode)
        script = Path(__file__).with_name(f"side_{library}.py")
        settings = {name: str(cache.absolute() / name.lower()) for name in CACHES}
        self.process = subprocess.Popen(
            [sys.executable, script, json.dumps(options)],
            bufsize=0,
            stdin=subprocess.PIPE,
            pass_fds=[ready],
            env=os.environ | settings,
        )
        os.close(ready)

    def wants_turn(self) -> bool:
        """Waits until the process asks for a turn, or ends."""
        return bool(os.read(self._ready, 1))

    def take_turn(self) -> bool:
        """Lets it run, and says whether it wants another turn."""
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        return self.wants_turn()

    def result(self) -> dict[str, Any] | None:
        self.process.communicate()
        os.close(self._ready)
        return json.loads(self._results.read_text()) if self._results.exists() else None


def waves(args: argparse.Namespace) -> list[list[Job]]:
    """The jobs that prepare together. Ours come first, since they take seconds and not minutes."""
    applies = {
        "jit": set(CASES),
        "warm": set(report.STARTED),
        "eager": {case for case, mode, *_ in report.SPEEDS if mode == "eager"},
    }
    ours = [
        Job(case, "frazil", mode)
        for mode, cases in applies.items()
        for case in args.cases
        if mode in args.sides and case in cases
    ]
    theirs = [
        Job(case, "torch", mode)
        for case in (args.cases if "torch" in args.sides else ())
        for mode in (miniature(CASES[case]) if args.miniature else CASES[case]).peers
        if not (args.quick and compiles(mode))
    ]
    # Those that have compiled hold the GPU's memory while they wait.
    theirs.sort(key=lambda job: (job.mode != "reduce-overhead", not compiles(job.mode)))
    on_cpu = [[job for job in ours + theirs if job.case == case] for case in GROUPS["cpu"]]
    ours, theirs = ([j for j in jobs if j.case in GROUPS["gpu"]] for jobs in (ours, theirs))
    return ([[job] for job in ours + theirs] if args.alone else [ours, theirs]) + on_cpu


def finish(processes: list[Process]) -> Iterator[Process]:
    """Gives out the turns, and yields each process once it has had its last.

    A GPU's case needs one turn. A CPU's takes one for each batch of steps, in alternation with its
    peer: the speed of a shared machine's cores drifts by more than the libraries differ.
    """
    waiting = deque((process, process.wants_turn()) for process in processes)
    while waiting:
        process, alive = waiting.popleft()
        if alive and process.take_turn():
            waiting.append((process, True))
        else:
            yield process


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Times frazil.tensor beside PyTorch.")
    add = parser.add_argument
    add("cases", nargs="*", help=f"{', '.join([*CASES, *GROUPS])}; by default all that can run")
    sides = "; ".join(f"{name}: {text}" for name, text in SIDES.items())
    add("--sides", nargs="+", choices=list(SIDES), default=list(SIDES), help=sides)
    add("--profile", action="store_true", help="print the time of each kernel under jit")
    add("--threads", type=int, default=ft.get_num_threads(), help="on the CPU, for both libraries")
    add("--seconds", type=float, default=1.0, help="for how long each mode is timed")
    add("--quick", action="store_true", help="fewer rounds, and no torch.compile")
    add("--alone", action="store_true", help="prepare one process at a time: slower, less memory")
    add("--cache", type=Path, help="keep the caches here; first steps may then find them warm")
    add("--miniature", action="store_true", help="tiny models on the CPU, to try this script")
    add("--json", type=Path, help="where to write every measurement")
    args = parser.parse_args()
    if args.threads < 1 or not args.seconds > 0:
        parser.error("--threads and --seconds must be positive")
    if "warm" in args.sides and "jit" not in args.sides and not args.cache:
        parser.error("the side warm needs jit as well, or --cache")
    if "torch" in args.sides and not find_spec("torch"):
        print("PyTorch is not installed, so frazil is timed alone")
        args.sides = [side for side in args.sides if side != "torch"]
    names = args.cases or (list(GROUPS) if args.miniature or ft.cuda.is_available() else ["cpu"])
    args.cases = list(dict.fromkeys(case for name in names for case in GROUPS.get(name, [name])))
    if unknown := [name for name in args.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}; choose from {', '.join([*CASES, *GROUPS])}")
    return args


def main() -> int:
    args = parse()
    results: report.Results = {case: {} for case in args.cases}
    problems, start = [], time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        for wave in waves(args):
            for process in finish([Process(job, args, Path(folder)) for job in wave]):
                case, run = process.job.case, " ".join(process.job[1:])
                if result := process.result():
                    results[case][run] = result
                    line = report.describe_run(case, run, result)
                    print(f"[{time.monotonic() - start:3.0f} s] {line}", flush=True)
                if status := process.process.returncode:
                    problems.append(f"{case}: {run} ended with status {status}")
                if args.json:
                    args.json.write_text(json.dumps({"threads": args.threads, "results": results}))

    runs = [result for runs in results.values() for result in runs.values()]
    setting = {f"{args.threads} CPU threads"} | {r["hardware"] for r in runs if "hardware" in r}
    setting |= {f"PyTorch {r['version']}" for r in runs if "version" in r}
    print(f"\n{', '.join(sorted(setting))}{', MINIATURE models' * args.miniature}")
    print(report.table(results))
    problems += report.disagreements(results)
    for problem in problems:
        print(f"FAILED {problem}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
