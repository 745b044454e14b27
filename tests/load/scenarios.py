"""Runs scenarios in this process, and prints their figures as lines of JSON.

python scenarios.py PACKAGE DEVICE SCENARIO... [--fraction F]

A scenario is a generator of figures, so one that fails or is stopped leaves what it had measured.
"""

import argparse
import contextlib
import faulthandler
import fcntl
import itertools
import json
import os
import random
import resource
import signal
import statistics
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import memory
import workloads
from memory import MIB

THREADS = 8
JAX_SHARE = 0.02  # Of the GPU, in the scenario that exhausts it.


def assert_flat(grown, limit, **others):
    """`limit` is in MiB, for each kind of memory that is not given another."""
    over = {name: size for name, size in grown.items() if size > others.get(name, limit)}
    assert not over, f"memory grew, in MiB: {over}"


def calls(make, scaled):
    """100,000 calls, after 2,000 that let pools and caches settle."""
    work = make()

    def run(count):
        for i in range(1, count + 1):
            work.call() if i % 200 and i < count else work.check()
        return memory.snapshot(work)

    before, tenth = run(max(scaled(2000), 400)), scaled(10_000)
    heaps = []
    for done in range(1, 11):
        grown = memory.growth(before, run(tenth))
        heaps.append(grown["heap"])
        yield {"calls": done * tenth, "growth MiB": grown, "heap by tenth": heaps}
    assert_flat(grown, 4)


def shapes(make, scaled):
    """Distinct shapes, in ten rounds. The first six fill our caches, and the rest must add nothing.

    JAX keeps each program that it compiles. Its caches are measured, and cleared, after each round.
    """
    work = make()
    work.check()
    tenth, sizes, foreign = scaled(work.shape_count // 10), [], []
    with ThreadPoolExecutor(work.shape_threads) as pool:
        for first in range(0, 10 * tenth, tenth):
            for check in list(pool.map(work.shape, range(first, first + tenth))):
                check()
            cached = memory.host()
            work.clear_foreign_caches()
            sizes.append(memory.snapshot(work) | {"peak": round(memory.status("VmHWM"), 2)})
            foreign.append(max(cached - sizes[-1]["resident"], 0) * 1024 / tenth)
            yield {
                "shapes": first + tenth,
                "KiB a shape in JAX": round(statistics.median(foreign)),
                "MiB by round": {name: [size.get(name) for size in sizes] for name in sizes[0]},
            }
    grown = memory.growth(sizes[5], sizes[-1])
    yield {"late growth MiB": grown}
    swing = work.cache_swing
    assert_flat(grown, 8, heap=8 + swing, resident=48 + swing, peak=48, pool=32, driver=48)


def threads(make, scaled):
    """Eight threads that start together, so that they also race to load, trace and compile."""
    barrier, count = threading.Barrier(THREADS), scaled(250)

    def run(seed):
        barrier.wait()
        work = make(seed)
        for i in range(count):
            work.check()
            if i % 25 == 0:
                work.shape(i + seed % 2)()

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(THREADS)))
    yield {"threads": THREADS, "checked calls": THREADS * count}


def in_child(function):
    with warnings.catch_warnings(action="ignore"):  # Python and JAX both warn of threads.
        child = os.fork()
    if child == 0:
        signal.alarm(120)
        try:
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"a forked child ended with status {status}"


def fork(make, scaled):
    """One fork between the import and the first use, then many while another thread works."""
    in_child(lambda: make().check())
    work, other, over = make(), make(1), threading.Event()
    work.check()
    other.check()

    def keep_busy():
        for index in itertools.count():
            other.check()
            other.shape(index % 300)()
            if over.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            for done in range(1, scaled(50) + 1):
                in_child(work.in_forked_child)
                work.check()
                yield {"forks": done}
        finally:
            over.set()
        busy.result()


def interrupt(make, scaled):
    """SIGINT at random moments of small and large calls, each followed by a checked call."""
    work, rng, delays, presses = make(), random.Random(0), [], []
    job = work.job(1)
    work.check()
    work.wait(job())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.

    def press(pause, heard):
        # Python drops an exception that is raised in a finaliser, so a user may have to repeat it.
        while not heard.wait(pause):
            presses.append(time.perf_counter())
            os.kill(os.getpid(), signal.SIGINT)
            pause = 5

    for done in range(1, scaled(50) + 1):
        heard, first = threading.Event(), len(presses)
        user = threading.Thread(target=press, args=(rng.uniform(0.01, 0.1), heard))
        try:
            user.start()
            while True:
                work.call() if done % 2 else work.wait(job())
        except KeyboardInterrupt:
            heard.set()
            delays.append(1000 * (time.perf_counter() - presses[first]))
        user.join()
        work.check()
        yield {
            "interrupts": done,
            "repeated": len(presses) - done,
            "median ms": round(statistics.median(delays), 1),
            "longest ms": round(max(delays), 1),
        }


