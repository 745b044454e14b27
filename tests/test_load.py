"""Short runs of the scenarios in tests/load, which hold the checks, and faults that they found."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parent / "load"


def python(*arguments):
    result = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def figures_of(package, device, *names):
    output = python(PROGRAM / "scenarios.py", package, device, *names, "--fraction=0.004")
    return {k: v for line in output.splitlines() for k, v in json.loads(line).items()}


@pytest.mark.parametrize("package", ["chacha", "fft", "tensor"])
def test_a_process_survives_one_trial_after_another(package, device):
    figures = figures_of(package, device, "fork", "threads", "interrupt", "leave", "daemon")
    assert [figures[name] for name in ("forks", "checked calls", "interrupts")] == [2, 16, 2]


@pytest.mark.parametrize("package", ["chacha", "fft", "tensor"])
def test_memory_stays_flat(package, device):
    assert figures_of(package, device, "calls")["calls"] == 400


def test_the_runner_tells_what_ran_from_what_did_not(tmp_path):
    path = tmp_path / "load.json"
    options = ["--packages=tensor", "--devices=cpu", "--jobs=1", f"--json={path}"]
    assert "1 of 1 passed" in python(PROGRAM, "shapes", *options, "--fraction=0.004")
    assert json.loads(path.read_text())[0]["figures"]["shapes"] == 20
    late = [sys.executable, PROGRAM, "calls", "leave", *options, "--seconds=0.5"]
    assert subprocess.run(late, capture_output=True).returncode == 1
    assert [row["outcome"] for row in json.loads(path.read_text())] == ["stopped", "not run"]


@pytest.mark.parametrize(
    "call",
    [
        "ft.jit(wait)(x)",
        "ft.grad(wait)(x)",
        "ft.fori_loop(0, 9, lambda _, y: wait(y), x)",
        "ft.jit(wait).graph(x)",
    ],
)
def test_a_program_may_end_while_a_daemon_thread_is_tracing(call):
    code = f"""
import sys, threading, time, frazil.tensor as ft
inside, x = threading.Event(), ft.ones(())
def wait(x):
    inside.set()
    while True:
        time.sleep(0.001)
class Last:
    def __del__(self, sleep=time.sleep):
        sleep(0.05)  # The thread asks for the GIL meanwhile.
sys.modules["last"] = Last()
threading.Thread(target=lambda: {call}, daemon=True).start()
print(inside.wait(60))
"""
    assert python("-c", code) == "True\n"


@pytest.mark.parametrize(
    ("module", "lock"),
    [
        ("_state._random", "_lock"),
        ("_state._hooks", "_lock"),
        ("_state._turns", "_calls"),
        ("_state._turns", "_traces"),
    ],
)
def test_a_forked_child_finds_no_lock_held(module, lock):
    code = f"""
import os, signal, threading, time, frazil.tensor as ft
from frazil.tensor.{module} import {lock} as _lock
held = threading.Event()
def hold():
    with _lock:
        held.set()
        time.sleep(0.1)
threading.Thread(target=hold).start()
held.wait()
if os.fork() == 0:
    signal.alarm(30)
    os._exit(int(ft.jit(lambda: ft.random.randint(7, 8))()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python("-c", code) == "7\n"
