# The shared kernels' long suites. DRIVER picks the driver, and ARGS goes to the suite.
.PHONY: fallbacks test-kernels kernel-conformance compile-conformance test-dialect kernel-fuzz kernel-fuzz-checked bench-kernels bench-zoo

fallbacks: setup
	$(PYTHON) tools/fallbacks.py

test-kernels: setup
	TORCHPORT_TEST_LONG=1 TORCHPORT_TEST_DRIVER=$(DRIVER) HIPRTC="$(wildcard $(abspath $(HIPRTC)))" $(PYTHON) -m pytest tests/kernels $(ARGS)

RUN_ON_KERNELS = $(PYTHON) -m torchport run --driver $(DRIVER) $(if $(filter host,$(DRIVER)),--discrete)

kernel-conformance: setup
	$(RUN_ON_KERNELS) tests/kernels/opinfo.py $(ARGS)

compile-conformance: setup
	TORCHINDUCTOR_TRITON_DISABLE_DEVICE_DETECTION=1 $(RUN_ON_KERNELS) tests/kernels/compiled_opinfo.py $(ARGS)

test-dialect: setup amd-toolchain
	TORCHPORT_TEST_LONG=1 $(PYTEST) tests/test_compile.py -k "on_the_dialect or second_process" $(ARGS)

kernel-fuzz: setup
	$(RUN_ON_KERNELS) tests/kernels/fuzz.py $(ARGS)

LANES ?= 64
kernel-fuzz-checked: setup
	$(PYTHON) -m torchport run --driver host --check --warp $(LANES) tests/kernels/on_executor.py drawn $(ARGS)

# These need an NVIDIA GPU, and a CUDA build of PyTorch with torchvision and transformers.
bench-kernels: setup
	$(PYTHON) benchmarks/shared_kernels.py $(ARGS)

# It also needs torchaudio, torch_geometric, gpytorch, timm and e3nn. ARGS="--json FILE" writes the numbers there.
bench-zoo: setup
	$(PYTHON) benchmarks/zoo.py $(ARGS)

.PHONY: bench-compiled bench-compiled-kernels
bench-compiled: setup
	$(PYTHON) benchmarks/zoo.py --compile --limit 900 $(ARGS)

bench-compiled-kernels: setup
	$(PYTHON) -m torchport run --driver cuda benchmarks/compiled_kernels.py $(ARGS)
