"""Four real processes on JAX's distributed runtime: gloo on loopback, and NCCL on one GPU."""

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
    base = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    ranks = []
    try:
        for rank in range(4):
            # NCCL lets ranks share a GPU if each seems to be a host of its own.
            nccl = {"NCCL_HOSTID": f"rank{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
            command = [Path(__file__).with_name("rank.py"), platform, str(port), str(rank), backend]
            with (folder / f"{rank}.log").open("w") as log:
                ranks.append(
                    subprocess.Popen(
                        [sys.executable, *command], env=base | nccl, stdout=log, stderr=log
                    )
                )
        for rank, process in enumerate(ranks):
            assert process.wait(600) == 0, (folder / f"{rank}.log").read_text()
    finally:
        for process in ranks:
            process.kill()
            process.wait()
    logs = [(folder / f"{rank}.log").read_text() for rank in range(4)]
    return [json.loads(log.partition("report ")[2].partition("\n")[0]) for log in logs]


@pytest.mark.parametrize(("platform", "backend"), [("cpu", "xla"), ("cuda", "cufft")])
def test_four_ranks(request, tmp_path, platform, backend):
    if platform == "cuda":
        request.getfixturevalue("gpu")
    reports = launch(tmp_path, platform, "auto")
    for report in reports:
        assert report["backend"] == backend
        assert len(report["errors"]) == 22
        assert all(error < 1e-6 for error in report["errors"].values()), report["errors"]
        assert report["tuned"] == reports[0]["tuned"]
