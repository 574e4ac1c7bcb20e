"""PyTorch's own decompositions, where they agree with its CPU kernels: see `make kernel-conformance`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_leaves

from torchport.dispatch.composites.forms import in_all_forms
from torchport.kernels.declines import require

_USED = """logaddexp2 glu glu_backward softshrink
log_sigmoid_forward log_sigmoid_backward _prelu_kernel_backward mse_loss mse_loss_backward smooth_l1_loss
huber_loss binary_cross_entropy_backward unfold_backward pixel_shuffle
pixel_unshuffle channel_shuffle linalg_cross trace renorm addr _weight_norm_interface round.decimals"""
_ONLY_MOVE = {"pixel_shuffle", "pixel_unshuffle", "channel_shuffle"}
_TAKE_INTEGERS = {"linalg_cross", "trace"}
_TAKE_EMPTY = {"glu", "glu_backward", "log_sigmoid_forward", "log_sigmoid_backward", "softshrink", "addr"}
_TAKE_EMPTY |= {"round.decimals", *_ONLY_MOVE, *_TAKE_INTEGERS}


# A decomposition checks less than the kernel does, or in other words. So the kernel gets the wrong calls.
_ARE_RIGHT: dict[str, Callable[..., object]] = {
    "linalg_cross": lambda x, y, dim=-1: (
        x.dtype == y.dtype and -x.dim() <= dim < x.dim() == y.dim() and x.size(dim) == y.size(dim) == 3
    ),
    "pixel_shuffle": lambda x, factor: x.dim() >= 3 and factor > 0 and x.size(-3) % factor**2 == 0,
    "pixel_unshuffle": lambda x, factor: (
        x.dim() >= 3 and factor > 0 and x.size(-2) % factor == x.size(-1) % factor == 0
    ),
    "renorm": lambda x, power, dim, most: x.dim() > 1 and power.real > 0 and most.real >= 0,
    "smooth_l1_loss": lambda x, target, reduction=1, beta=1.0: beta >= 0,
    "softshrink": lambda x, threshold=0.5: 0 <= threshold <= torch.finfo(x.dtype).max,
    "trace": lambda x: x.dim() == 2,
    "_weight_norm_interface": lambda direction, length, dim=0: (
        0 <= dim < direction.dim() and length.numel() == direction.size(dim)
    ),
}
_MOST_DECIMALS = 18  # their power of ten has to be an int64


def _decompose(name: str, decomposition: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    first = next(leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, Tensor))
    is_integral = not first.is_complex() and first.dtype != torch.bool
    require(
        first.is_floating_point() or name in _ONLY_MOVE or (name in _TAKE_INTEGERS and is_integral),
        "the input is not of a floating-point dtype",
    )
    require(first.numel() or name in _TAKE_EMPTY, "the input is empty")
    require(name not in _ARE_RIGHT or _ARE_RIGHT[name](*arguments, **options), "an argument is not valid")
    require(abs(options.get("decimals", 0)) <= _MOST_DECIMALS, "there are too many decimals")
    return decomposition(*arguments, **options)


for _name in _USED.split():
    _packet, _, _overload = _name.partition(".")
    if _found := decomposition_table.get(getattr(getattr(torch.ops.aten, _packet), _overload or "default")):
        in_all_forms(_name)(functools.partial(_decompose, _name, _found))
