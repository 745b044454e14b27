"""A CUDA build must import and work on the CPU with no driver. `make check-cuda` runs these."""

import importlib
import json
import os
import subprocess
import sys

import pytest

from frazil.toolkit._common import loader, manifest


@pytest.fixture(params=["chacha", "fft", "tensor"])
def native(request):
    module = importlib.import_module(f"frazil.{request.param}._native")
    if not loader.build_info(module)["cuda"]:
        required = {"FRAZIL_REQUIRE_CUDA_BUILD", "FRAZIL_REQUIRE_GPU"}
        stop = pytest.fail if any(os.environ.get(name) == "1" for name in required) else pytest.skip
        stop("built without CUDA")
    return module


def test_no_nvidia_library_is_linked(native):
    dynamic = subprocess.check_output(["readelf", "--dynamic", native.__file__], text=True)
    assert "libc.so" in dynamic
    for component in manifest.load()["components"].values():
        for library in component["libraries"]:
            assert f"lib{library}.so" not in dynamic
    assert "stubs" not in dynamic


def test_manifest_sonames_are_the_real_ones(native):
    info = loader.build_info(native)
    for name in manifest.libraries(info["components"]):
        path = loader.load_library(name, info)
        dynamic = subprocess.check_output(["readelf", "--dynamic", path], text=True)
        soname = manifest.component(name)["soname"][loader.cuda_major(info)]
        assert f"soname: [{soname}]" in dynamic


def test_asking_for_a_missing_gpu_says_why(native):
    code = (
        f"import {native.__name__} as native; from frazil.toolkit._common import loader; "
        "loader.require_gpu(native)"
    )
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    child = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert child.returncode == 1
    assert "cannot use a GPU: " in child.stderr
    assert "no NVIDIA driver" in child.stderr or "sees no GPU" in child.stderr


@pytest.mark.parametrize("native", ["tensor"], indirect=True)
def test_nvrtc_compiles_from_a_pinned_folder(native):
    info = loader.build_info(native)
    info["library_dirs"] = {"nvrtc": os.path.dirname(loader.load_library("nvrtc", info))}
    request = json.dumps(["library", ["nvrtc"], info])
    answer = subprocess.check_output(
        [sys.executable, "-m", "frazil.toolkit._doctor.probe", request]
    )
    assert json.loads(answer)["compiles"]
