"""Times single operations beside PyTorch's eager ones, and checks that the results agree.

    python kernels.py [FAMILY or OPERATION ...] [--device cuda] [--json FILE]

Each is timed small and large, in both memory orders, alone and with its gradients, eagerly and
under `jit`. The method is in docs/project/benchmarks.md.
"""

import argparse
import json
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from operations import FAMILIES, Operation, Sizes
from timing import keep_pages

import frazil.tensor as ft

AXES = {
    "size": ("large", "small"),
    "order": ("plain", "flipped"),
    "work": ("value", "gradients"),
    "mode": ("eager", "jit"),
}
ROUNDS = 3
Call = Callable[[], Any]
Row = dict[str, Any]


def flipped(x: torch.Tensor) -> torch.Tensor:
    """The same values with axis 1 fastest if they are images, and slowest if a matrix."""
    if x.ndim == 4:
        return x.contiguous(memory_format=torch.channels_last)
    return x.T.contiguous().T if x.ndim == 2 else x


def our_call(function: Callable[..., Any], inputs: list[torch.Tensor], mode: str) -> Call:
    # Copies in the same layout. Work on memory that PyTorch shares would not be lazy.
    arguments = [ft.where(x == x, x, x) for x in map(ft.from_dlpack, inputs)]
    ft.eval(arguments)
    run = ft.jit(function) if mode == "jit" else function

    def call() -> Any:
        result = run(*arguments)
        ft.eval(result)
        return result

    return call


def calls(op: Operation, inputs: list[torch.Tensor], work: str, mode: str) -> tuple[Call, Call]:
    """Ours and PyTorch's. With gradients, both give those of all floating inputs."""
    if work == "value":
        return our_call(op.ours, inputs, mode), partial(op.theirs, *inputs)
    varied = [i for i, x in enumerate(inputs) if x.is_floating_point()]
    cotangent = torch.randn_like(op.theirs(*inputs))
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]

    def ours(cotangent: ft.Tensor, *given: ft.Tensor) -> Any:
        def function(*floats: ft.Tensor) -> Any:
            replaced = dict(zip(varied, floats, strict=True))
            return op.ours(*(replaced.get(i, x) for i, x in enumerate(given)))

        value, pull = ft.vjp(function, *(given[i] for i in varied))
        return (value, *pull(cotangent))

    def theirs() -> Any:
        value = op.theirs(*leaves)
        return (value, *torch.autograd.grad(value, [leaves[i] for i in varied], cotangent))

    return our_call(ours, [cotangent, *inputs], mode), theirs


def agree(got: Any, want: Any, op: Operation) -> bool:
    tolerance = 5e-2 if op.inputs[0].dtype == torch.bfloat16 else 1e-3
    for ours, theirs in zip(ft.tree_leaves(got), ft.tree_leaves(want), strict=True):
        a, b = (x.detach().to(torch.complex128) for x in (torch.from_dlpack(ours), theirs))
        distance = (a.std() - b.std()).abs() / b.std() if op.random else (a - b).norm() / b.norm()
        if a.shape != b.shape or distance > (0.3 if op.random else tolerance) or a.isnan().any():
            return False
    return True


def times(pair: tuple[Call, Call], args: argparse.Namespace) -> list[float]:
    """The median milliseconds of each call, over batches that take turns."""
    on_cpu = args.device == "cpu"
    clock = time.thread_time if on_cpu and args.threads == 1 else time.perf_counter

    def batch(call: Call, count: int) -> float:
        start = clock()
        for _ in range(count):
            call()
        if not on_cpu:
            ft.synchronize(args.device)
            torch.cuda.synchronize()
        return (clock() - start) / count

    counts = [math.ceil(args.seconds / ROUNDS / min(batch(f, 1), batch(f, 1))) for f in pair]
    rounds = [[batch(*both) for both in zip(pair, counts, strict=True)] for _ in range(ROUNDS)]
    return [1e3 * statistics.median(side) for side in zip(*rounds, strict=True)]


