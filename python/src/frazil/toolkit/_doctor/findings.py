"""Turns facts into findings, each with one remedy."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

from .._children import PACKAGES
from .._common import loader, manifest
from .errata import ERRATA
from .facts import Facts

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    cause: str
    remedy: str


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def runs_on(gpu: int, architectures: list[str]) -> bool:
    """Whether code built for CMake's `architectures` runs on sm_`gpu`.

    Machine code runs within its major version, and PTX on anything newer.
    """
    for entry in architectures:
        match = re.fullmatch(r"(\d+)(a?)f?(-real|-virtual)?", entry)
        if match is None:  # all, all-major, native
            return True
        built, exact, form = int(match[1]), match[2], match[3]
        if gpu == built:
            return True
        if gpu > built and not exact and (form != "-real" or gpu // 10 == built // 10):
            return True
    return False


def _installation(facts: Facts) -> Iterator[Finding]:
    installed = facts["distributions"]
    members = [f"frazil-{name}" for name in (*PACKAGES, "toolkit") if f"frazil-{name}" in installed]
    if "frazil" in installed and members:
        yield Finding(
            "error",
            "overlapping-wheels",
            f"the all-in-one wheel frazil owns the same files as {', '.join(members)}",
            f"Run `pip uninstall frazil {' '.join(members)}`, then install one kind.",
        )

    users: dict[str, list[str]] = {}
    for name, package in facts["packages"].items():
        if package.get("build", {}).get("cuda"):
            users.setdefault(loader.cuda_major(package["build"]), []).append(f"frazil.{name}")
    for major in manifest.load()["toolkits"]:
        telling = [manifest.component(name)["wheel"][major] for name in ("cudart", "cudnn")]
        for name in (*telling, f"jax-cuda{major}-plugin"):
            if name in installed:
                users.setdefault(major, []).append(name)
    if len(users) > 1:
        sides = "; ".join(f"CUDA {major}: {', '.join(users[major])}" for major in sorted(users))
        yield Finding(
            "warning",
            "mixed-cuda",
            f"two CUDA versions are installed ({sides})",
            "Keep one: their cuDNN and NCCL wheels overwrite each other's files.",
        )


def _libraries(owner: str, package: dict[str, Any], severity: Severity) -> Iterator[Finding]:
    build = package["build"]
    major = loader.cuda_major(build)
    optional = loader.optional_libraries(f"frazil.{owner}", build)
    for name, library in package["libraries"].items():
        wheel = manifest.component(name)["wheel"][major]
        if "error" in library:
            problem = loader.library_problem(name, major, library["error"])
            if name in optional:
                cause = f"{optional[name]} cannot use a GPU: {problem.cause}"
                milder: Severity = "warning" if severity == "error" else severity
                yield Finding(milder, problem.code, cause, problem.remedy)
            else:
                yield Finding(severity, problem.code, problem.cause, problem.remedy)
            continue
        other = library["on_library_path"]
        if (
            other
            and library["origin"] == "wheel"
            and Path(other).resolve() != Path(library["path"])
        ):
            yield Finding(
                "warning",
                "shadowed-library",
                f"LD_LIBRARY_PATH puts {other} ahead of {wheel} if another package loads it first",
                f"Take {Path(other).parent} off LD_LIBRARY_PATH.",
            )
        if name == "cudnn" and _numbers(library["version"]) < _numbers(build["cudnn"]):
            yield Finding(
                severity,
                "old-cudnn",
                f"cuDNN {library['version']} is older than the {build['cudnn']} of the build",
                f"Run `pip install '{wheel}>={build['cudnn']}'`.",
            )
        if name == "nvrtc" and not library["compiles"]:
            yield Finding(
                severity,
                "nvrtc-builtins",
                f"{library['path']} cannot compile; it needs libnvrtc-builtins beside it",
                f"Run `pip install --force-reinstall {wheel}`.",
            )


def _errata(package: dict[str, Any], gpus: list[dict[str, Any]]) -> Iterator[Finding]:
    for erratum, gpu in product(ERRATA, gpus):
        version = package["libraries"].get(erratum.library, {}).get("version")
        if not version or not erratum.affects(tuple(_numbers(version)), gpu["architecture"]):
            continue
        cause = f"in {erratum.library} {version} on sm_{gpu['architecture']}, {erratum.fault}"
        if erratum.avoidance:
            remedy = f"None is needed for frazil.tensor, which {erratum.avoidance}."
            yield Finding("note", "avoided-fault", cause, remedy)
        else:
            fixed = ".".join(map(str, erratum.fixed or ()))
            remedy = f"frazil cannot avoid this. Use {erratum.library} {fixed} or later."
            yield Finding("warning", "library-fault", cause, remedy)


def _package(name: str, facts: Facts, require_gpu: bool) -> Iterator[Finding]:
    package, installed = facts["packages"][name], facts["distributions"]
    if "error" in package:
        cause = f"frazil.{name} does not load: {package['error']}"
        yield Finding("error", "broken-package", cause, "Install it again with this Python.")
        return
    build, gpus = package["build"], facts["driver"].get("gpus", [])
    has_gpu = bool(gpus) or facts["kernel_module"]
    severity: Severity = "error" if has_gpu or require_gpu else "note"

    jaxlib = installed.get("jaxlib")
    if build["jaxlib"] and jaxlib and _numbers(jaxlib) < _numbers(build["jaxlib"]):
        yield Finding(
            "error",
            "old-jaxlib",
            f"jaxlib {jaxlib} is older than the {build['jaxlib']} of frazil's FFI headers",
            f"Run `pip install 'jax>={build['jaxlib']}'`.",
        )

    if not build["cuda"]:
        if has_gpu or require_gpu:
            cause = f"frazil.{name} cannot use a GPU: {loader.CPU_BUILD.cause}"
            severity = "error" if require_gpu else "warning"
            yield Finding(severity, loader.CPU_BUILD.code, cause, loader.CPU_BUILD.remedy)
        return

    if problem := package["driver_problem"]:
        if problem["code"] == "no-driver" and package["origin"] == "nix" and has_gpu:
            yield Finding(
                "error",
                "nix-driver",
                "the host has an NVIDIA driver, but Nix programs look only in /run/opengl-driver",
                "Outside NixOS, put this before your command: "
                "`nix run github:numtide/nix-gl-host --`.",
            )
        else:
            absent = problem["code"] in ("no-driver", "no-device")
            yield Finding("note" if absent and not require_gpu else "error", **problem)
    yield from _libraries(name, package, severity)
    if name == "tensor":
        yield from _errata(package, gpus)

    for gpu in gpus:
        if build["architectures"] and not runs_on(gpu["architecture"], build["architectures"]):
            yield Finding(
                "error",
                "architecture",
                f"frazil.{name} was built for {', '.join(build['architectures'])}, "
                f"and the {gpu['name']} is sm_{gpu['architecture']}",
                f"Install it again with CUDAARCHS={gpu['architecture']} in the environment.",
            )
    if gpus and build["jaxlib"] and not any(n.startswith("jax-cuda") for n in installed):
        yield Finding(
            "error" if require_gpu else "warning",
            "jax-cpu-only",
            "JAX has no CUDA plugin, so it runs on the CPU",
            f"Run `pip install 'jax[cuda{loader.cuda_major(build)}]'`.",
        )


def diagnose(facts: Facts, *, require_gpu: bool) -> list[Finding]:
    findings = list(_installation(facts))
    for name in facts["packages"]:
        findings += _package(name, facts, require_gpu)
    explained = any(package.get("driver_problem") for package in facts["packages"].values())
    if facts["driver"].get("stub"):
        findings.append(Finding("error", **asdict(loader.STUB_DRIVER)))
    elif not facts["driver"].get("gpus") and not explained and not _uses_gpu(facts):
        driver = facts["driver"]
        cause = driver.get("error") or f"the driver lists none (status {driver['status']})"
        findings.append(
            Finding(
                "error" if require_gpu else "note",
                "no-gpu",
                f"there is no usable GPU: {cause}",
                "Use the CPU, or a machine where `nvidia-smi` lists a GPU.",
            )
        )
    return list(dict.fromkeys(findings))


def _uses_gpu(facts: Facts) -> bool:
    """On NixOS a module finds the driver by its own RUNPATH, where Python alone does not."""
    packages = facts["packages"].values()
    return any(p.get("build", {}).get("cuda") and not p["driver_problem"] for p in packages)
