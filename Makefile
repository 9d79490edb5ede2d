# Each target sets up what it needs in .venv.
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
PIP := $(BIN)/pip install --quiet --no-compile
# pip would use one core, and take in the packages' own tests. Some ship files that are not meant to compile.
COMPILE := $(BIN)/python -m compileall -qq -j0 -x /tests/ .venv/lib || true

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
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	$(COMPILE)
	touch $@

.venv/tools: .venv/base
	DS_ACCELERATOR=cpu $(PIP) --editable '.[test,lint]'
	$(COMPILE)
	touch $@
