"""What the processes that bench.py starts have in common: their orders and their stopwatch."""

import ctypes
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cases import CASES, Case, miniature

Step = Callable[[], Any]
Wait = Callable[[], None]

CHECKED_STEPS = 6
ROUNDS = 5
CPU_ROUNDS = 15


class Orders:
    """One process's share of a run. It prepares beside the others, and is timed alone."""

    def __init__(self) -> None:
        self.options: dict[str, Any] = json.loads(sys.argv[1])
        case = CASES[self.options["case"]]
        self.case: Case = miniature(case) if self.options["miniature"] else case
        self._alternates = case.device == "cpu"
        os.set_inheritable(self.options["ready"], False)

    def wait_for_turn(self) -> None:
        os.write(self.options["ready"], b"\n")
        if not sys.stdin.readline():
            sys.exit("bench.py has gone")

    def report(self, results: dict[str, Any]) -> None:
        Path(self.options["results"]).write_text(json.dumps(results))

    def steady(self, step: Step, wait: Wait) -> dict[str, float]:
        """The median of some batches of steps, with one wait a batch."""
        rounds = 2 if self.options["quick"] else CPU_ROUNDS if self._alternates else ROUNDS
        count = math.ceil(self.options["seconds"] / ROUNDS / seconds(step, wait, 2))
        times = []
        for _ in range(rounds):
            if self._alternates:
                self.wait_for_turn()
                step()  # Wakes the threads, and takes the caches back from the other process.
            times.append(1e3 * seconds(step, wait, count))
        return {"ms": statistics.median(times), "min_ms": min(times), "max_ms": max(times)}


def keep_pages() -> None:
    """Peers take memory from malloc, and are faster if glibc keeps freed pages, as we do."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def seconds(step: Step, wait: Wait, count: int) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return (time.perf_counter() - start) / count


def first_steps(
    step: Step, wait: Wait, clock: Callable[[], float] = time.perf_counter
) -> dict[str, list[float]]:
    """The value and the seconds of each, from the call until the device is idle again."""
    values, times = [], []
    wait()
    for _ in range(CHECKED_STEPS):
        start = clock()
        values.append(float(step()))
        wait()
        times.append(clock() - start)
    return {"values": values, "first_s": times}
