"""Checks that each output of a package holds its own files and no other's.

Usage: python check-split.py NAME SITE_PACKAGES DIST SAMPLES TESTS
"""

import sys
from pathlib import Path
from zipfile import ZipFile


def files(root: Path) -> set[str]:
    found = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {str(path) for path in found if not {"__pycache__", "nix-support"} & set(path.parts)}


def main(name: str, site: Path, dist: Path, samples: Path, tests: Path) -> None:
    (wheel,) = dist.iterdir()
    packed = {entry for entry in ZipFile(wheel).namelist() if not entry.endswith("/")}
    assert packed == files(site), f"the wheel and `out` differ in {packed ^ files(site)}"
    own = (f"frazil/{name}/", f"frazil/_{name}_", f"frazil_{name}-")
    strays = {file for file in packed if not file.startswith(own)}
    assert not strays, f"the wheel holds {strays}"

    assert files(tests) == {f"bin/frazil-{name}-tests"}, files(tests)
    scripts = {file for file in files(samples) if file.startswith(f"share/frazil-{name}/")}
    assert scripts, "the Python samples are missing"
    assert files(samples) - scripts == {f"bin/frazil-{name}-sample"}, files(samples)


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
