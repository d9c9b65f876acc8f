# Each target sets up what it needs. Only Python 3.11 or newer must be there already.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo dev test test-long lint generate chaos bench

demo: .venv/installed
	$(BIN)/trueup demo $(ARGS)

dev: .venv/installed
	$(BIN)/trueup dev $(ARGS)

# Tests often wait for other processes, so more of them run at once than there need be cores.
test: .venv/installed-dev
	$(BIN)/python -m tests.prepare
	$(BIN)/pytest -n 4 --dist worksteal -m 'not long' $(ARGS)

# One at a time, because a fault run or a benchmark keeps two cores busy by itself.
test-long: .venv/installed-dev
	$(BIN)/python -m tests.prepare
	$(BIN)/pytest -m long $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: .venv/installed-dev
	$(BIN)/python -m tests.reference
	$(BIN)/python -m tests.tables_page
	$(BIN)/python -m dashboards
	$(BIN)/trueup client --plans examples/taskboard/plans.toml > examples/taskboard/src/trueup.ts

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed
