"""flex_attention in memory that is linear in the length. PyTorch would keep the whole matrix of scores."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torchport.dispatch import naming
from torchport.dispatch.composites.binding import hidden_from_modes
from torchport.dispatch.releases import ChangedError
from torchport.face.compile.flex import blocks
from torchport.face.patching import get, replace

_DENSE = torch._C.DispatchKey.CompositeExplicitAutograd


def _serve(op: Any, ours: Callable[..., Any]) -> None:
    if not (dense := get(op, "py_kernels").get(_DENSE)):
        raise ChangedError(f"it has no dense kernel of {op.name()}")
    hidden = hidden_from_modes(ours)

    def kernel(query: torch.Tensor, *arguments: object, **options: object) -> Any:
        return (hidden if naming.is_on_device(query) else dense)(query, *arguments, **options)

    replace(op, py_kernels=op.py_kernels | {_DENSE: kernel}, _dispatch_cache={})


def install(operators: ModuleType) -> None:
    _serve(get(operators, "flex_attention"), blocks.forward)
    _serve(get(operators, "flex_attention_backward"), blocks.backward)
