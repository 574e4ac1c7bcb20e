"""Memory that the program has pinned itself is read during a download."""

import torch

scores, staging = torch.rand(1 << 14, device="cuda"), torch.zeros(1 << 14)
torch.cuda.cudart().cudaHostRegister(staging.data_ptr(), staging.nbytes, 0)
staging.copy_(scores, non_blocking=True)
# mend: torch.cuda.synchronize()
print(staging.sum())  # bug: stream-race
torch.cuda.cudart().cudaHostUnregister(staging.data_ptr())
