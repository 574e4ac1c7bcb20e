"""The event that is polled was recorded before the download."""

import torch

scores, arrived = torch.rand(64, device="cuda"), torch.cuda.Event()
arrived.record()
on_host = scores.to("cpu", non_blocking=True)
# mend: arrived.record()
while not arrived.query():
    pass
print(on_host.sum())  # bug: stream-race
