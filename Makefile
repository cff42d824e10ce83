# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

# The CUDA extra that suits the NVIDIA driver, if there is one.
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Za-z ]* Version: *\([0-9]*\).*/\1/p')
CUDA_EXTRA := $(if $(DRIVER_CUDA),$(if $(filter 12,$(DRIVER_CUDA)),cuda12,cuda13))

# A Python that has what a GPU needs already, for machines with no network.
READY := import importlib.util as u; assert all(map(u.find_spec, ["cupy", "numba", "sklearn"]))
CARD_PYTHON = $(firstword $(foreach python,$(BIN)/python $(PYTHON),\
	$(shell $(python) -c '$(READY)' 2>/dev/null && echo $(python))))

.PHONY: demo test lint bench card answers docs

demo: .venv/with-$(or $(CUDA_EXTRA),plot)
	$(BIN)/gpuml demo

test: .venv/with-test .venv/with-$(or $(CUDA_EXTRA),nvrtc)
	$(BIN)/pytest -n auto --maxprocesses 8 $(TEST_ARGS)

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench .venv/with-$(or $(CUDA_EXTRA),plot)
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

card:
	$(if $(CARD_PYTHON),,$(MAKE) .venv/with-test .venv/with-$(or $(CUDA_EXTRA),nvrtc))
	$(or $(CARD_PYTHON),$(BIN)/python) -m benchmarks.card $(CARD_ARGS)

answers: .venv/with-test
	$(BIN)/python -m tests.support.known_answers

docs: .venv/with-docs .venv/with-dask
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@

.NOTPARALLEL:
