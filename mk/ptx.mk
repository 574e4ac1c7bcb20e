# Inline PTX.
SEED ?= 0
MUTANTS ?= 200000

.PHONY: ptx ptx-fuzz ptx-record

# Every instruction on every target, and CUTLASS. ARGS="-k gfx1100" chooses one.
ptx: setup amd-toolchain spirv-toolchain
	$(PIP) --no-deps --upgrade --target $(BUILDS)/cutlass nvidia-cutlass==4.2.0.0
	CUTLASS=$(BUILDS)/cutlass/cutlass_library/source/include \
	TORCHPORT_TEST_LONG=1 $(PYTHON) -m pytest tests/extensions/ptx $(ARGS)

ptx-fuzz: setup
	mkdir -p build/ptx-fuzz
	PYTHONPATH=tests $(PYTHON) -m extensions.ptx.fuzz $(SEED) $(MUTANTS) build/ptx-fuzz/accepted.cu
	$(VENV)/bin/torchport build --target host build/ptx-fuzz/accepted.cu -o build/ptx-fuzz

# It needs a Hopper GPU, nvcc, and a python3 with NumPy. Commit tests/extensions/ptx/recorded.npz afterwards.
ptx-record:
	PYTHONPATH=src:tests python3 -m extensions.ptx.record $(ARGS)
