PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The RAPIDS extra that this host's driver can run, if it has a GPU.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\).*/\1/p')
GPU_EXTRA := $(if $(CUDA),$(if $(filter 12,$(CUDA)),cu12,$(if $(filter 10 11,$(CUDA)),,cu13)))
EXTRAS ?= dev$(if $(GPU_EXTRA),$(shell echo ,)$(GPU_EXTRA))

.PHONY: demo test lint setup

demo: setup
	$(BIN)/python benchmarks/criteo_data.py demo/clicks --format tsv
	$(BIN)/gdspipe ingest demo/clicks --pipeline pipelines/criteo.yaml --out demo/out --overwrite

test: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
