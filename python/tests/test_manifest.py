import pytest

from frazil import toolkit
from frazil.toolkit._common import manifest

COMPONENTS = toolkit.manifest()["components"]


def test_callers_cannot_change_it():
    toolkit.manifest()["components"].clear()
    assert "cufft" in toolkit.manifest()["components"]


@pytest.mark.parametrize("name", COMPONENTS)
def test_component_is_complete(name):
    entry = COMPONENTS[name]
    assert entry["url"].startswith("https://")
    assert set(entry["uses"]) <= COMPONENTS.keys()
    if entry["kind"] == "library":
        assert entry["header"]
        assert entry["nixpkgs"]
        for major in toolkit.manifest()["toolkits"]:
            assert entry["soname"][major].startswith(f"lib{entry['libraries'][0]}.so.")
            assert entry["wheel"][major].startswith("nvidia-")


def test_libraries_load_after_what_they_use():
    assert manifest.libraries(["cudnn_frontend", "nvrtc"]) == [
        "cublasLt",
        "nvrtc",
        "cudnn",
        "cudart",
    ]


def test_unknown_component_is_named():
    with pytest.raises(ValueError, match=r"'cufftw'.*cufft"):
        manifest.libraries(["cufftw"])
