"""Splits this environment into one prefix a package, and describes them to the host package set.

Usage: python prefixes.py LAB CATCH2_PREFIX CUDA_VENV LINTERS_PREFIX
"""

import json
import os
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
    "ar as awk basename bash cat chmod cp cut dirname env find grep head install ld ln ls make "
    "mkdir mktemp mv nm objcopy objdump ranlib readelf rm rmdir sed sh sort strip tail touch tr "
    "uname"
)
COMPILERS = "c++ cc g++ gcc"

# `make test` runs the whole of tensor's suite. These files reach each input that the host set has.
TENSOR_TESTS = "tests/samples/test_digits.py tests/io/test_serialization.py"
# It also tests the optimised build. This one compiles sooner.
TENSOR_FLAGS = "-O1 -DNDEBUG"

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
    "libcusolver": ["nvidia-cusolver"],
    "libcusparse": ["nvidia-cusparse"],
    "libnvjitlink": ["nvidia-nvjitlink"],
    "nccl": ["nvidia-nccl-cu13"],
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


def make_prefixes(prefixes: Path, catch2: Path, cuda_sites: list[str], linters: Path) -> None:
    for distribution in metadata.distributions(path=[str(SITE)]):
        name = canonicalize_name(distribution.name)
        split(distribution, prefixes / f"python-{name}" / SITE_IN_PREFIX)

    for distribution in metadata.distributions(path=cuda_sites):
        for name, wheels in CUDA.items():
            if canonicalize_name(distribution.name) in wheels:
                split(distribution, prefixes / name)

    # An interpreter with no packages of its own. Only the script can be linked to from the store.
    venv.create(prefixes / "interpreter", symlinks=True)
    python = prefixes / "python3/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{prefixes}/interpreter/bin/python" "$@"\n')
    python.chmod(0o755)
    link(python.with_name("python3"), "python")

    for folder, tools in (("stdenv", TOOLS), ("cc/bin", COMPILERS), ("mpi/bin", "mpicxx")):
        for tool in tools.split():
            link(prefixes / folder / tool, shutil.which(tool, path="/usr/bin:/bin") or tool)
    link(prefixes / "clr/bin/clang++", "/usr/bin/clang++-15")  # The one that Debian's HIP uses.
    link(prefixes / "clr/lib/clang", "/usr/lib/llvm-15/lib/clang")
    for linter in ("deadnix", "statix"):
        link(prefixes / linter / "bin" / linter, linters / "bin" / linter)
    programs = Path(sysconfig.get_path("scripts"))
    link(prefixes / "stdenv/patchelf", programs / "patchelf")
    link(prefixes / "cmake/bin", SITE / "cmake/data/bin")
    link(prefixes / "ninja/bin/ninja", programs / "ninja")
    link(prefixes / "ruff/bin/ruff", programs / "ruff")
    link(prefixes / "clang-tools/bin", SITE / "clang_format/data/bin")
    for name, source in (("catch2_3", catch2), ("openblas", prefixes.parent / "openblas")):
        for folder in ("include", "lib"):
            link(prefixes / name / folder, source / folder)


def main(lab: Path, catch2: Path, cuda_venv: Path, linters: Path) -> None:
    prefixes = lab / "prefixes"
    cuda_sites = [str(site) for site in cuda_venv.glob("lib/python*/site-packages")]

    # Linking takes seconds, and would pull the prefixes from under a build that is running.
    installed = metadata.distributions(path=[str(SITE), *cuda_sites])
    state = repr((sys.argv, sorted((d.name, d.version) for d in installed), sys.version))
    state += Path(__file__).read_text()
    stamp = prefixes / "state"
    if not stamp.exists() or stamp.read_text() != state:
        shutil.rmtree(prefixes, ignore_errors=True)
        make_prefixes(prefixes, catch2, cuda_sites, linters)
        stamp.write_text(state)

    environment = {name: os.environ[name] for name in ["PYTEST_ADDOPTS"] if name in os.environ}
    if cache := os.environ.get("CCACHE_DIR"):
        launchers = (f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("CXX", "CUDA"))
        environment |= {"CCACHE_DIR": cache, **dict.fromkeys(launchers, "/usr/bin/ccache")}
    shortcuts = {
        "frazil-tensor": {"SKBUILD_CMAKE_DEFINE": f"CMAKE_CXX_FLAGS_RELEASE={TENSOR_FLAGS}"},
        "frazil-tensor-check-pytest": {
            "PYTEST_ADDOPTS": f"{environment.get('PYTEST_ADDOPTS', '')} {TENSOR_TESTS}"
        },
    }
    packages = {
        canonicalize_name(distribution.name): {
            "requirements": requirements(distribution),
            "version": distribution.version,
        }
        for distribution in metadata.distributions(path=[str(SITE)])
    }
    description = {
        "environment": environment,
        "environmentOf": {} if os.environ.get("FRAZIL_ALL_TESTS") == "1" else shortcuts,
        "prefixes": str(prefixes),
        "pythonPackages": packages,
        "sitePackages": str(SITE_IN_PREFIX),
        "tools": str(prefixes / "stdenv"),
    }
    (lab / "host-nixpkgs/host.json").write_text(json.dumps(description, indent=2, sort_keys=True))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
