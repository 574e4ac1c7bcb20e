# AMD's machine code on the simulator. SIMULATED names the architectures, and ARGS goes to the suite.
.PHONY: test-simulator simulator-conformance simulator-fuzz bench-simulator

# CI runs the same tests on gfx942 and gfx1100.
test-simulator: setup amd-toolchain
	TORCHPORT_TEST_SIMULATED="$(or $(SIMULATED),gfx90a gfx950 gfx1201)" $(PYTEST) -rP --show-capture=stdout tests/simulator $(ARGS)

simulator-conformance: setup amd-toolchain
	status=0; for each in $(or $(SIMULATED),gfx942 gfx1100); do \
		$(PYTHON) -m torchport run --simulate $$each tests/kernels/opinfo.py $(ARGS) || status=1; \
	done; exit $$status

simulator-fuzz: setup amd-toolchain
	PYTHONPATH=tests $(PYTHON) -m simulator.random_kernels $(or $(SIMULATED),gfx90a gfx942 gfx950 gfx1100 gfx1201) $(ARGS)

bench-simulator: setup amd-toolchain
	$(PYTHON) benchmarks/simulator.py $(SIMULATED)
