# Each target sets up what it needs in a virtual environment. It takes Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
ARGS ?=

BIN := $(VENV)/bin

.PHONY: demo test test-slow test-libraries test-torch test-levels test-c test-arm test-windows test-macos test-opencl fuzz fuzz-text golden update-golden lint examples example-schedule example-ray bench bench-generation

# Compile a sentence encoder, and search with it.
demo: $(VENV)/.has-demo
	$(BIN)/python examples/sentence_search.py $(ARGS)

# Many tests start a Python of their own, which should not have to compile the source each time.
test: $(VENV)/.has-test
	$(BIN)/python -m compileall -q pliant compiler kernels serialization vm
	$(BIN)/python -m pytest -n 2 -m "not slow" $(ARGS)

# The tests that would take `make test` past ten minutes.
test-slow: $(VENV)/.has-test
	$(BIN)/python -m pytest -n 2 -m slow $(ARGS)

# ONNX's node tests again, at each lower level of this CPU.
test-levels: $(VENV)/.has-test
	$(BIN)/python -m pytest -n 2 tests/conformance/check_levels.py $(ARGS)

# Every node test from an exported library. `make test` takes a few.
test-c: $(VENV)/.has-test
	PLIANT_EVERY=1 $(BIN)/python -m pytest -n 2 tests/vm/c $(ARGS)

# Other machines, as docs/deploying.md describes. They take one node test in EVERY.
EVERY ?= 12
test-arm test-windows test-macos: test-%: $(VENV)/.has-test $(VENV)/.has-demo
	PLIANT_EVERY=$(EVERY) $(BIN)/python -m pytest -n 2 tests/machines/check_$*.py $(ARGS)

# Many more random graphs and damaged files than `make test` draws. For example: make fuzz SEEDS=5000:6000
# Each seed draws two graphs, of which ARGS="-k integers" keeps one family.
SEEDS ?= 100:1100
fuzz: $(VENV)/.has-test
	PLIANT_SEEDS=$(SEEDS) PLIANT_FUZZ_IMPORTS=3000 PLIANT_FUZZ_FILES=3000 $(BIN)/python -m pytest -n 2 \
	    tests/property/test_*_graphs.py tests/compiler/frontends/onnx/test_fuzz.py tests/production/test_fuzz_files.py $(ARGS)

# The same for the IR's text.
TEXT_SEEDS ?= 6:200
fuzz-text: $(VENV)/.has-test
	PLIANT_TEXT_SEEDS=$(TEXT_SEEDS) $(BIN)/python -m pytest -n 2 tests/property/test_text.py $(ARGS)

# All of ONNX's node tests, more random graphs, and the zoo, on the first OpenCL device.
test-opencl: $(VENV)/.has-test $(VENV)/.has-zoo
	PLIANT_OPENCL_FULL=1 $(BIN)/python -m pytest -n 2 tests/*/opencl tests/*/*/opencl tests/*/*/devices $(ARGS)
	$(BIN)/python -m benchmarks.opencl --check

# Libraries that call ONNX Runtime, on it and then on Pliant. Their versions clash with the zoo's.
LIBRARIES_VENV ?= .venv-libraries
test-libraries:
	$(MAKE) VENV=$(LIBRARIES_VENV) $(LIBRARIES_VENV)/.has-libraries
	$(LIBRARIES_VENV)/bin/python -m pytest tests/libraries/compare.py $(ARGS)

# PyTorch is too large for `make test`, which does not collect these files.
test-torch: $(VENV)/.has-test $(VENV)/.has-torch
	$(BIN)/python -m pytest tests/pytorch/check_*.py $(ARGS)

# Write the files that later releases must still run. Only a new format version calls for this.
golden: $(VENV)/.has-test
	$(BIN)/python -m tests.golden.regenerate

# Write what each pass now gives into its cases. Read the diff before you commit it.
update-golden: $(VENV)/.has-test
	$(BIN)/python -m pytest tests/compiler/passes/test_passes.py tests/test_docs.py --update-golden $(ARGS)

lint: $(VENV)/.has-lint $(VENV)/.has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Run every example but Ray's. Text generation needs a model that PyTorch exports.
examples: $(VENV)/.has-demo $(VENV)/.has-zoo
	$(BIN)/python -m benchmarks.zoo smollm
	set -e; for example in $(filter-out examples/ray_%,$(wildcard examples/*.py)); do \
	    echo "== $$example"; $(BIN)/python $$example; \
	done

example-schedule: $(VENV)/.has-demo
	$(BIN)/python examples/hand_schedule.py $(ARGS)

example-ray: $(VENV)/.has-demo $(VENV)/.has-ray
	$(BIN)/python examples/ray_embed.py $(ARGS)

# For example: make bench ARGS="minilm --threads 1"
bench: $(VENV)/.has-bench $(VENV)/.has-zoo
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-generation: $(VENV)/.has-zoo $(VENV)/.has-llama
	$(BIN)/python -m benchmarks.generation $(ARGS)

# One stamp for each extra of pyproject.toml. pip leaves alone whatever already fits.
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	    { echo "Pliant needs Python 3.11 or newer: try make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(VENV)
