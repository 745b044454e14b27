import json
from types import ModuleType

import pytest

from frazil.toolkit._common import loader


def native(cuda="13.0", error=0, driver=13000, **build):
    module = ModuleType("frazil.example._native")
    module.build_info = json.dumps({"cuda": cuda, "components": [], "library_dirs": {}, **build})
    module.probe_driver = lambda: (error, "some failure", driver, [])
    return module


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (native(cuda=""), r"built without CUDA.*FRAZIL_CUDA=wheels"),
        (native(error=35, driver=0), r"no NVIDIA driver.*580\.65"),
        (native(error=35, driver=12040), r"supports CUDA 12\.4.*needs CUDA 13.*Upgrade"),
        (native(error=34), r"stub libcuda.*LD_LIBRARY_PATH"),
        (native(error=100), r"sees no GPU.*nvidia-smi"),
        (native(error=999), r"some failure \(error 999\)"),
        (
            native(components=["cufft"], library_dirs={"cufft": "/nonexistent"}),
            r"cufft for CUDA 13 did not load.*/nonexistent/libcufft\.so\.12.*nvidia-cufft",
        ),
    ],
)
def test_error_says_why_and_what_to_do(module, message):
    for _ in range(2):  # The failure is kept.
        with pytest.raises(RuntimeError, match=rf"frazil\.example cannot use a GPU: .*{message}"):
            loader.require_gpu(module)


def test_working_driver_is_no_problem():
    assert loader.gpu_problem(native()) is None
