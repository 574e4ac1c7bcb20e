"""A graph announces its result to another stream before it has made it."""

import torch

state, saving = torch.ones(64, device="cuda"), torch.cuda.Stream()
graph, made = torch.cuda.CUDAGraph(), torch.cuda.Event(external=True)
with torch.cuda.graph(graph):
    made.record()
    doubled = state * 2
    # mend: made.record()
graph.replay()
saving.wait_event(made)
with torch.cuda.stream(saving):
    print(doubled.sum())  # bug: stream-race
