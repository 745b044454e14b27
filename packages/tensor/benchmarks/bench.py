"""Times kernels and whole training steps beside PyTorch's, and checks that the results agree.

    python bench.py [--device cuda] [--quick] [--json FILE] [kernels] [mlp] [gpt2] [resnet]

The first two groups are the default; the others need transformers.
Our side runs under `jit` and PyTorch's eagerly. float32 is true float32 on both sides. Times are
medians of batches of calls with one wait a batch, and each call allocates its results.
"""

import argparse
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cases import Case, gpt2_step, kernels, mlp_step, resnet_step

import frazil.tensor as ft

GROUPS = {"kernels": kernels, "mlp": mlp_step, "gpt2": gpt2_step, "resnet": resnet_step}
BATCH_SECONDS = 0.02


def seconds(call: Callable[[], Any], wait: Callable[[], None], count: int = 1) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def measure(call: Callable[[], Any], wait: Callable[[], None]) -> tuple[Any, float, float]:
    """The first call's result and time, and then the steady time."""
    results = []
    first = seconds(lambda: results.append(call()), wait)
    seconds(call, wait)
    count = math.ceil(BATCH_SECONDS / seconds(call, wait))
    return results[0], first, statistics.median(seconds(call, wait, count) for _ in range(5))


def compare(case: Case, device: str) -> dict[str, Any]:
    def ours() -> ft.Tensor:
        result = case.ours()
        ft.eval(result)
        return result

    got, first, steady = measure(ours, lambda: ft.synchronize(device))
    wait = torch.cpu.synchronize if device == "cpu" else torch.cuda.synchronize
    want, torch_first, torch_steady = measure(case.theirs, wait)
    want = want.detach().double()
    error = float((torch.from_dlpack(got).double() - want).norm() / want.norm())
    return {
        "case": case.name,
        "frazil_ms": 1e3 * steady,
        "torch_ms": 1e3 * torch_steady,
        "frazil_first_s": first,
        "torch_first_s": torch_first,
        "error": error,
        "agrees": error <= case.tolerance,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description="Times frazil.tensor beside PyTorch.")
    parser.add_argument("groups", nargs="*", default=["kernels", "mlp"], help=" ".join(GROUPS))
    parser.add_argument("--device", default="cuda" if ft.cuda.is_available() else "cpu")
    parser.add_argument("--quick", action="store_true", help="small sizes, as always on the CPU")
    parser.add_argument("--json", type=Path, help="where to write the results")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}; choose from {', '.join(GROUPS)}")

    torch.backends.cudnn.allow_tf32 = False
    on_cpu = args.device == "cpu"
    if on_cpu:
        torch.set_num_threads(ft.get_num_threads())
    hardware = f"{ft.get_num_threads()} threads" if on_cpu else ft.cuda.get_device_name(args.device)
    print(f"{hardware}, PyTorch {torch.__version__}")
    print(f"{'':50}{'frazil ms':>11}{'torch ms':>11}{'speed-up':>10}{'first s':>9}{'error':>9}")
    rows = []
    for group in args.groups:
        torch.manual_seed(0)
        for case in GROUPS[group](args.device, args.quick or on_cpu, np.random.default_rng(0)):
            rows.append(row := compare(case, args.device))
            print(
                f"{row['case']:50}{row['frazil_ms']:11.3f}{row['torch_ms']:11.3f}"
                f"{row['torch_ms'] / row['frazil_ms']:10.2f}{row['frazil_first_s']:9.2f}"
                f"{row['error']:9.0e}{'' if row['agrees'] else '  DISAGREES'}",
                flush=True,
            )
        if not on_cpu:
            ft.cuda.empty_cache(args.device)
            torch.cuda.empty_cache()
    if args.json:
        args.json.write_text(json.dumps({"hardware": hardware, "results": rows}, indent=1))
    return 0 if all(row["agrees"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
