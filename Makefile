# Every target sets up whatever it lacks.
PYTHON ?= python3
VENV := .venv/bin
CXX_FILES = $(shell find include src tests benchmarks examples -name '*.cpp' -o -name '*.h' -o -name '*.cu*')

.PHONY: build demo test lint format bench gpu-check gallery fuzz thread-check cross-check clean

build: .venv/ready
	@scripts/system-packages.sh build
	CMAKE_GENERATOR=Ninja $(VENV)/pip install --quiet --no-build-isolation --no-deps --editable . \
	  -Cbuild-dir=build -Ccmake.define.HEADSCOPE_TESTS=ON

.venv/ready: requirements-dev.txt
	@PYTHON=$(PYTHON) scripts/system-packages.sh python
	$(PYTHON) -m venv .venv
	$(VENV)/python -m pip install --quiet --upgrade pip
	$(VENV)/python -m pip install --quiet --requirement requirements-dev.txt
	touch $@

demo: build
	$(VENV)/python examples/demo.py out/demo

test: build
	@scripts/system-packages.sh test
	ctest --test-dir build --output-on-failure --parallel 2
	$(VENV)/pytest

lint: build
	@scripts/system-packages.sh lint
	@echo clang-format; clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	cp build/_core.pyi python/headscope/ && $(VENV)/mypy
	cat web/js/*.js | NODE_PATH=/usr/share/nodejs \
	  eslint --stdin --no-eslintrc --format unix --config web/eslint.json
	scripts/clang-tidy.sh

format: .venv/ready
	@scripts/system-packages.sh lint
	@echo clang-format; clang-format -i $(CXX_FILES)
	$(VENV)/ruff check --select I --fix --quiet
	$(VENV)/ruff format

bench: build
	@scripts/system-packages.sh test
	$(VENV)/python benchmarks/bench.py
	$(VENV)/python benchmarks/block.py
	$(VENV)/python benchmarks/steer.py
	$(VENV)/python benchmarks/growth.py
	$(VENV)/python benchmarks/scale.py
	$(VENV)/python benchmarks/decoder.py
	$(VENV)/python benchmarks/shortcuts.py

# For a machine with an NVIDIA GPU and the CUDA toolkit.
gpu-check: build
	$(VENV)/python -c 'import torch; assert torch.cuda.is_available(), "PyTorch sees no GPU"'
	build/bin/headscope doctor | tee /dev/stderr | grep -q '^cuda engine 0 *ok'
	build/bin/headscope_gpu_tests --gtest_brief=1
	for tool in memcheck racecheck initcheck synccheck; do \
	  PATH="$$PATH:/usr/local/cuda/bin" compute-sanitizer --tool $$tool --error-exitcode 1 \
	    build/bin/headscope_gpu_tests --gtest_brief=1 || exit; \
	done
	$(VENV)/pytest tests/python/test_cuda.py tests/python/test_engines.py
	$(VENV)/python -m headscope doctor
	$(VENV)/python benchmarks/gpu.py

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
