PYTHON ?= python3
BIN := .venv/bin
# With an NVIDIA card, the backend's CUDA libraries are installed too.
CUDA_EXTRA := $(if $(filter jax,$(KERAS_BACKEND)),jax-gpu,gpu)
GPU := $(shell test "$$(uname)" = Linux && nvidia-smi -L >/dev/null 2>&1 && echo ,$(CUDA_EXTRA))
INSTALLED := .venv/.installed$(GPU)

.PHONY: quickstart test test-all test-hub lint gpu-check reproduce-table3 reproduce tables benchmark

quickstart: $(INSTALLED)
	$(BIN)/python experiments/quickstart.py

# Two jobs at a time. JAX repeats the tests that are marked for both backends, and then leaves its core
# to the longest files, so that both cores finish at about the same time.
test: $(INSTALLED)
	$(MAKE) -j2 --output-sync=target --no-print-directory test-tensorflow test-jax test-longest

test-all: $(INSTALLED)
	$(MAKE) --no-print-directory test SELECT="slow or not slow" SELECT_ON_JAX=both_backends

SELECT := not slow
SELECT_ON_JAX := both_backends and not slow and not slow_on_jax
PYTEST = $(BIN)/pytest -q $(if $(DTYPE),--default-dtype $(DTYPE))
LONGEST := tests/test_compiled.py tests/test_contract.py tests/test_training.py tests/test_parameter_counts.py
.PHONY: test-tensorflow test-jax test-longest
test-tensorflow: $(INSTALLED)
	KERAS_BACKEND=tensorflow $(PYTEST) -m "$(SELECT)" tests hier_zoo --doctest-modules $(LONGEST:%=--ignore %)
test-longest: $(INSTALLED)
	KERAS_BACKEND=tensorflow $(PYTEST) -m "$(SELECT)" $(LONGEST) -p no:cacheprovider
test-jax: $(INSTALLED)
	KERAS_BACKEND=jax $(PYTEST) -m "$(SELECT_ON_JAX)" -p no:cacheprovider

# Downloads the published weights. With the `hub` extra installed, it also tests timm's backbones.
test-hub: $(INSTALLED)
	$(BIN)/pytest -q -m slow tests/test_backbone_hub.py tests/test_backbone_vgg16_start.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Checks the backend that KERAS_BACKEND names, and fails if that sees no GPU.
gpu-check: $(INSTALLED)
	$(BIN)/pytest -q --require-gpu -m "slow or not slow" tests/test_compiled.py

# Variables reach the command through the environment, so that any path stays one argument.
STUDY_OPTIONS = $(foreach name,PAPER PROFILE DATA DATASET MODELS BT SEEDS SHARD WEIGHTS OUT RESULTS,\
	$(if $(filter command line,$(origin $(name))),--$(shell echo $(name) | tr A-Z a-z) "$$$(name)"))
TABLE = 3

reproduce-table3 reproduce: $(INSTALLED)
	@$(BIN)/hier-zoo reproduce --table $(TABLE) $(STUDY_OPTIONS)

tables: $(INSTALLED)
	@$(BIN)/hier-zoo tables experiments/results --out runs/tables

# The rivals are installed here, unless RIVAL_PYTHON names a Python that has them.
benchmark: $(INSTALLED)
	test -n "$$RIVAL_PYTHON" || $(BIN)/python -m pip install --quiet --editable ".[benchmark]"
	$(BIN)/python -m experiments.benchmarks $(CASES)

$(INSTALLED): setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev$(GPU)]"
	touch $@
