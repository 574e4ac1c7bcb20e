"""Kernels for the programs that torch.compile fuses. `planner.plan_program` is the way in."""
