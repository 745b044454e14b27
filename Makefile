# docs/project/development.md describes every target.
PYTHON ?= python3
ifndef FRAZIL_CUDA
FRAZIL_CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo wheels || echo off)
ifeq ($(FRAZIL_CUDA),wheels)
export CUDAARCHS ?= native
endif
endif
export FRAZIL_CUDA

VENV ?= .venv
BUILD ?= build
JAX ?= 0.11 0.12
TORCH ?= torch==2.14.1 torchvision==0.29.1
SANITIZERS ?= address,undefined thread
PACKAGES := chacha fft tensor
SUITES ?= $(PACKAGES:%=packages/%/tests) python/tests tests
# The longest first.
QUICK := $(addsuffix /quick.txt,$(filter %/tensor/tests,$(SUITES)) $(filter-out %/tensor/tests,$(SUITES)))
SOURCES := $(shell find CMakeLists.txt pyproject.toml python/src packages -type f \
  -not -path '*/__pycache__/*' -not -path '*/tests/*' -not -path '*/.*')
NATIVE := $(shell find packages -type f \( -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh' \))

# The wheel is built in an environment of its own, which holds the oldest supported jaxlib.
WORK := $(BUILD)/cuda-$(FRAZIL_CUDA)
TOOLS := $(WORK)/tools
IN_TOOLS := PATH="$(abspath $(TOOLS))/bin:$$PATH"
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
EXTRAS := demo$(if $(filter wheels,$(FRAZIL_CUDA)),$(shell echo ,cuda13))
# .venv holds either the wheel or an editable install, and just one of these two files says which.
INSTALLED := $(VENV)/.installed-$(FRAZIL_CUDA)
EDITABLE := $(VENV)/.installed-editable-$(FRAZIL_CUDA)
# For the targets that work with either kind: the one that is there, brought up to date.
CURRENT := $(if $(wildcard $(VENV)/.installed-editable-*),dev,$(VENV)/.test-tools)
TEST_TOOLS := build nanobind scikit-build-core
CONDA_CREATE := micromamba create --quiet --yes --override-channels --channel conda-forge --prefix

ifneq ($(shell command -v ccache),)
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
export CMAKE_CUDA_COMPILER_LAUNCHER ?= ccache
# Paths become relative to the build folder, so that the CPU and CUDA builds share objects.
export CCACHE_BASEDIR ?= $(CURDIR)
endif

.PHONY: demo install dev test test-quick test-native test-install test-load test-jax test-torch \
  lint api docs check-cuda check-nix check-gpu wheel wheelhouse clean FORCE
.DELETE_ON_ERROR:

demo: $(INSTALLED)
	$(VENV)/bin/frazil demo

install: $(INSTALLED)

wheel: $(WORK)/.wheel

dev: $(VENV)/.dev-tools

# One process a package: each suite sets up JAX's devices in its own way.
test: $(VENV)/.test-tools
	@status=0; for suite in $(SUITES); do \
	  $(VENV)/bin/python -m pytest -q $$suite || status=1; \
	done; exit $$status

# Two processes at a time. Each suite's quick.txt holds pytest's arguments, one to a line.
test-quick: dev
	@$(MAKE) --no-print-directory --keep-going --jobs 2 --output-sync $(QUICK)

.PHONY: $(QUICK)
$(QUICK):
	$(VENV)/bin/python -m pytest -q @$@

test-native: $(WORK)/.wheel $(BUILD)/catch2
	$(IN_TOOLS) cmake -S . -B $(WORK)/cmake -DFRAZIL_BUILD_TESTS=ON -DFRAZIL_BUILD_SAMPLES=ON \
	  -DCatch2_ROOT="$(abspath $(BUILD))/catch2/usr"
	$(IN_TOOLS) cmake --build $(WORK)/cmake
	$(IN_TOOLS) ctest --test-dir $(WORK)/cmake --output-on-failure

.PHONY: test-sanitizers
test-sanitizers: $(TOOLS)/.ready $(BUILD)/catch2
	$(IN_TOOLS) scripts/test-sanitizers $(BUILD) $(SANITIZERS)

test-install: $(VENV)/.test-tools
	$(VENV)/bin/python -m pytest -q tests/test_install.py

test-load: $(VENV)/.test-tools
	$(VENV)/bin/python $(PIP_INSTALL) torch
	$(VENV)/bin/python tests/load --json $(BUILD)/load.json

test-jax:
	PYTHON=$(PYTHON) scripts/test-jax $(BUILD)/jax $(JAX)

# In an environment of its own, so that .venv can have another PyTorch, or none.
TORCH_PYTHON := $(BUILD)/torch/bin/python
test-torch: $(WORK)/.wheel
	$(PYTHON) -m venv $(BUILD)/torch
	$(TORCH_PYTHON) $(PIP_INSTALL) --force-reinstall --no-deps $(WORK)/dist/*.whl
	$(TORCH_PYTHON) $(PIP_INSTALL) --no-compile $(WORK)/dist/*.whl $(TORCH) \
	  accelerate peft pytest timm transformers
	$(TORCH_PYTHON) -m pytest -q packages/tensor/tests/torch packages/tensor/tests/samples/test_llama.py

lint: $(CURRENT) $(BUILD)/linters
	$(VENV)/bin/python $(PIP_INSTALL) clang-format mypy ruff types-tqdm
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	@$(VENV)/bin/clang-format --dry-run --Werror $(NATIVE)
	$(BUILD)/linters/bin/shellcheck .ci/run $$(grep -l '^#!/usr/bin/env bash' scripts/*)
	PATH="$(abspath $(BUILD))/linters/bin:$$PATH" actionlint .github/workflows/*.yml

api: $(CURRENT)
	$(VENV)/bin/python scripts/pin_api.py
	$(VENV)/bin/python scripts/write_stubs.py

docs: $(CURRENT)
	$(VENV)/bin/python $(PIP_INSTALL) mkdocstrings-python ruff zensical
	PATH="$(abspath $(VENV))/bin:$$PATH" PYTHONPATH=scripts zensical build --clean --strict \
	  2>$(BUILD)/docs.log || { cat $(BUILD)/docs.log; exit 1; }
	@! grep '^\(griffe\|mkdocstrings\)' $(BUILD)/docs.log # --strict lets their warnings pass.

check-cuda: $(VENV)/.test-tools
	$(MAKE) FRAZIL_CUDA=wheels wheel
	scripts/check-cuda $(VENV) $(BUILD)/cuda-wheels

check-nix: $(BUILD)/catch2 $(BUILD)/linters
	PYTHON=$(PYTHON) tests/nix/check $(BUILD)

check-gpu:
	PYTHON=$(PYTHON) scripts/check-gpu

# What `check-gpu` needs and a machine set up for PyTorch and JAX is likely to lack.
GPU_PYTHON ?= 3.12
wheelhouse:
	rm -rf build/wheelhouse
	$(PYTHON) -m pip download --quiet --no-deps --only-binary :all: --constraint constraints.txt \
	  --python-version $(GPU_PYTHON) --dest build/wheelhouse \
	  nvidia-cudnn-frontend==1.25.0 cffi cryptography pycparser pycryptodome randomgen

clean:
	rm -rf $(VENV) $(WORK)

$(TOOLS)/.ready: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "frazil needs Python 3.11 or later; set PYTHON")'
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/python $(PIP_INSTALL) cmake ninja scikit-build-core
	$(IN_TOOLS) python scripts/build-requires >$(TOOLS)/requirements.txt
	$(TOOLS)/bin/python $(PIP_INSTALL) --requirement $(TOOLS)/requirements.txt
	touch $@

$(WORK)/.wheel: $(TOOLS)/.ready $(BUILD)/sources.txt $(SOURCES)
	rm -rf $(WORK)/dist
	$(IN_TOOLS) python -m pip wheel --verbose --disable-pip-version-check --no-build-isolation \
	  --no-deps --config-settings build-dir=$(WORK)/cmake --wheel-dir $(WORK)/dist .
	touch $@

# Changes only when a source is added, moved or deleted, which no source's date would show.
$(BUILD)/sources.txt: FORCE
	@mkdir -p $(@D)
	@echo $(sort $(SOURCES)) | cmp -s - $@ || echo $(sort $(SOURCES)) >$@

# It holds the native modules, and points to the Python sources. pip has no command that makes one
# for another environment, so this calls the build back end as pip would.
$(WORK)/.editable: $(TOOLS)/.ready $(BUILD)/sources.txt $(filter-out %.py %.pyi,$(SOURCES))
	rm -rf $(WORK)/editable
	$(IN_TOOLS) python -c 'from scikit_build_core.build import build_editable; \
	  build_editable("$(WORK)/editable", {"build-dir": "$(WORK)/cmake"})'
	touch $@

# Both kinds are the distribution `frazil`, so pip removes all of one before it installs the other.
define replace-frazil
test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
rm -f $(VENV)/.installed-*
$(VENV)/bin/python $(PIP_INSTALL) --force-reinstall --no-deps $(1)/*.whl
endef

$(INSTALLED): $(WORK)/.wheel
	$(call replace-frazil,$(WORK)/dist)
	$(VENV)/bin/python $(PIP_INSTALL) "$$(echo $(WORK)/dist/*.whl)[$(EXTRAS)]"
	touch $@

$(EDITABLE): $(WORK)/.editable
	$(call replace-frazil,$(WORK)/editable)
	touch $@

$(VENV)/.test-tools: $(INSTALLED)
	$(VENV)/bin/python $(PIP_INSTALL) "$$(echo $(WORK)/dist/*.whl)[test]" $(TEST_TOOLS)
	touch $@

$(VENV)/.dev-tools: $(TOOLS)/.ready | $(EDITABLE)
	$(VENV)/bin/python $(PIP_INSTALL) "$$(echo $(WORK)/editable/*.whl)[$(EXTRAS),test]" $(TEST_TOOLS)
	touch $@

# Catch2 3, unless the system has it.
$(BUILD)/catch2:
	pkg-config --atleast-version=3 catch2 || scripts/unpack-debian bookworm-backports libcatch2-dev $@
	mkdir -p $@

$(BUILD)/linters:
	$(CONDA_CREATE) $(abspath $@) actionlint deadnix shellcheck statix

include scripts/release.mk
