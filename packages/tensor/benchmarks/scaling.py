"""Times a training step on all ranks of a job, against the same step with no exchange.

    torchrun --nproc-per-node 8 scaling.py gpt2

Each rank has the case's whole batch, so perfect scaling would leave the time as it is.
scaling_model.py estimates these figures without the GPUs.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

from cases import CASES, Case, miniature
from side_frazil import build
from timing import CHECKED_STEPS, ROUNDS, seconds

import frazil.tensor as ft
from frazil.tensor import distributed, nn
from frazil.tensor.nn import functional as F

ALONE, COPIES = "no exchange", "data parallel"
SHARDED = {"fully sharded, recompute=False": False, "fully sharded": True}


def shard(model: nn.Module, recompute: bool) -> None:
    """The blocks are the members of the outermost lists that have parameters."""
    for child in model.children():
        if isinstance(child, nn.ModuleList | nn.Sequential):
            for block in child:
                if list(block.parameters()):
                    distributed.fully_shard(block, recompute=recompute)
    distributed.fully_shard(model, recompute=False)


def new_step(case: Case, mode: str, bucket_bytes: int) -> Callable[[], ft.Tensor]:
    model, x, y = build(case)
    ft.eval(model, x)
    if mode in SHARDED:
        shard(model, SHARDED[mode])
    optimizer = ft.optim.AdamW(model.parameters(), lr=1e-4)

    def objective(model: Any, x: ft.Tensor, y: ft.Tensor) -> ft.Tensor:
        with ft.autocast(case.device, dtype=ft.bfloat16, enabled=case.bfloat16):
            return F.cross_entropy(model(x).reshape(y.size, -1), y)

    def step(x: ft.Tensor, y: ft.Tensor) -> Any:
        loss, grads = ft.value_and_grad(objective)(model, x, y)
        if mode != ALONE:
            grads = distributed.average_gradients(grads, bucket_bytes=bucket_bytes)
        optimizer.step(model, grads)
        return loss

    return partial(ft.jit(step), x, y)


def measure(case: Case, step: Callable[[], ft.Tensor], count: int) -> tuple[float, float]:
    """The slowest rank's milliseconds a step, and the loss after the first few."""
    losses = [float(step()) for _ in range(CHECKED_STEPS)]
    times = []
    for _ in range(ROUNDS):
        distributed.barrier()
        own = seconds(step, partial(ft.synchronize, case.device), count)
        times.append(1e3 * float(distributed.all_reduce(ft.asarray(own), "max")))
    return statistics.median(times), losses[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description="Times a training step on all ranks of a job.")
    parser.add_argument("case", choices=[name for name in CASES if CASES[name].task == "train"])
    parser.add_argument("--steps", type=int, default=20, help=f"in each of {ROUNDS} rounds")
    parser.add_argument("--bucket-mib", type=int, default=25)
    parser.add_argument("--miniature", action="store_true", help="a tiny model, on the CPU")
    args = parser.parse_args()
    case = miniature(CASES[args.case]) if args.miniature else CASES[args.case]
    distributed.init(case.device)
    ranks = distributed.get_world_size()

    lines = [f"{case.title} on each of {ranks} ranks" + " (miniature)" * args.miniature, ""]
    lines += ["| | ms | Efficiency | Samples a second | Loss |", "|---|--:|--:|--:|--:|"]
    results = {}
    for mode in (ALONE, COPIES, *SHARDED):
        ms, loss = results[mode] = measure(
            case, new_step(case, mode, args.bucket_mib * 2**20), args.steps
        )
        efficiency, rate = results[ALONE][0] / ms, 1e3 * ranks * case.shape[0] / ms
        lines.append(f"| {mode} | {ms:.2f} | {efficiency:.0%} | {rate:,.0f} | {loss:.4f} |")
    if distributed.get_rank() == 0:
        print("\n".join(lines))
    # All ranks have the same batch, so the mean of their gradients is that of each.
    wanted = results[ALONE][1]
    if wrong := [m for m, (_, loss) in results.items() if not abs(loss - wanted) <= 0.02 * wanted]:
        raise SystemExit(f"the loss differs from that of one rank: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
