# Every target sets up whatever it lacks, and no more.
PYTHON ?= python3
VENV := .venv/bin
PIP_INSTALL := $(VENV)/python -m pip install --quiet --no-compile
# Packages are installed uncompiled, so Python must be let keep what it compiles as it imports.
unexport PYTHONDONTWRITEBYTECODE
# Without MAKEFLAGS, or Ninja would keep to make's number of jobs.
EDITABLE := MAKEFLAGS= CMAKE_GENERATOR=Ninja $(PIP_INSTALL) --no-build-isolation --no-deps \
  --editable . -Cbuild-dir=build
# The wheel test compiles the project again. With the same flags and layout it reuses the objects.
export CMAKE_CXX_COMPILER_LAUNCHER = $(shell command -v ccache)
export CMAKE_CUDA_COMPILER_LAUNCHER = $(shell command -v ccache)
export CCACHE_DIR ?= $(CURDIR)/build/ccache
export CCACHE_BASEDIR = $(CURDIR)
GPU_BUNDLE := dist/gpu-bundle.tar.gz
CXX_FILES = $(shell find include src tests benchmarks examples -name '*.cpp' -o -name '*.h' -o -name '*.cu*')

.PHONY: build module demo example-video test cpp-tests python-tests check lint docs format bench gpu-bundle gpu-check gallery fuzz \
  thread-check cross-check clean

build: .venv/ready
	@scripts/system-packages.sh build
	$(EDITABLE) -Ccmake.define.HEADSCOPE_TESTS=ON -Ccmake.define.HEADSCOPE_CUDA=AUTO

# The Python module alone, with the cuda engine only if there is a GPU to use it.
module: .venv/has-build
	@scripts/system-packages.sh library
	$(EDITABLE) -Cbuild.targets=_core_stub \
	  -Ccmake.define.HEADSCOPE_CUDA=$(if $(shell command -v nvidia-smi),AUTO,OFF)

.venv/has-build: requirements-build.txt
	@PYTHON=$(PYTHON) scripts/system-packages.sh python
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --upgrade pip
	$(PIP_INSTALL) --requirement $<
	touch $@

.venv/has-%: examples/requirements-%.txt .venv/has-build
	$(PIP_INSTALL) --requirement $<
	touch $@

.venv/ready: requirements-dev.txt $(wildcard examples/requirements-*.txt) .venv/has-build
	@scripts/system-packages.sh cache
	$(PIP_INSTALL) --requirement $<
	touch $@

# These two compile while PyTorch downloads.
demo:
	@$(MAKE) --no-print-directory --jobs=2 module .venv/has-demo
	$(VENV)/python examples/demo.py out/demo

example-video:
	@$(MAKE) --no-print-directory --jobs=2 module .venv/has-video
	$(VENV)/python examples/video.py out/video $(if $(CLIP),--clip "$(CLIP)")

test: build
	@scripts/system-packages.sh test
	@$(MAKE) --no-print-directory --jobs=2 --keep-going cpp-tests python-tests

# `nice`, so that they take the time that the Python tests leave.
cpp-tests:
	nice ctest --test-dir build --output-on-failure --parallel 2 --output-log build/ctest.log --quiet || \
	  { cat build/ctest.log; false; }
	@grep 'tests passed' build/ctest.log

python-tests:
	$(VENV)/pytest --numprocesses=logical --maxprocesses=4 --dist=worksteal

# After an edit: `make check AREA=sweep` rebuilds, and runs the test files with that word in their names.
AREA_TESTS = $(if $(AREA),$(wildcard tests/python/test_*$(AREA)*.py))
check:
	$(if $(AREA_TESTS),,$(error AREA must be a part of a file's name in tests/python, as in AREA=sweep))
	@$(MAKE) --no-print-directory build
	$(VENV)/pytest --numprocesses=2 -m "not packaging" $(AREA_TESTS)

# Each public header is compiled alone, since a unity build hides a missing include.
# clang-tidy is `nice`, so that beside the tests it takes the time that they leave.
lint: build docs
	@scripts/system-packages.sh lint
	@echo clang-format; clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/python scripts/check_layers.py
	$(CXX) -std=c++20 -w -fsyntax-only -Iinclude -x c++ include/headscope/*.h
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	cp build/_core.pyi python/headscope/ && $(VENV)/mypy
	cat web/js/*.js | NODE_PATH=/usr/share/nodejs \
	  eslint --stdin --no-eslintrc --format unix --config web/eslint.json
	nice scripts/clang-tidy.sh

# The manual as a site, in build/site. A broken link or anchor fails it.
docs: .venv/ready
	$(VENV)/mkdocs build

format: .venv/ready
	@scripts/system-packages.sh lint
	@echo clang-format; clang-format -i $(CXX_FILES)
	$(VENV)/ruff check --select I --fix --quiet
	$(VENV)/ruff format

bench: build
	@scripts/system-packages.sh test
	$(VENV)/python benchmarks/bench.py
	$(VENV)/python benchmarks/masks.py
	$(VENV)/python benchmarks/block.py
	$(VENV)/python benchmarks/video.py
	$(VENV)/python benchmarks/forward.py
	$(VENV)/python benchmarks/steer.py
	$(VENV)/python benchmarks/routes.py
	$(VENV)/python benchmarks/sparse.py
	$(VENV)/python benchmarks/sparse_model.py
	$(VENV)/python benchmarks/growth.py
	$(VENV)/python benchmarks/scale.py
	$(VENV)/python benchmarks/decoder.py
	$(VENV)/python benchmarks/shortcuts.py
	$(VENV)/python benchmarks/attribution.py
	$(VENV)/python benchmarks/tracks.py

# What a GPU machine without a network lacks to run gpu-check.
gpu-bundle:
	@scripts/system-packages.sh build
	scripts/gpu-bundle.sh $(GPU_BUNDLE)

# For a machine with an NVIDIA GPU and the CUDA toolkit. With the bundle and no .venv, it runs offline.
OFFLINE := $(if $(wildcard .venv/ready),,$(wildcard $(GPU_BUNDLE)))
gpu-check: $(if $(OFFLINE),,build)
	$(if $(OFFLINE),BUNDLE=$(GPU_BUNDLE) PYTHON=$(PYTHON),PYTHON=$(VENV)/python) \
	  scripts/gpu-check.sh $(if $(REHEARSE),--rehearse) $(STEPS)

FUZZ_SECONDS ?= 600
fuzz:
	scripts/sanitize.sh fuzz $(FUZZ_SECONDS)

thread-check:
	scripts/sanitize.sh threads

cross-check:
	scripts/cross-check.sh arm
	scripts/cross-check.sh windows

gallery: build
	@scripts/system-packages.sh test
	$(VENV)/python examples/gallery.py docs/pictures

clean:
	rm -rf build dist out
