PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OVERLAY := .venv-gpu-check
C_SOURCES := $(wildcard shardkit/*/*/*.[ch])
PYTEST = $(BIN)/pytest --numprocesses 2 --dist worksteal $(PYTEST_ARGS)
# It starts every peer's loader and writer, which takes minutes.
BENCHMARK_TEST := tests/operations/test_bench.py::test_the_quick_suite_runs_every_row
# Quick tests of each layer.
QUICK := tests/pixels tests/series tests/storage tests/transforms tests/sources/labelling \
	$(wildcard tests/core/test_[!c]*.py) tests/core/test_cropping.py tests/core/test_curating.py \
	tests/datasets/test_manifest.py tests/loaders/test_loader.py tests/test_version_1.py \
	tests/operations/test_appending.py tests/operations/test_writer.py \
	tests/sources/test_documented_layouts.py tests/sources/test_geotiff_layouts.py \
	tests/sources/test_gridded_periods.py
# The tests of what the C extensions do, which run again on the library path.
ON_BOTH_PATHS := tests/pixels tests/transforms tests/test_version_1.py \
	tests/formats/test_bulk.py tests/formats/test_conformance.py \
	tests/loaders/test_loader.py tests/loaders/test_array_crops.py \
	tests/sources/test_images.py tests/sources/test_coco.py

.PHONY: demo test benchmark-test quick compiled gpu-check lint warnings ffcv seaweedfs mosaicml clean

demo: $(VENV)/.base
	$(BIN)/python recipes/demo/run.py demo

test: lint compiled ffcv seaweedfs mosaicml
	$(PYTEST) --deselect $(BENCHMARK_TEST)
	SHARDKIT_KERNEL=0 $(PYTEST) $(ON_BOTH_PATHS)

benchmark-test: compiled ffcv
	$(BIN)/pytest $(PYTEST_ARGS) $(BENCHMARK_TEST)

quick: lint compiled
	$(PYTEST) $(QUICK)

# Tests start hundreds of interpreters. Under PYTHONDONTWRITEBYTECODE each would compile the package.
compiled: $(VENV)/.test
	$(BIN)/python -m compileall -q shardkit tests/support

# It uses the torch and DALI of $(PYTHON), and never installs into that environment.
gpu-check:
	@python='$(PYTHON)'; \
	if ! $$python -c 'import loky, pytest, shardkit.operations.bench.feeding' 2>/dev/null; then \
	$(MAKE) $(OVERLAY) && python=$(OVERLAY)/bin/python; fi; \
	$$python -c 'import shardkit; exit(not shardkit.accelerated())' \
	|| $$python setup.py --quiet build_ext --inplace; \
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" \
	$$python benchmarks/gpu_check.py $(GPU_CHECK_ARGS)

# An environment that sees the packages of $(PYTHON), and holds only those that it lacks.
.PHONY: $(OVERLAY)
$(OVERLAY):
	$(PYTHON) -m venv --clear $@
	$(PYTHON) -c 'import sys; print(*sys.path, sep="\n")' | grep -e -packages \
	> "$$($@/bin/python -c 'import site; print(site.getsitepackages()[0])')/below.pth"
	$@/bin/python -m pip install --quiet --editable . pytest pytest-timeout

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES) $(wildcard tests/kernel/*.[ch])
	@if command -v $(CC) >/dev/null; then $(MAKE) warnings; \
	else echo "Leaving out the C extensions: install a C compiler"; fi

# Optimised, since some warnings come from the optimiser. A user's install is not this strict.
warnings:
	$(CC) -O2 -shared -fPIC -Wall -Wextra -Wconversion -Wshadow -Werror -DPy_LIMITED_API=0x030B0000 \
	-isystem "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
	$(filter %.c,$(C_SOURCES)) -o $(VENV)/warnings.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml setup.py $(C_SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test: pyproject.toml setup.py $(C_SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

# ffcv compiles against OpenCV and libjpeg-turbo. Without those, its tests skip.
ffcv: $(VENV)/.test
	@if pkg-config --exists opencv4 libturbojpeg 2>/dev/null; then $(MAKE) $(VENV)/.ffcv; \
	else echo "Leaving out ffcv: apt-get install libopencv-dev libturbojpeg0-dev pkg-config g++"; fi

$(VENV)/.ffcv: pyproject.toml
	$(BIN)/pip install --quiet --editable '.[test,ffcv]'
	touch $@

# The S3 server of the tests. Without micromamba, those tests skip.
seaweedfs: | $(BIN)/python
	@if command -v weed >/dev/null || [ -x $(VENV)/seaweedfs/bin/weed ]; then :; \
	elif command -v micromamba >/dev/null; then \
	micromamba create --yes --quiet --prefix $(abspath $(VENV))/seaweedfs --channel conda-forge seaweedfs; \
	else echo "Leaving out SeaweedFS: install micromamba"; fi

# MosaicML's writer, for the tests of MDS. Its pins on NumPy and transformers rule out the test
# extra, so it gets a folder of its own, with only what it imports and that extra lacks.
mosaicml: $(VENV)/mosaicml/.installed

$(VENV)/mosaicml/.installed: Makefile | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-deps --target $(@D) mosaicml-streaming==0.13.0 \
	brotli 'catalogue<3' cramjam 'python-snappy<1' 'zstd<2'
	touch $@

clean:
	rm -rf $(VENV) $(OVERLAY) demo build dist *.egg-info shardkit/*/*.so .*_cache .hypothesis
