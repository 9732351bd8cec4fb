PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test pytest lint bench bytecode

demo: .venv/.installed bytecode
	$(BIN)/fedsem demo

test: .venv/.installed-dev
	$(MAKE) --no-print-directory -j 2 lint pytest

# Many tests wait for other processes, so three workers keep two cores busy.
pytest: .venv/.installed-dev bytecode
	$(BIN)/pytest -q -rs -n 3 --dist loadfile --no-loadscope-reorder

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# pip compiles a wheel but not an editable install. If Python may not write bytecode, every process would compile it.
bytecode:
	$(PYTHON) -m compileall -q fedsem */fedsem_*

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed

# docs/performance.md says how to install the peers.
bench: .venv/.installed-dev bytecode
	$(BIN)/python -m benchmarks.workloads
