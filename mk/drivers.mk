# The hip and opencl drivers, as far as they can be run without their hardware.
.PHONY: amd-headers amd-toolchain test-drivers rocm-declarations test-collectives drivers-on-nvidia

amd-headers: $(VENV)/.installed
	$(VENV)/bin/torchport setup amd --only headers

# It needs micromamba. The tests of AMD's real hipRTC find that in HIPRTC.
HIPRTC ?= $(or $(XDG_DATA_HOME),$(HOME)/.local/share)/torchport/amd/llvm/lib/libhiprtc.so
amd-toolchain: $(VENV)/.installed
	$(VENV)/bin/torchport setup amd

test: amd-headers

test-drivers: setup amd-toolchain
	TORCHPORT_TEST_LONG=1 HIPRTC=$(abspath $(HIPRTC)) $(PYTHON) -m pytest -rP --show-capture=stdout tests/drivers $(ARGS)

# Triton's wheel has HIP 7.1's headers, and AMD's Python bindings have ROCm 10's declarations.
LATER_ROCMS = $(abspath $(VENV)/later-rocms)
rocm-declarations: setup
	test -d $(LATER_ROCMS) || $(PIP) --no-deps --target $(LATER_ROCMS) triton==3.7.1 \
	  $(foreach part,core hip libraries,rocm-bindings-$(part)==10.0.0.0.1.2)
	LATER_ROCMS=$(LATER_ROCMS) $(PYTHON) -m pytest tests/drivers/test_headers.py -k "rocm_7 or rocm_10"

# NCCL's wheel goes beside the environment. Only its header is used.
test-collectives: setup amd-headers
	test -d $(VENV)/nccl || $(PIP) --no-deps --target $(VENV)/nccl nvidia-nccl-cu13==2.28.9
	TORCHPORT_TEST_LONG=1 PYTHONPATH="$(abspath $(VENV)/nccl)" $(PYTHON) -m pytest tests/distributed/test_libraries.py $(ARGS)

# It needs an NVIDIA GPU, CUDA 13 and a CUDA build of PyTorch.
drivers-on-nvidia: setup amd-headers
	$(PYTHON) tests/drivers/on_nvidia.py $(ARGS)

.PHONY: test-borrow borrow-on-nvidia
# With a CUDA build, as TORCH=torch==2.11.0 is, tests/borrowing/test_mirror.py runs too.
test-borrow: setup
	TORCHPORT_TEST_LONG=1 $(PYTEST) tests/borrowing $(ARGS)

# It needs an NVIDIA GPU, and a CUDA build of PyTorch with torchvision.
borrow-on-nvidia: setup
	TORCHPORT_TEST_LONG=1 TORCHPORT_TEST_DRIVER=cuda $(PYTHON) -m pytest tests/borrowing/test_mirror.py $(ARGS)
