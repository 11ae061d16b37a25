PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The RAPIDS extra that this host's driver can run, if it has a GPU.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \([0-9]*\).*/\1/p')
GPU_EXTRA := $(if $(CUDA),$(if $(filter 12,$(CUDA)),cu12,$(if $(filter 10 11,$(CUDA)),,cu13)))
EXTRAS ?= dev,$(or $(GPU_EXTRA),nvrtc)
# RAPIDS pins its own versions of Dask, NumPy and pandas, so the lock file applies only without it.
LOCK := $(if $(findstring cu1,$(EXTRAS)),,--constraint requirements-dev.lock)

.PHONY: demo test lint lock setup

demo: setup
	$(BIN)/python benchmarks/criteo_data.py demo/clicks --format tsv
	$(BIN)/gdspipe ingest demo/clicks --pipeline pipelines/criteo.yaml --out demo/out --overwrite

test: setup
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lock: setup
	$(BIN)/pip install --quiet uv
	sed -i '2,$$d' requirements-dev.lock
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --extra nvrtc --python-version 3.11 \
		--no-header --no-annotate >> requirements-dev.lock

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements-dev.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet $(LOCK) --editable '.[$(EXTRAS)]'
	touch $@
