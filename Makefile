PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test test-long lint bench manifests image-test

demo: $(INSTALLED)
	$(BIN)/convsvc demo

# Four processes on two cores, since many tests wait for an API server. In the files' own order,
# the long end-to-end ones start early, and no process is left to finish alone.
# The tests start convsvc hundreds of times, so compile it once, even if Python writes no bytecode.
PYTEST = $(BIN)/python -m compileall -q convsvc && $(BIN)/pytest --dist loadfile --no-loadscope-reorder

test: lint
	$(PYTEST) -n 4 -m "not long"

test-long: $(INSTALLED)
	$(PYTEST) -n 4 -m long

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Such as: make bench ARGS=--help
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

# Writes again every file that is generated from another.
manifests: $(INSTALLED)
	$(BIN)/python manifests/monitoring/dashboard.py
	$(BIN)/python manifests/generate.py
	$(BIN)/python -m convsvc.plugins.yaml_model > docs/converter.schema.json

# Needs root, buildah and debootstrap.
image-test: $(INSTALLED)
	$(BIN)/python manifests/try_image.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
