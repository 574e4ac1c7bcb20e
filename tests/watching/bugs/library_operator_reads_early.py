"""Another library's operator, whose kernel calls no operator, is given a tensor that is not ready."""

import torch


@torch.library.custom_op("vendor::score", mutates_args=(), device_types="cuda")
def score(boxes: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(boxes)


side = torch.cuda.Stream()
with torch.cuda.stream(side):
    boxes = torch.rand(64, 4, device="cuda")
# mend: torch.cuda.current_stream().wait_stream(side)
scores = score(boxes)  # bug: stream-race
