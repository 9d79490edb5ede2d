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
	$(BIN)/python benchmarks/table.py

.venv/base: pyproject.toml
	python3 -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/tools: .venv/base
	DS_ACCELERATOR=cpu $(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@
