"""Splits this environment into one prefix a package, and describes them to the host package set.

Usage: python prefixes.py LAB CATCH2_PREFIX CUDA_VENV
"""

import json
import shutil
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

SITE = Path(sysconfig.get_path("purelib"))
SITE_IN_PREFIX = SITE.relative_to(sys.prefix)

# What a build finds on PATH without asking, as in nixpkgs' stdenv.
TOOLS = (
    "ar as awk basename bash c++ cat cc chmod cp cut dirname env find g++ gcc grep head ld ln ls "
    "make mkdir mktemp mv nm objcopy objdump ranlib readelf rm rmdir sed sh sort strip tail touch "
    "tr uname"
)


# The wheels that make up each of cudaPackages. nvcc finds NVVM beside itself.
CUDA = {
    "cccl": ["nvidia-cuda-cccl"],
    "cuda_cudart": ["nvidia-cuda-runtime", "nvidia-cuda-crt"],
    "cuda_nvcc": ["nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvvm"],
    "cuda_nvrtc": ["nvidia-cuda-nvrtc"],
    "cudnn": ["nvidia-cudnn-cu13"],
    "cudnn-frontend": ["nvidia-cudnn-frontend"],
    "libcublas": ["nvidia-cublas"],
    "libcufft": ["nvidia-cufft"],
}


def link(path: Path, target: Path | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def split(distribution: metadata.Distribution, destination: Path) -> None:
    """Hard-links a distribution's files; NVIDIA's lose their nvidia/<name>/ folders."""
    for file in distribution.files or []:
        source = Path(distribution.locate_file(file))
        if file.parts[0] != ".." and source.exists():
            copy = destination.joinpath(*file.parts[2 if file.parts[0] == "nvidia" else 0 :])
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.hardlink_to(source)


def requirements(distribution: metadata.Distribution) -> list[str]:
    parsed = map(Requirement, distribution.requires or [])
    needed = (r for r in parsed if r.marker is None or r.marker.evaluate({"extra": ""}))
    return sorted({canonicalize_name(r.name) for r in needed})


def main(lab: Path, catch2: Path, cuda_venv: Path) -> None:
    prefixes = lab / "prefixes"
    shutil.rmtree(prefixes, ignore_errors=True)

    packages = {}
    for distribution in metadata.distributions(path=[str(SITE)]):
        name = canonicalize_name(distribution.name)
        split(distribution, prefixes / f"python-{name}" / SITE_IN_PREFIX)
        packages[name] = requirements(distribution)

    for distribution in metadata.distributions(path=[str(cuda_venv / SITE_IN_PREFIX)]):
        for name, wheels in CUDA.items():
            if canonicalize_name(distribution.name) in wheels:
                split(distribution, prefixes / name)
    # Its setup hook adds a RUNPATH entry that only NixOS has a use for.
    (prefixes / "autoAddDriverRunpath").mkdir()

    # An interpreter with no packages of its own. Only the script can be linked to from the store.
    venv.create(prefixes / "interpreter", symlinks=True)
    python = prefixes / "python3/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{prefixes}/interpreter/bin/python" "$@"\n')
    python.chmod(0o755)
    link(python.with_name("python3"), "python")

    for tool in TOOLS.split():
        link(prefixes / "stdenv" / tool, shutil.which(tool, path="/usr/bin:/bin") or tool)
    programs = Path(sysconfig.get_path("scripts"))
    link(prefixes / "cmake/bin", SITE / "cmake/data/bin")
    link(prefixes / "ninja/bin/ninja", programs / "ninja")
    link(prefixes / "ruff/bin/ruff", programs / "ruff")
    link(prefixes / "clang-tools/bin", SITE / "clang_format/data/bin")
    for name, source in (("catch2_3", catch2), ("openblas", lab / "openblas")):
        for folder in ("include", "lib"):
            link(prefixes / name / folder, source / folder)

    description = {
        "prefixes": str(prefixes),
        "pythonPackages": packages,
        "sitePackages": str(SITE_IN_PREFIX),
        "tools": str(prefixes / "stdenv"),
    }
    (lab / "host-nixpkgs/host.json").write_text(json.dumps(description, indent=2, sort_keys=True))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
