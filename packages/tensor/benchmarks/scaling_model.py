"""A model, and no measurement, of a data-parallel step on 8 and 64 GPUs.

    python scaling_model.py gpt2=30.5 resnet=35.7

It takes the milliseconds that bench.py measured on one GPU. It leaves out ranks that straggle, and
the processors that NCCL takes from the backward pass.
"""

import argparse
import math
from dataclasses import dataclass

from cases import CASES
from side_frazil import MODELS

BUCKET_BYTES = 25 * 2**20
GPUS_A_MACHINE = 8
# Bytes a second. An H100 copies at the first rate, reads and writes together. The second is half of
# the 900 GB/s that NVIDIA gives for both directions of its NVLink.
MEMORY_RATE, NVLINK_RATE = 3e12, 450e9
# Assumptions: the share of a link's rate that NCCL reaches, the seconds that a message takes
# besides, within and between machines, and the backward pass's share of a step.
REACHED, LATENCIES, BACKWARD = 0.7, (30e-6, 150e-6), 0.6


@dataclass(frozen=True)
class Step:
    seconds: float  # On one GPU.
    gradient_bytes: int
    last_bytes: int  # Of the bucket that is ready only when the backward pass ends.


def all_reduce_seconds(size: int, gpus: int, network_rate: float) -> float:
    """In a ring, each link carries the data twice, less one rank's share."""
    spans = gpus > GPUS_A_MACHINE
    rate = REACHED * (min(NVLINK_RATE, network_rate) if spans else NVLINK_RATE)
    return 2 * (gpus - 1) / gpus * size / rate + math.ceil(size / BUCKET_BYTES) * LATENCIES[spans]


def estimate(step: Step, gpus: int, network_rate: float) -> tuple[float, float]:
    """The seconds of a step if transfers overlap the backward pass, and if none does."""
    computing = step.seconds + 2 * step.gradient_bytes / MEMORY_RATE  # With filling the buckets.
    total = all_reduce_seconds(step.gradient_bytes, gpus, network_rate)
    last = all_reduce_seconds(step.last_bytes, gpus, network_rate)
    return computing + max(last, total - BACKWARD * step.seconds), computing + total


def main() -> None:
    parser = argparse.ArgumentParser(description="Estimates how a data-parallel step scales.")
    parser.add_argument("times", nargs="+", metavar="CASE=MS", help="a step on one GPU")
    parser.add_argument(
        "--network-gbit", type=float, default=3200, help="of one machine, in each direction"
    )
    args = parser.parse_args()
    print("A model: ms a step (efficiency), with overlap and without\n")
    print("| | 1 GPU, measured | Gradients, MB | 8 GPUs | 64 GPUs |\n|---|--:|--:|--:|--:|")
    for name, _, ms in (given.partition("=") for given in args.times):
        if name not in CASES or not ms:
            parser.error(f"expected CASE=MS with a case among {', '.join(CASES)}, got {name!r}")
        case = CASES[name]
        sizes = [p.size * p.dtype.itemsize for p in MODELS[case.model](**case.config).parameters()]
        step = Step(float(ms) / 1e3, sum(sizes), min(sum(sizes), max(sizes[0], BUCKET_BYTES)))
        cells = [
            " to ".join(
                f"{1e3 * time:.1f} ({step.seconds / time:.0%})"
                for time in estimate(step, gpus, args.network_gbit * 1e9 / 8)
            )
            for gpus in (8, 64)
        ]
        print(f"| {case.title} | {ms} | {step.gradient_bytes / 1e6:.0f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
