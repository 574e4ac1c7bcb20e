# CUDA extensions. CORPUS is as in source.mk, and BUILDS holds what is built from it.
BUILDS ?= $(HOME)/.cache/torchport-builds
TARGET ?= gfx90a
PACKAGE_TABLE = $(PYTHON) tests/extensions/packages/table.py "$(CORPUS)" "$(BUILDS)/$(DRIVER)"

.PHONY: bench-binding bench-cu bench-compute-sanitizer packages packages-amd packages-simulated
.PHONY: extension-apis spirv-toolchain packages-intel extensions-on-amd extensions-on-intel extensions-on-nvidia

# It needs micromamba.
spirv-toolchain: $(VENV)/.installed
	$(VENV)/bin/torchport setup spirv

bench-binding: setup
	$(PYTHON) benchmarks/binding_file.py $(ARGS)

bench-cu: setup spirv-toolchain
	$(PYTHON) benchmarks/cu_kernels.py $(ARGS)

# It needs an NVIDIA GPU, nvcc and compute-sanitizer, unless ARGS is "--tools torchport".
bench-compute-sanitizer: setup
	$(PYTHON) benchmarks/compute_sanitizer.py $(ARGS)

packages: source-fetch
	$(PIP) einops==0.8.1 jaxtyping rich triton scipy tqdm
	$(PACKAGE_TABLE) --driver $(DRIVER) $(ARGS)

packages-amd: source-fetch amd-toolchain
	$(PACKAGE_TABLE) --target $(TARGET) $(ARGS)

SIMULATE ?= gfx942
SIMULATED_PACKAGES ?= torchsort torch-scatter chamferdist torch-discounted-cumsum accelerated-scan
packages-simulated: DRIVER = $(SIMULATE)
packages-simulated: source-fetch amd-toolchain
	$(PACKAGE_TABLE) --simulate $(SIMULATE) $(SIMULATED_PACKAGES) $(ARGS)

INTEL_PACKAGES ?= $(SIMULATED_PACKAGES)
packages-intel: DRIVER = opencl
packages-intel: source-fetch spirv-toolchain
	$(PIP) tqdm
	$(PACKAGE_TABLE) --driver opencl $(INTEL_PACKAGES) $(ARGS)
	for each in pvc bmg; do $(PACKAGE_TABLE) --target $$each $(INTEL_PACKAGES); done

# It needs gdb and cmake.
extension-apis: setup amd-toolchain spirv-toolchain
	$(PIP) scikit-build-core==0.11.6
	$(PYTHON) -m pytest tests/extensions/with_tools.py $(ARGS)

extensions-on-intel: setup spirv-toolchain
	TORCHPORT_TEST_LONG=1 $(PYTHON) -m pytest tests/extensions/test_intel.py $(ARGS)

extensions-on-amd: setup amd-toolchain
	TORCHPORT_TEST_LONG=1 $(PYTHON) -m pytest tests/extensions/test_amd.py tests/extensions/test_build.py $(ARGS)

# It needs an NVIDIA GPU and nvcc.
extensions-on-nvidia: setup
	TORCHPORT_TEST_DRIVER=cuda $(PYTHON) -m pytest tests/extensions/on_nvidia.py tests/extensions/test_torch.py $(ARGS)
