PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install --quiet --no-compile
RARELY_IMPORTED = (tests?|_internal/opinfo|transformers/models|graph_objs|mypyc?|lexers)

.PHONY: setup test test-gpu test-versions lint demo

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -c constraints.txt torch
	@# A CUDA build of torch brings its own triton. A CPU build gets the oldest that we support.
	$(BIN)/pip show --quiet triton 2>/dev/null || $(INSTALL) triton==3.6.0
	$(INSTALL) -c constraints.txt -e '.[kernels,dev]'
	@# pip would compile every file, on one core. A few are not valid Python, and are never imported.
	$(BIN)/python -m compileall -qq -j 0 -x '/site-packages/(.*/)?$(RARELY_IMPORTED)/' $(VENV)/lib || true
	touch $@

test: setup
	@# The tests start hundreds of processes, which may be forbidden to write bytecode.
	$(BIN)/python -m compileall -q ci kernels reports tests/support
	@# A third worker fills the time in which another waits. xdist's own order leaves long files last.
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -ra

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
