"""A NumPy view, made before the device was first used, is read during a download."""

import torch

staging = torch.zeros(64).pin_memory()
view = staging.numpy()
staging.copy_(torch.rand(64, device="cuda"), non_blocking=True)
# mend: torch.cuda.synchronize()
print(view.sum())  # bug: stream-race
