PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint ffcv clean

demo: $(VENV)/.base
	$(BIN)/python recipes/demo/run.py demo

test: lint ffcv
	$(BIN)/pytest $(PYTEST_ARGS)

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

clean:
	rm -rf $(VENV) demo build dist *.egg-info .*_cache .hypothesis
