"""A graph copies from a pinned tensor that has been dropped."""

import torch

request, tokens = torch.zeros(64).pin_memory(), torch.zeros(64, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    tokens.copy_(request, non_blocking=True)
request = torch.ones(64).pin_memory()  # mend: request.fill_(1)
graph.replay()  # bug: use-after-free
torch.cuda.synchronize()
