PYTHON ?= python3
BIN := .venv/bin
FOLDER ?= fixtures
# More than the cores of a small machine, because many tests wait for a server or a process.
WORKERS ?= 4
# Tests start hundreds of processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

# The llama-server tests need a model at .programs/smol.gguf. MAKE_GGUF names a script that writes one.
MODEL := $(if $(MAKE_GGUF),.programs/smol.gguf,$(wildcard .programs/smol.gguf))

.PHONY: demo docs picture test test-slow test-programs test-versions chaos soak fuzz lint programs bench fidelity departures

demo: .venv/base
	$(BIN)/python examples/demo.py

docs: export PATH := $(CURDIR)/$(BIN):$(PATH)
docs: .venv/docs
	rm -rf build/manual && mkdir -p build/manual
	git ls-files --cached --others --exclude-standard ':(glob)*.md' LICENSE docs examples | tar cf - -T - | tar xf - -C build/manual
	zensical build --clean --strict
	@echo "Open build/site/index.html."

picture: .venv/docs
	$(BIN)/python docs/images/draw_demo.py

test: .venv/dev
	$(BIN)/pytest -n $(WORKERS) --dist worksteal

test-slow: .venv/dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-programs: .venv/dev programs
	$(if $(MODEL),,@echo "Left out: the llama-server tests, because there is no .programs/smol.gguf.")
	$(BIN)/pytest -m programs tests/programs/test_install.py
	.ci/offline $(BIN)/pytest -m programs --ignore tests/programs/test_install.py \
		$(if $(MODEL),,--ignore tests/programs/test_llama.py)

test-versions: export PATH := $(CURDIR)/$(BIN):$(PATH)
test-versions: .venv/dev
	.ci/versions lowest
	.ci/versions frameworks
	.ci/versions highest

chaos: .venv/dev
	TURNWIRE_CHAOS_ROUNDS=40 $(BIN)/pytest -m programs tests/chaos/test_chaos.py -s

soak: .venv/dev
	$(BIN)/python -W error -m tests.soak.soak

fuzz: .venv/dev
	$(BIN)/python -m pip install --quiet atheris
	$(BIN)/python -m tests.fuzz.parsers -max_total_time=120
	$(BIN)/python -m tests.fuzz.importer -max_total_time=120

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

programs: .programs/node_modules .programs/llama $(MODEL)

bench: .venv/bench .programs/node_modules .programs/aimock
	$(BIN)/python -m benchmarks $(ONLY)

fidelity: .venv/base .programs/peers
	$(BIN)/python -m benchmarks.fidelity $(FOLDER)

departures: .venv/base .programs/peers .programs/node-peers
	.ci/offline $(BIN)/python -m benchmarks.fidelity.departures

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/dev .venv/bench .venv/docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$(@F)]'
	touch $@

.programs/node_modules: programs/package.json
	mkdir -p .programs
	cp $< .programs/
	cd .programs && npm install --no-package-lock --no-audit --no-fund --loglevel error
	touch $@

.programs/peers: benchmarks/fidelity/requirements.txt
	$(PYTHON) -m venv --clear $@
	$@/bin/python -m pip install --quiet -r $<
	touch $@

.programs/node-peers: benchmarks/fidelity/node/package.json
	mkdir -p $@
	cp $< $@/
	cd $@ && npm install --no-package-lock --no-audit --no-fund --loglevel error
	touch $@

.programs/aimock:
	npm install --prefix $@ --no-package-lock --no-audit --no-fund --loglevel error @copilotkit/aimock@1.44.0

.programs/llama:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge 'llama.cpp=*=cpu*'

.programs/smol.gguf:
	$(PYTHON) -m venv .programs/gguf
	.programs/gguf/bin/pip install --quiet gguf huggingface_hub ml_dtypes numpy safetensors
	.programs/gguf/bin/python $(MAKE_GGUF) $@.part
	mv $@.part $@
