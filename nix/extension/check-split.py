"""Checks that each output of a package holds its own files and no other's.

Usage: python check-split.py MODULE SITE_PACKAGES DIST [SAMPLES] [TESTS]
"""

import sys
from pathlib import Path
from zipfile import ZipFile


def files(root: Path) -> set[str]:
    found = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {str(path) for path in found if not {"__pycache__", "nix-support"} & set(path.parts)}


def main(module: str, site: Path, dist: Path, *program_outputs: Path) -> None:
    (wheel,) = dist.glob("*.whl")
    packed = set(ZipFile(wheel).namelist())
    assert packed == files(site), f"the wheel and `out` differ in {packed ^ files(site)}"
    folder = Path(*module.split("."))
    # A private neighbour, such as frazil/_tensor_accelerate, can be imported without the package.
    own = (f"{folder}/", str(folder.with_name(f"_{folder.name}_")))
    strays = {file for file in packed if not file.startswith(own) and ".dist-info/" not in file}
    assert not strays, f"the wheel holds {strays}"

    # Nix finds references by searching the bytes of an output.
    (native,) = (site / folder).glob("_native*.so")
    assert native.read_bytes() in wheel.read_bytes(), "Nix cannot see what the wheel's module needs"

    for output in program_outputs:
        programs = {file for file in files(output) if file.startswith("bin/")}
        assert programs, f"{output} has no program"
        others = {file for file in files(output) - programs if not file.endswith(".py")}
        assert not others, f"{output} holds {others}"


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
