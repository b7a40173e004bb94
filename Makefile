# Every target but gpu-check sets up .venv for itself.
PYTHON ?= python3
# For another torch build: make setup TORCH='torch --index-url ...'
TORCH ?= torch==2.13.0

BIN := .venv/bin
INSTALLED := .venv/.installed
DEVELOPER := .venv/.developer
NATIVE := $(shell find csrc -type f -not -path '*/__pycache__/*')

.PHONY: setup demo test lint tables gpu-check

setup: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/python -m bench.demo
	$(BIN)/absacap demo

test: $(DEVELOPER)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pytest -n auto --dist loadgroup $(ARGS)

lint: $(DEVELOPER)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy absacap_kernels models bench examples setup.py csrc/toolchain.py

tables: $(INSTALLED)
	printf '# Tables of results\n\nTest scores in percent, written by `make tables`. [Results](results.md) gives the method.\n\n' > docs/tables.md
	$(BIN)/absacap reproduce main paper comparison markers ablations rules windows guide --seeds 0 --out results >> docs/tables.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable .
	touch $@

# By name, pip takes the installed project and adds its extras, without building the kernels again.
$(DEVELOPER): $(INSTALLED)
	$(BIN)/pip install --quiet 'absacap-kernels[dev]'
	touch $@

# Offline, with the torch that $(PYTHON) already has. Without a GPU: make gpu-check ARGS=--rehearse
gpu-check:
	$(PYTHON) -m bench.gpu_check $(ARGS)
