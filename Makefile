PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint ffcv seaweedfs clean

demo: $(VENV)/.base
	$(BIN)/python recipes/demo/run.py demo

test: lint ffcv seaweedfs
	$(BIN)/pytest --numprocesses 2 $(PYTEST_ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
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

clean:
	rm -rf $(VENV) demo build dist *.egg-info .*_cache .hypothesis
