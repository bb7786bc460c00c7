PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: setup test test-gpu test-versions lint demo

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt torch
	@# A CUDA build of torch brings its own triton. A CPU build gets the oldest that we support.
	$(BIN)/pip show --quiet triton 2>/dev/null || $(BIN)/pip install --quiet triton==3.6.0
	$(BIN)/pip install --quiet -c constraints.txt -e '.[kernels,dev]'
	touch $@

test: setup
	@# The tests start hundreds of processes, which may be forbidden to write bytecode.
	$(BIN)/python -m compileall -q ci kernels reports tests/support
	$(BIN)/pytest -n 2 --dist loadfile -ra

test-gpu: setup
	@# Without a GPU they would all be skipped, and pass. One at a time, since many measure.
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no GPU.")'
	$(BIN)/pytest -m gpu -ra

# It needs micromamba, and is no part of CI. TESTS replaces its choice of test files.
test-versions:
	scripts/test-versions.sh $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

demo: setup
	$(BIN)/python scripts/demo.py