def rows(args: argparse.Namespace) -> Iterator[Row]:
    for size, (family, operations) in product(args.size, FAMILIES.items()):
        torch.manual_seed(0)
        for op in operations(Sizes(args.device, size == "large")):
            if args.names and not {family, op.name, op.name.split()[0]} & set(args.names):
                continue
            gradients = op.gradients and any(x.is_floating_point() for x in op.inputs)
            flips = size == "large" and any(x.ndim in (2, 4) for x in op.inputs)
            for order, work, mode in product(args.order, args.work, args.mode):
                lacking = {"flipped": not flips, "gradients": not gradients, "jit": not op.traces}
                if any(map(lacking.get, (order, work, mode))):
                    continue
                inputs = [flipped(x) if order == "flipped" else x for x in op.inputs]
                pair = calls(op, inputs, work, mode)
                agrees = agree(pair[0](), pair[1](), op)
                ours, theirs = times(pair, args)
                row = {"family": family, "name": op.name, "size": size, "order": order}
                row |= {"work": work, "mode": mode, "frazil_ms": ours, "torch_ms": theirs}
                yield row | {"ratio": theirs / ours, "agrees": agrees}


def label(row: Row) -> str:
    return ", ".join(row[key] for key in ("name", *AXES))


def summarise(results: list[Row]) -> None:
    print(f"\n{'':20}{'cases':>6}{'geometric mean':>16}{'worst':>7}")
    groups = {"all": results}
    for key, values in {**AXES, "family": FAMILIES}.items():
        groups |= {value: [row for row in results if row[key] == value] for value in values}
    for name, group in groups.items():
        if group:
            mean = statistics.geometric_mean(row["ratio"] for row in group)
            worst = min(group, key=lambda row: row["ratio"])
            print(f"{name:20}{len(group):6}{mean:16.2f}{worst['ratio']:7.2f}  {label(worst)}")


def main() -> int:
    parser = argparse.ArgumentParser(description="Times single operations beside PyTorch's.")
    add = parser.add_argument
    add("names", nargs="*", help=f"operations, or families: {', '.join(FAMILIES)}; by default all")
    add("--device", default="cuda" if ft.cuda.is_available() else "cpu")
    for name, values in AXES.items():
        add(f"--{name}", nargs="+", choices=values, default=values)
    add("--threads", type=int, default=ft.get_num_threads(), help="on the CPU, for both libraries")
    add("--seconds", type=float, default=0.03, help="for how long each side of a case is timed")
    add("--tf32", action="store_true", help="let both round float32 products to TF32")
    add("--json", type=Path, help="where to write every measurement")
    args = parser.parse_args()
    if args.threads < 1 or not args.seconds > 0:
        parser.error("--threads and --seconds must be positive")

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = args.tf32
    keep_pages()
    torch.set_num_threads(args.threads)
    ft.set_num_threads(args.threads)
    on_cpu = args.device == "cpu"
    hardware = f"{args.threads} threads" if on_cpu else ft.cuda.get_device_name(args.device)
    print(f"{hardware}, PyTorch {torch.__version__}")
    print(f"{'':70}{'frazil ms':>10}{'torch ms':>10}{'ratio':>7}")
    results = []
    with ft.allow_tf32(products=args.tf32, convolutions=args.tf32):
        for row in rows(args):
            results.append(row)
            print(
                f"{label(row):70}{row['frazil_ms']:10.4f}{row['torch_ms']:10.4f}{row['ratio']:7.2f}",
                *["DISAGREES"] * (not row["agrees"]),
                flush=True,
            )
    if not results:
        parser.error(f"no case matches; the families are {', '.join(FAMILIES)}")
    summarise(results)
    if args.json:
        args.json.write_text(json.dumps({"hardware": hardware, "results": results}, indent=1))
    return 0 if all(row["agrees"] for row in results) else 1


if __name__ == "__main__":
    sys.exit(main())
