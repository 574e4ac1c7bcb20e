# The scoreboard, and the GPU tests of real projects. PROJECTS holds their releases, outside the repository.
PROJECTS ?= $(HOME)/.cache/torchport/projects

.PHONY: scoreboard projects behaviour triton-tests

scoreboard: $(VENV)/.installed
	PYTHONPATH=tools $(PYTHON) -m scoreboard

projects: setup
	$(PYTHON) tools/project_tests.py "$(PROJECTS)" $(ARGS)

# The record is of one release, so this has an environment of its own.
behaviour:
	$(MAKE) setup VENV=$(VENV)/recorded TORCH=torch==2.11.0
	$(VENV)/recorded/bin/torchport run --driver host --check tests/card/behaviour.py $(ARGS)

# Triton goes beside the environment, so that the other tests run as they do without it.
triton-tests: setup amd-toolchain
	test -d $(VENV)/triton || $(PIP) --no-deps --target $(VENV)/triton triton==3.7.1
	TORCHPORT_TEST_TRITON=1 PYTHONPATH="$(abspath $(VENV)/triton)" $(PYTHON) -m pytest tests/test_compile.py -k triton
