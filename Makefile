PYTHON ?= python3
BIN := .venv/bin
# Extra arguments for `vitalsd serve` or pytest: make run ARGS='--port 9500'
ARGS ?=

# The CUDA extra that fits the NVIDIA driver, if there is one. Drivers from 580 on run CUDA 13, but
# its compiler has dropped the cards before Turing (compute capability 7.5).
DRIVER = $(shell cat /sys/module/nvidia/version 2>/dev/null || \
	timeout 10 nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null)
OLD_CARDS = $(shell timeout 10 nvidia-smi --query-gpu=compute_cap --format=csv,noheader \
	2>/dev/null | grep -E '^([0-6]\.|7\.[0-4])')
CUDA_EXTRA ?= $(shell case "$(firstword $(DRIVER))" in \
	(5[89][0-9].*|[6-9][0-9][0-9].*) [ -z "$(OLD_CARDS)" ] && echo cuda13 || echo cuda12;; \
	(52[5-9].*|5[3-7][0-9].*) echo cuda12;; esac)

.PHONY: run test lint gpu-check openapi

run: .venv/installed-$(or $(CUDA_EXTRA),base)
	exec $(BIN)/vitalsd serve $(ARGS)

test: .venv/installed-test
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# With the Python at hand, and installing nothing. Every step runs even if an earlier one fails.
gpu-check:
	PYTHON=$(PYTHON) sh tests/gpu-check.sh

openapi: .venv/installed-base
	$(BIN)/python -m vitalsd_api.app > api/openapi.json

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("vitalsd needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.$(if $(filter-out base,$*),[$*])'
	touch $@
