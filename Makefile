PYTHON ?= python3
BIN := .venv/bin
EVENTS ?= 1000000
RUNS ?= 5

.PHONY: test bench
test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

bench: .venv/installed .venv/peer/installed
	@$(BIN)/python -m compileall -q src # as pip would have
	@$(BIN)/python -m benchmarks.reference .venv/peer/bin/python $(EVENTS) $(RUNS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# The peer pins older libraries, so it has an environment of its own.
.venv/peer/installed:
	$(PYTHON) -m venv .venv/peer
	.venv/peer/bin/pip install --quiet "quixstreams==3.28.*" "river==0.28.*"
	touch $@
