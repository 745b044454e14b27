"""Writes a wheel again, uncompressed, with the binaries that were installed and fixed up.

Nix then finds the store paths inside it, and keeps their libraries for as long as the wheel. The
binaries also get the final RUNPATH, which has the driver's folder and no stubs.

Usage: python repack-wheel.py SITE_PACKAGES WHEEL
"""

import csv
import io
import sys
from base64 import urlsafe_b64encode
from hashlib import sha256
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile


def record(contents: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in contents.items():
        digest = urlsafe_b64encode(sha256(data).digest()).decode().rstrip("=")
        rows.writerow((name, "", "") if name == own_name else (name, f"sha256={digest}", len(data)))
    return text.getvalue().encode()


def main(site: Path, wheel: Path) -> None:
    with ZipFile(wheel) as packed:
        entries = [entry for entry in packed.infolist() if not entry.is_dir()]
        contents = {entry.filename: packed.read(entry) for entry in entries}
    for name, data in contents.items():
        if data.startswith(b"\x7fELF") and (site / name).exists():
            contents[name] = (site / name).read_bytes()
    (own_name,) = (name for name in contents if name.partition("/")[2] == "RECORD")
    contents[own_name] = record(contents, own_name)
    with ZipFile(wheel, "w") as packed:
        for entry in entries:
            packed.writestr(entry, contents[entry.filename], ZIP_STORED)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
