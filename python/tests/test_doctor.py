"""Each test lays out an installation with one fault, from small libraries compiled on the spot.

The repository's tests/release does the same with NVIDIA's real libraries.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from frazil import toolkit
from frazil.toolkit._doctor.findings import runs_on

DRIVER = """
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetCount(int* count) { *count = GPUS; return 0; }
int cuDeviceGetName(char* name, int size, int device) { strcpy(name, "Mock GPU"); return 0; }
int cuDeviceComputeCapability(int* major, int* minor, int d) { CAPABILITY; return 0; }
"""
CUFFT = "int cufftGetVersion(int* version) { *version = 12000; return 0; }"
CUBLAS = "long cublasLtGetVersion(void) { return 130100; }"
NVRTC = """
int nvrtcVersion(int* major, int* minor) { *major = 13; *minor = 0; return 0; }
int nvrtcCreateProgram() { return 0; }
int nvrtcCompileProgram() { return STATUS; }
"""


class Machine:
    """A Python that sees the toolkit and what a test adds, and nothing else."""

    def __init__(self, root):
        self.site = root / "site-packages"
        self.system = root / "system lib"
        self.wheels = self.site / "nvidia"
        (self.site / "frazil").mkdir(parents=True)
        (self.site / "frazil/toolkit").symlink_to(Path(toolkit.__file__).parent)
        self.gpus(1)
        self.distribution("jax-cuda13-plugin")

    def library(self, soname, source, folder=None):
        folder = folder or self.wheels
        folder.mkdir(parents=True, exist_ok=True)
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / soname]
        subprocess.run(command, input=source, text=True, check=True)

    def gpus(self, count, architecture=90, source=DRIVER):
        capability = "*major = {}; *minor = {}".format(*divmod(architecture, 10))
        source = source.replace("GPUS", str(count)).replace("CAPABILITY", capability)
        self.library("libcuda.so.1", source, self.system)

    def distribution(self, name, version="1.0"):
        folder = self.site / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    def package(self, name="fft", error=0, driver=13000, prelude="", **build):
        defaults = {"cuda": "13.0", "architectures": ["90"], "components": [], "jaxlib": "0.9.2"}
        folders = dict.fromkeys(toolkit.manifest()["components"], str(self.wheels))
        build = {**defaults, "library_dirs": folders, "cudnn": "9.19", **build}
        folder = self.site / "frazil" / name
        folder.mkdir()
        (folder / "__init__.py").touch()
        (folder / "_native.py").write_text(
            f"{prelude}\nbuild_info = {json.dumps(build)!r}\nsimd = lambda: 'generic'\n"
            f"probe_driver = lambda: ({error}, 'failure', {driver}, [])\n"
        )

    def doctor(self, *flags):
        environment = {**os.environ, "PYTHONPATH": self.site, "LD_LIBRARY_PATH": self.system}
        # -S keeps the real site-packages out, in the probes too.
        python = self.site.parent / "python"
        python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
        python.chmod(0o755)
        code = (
            f"import sys; sys.executable = {str(python)!r}; "
            "from frazil.toolkit._cli import main; sys.exit(main())"
        )
        command = [python, "-P", "-c", code, "doctor", *flags]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def findings(self, *flags):
        result = self.doctor("--json", *flags)
        report = json.loads(result.stdout)
        assert result.returncode == (0 if report["ok"] else 1)
        assert all(finding["remedy"] for finding in report["findings"])
        return {finding["code"]: finding["severity"] for finding in report["findings"]}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_sound_installation(machine):
    machine.library("libcufft.so.12", CUFFT)
    machine.package(components=["cufft"])
    result = machine.doctor("--require-gpu")
    assert result.returncode == 0
    assert "Mock GPU, sm_90" in result.stdout
    assert f"12.0.0 (wheel)  {machine.wheels}/libcufft.so.12" in result.stdout
    assert "No faults found." in result.stdout


def test_modules_in_the_current_folder_are_not_run(machine, tmp_path, monkeypatch):
    machine.package()
    (tmp_path / "json.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    assert machine.findings() == {}


@pytest.mark.parametrize(
    ("error", "driver", "code"), [(35, 0, "no-driver"), (100, 13000, "no-device")]
)
def test_no_gpu_fails_only_when_one_is_required(machine, error, driver, code):
    machine.gpus(0)
    machine.package(error=error, driver=driver)
    assert machine.findings() == {code: "note"}
    assert machine.findings("--require-gpu") == {code: "error"}


def test_library_of_one_module_is_a_warning_that_names_it(machine):
    machine.package("tensor", components=["nccl"], jaxlib="")
    result = machine.doctor("--require-gpu")
    assert result.returncode == 0
    assert "warning [missing-library]: frazil.tensor.distributed cannot use" in result.stdout
    assert "nvidia-nccl-cu13" in result.stdout


def test_toolkit_alone_can_require_a_gpu(machine):
    machine.gpus(0)
    assert machine.findings("--require-gpu") == {"no-gpu": "error"}


@pytest.mark.parametrize(
    ("package", "expected"),
    [
        ({"error": 35, "driver": 12040}, {"old-driver": "error"}),
        ({"error": 34}, {"stub-driver": "error"}),
        ({"cuda": ""}, {"cpu-build": "warning"}),
        ({"cuda": "12.9"}, {"mixed-cuda": "warning"}),
        ({"architectures": ["80-real", "100"]}, {"architecture": "error"}),
        ({"components": ["cufft"]}, {"missing-library": "error"}),
        ({"prelude": "import os; os.abort()"}, {"broken-package": "error"}),
        ({"prelude": "import os; os._exit(0)"}, {"broken-package": "error"}),
        ({"prelude": "print('noise', end='')"}, {}),
    ],
)
def test_package_fault(machine, package, expected):
    machine.package(**package)
    assert machine.findings() == expected


@pytest.mark.parametrize("cuda", ["", "13.0"])
def test_stub_is_named_once_whatever_the_build(machine, cuda):
    machine.gpus(0, source=DRIVER.replace("{ return 0; }", "{ return 34; }", 1))
    machine.package(cuda=cuda, error=34)
    assert machine.doctor().stdout.count("error [stub-driver]") == 1


@pytest.mark.parametrize(
    ("store", "expected"), [(".", {"nix-driver": "error"}), ("other", {"no-driver": "note"})]
)
def test_only_a_nix_build_is_told_of_nix(machine, monkeypatch, store, expected):
    monkeypatch.setenv("NIX_STORE_DIR", str(machine.site / store))
    machine.package(error=35, driver=0)
    assert machine.findings() == expected
    command = "nix run github:numtide/nix-gl-host --"
    assert (command in machine.doctor().stdout) == ("nix-driver" in expected)


def test_library_that_kills_its_process(machine):
    crash = "__attribute__((constructor)) void crash(void) { __builtin_trap(); }"
    machine.library("libcufft.so.12", crash)
    machine.package(components=["cufft"])
    result = machine.doctor()
    assert result.returncode == 1
    assert "killed the process" in result.stdout


def test_shadowed_wheel(machine):
    machine.library("libcufft.so.12", CUFFT)
    machine.library("libcufft.so.12", CUFFT, machine.system)
    machine.package(components=["cufft"])
    assert machine.findings() == {"shadowed-library": "warning"}


@pytest.mark.parametrize(
    ("cudnn", "nvrtc_status", "expected"),
    [
        (91900, 0, {}),
        (90800, 0, {"old-cudnn": "error"}),
        (92201, 7, {"nvrtc-builtins": "error"}),
    ],
)
def test_tensor_libraries(machine, cudnn, nvrtc_status, expected):
    machine.library("libcublasLt.so.13", CUBLAS)
    machine.library("libnvrtc.so.13", NVRTC.replace("STATUS", str(nvrtc_status)))
    machine.library("libcudnn.so.9", f"long cudnnGetVersion(void) {{ return {cudnn}; }}")
    machine.gpus(1, architecture=80)
    machine.package("tensor", components=["cudnn"], jaxlib="", architectures=["80"])
    assert machine.findings() == expected


@pytest.mark.parametrize(
    ("architecture", "cublas", "expected"),
    [
        (80, 130100, {}),
        (100, 130800, {"2^31": "note"}),
        (100, 130300, {"last terms": "note"}),
        (100, 130201, {"last terms": "note", "2 GiB": "note", "beside another": "warning"}),
        (120, 130002, {}),
        (121, 130100, {"reads past": "note", "illegal accesses": "warning"}),
        (120, 130601, {"by a vector": "note", "2^31": "note"}),
    ],
)
def test_known_faults_follow_the_version_and_the_gpu(machine, architecture, cublas, expected):
    machine.gpus(2, architecture)
    machine.library("libcublasLt.so.13", CUBLAS.replace("130100", str(cublas)))
    machine.package("tensor", components=["cublasLt"], jaxlib="", architectures=["80"])
    report = json.loads(machine.doctor("--json").stdout)
    assert report["ok"]
    for finding, (words, severity) in zip(report["findings"], expected.items(), strict=True):
        assert words in finding["cause"]
        assert finding["severity"] == severity
        assert ("13.3 or later" in finding["remedy"]) == (severity == "warning")


def test_jaxlib_older_than_the_headers(machine):
    machine.distribution("jaxlib", "0.9.10")
    machine.package(jaxlib="0.10.2")
    assert machine.findings() == {"old-jaxlib": "error"}


def test_all_in_one_wheel_beside_a_member(machine):
    machine.distribution("frazil")
    machine.distribution("frazil-fft")
    assert machine.findings() == {"overlapping-wheels": "error"}


@pytest.mark.parametrize(
    ("gpu", "built", "runs"),
    [
        (86, ["80-real"], True),
        (90, ["80-real"], False),
        (90, ["80"], True),
        (75, ["80", "90"], False),
        (100, ["90a"], False),
        (90, ["native"], True),
    ],
)
def test_architectures(gpu, built, runs):
    assert runs_on(gpu, built) == runs
