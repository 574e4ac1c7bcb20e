# The dry run: see docs/memory.md. The jobs' libraries have an environment of their own.
FIT_LIBRARIES = accelerate==1.15.0 lightning==2.6.6 peft==0.22.0 transformers==5.17.0
FIT = $(VENV)/fit/bin/python benchmarks/fit.py

.PHONY: memory-tests fit-setup fit-jobs fit-cost fit-record fit-compare

memory-tests: setup
	TORCHPORT_TEST_LONG=1 $(PYTHON) -m pytest tests/memory $(ARGS)

fit-setup:
	$(MAKE) $(VENV)/fit/.installed VENV=$(VENV)/fit
	$(VENV)/fit/bin/python -m pip install --quiet $(FIT_LIBRARIES)

fit-jobs: fit-setup
	$(FIT) dry $(ARGS)

fit-cost: fit-setup
	$(FIT) cost

# On a GPU of 80 GB, with the stock PyTorch and the libraries that `python3` has. It installs nothing.
fit-record:
	PYTHONPATH=src python3 benchmarks/fit.py record $(ARGS)

# Give TORCH the release of the record.
fit-compare: fit-setup
	$(FIT) compare $(ARGS)
