# Each target sets up what it needs in .venv.
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test lint bench

demo: .venv/base
	$(BIN)/samerun demo

test: .venv/tools
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --durations 10 -n auto --maxprocesses 8 --dist worksteal

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/tools
	for name in check drill formats report faults real_size; do $(BIN)/python benchmarks/$$name.py || exit; done
	for name in speed stall memory history lora; do $(BIN)/python benchmarks/store.py $$name || exit; done
	for name in ledger million saves; do $(BIN)/python benchmarks/rl.py $$name || exit; done

.venv/base: pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/tools: .venv/base
	DS_ACCELERATOR=cpu $(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@
