# The shared kernels' long suites. DRIVER picks the driver, and ARGS goes to the suite.
.PHONY: test-kernels kernel-conformance bench-kernels bench-zoo

test-kernels: setup
	TORCHPORT_TEST_LONG=1 TORCHPORT_TEST_DRIVER=$(DRIVER) $(PYTHON) -m pytest tests/kernels $(ARGS)

kernel-conformance: setup
	$(PYTHON) -m torchport run --driver $(DRIVER) $(if $(filter host,$(DRIVER)),--discrete) tests/kernels/opinfo.py $(ARGS)

# These need an NVIDIA GPU, and a CUDA build of PyTorch with torchvision and transformers.
bench-kernels: setup
	$(PYTHON) benchmarks/shared_kernels.py $(ARGS)

bench-zoo: setup
	$(PYTHON) benchmarks/zoo.py $(ARGS)
