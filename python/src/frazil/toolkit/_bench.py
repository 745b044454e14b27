"""`frazil bench`: runs the benchmark that each package carries, in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ._children import PACKAGES, child_environment, installed_packages
from ._errors import CommandError, check_writable

# Wider tables, which take minutes and need their peers.
TABLES = {"tensor.models": "backend", "tensor.operations": "kernels", "tensor.files": "files"}


def _script(name: str) -> Path:
    spec = find_spec(f"frazil.{_package(name)}")
    assert spec is not None
    assert spec.origin is not None
    return Path(spec.origin).with_name("_benchmarks") / f"{TABLES.get(name, 'bench')}.py"


def _package(name: str) -> str:
    return name.partition(".")[0]


def _choose(names: list[str], quick: bool) -> list[str]:
    installed = installed_packages()
    for name in names:
        if name not in (known := [*PACKAGES, *TABLES]):
            raise CommandError(f"there is no benchmark {name!r}; choose from {', '.join(known)}")
        if (package := _package(name)) not in installed:
            raise CommandError(f"frazil.{package} is not installed; install frazil-{package} first")
        if quick and name in TABLES:
            raise CommandError(f"{name} has no quick form; leave out --quick")
    if not installed:
        raise CommandError("there is nothing to time; install frazil-chacha, -fft or -tensor first")
    return list(dict.fromkeys(names)) or installed


def run(names: list[str], *, device: str, quick: bool, output: Path | None) -> None:
    names = _choose(names, quick)
    if output:
        check_writable(output)
    environment = child_environment()
    if device == "cpu":
        environment |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}

    results: dict[str, Any] = {}
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            print(f"== frazil.{name}", flush=True)
            figures = Path(folder, f"{name}.json")
            command = [sys.executable, os.fspath(_script(name)), "--json", os.fspath(figures)]
            if subprocess.run(command + ["--quick"] * quick, env=environment).returncode:
                failed.append(f"frazil.{name}")
            else:
                results[name] = json.loads(figures.read_text())
    if output:
        output.write_text(json.dumps(results, indent=1) + "\n")
    if failed:
        raise CommandError(
            f"the benchmark of {' and '.join(failed)} failed, as printed above. "
            "`frazil doctor` checks the installation, and --quick needs less memory."
        )
