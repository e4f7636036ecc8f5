PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PACKAGE := services/alterscope_services
STUBS ?= clients/python

NAME ?= features

.PHONY: setup demo test benchmark lint protos graphs

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[cpu,dev]'
	touch $@

demo: setup
	$(BIN)/alterscope demo -o demo

test: setup
	OMP_NUM_THREADS=1 ALTERSCOPE_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The benchmarks start servers with the tests' helpers.
benchmark: setup
	PYTHONPATH=tests $(BIN)/python benchmarks/$(NAME).py $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	@fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && $(MAKE) --silent protos STUBS=$$fresh && \
	  diff -r -x __pycache__ -x __init__.py $$fresh/alterscope/v1 clients/python/alterscope/v1 || \
	  { echo 'The stubs are stale: run make protos.'; exit 1; }

# After a change to a bundled model, or to what a network computes.
graphs: setup
	rm -f $(PACKAGE)/core/engines/shipped/*.onnx
	for model in $(PACKAGE)/core/bundles/shipped/*/; do \
	  $(BIN)/alterscope export $$model --format graphs -o $(PACKAGE)/core/engines/shipped || exit 1; done

protos: setup
	PATH="$(abspath $(BIN)):$$PATH" python -m grpc_tools.protoc -I protos --python_out=$(STUBS) --mypy_out=quiet:$(STUBS) \
	  --grpc_python_out=$(STUBS) --mypy_grpc_out=quiet:$(STUBS) protos/alterscope/v1/*.proto
