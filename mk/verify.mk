# The long suites. DRIVER picks the driver under test, and ARGS goes to the suite.
DRIVER ?= host

.PHONY: conformance conformance-base models bench bench-earlier bench-first-run bench-gpu bench-sanitizer bench-overlay-check pytorch-tests

conformance: setup
	$(PYTHON) -m torchport run --driver $(DRIVER) tests/conformance/opinfo.py $(ARGS)

conformance-base: setup
	$(PYTHON) -m torchport run --driver $(DRIVER) tests/conformance/opinfo.py --base $(ARGS)

models: setup
	$(PYTHON) -m pip install --quiet --requirement tests/models/requirements.txt
	TORCHPORT_TEST_DRIVER=$(DRIVER) $(PYTHON) -m pytest -rP --show-capture=stdout tests/models/suite.py $(ARGS)

bench: setup
	$(PYTHON) benchmarks/host.py $(ARGS)

bench-earlier: setup
	$(PYTHON) benchmarks/earlier.py --driver $(DRIVER) $(ARGS)

bench-first-run: setup
	$(PYTHON) benchmarks/first_run.py $(ARGS)

# These two need an NVIDIA GPU and a CUDA build of PyTorch.
bench-gpu: setup
	$(PYTHON) benchmarks/gpu.py $(ARGS)

bench-sanitizer: setup
	TORCHPORT_TEST_DRIVER=$(DRIVER) $(PYTHON) benchmarks/sanitizer.py $(ARGS)

# It needs the same, with torchvision and transformers.
bench-overlay-check: setup
	$(PYTHON) benchmarks/overlay_check.py $(ARGS)

pytorch-tests: setup
	$(if $(FILE),,$(error Give PyTorch's test file: make pytorch-tests FILE=.../test/test_cuda.py))
	$(PYTHON) -m pip install --quiet psutil==7.2.2
	$(PYTHON) tools/pytorch_cuda_tests.py --driver $(DRIVER) $(FILE) $(ARGS)
