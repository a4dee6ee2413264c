PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Without bytecode, each process that a test starts would compile mapflat again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --maxprocesses 4

.PHONY: install demo test test-slow bench lint

install: $(VENV)/with-dask,delta,iceberg

demo: install
	$(BIN)/mapflat demo

test: $(VENV)/with-test
	$(PYTEST) --dist worksteal

# The tests of one file share their servers.
test-slow: $(VENV)/with-ci
	$(PYTEST) --dist loadfile -m "spark or browser or services or install or producers or more_seeds"

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/with-ci
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The package with some of its extras, at the tested versions.
$(VENV)/with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
