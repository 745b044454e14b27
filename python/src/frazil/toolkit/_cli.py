"""The `frazil` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from . import _bench, _demo, _doctor, _export
from ._errors import CommandError


def _parser() -> argparse.ArgumentParser:
    # An abbreviation that works today would break when a flag is added.
    strict: Any = partial(argparse.ArgumentParser, allow_abbrev=False)
    parser = strict(prog="frazil", description="GPU extensions for Python.")
    commands = parser.add_subparsers(dest="command", required=True, parser_class=strict)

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

    bench = commands.add_parser("bench", help="time the installed packages against their peers")
    bench.add_argument(
        "packages",
        nargs="*",
        help=f"chacha, fft or tensor (default: all installed), or {', '.join(_bench.TABLES)}",
    )
    bench.add_argument(
        "--device",
        choices=["auto", "cpu"],
        default="auto",
        help="auto takes the GPU when there is one (default: %(default)s)",
    )
    bench.add_argument("--quick", action="store_true", help="smaller sizes and fewer repeats")
    bench.add_argument("--json", type=Path, metavar="FILE", help="also save the figures")

    toolkit = commands.add_parser("toolkit", help="describe the installed CUDA toolkit")
    export = toolkit.add_subparsers(dest="action", required=True, parser_class=strict).add_parser(
        "export", help="describe it to a build system"
    )
    export.add_argument(
        "--format", choices=_export.FORMATS, default="json", help="(default: %(default)s)"
    )
    export.add_argument(
        "--output",
        type=Path,
        help="a file for json, else a folder (default: standard output, pkgconfig or scram.d)",
    )
    export.add_argument(
        "--root", type=Path, help="a toolkit, or a conda or virtual environment (default: search)"
    )
    export.add_argument(
        "--cuda", type=int, metavar="MAJOR", help="the version to take where there are several"
    )
    return parser


def _run(args: argparse.Namespace) -> int:
    if args.command == "doctor":
        return _doctor.run(as_json=args.json, require_gpu=args.require_gpu)
    if args.command == "bench":
        _bench.run(args.packages, device=args.device, quick=args.quick, output=args.json)
    elif args.command == "toolkit":
        _export.run(form=args.format, output=args.output, root=args.root, major=args.cuda)
    else:
        _demo.run(device=args.device, output=args.output, steps=args.steps, seed=args.seed)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        status = _run(args)
        print(end="", flush=True)
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (CommandError, OSError) as error:
        print(f"frazil {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
