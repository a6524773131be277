PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGES := engine jit ops profiler tools
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-thorough test-dask lint bench tsan clean

demo: $(VENV)/.has-base
	mkdir -p build
	$(BIN)/weftline demo --report build/demo-profile.html

# tests/gpu runs on a double of the CUDA driver, and then on a real card if there is one.
test: MARKS = not thorough
test-thorough: MARKS = thorough
test test-thorough: $(VENV)/.has-test
	$(BIN)/pytest -m '$(MARKS)' $(IN_PARALLEL)
	$(BIN)/pytest -m '$(MARKS)' $(IN_PARALLEL) tests/gpu
	$(BIN)/pytest -m '$(MARKS)' --quiet -rs tests/gpu --hardware

# Dask's own array tests on our scheduler. ARGS=--stock-scheduler runs them on Dask's, to compare.
test-dask: $(VENV)/.has-test
	$(BIN)/python -m pytest -c setup.cfg -p tests.dask_plugin --pyargs dask.array --timeout 600 $(ARGS)

bench: $(VENV)/.has-bench
	$(BIN)/weftline bench

# ARGS is what to give Python in place of the default workload: ARGS='-m pytest tests/engine'.
tsan: $(VENV)/.has-test
	$(BIN)/python -m tests.tsan $(ARGS)

# mypy cannot follow setup.cfg's package_dir, so it reads the packages through links.
lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typecheck/weftline
	for name in $(PACKAGES); do ln -sfn ../../../$$name build/typecheck/weftline/$$name; done
	MYPYPATH=build/typecheck $(BIN)/mypy --strict -p weftline

clean:
	rm -rf $(VENV) build *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-base: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
