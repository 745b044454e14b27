"""Trains one network on several processes, each with its own part of every batch.

    torchrun --nproc-per-node 2 data_parallel.py [--device cuda]
    mpirun -n 2 python data_parallel.py [--device cuda]

The losses are those of a single process, however many there are.
"""

import argparse

import frazil.tensor as ft
from frazil.tensor import distributed, nn
from frazil.tensor.nn import functional as F

BATCH = 240


def loss_fn(model: nn.Module, x: ft.Tensor, y: ft.Tensor) -> ft.Tensor:
    return F.cross_entropy(model(x), y)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a network on several processes.")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()

    device = distributed.init(args.device)
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    if BATCH % ranks:
        parser.error(f"{ranks} ranks cannot share a batch of {BATCH} evenly")

    ft.random.seed(rank)
    model = nn.Sequential(nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 2)).to(device)
    distributed.broadcast_parameters(model)
    optimizer = ft.optim.AdamW(model.parameters(), lr=1e-2)

    @ft.jit
    def step(key: ft.Tensor) -> ft.Tensor:
        # All ranks draw the same points, and each takes its own. The task: is one in the unit disc?
        points = ft.random.normal((BATCH, 2), key=key)[rank::ranks]
        inside = ((points * points).sum(axis=1) < 1).astype(ft.int64)
        loss, grads = ft.value_and_grad(loss_fn)(model, points, inside)
        optimizer.step(model, distributed.average_gradients(grads))
        return distributed.all_reduce(loss, "avg")

    for i in range(1, args.steps + 1):
        loss = step(ft.random.key(i, device=device))
        if rank == 0 and (i % 50 == 0 or i == args.steps):
            print(f"step {i}: loss {float(loss):.4f}")


if __name__ == "__main__":
    main()
