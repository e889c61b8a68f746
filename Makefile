PYTHON ?= python3
ifdef FLOORS
VENV ?= .venv-floors
CONSTRAINTS := build/floors.txt
else
VENV ?= .venv
CONSTRAINTS := constraints.txt
endif
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test test-long lint bench manifests e2e

demo: $(INSTALLED)
	$(BIN)/convsvc demo

# Four processes on two cores, since many tests wait for an API server. In the files' own order,
# the long end-to-end ones start early, and no process is left to finish alone.
# The tests start convsvc hundreds of times, so compile it once, even if Python writes no bytecode.
PYTEST = $(BIN)/python -m compileall -q convsvc && $(BIN)/pytest --dist loadfile --no-loadscope-reorder

# Old libraries have other type annotations, so the floors are not linted.
test: $(if $(FLOORS),$(INSTALLED),lint)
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
	$(BIN)/python -m compileall -q convsvc && $(BIN)/python -m benchmarks $(ARGS)

# Writes again every file that is generated from another.
manifests: $(INSTALLED)
	$(BIN)/python manifests/monitoring/dashboard.py
	$(BIN)/python manifests/generate.py
	$(BIN)/python -m convsvc.plugins.yaml_model > docs/converter.schema.json

# On a node of its own, which needs root, or on a kind cluster: make e2e KIND=NAME
e2e: $(INSTALLED)
	CONVSVC_KIND_CLUSTER="$(KIND)" $(BIN)/pytest -rsP --timeout=1200 tests/node

$(INSTALLED): pyproject.toml $(CONSTRAINTS)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("convsvc needs Python 3.11 or later. Fix: name one, as in make demo PYTHON=python3.13.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --prefer-binary --constraint $(CONSTRAINTS) --editable '.[dev]'
	touch $@

# Each "name>=version" of pyproject.toml, as name==version.
build/floors.txt: pyproject.toml
	mkdir -p build
	grep -oE '"[^"<>]+>=[0-9.]+' $< | sed -E 's/"([^[>]+).*>=/\1==/' > $@

# A release, such as: make publish TAG=v1.2.3 REGISTRY=registry.example.com/team
.PHONY: dist image publish
PLATFORMS ?= linux/amd64,linux/arm64
IMAGE = $(REGISTRY)/convsvc:$(TAG:v%=%)
HELM = "$$($(BIN)/python -c 'from convsvc.sandbox.tools import tool; print(tool("helm"))')"

dist: $(INSTALLED)
	rm -rf dist
	$(BIN)/python manifests/package.py "$(TAG)" "$(REGISTRY)" dist
	$(BIN)/python -m build --no-isolation

# buildah would add to a list that an earlier build left.
image: dist
	! buildah manifest exists $(IMAGE) || buildah manifest rm $(IMAGE)
	buildah build --platform $(PLATFORMS) --manifest $(IMAGE) $(BUILD_FLAGS) .

# The chart goes last, so that it never names an image that is missing.
publish: image
	mkdir -p build
	buildah manifest push --all --digestfile build/image-digest $(IMAGE) docker://$(IMAGE)
	$(HELM) push dist/convsvc-$(TAG:v%=%).tgz oci://$(REGISTRY)/charts
