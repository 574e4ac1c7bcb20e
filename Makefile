# Every target makes the environment that it needs. TORCH picks the PyTorch to put in it.
VENV ?= .venv
TORCH ?= torch==2.13.0
PYTHON = $(VENV)/bin/python
PIP = $(PYTHON) -m pip install --quiet

# The tests start Python hundreds of times, and each would compile torchport, or all of PyTorch, again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint setup

demo: $(VENV)/.installed
	$(VENV)/bin/torchport run examples/train.py

PYTEST = HIPRTC="$(wildcard $(abspath $(HIPRTC)))" $(PYTHON) -m pytest -n 2 --dist worksteal

test: setup
	$(VENV)/bin/torchport run --driver host -c "import torch"
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: setup amd-headers
	$(PYTEST) -m slow $(ARGS)

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	find src -name '*.cpp' -o -name '*.h' -o -name '*.cuh' | xargs $(VENV)/bin/clang-format --dry-run --Werror
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

setup: $(VENV)/.tools

$(VENV)/.installed: pyproject.toml
	python3 -m venv $(VENV)
	$(PIP) "$(TORCH)" numpy --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.installed
	$(PIP) --editable ".[test,lint]"
	touch $@

include mk/*.mk
