"""The torch.compile back end under DistributedDataParallel, which cuts a model into buckets."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")

PROGRAM = """
import copy, sys, torch
from torch import distributed, nn

rank, device = int(sys.argv[1]), sys.argv[2]
distributed.init_process_group("gloo", f"file://{sys.argv[3]}", rank=rank, world_size=2)
torch.manual_seed(0)
layers = [m for _ in range(3) for m in (nn.Linear(512, 512), nn.LayerNorm(512), nn.GELU())]

class Model(nn.Sequential):  # Under DDP, Dynamo skips a bare Sequential.
    def forward(self, x):
        return super().forward(x)

alone = Model(*layers).to(device)
model = nn.parallel.DistributedDataParallel(copy.deepcopy(alone), bucket_cap_mb=1)
run = torch.compile(model, backend="frazil")
for rows in (4, 4, 6):
    batch = torch.randn(2, rows, 512, device=device)
    run(batch[rank]).square().mean().backward()
    alone(batch).square().mean().backward()
    for ours, expected in zip(model.parameters(), alone.parameters()):
        torch.testing.assert_close(ours.grad, expected.grad, rtol=1e-3, atol=1e-6)
assert torch._dynamo.utils.counters["aot_autograd"]["ok"] > 2
assert "frazil.tensor" in sys.modules
distributed.destroy_process_group()
"""


def test_two_ranks_get_the_gradients_of_one_process(device, tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", PROGRAM, str(rank), device, tmp_path / "store"], env=environment
        )
        for rank in range(2)
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
