"""An idle stream says nothing of the one that has the work."""

import torch

working, idle = torch.cuda.Stream(), torch.cuda.Stream()
with torch.cuda.stream(working):
    scores = torch.rand(64, device="cuda")
polled = idle  # mend: polled = working
while not polled.query():
    pass
print(scores.sum())  # bug: stream-race
