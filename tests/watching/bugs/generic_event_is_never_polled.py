"""The same, with the classes that serve any device."""

import torch

side, done = torch.Stream("cuda"), torch.Event("cuda")
with side:
    scores = torch.rand(64, device="cuda")
    done.record()
while False:  # mend: while not done.query():
    pass
print(scores.sum())  # bug: stream-race
