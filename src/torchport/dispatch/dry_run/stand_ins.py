"""The results that do not read as the plain stand-in, which is 1.0, 0 or False."""

import torch
from torch import Tensor

from torchport.dispatch.card.rules import Call
from torchport.dispatch.dry_run.policies import PICKS

_MOST_VALUES = 1 << 20


def of(name: str, call: Call, results: list[Tensor]) -> list[Tensor | None]:
    values: list[Tensor | None] = [None] * len(results)
    if name == "all" and results[0].numel() <= _MOST_VALUES:  # as `any` is false: a check of values passes
        values[0] = torch.ones((), dtype=torch.bool, device="cpu")
    is_index = bool(results) and results[-1].dtype == torch.long and (len(results) > 1 or "arg" in name)
    if (name == "multinomial" or (name in PICKS and is_index)) and 0 < results[-1].numel() <= _MOST_VALUES:
        values[-1] = _spread(call, results[-1])
    return values


def _spread(call: Call, indices: Tensor) -> Tensor:
    """Each pick is the next one, so experts share the tokens. From the middle, where no token ends a text."""
    x, dim = call.self, call.arguments.get("dim", -1)
    choices = x.numel() if dim is None or not x.dim() else x.size(dim)
    picks: Tensor = (torch.arange(indices.numel(), device="cpu") + choices // 2) % choices
    if dim is None or indices.dim() != x.dim() or not x.dim():
        return picks.view(indices.shape)
    turned = indices.movedim(dim, -1).shape
    return picks.view(turned).movedim(-1, dim)
