"""Loads each CUDA library that a package calls, from the store. It needs no GPU and no driver.

This fails if CMake uses a component that the package's `cudaComponents` leaves out.

Usage: python check-libraries.py MODULE
"""

import sys
from importlib import import_module

native, loader, manifest = (
    import_module(f"{sys.argv[1]}.{module}")
    for module in ("_native", "_common.loader", "_common.manifest")
)
info = loader.build_info(native)
for name in manifest.libraries(info["components"]):
    if name not in info["library_dirs"]:
        sys.exit(f"{name} is missing from cudaComponents in package.nix")
    print("loaded", loader.load_library(name, info))
