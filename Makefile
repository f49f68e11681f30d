PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-programs lint conform programs bench

demo: .venv/base
	$(BIN)/python examples/demo.py

test: .venv/dev
	$(BIN)/pytest -n 2

test-programs: .venv/dev programs
	$(BIN)/pytest -m programs

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

programs: .programs/node_modules .programs/llama

bench: .venv/dev
	$(BIN)/python -m benchmarks

.venv/base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/dev: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@

.programs/node_modules: programs/package.json
	mkdir -p .programs
	cp $< .programs/
	cd .programs && npm install --no-package-lock --no-audit --no-fund
	touch $@

.programs/llama:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge 'llama.cpp=*=cpu*'