def exhaust(make, scaled):
    """Keeps results until there is no memory, lets go, and works on.

    The machine is spared: the CPU has an address limit, and JAX a small share of the GPU.
    frazil.tensor has no such setting, so on a GPU it asks for more than there is; see `fill`.
    """
    work = make()
    work.check()
    unlimited = work.on_gpu and "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ
    size = 1 << 40 if unlimited else 128 * MIB
    if not unlimited:
        work.allocate(size)  # Compiles, and starts the threads, while there is room.
    limits = resource.getrlimit(resource.RLIMIT_AS)
    for done in (1, 2):
        held = []
        if not work.on_gpu:
            room = int(memory.status("VmSize") + 600) * MIB
            resource.setrlimit(resource.RLIMIT_AS, (room, limits[1]))
        try:
            while len(held) < 64:
                held.append(work.allocate(size))
            raise AssertionError("memory did not run out")
        except Exception as error:
            if not work.is_out_of_memory(error):
                raise
            figures = {"times": done, "held MiB": len(held) * size // MIB}
            figures["error"] = type(error).__name__
        finally:
            held.clear()
            resource.setrlimit(resource.RLIMIT_AS, limits)
        work.check()
        work.shape(done)()
        work.allocate(128 * MIB)
        yield figures


def fill(make, scaled):
    """Fills the whole GPU with tensors, beside the pool that JAX takes by default.

    The first use of cuBLASLt, cuDNN and cuFFT finds no room, and must work once they are dropped.
    """
    chacha, fft = (workloads.load(package)("cuda") for package in ("chacha", "fft"))
    chacha.check()
    work, held = make(), []
    yield {"JAX pool MiB": chacha.device_memory()["bytes_reserved"] // MIB}
    sizes = 1024 * MIB, 32 * MIB, 2 * MIB
    held.extend(map(work.allocate, sizes))  # Loads the kernels while there is room.
    for size in sizes:
        with contextlib.suppress(MemoryError):
            while True:
                held.append(work.allocate(size))
    yield {"held MiB": work.device_memory()["bytes_in_use"] // MIB}
    uses = {"chacha": chacha.check, "fft": fft.check, "tensor": work.check}
    uses["cuDNN"] = lambda: work.shape(0)()
    for name, use in uses.items():
        try:
            use()
            yield {f"{name} when full": "works"}
        except (MemoryError, RuntimeError, ValueError) as error:
            yield {f"{name} when full": f"{type(error).__name__}: {str(error)[:200]}"}
    held.clear()
    for use in uses.values():
        use()


def leave(make, scaled):
    """Ends the program with large calls queued. The exit status is the result."""
    work = make()
    job = work.job(1)
    work.wait(job())
    for _ in range(scaled(20)):
        job()
    yield {"queued calls": scaled(20)}


def daemon(make, scaled):
    """Ends the program while daemon threads are in the middle of calls."""
    tasks = make().daemon_tasks()

    def repeat(task):
        while True:
            task()

    for task in tasks:
        task()
    for task in tasks:
        threading.Thread(target=repeat, args=(task,), daemon=True).start()
    time.sleep(0.2)
    yield {"daemon threads": len(tasks)}


def scale(make, scaled):
    """Time and peak memory at a usual size and at ten times that."""
    # Processes get ready side by side, and then take turns to be timed.
    with open(__file__) as turn:
        fcntl.flock(turn, fcntl.LOCK_SH)
        work = make()
        work.check()
        jobs, peaks, times = [], [], []
        for factor in (1, 10):
            before = memory.in_use(work)
            jobs.append(work.job(factor))
            for _ in range(3):
                work.wait(jobs[-1]())
            peaks.append(memory.peak(work) - before)
        fcntl.flock(turn, fcntl.LOCK_UN)
        fcntl.flock(turn, fcntl.LOCK_EX)
        queued = 8 if work.on_gpu else 1  # One wait for a GPU costs as much as a small job.
        for job in jobs:
            samples = []
            for _ in range(5):
                started = time.perf_counter()
                for _ in range(queued - 1):
                    job()
                work.wait(job())
                samples.append(1000 * (time.perf_counter() - started) / queued)
            times.append(statistics.median(samples))
    ratios = {"time": times[1] / times[0], "memory": peaks[1] / peaks[0]}
    yield {
        "job": [work.describe(factor) for factor in (1, 10)],
        "ms": [round(t, 3) for t in times],
        "peak MiB": [round(peak) for peak in peaks],
        "ratio": {name: round(ratio, 1) for name, ratio in ratios.items()},
    }
    # The smaller job may fit in a processor's cache.
    assert ratios["time"] <= 20, "time grew faster than the job"
    assert ratios["memory"] <= 12, "memory grew faster than the job"


SCENARIOS = {
    function.__name__: function
    for function in (shapes, calls, exhaust, fork, threads, interrupt, daemon, leave, scale, fill)
}


def main():
    parser = argparse.ArgumentParser(description="Run scenarios one after another.")
    parser.add_argument("package", choices=workloads.PACKAGES)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS)
    parser.add_argument("--fraction", type=float, default=1.0, help="of every count")
    args = parser.parse_args()
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)  # Shows where a stopped scenario was.
    os.environ.update(
        JAX_PLATFORMS=workloads.JAX_PLATFORMS[args.device], XLA_PYTHON_CLIENT_PREALLOCATE="false"
    )
    os.environ.pop("XLA_PYTHON_CLIENT_ALLOCATOR", None)  # The figures are those of JAX's pool.
    if "fill" in args.scenarios:
        if (args.package, args.device) != ("tensor", "cuda"):
            parser.error("`fill` is for tensor on cuda")
        del os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"]
    if "exhaust" in args.scenarios and args.package != "tensor":
        os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = str(JAX_SHARE)

    make = partial(workloads.load(args.package), args.device)
    for name in args.scenarios:
        for figures in SCENARIOS[name](make, lambda count: max(round(count * args.fraction), 2)):
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
