"""The conformance suite that every driver passes. `torchport doctor --self-test` runs it.

Each check uses `torch.cuda`, or `torch.xpu`, as a program would, and compares what it sees with the CPU.
"""
