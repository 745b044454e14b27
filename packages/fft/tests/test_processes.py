"""Four real processes on JAX's distributed runtime: gloo on loopback, and NCCL on one GPU."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


def launch(folder, platform, backend):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # gRPC would send even loopback traffic to a proxy.
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    script = [sys.executable, Path(__file__).with_name("rank.py"), platform, str(port), backend]
    commands = [[*script, str(rank)] for rank in range(4)]
    if backend == "cudecomp":
        options = ["--oversubscribe", "--allow-run-as-root", "--bind-to", "none"]
        commands = [["mpirun", "-n", "4", *options, *script]]
    log, processes = folder / "log", []
    try:
        with log.open("a") as sink:
            for command in commands:
                processes.append(
                    subprocess.Popen(command, cwd=folder, env=env, stdout=sink, stderr=sink)
                )
        for process in processes:
            assert process.wait(600) == 0, log.read_text()
    finally:
        for process in processes:
            process.terminate() if backend == "cudecomp" else process.kill()
            process.wait()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]


@pytest.mark.parametrize(
    ("platform", "backend"), [("cpu", "xla"), ("cuda", "cufft"), ("cuda", "cudecomp")]
)
def test_four_ranks(request, tmp_path, platform, backend):
    if backend == "cudecomp" and not importlib.util.find_spec("frazil.fft._libcudecomp"):
        pytest.skip("built without CUDECOMP_ROOT")
    if platform == "cuda":
        request.getfixturevalue("gpu")
    reports = launch(tmp_path, platform, backend)
    for report in reports:
        assert report["backend"] == backend
        assert len(report["errors"]) == 28
        assert all(error < 1e-6 for error in report["errors"].values()), report["errors"]
        assert backend != "cufft" or report["overlapped"] >= 4
        assert report["tuned"] == reports[0]["tuned"]
