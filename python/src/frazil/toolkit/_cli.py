"""The `frazil` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import _demo, _doctor
from ._errors import CommandError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="frazil", description="GPU extensions for Python.")
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser(
        "demo", help="train a network to tell the spectral slope of a random field"
    )
    demo.add_argument(
        "--device",
        choices=["auto", "cpu", "gpu"],
        default="auto",
        help="auto takes the GPU when there is one (default: %(default)s)",
    )
    demo.add_argument(
        "--output",
        type=Path,
        default=Path("frazil-demo.png"),
        help="where to save the picture (default: %(default)s)",
    )
    demo.add_argument("--steps", type=int, help="training steps (default: by device)")
    demo.add_argument(
        "--seed", type=int, help="repeat a run, with an insecure key (default: a secret key)"
    )

    doctor = commands.add_parser("doctor", help="check the installation and the GPU")
    doctor.add_argument("--json", action="store_true", help="print the report as JSON")
    doctor.add_argument("--require-gpu", action="store_true", help="fail if no GPU can be used")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        if args.command == "doctor":
            return _doctor.run(as_json=args.json, require_gpu=args.require_gpu)
        _demo.run(device=args.device, output=args.output, steps=args.steps, seed=args.seed)
    except CommandError as error:
        print(f"frazil {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
