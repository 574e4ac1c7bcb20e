"""Operators that draw or make values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchport.face.decompositions.guards import require


def _multinomial(
    chances: Tensor, count: int, replacement: bool = False, *, generator: torch.Generator | None = None
) -> Tensor:
    """A race of exponentials, as on a GPU."""
    require(chances.is_floating_point() and chances.dim() in (1, 2) and chances.numel())
    require(0 < count <= chances.size(-1) and (count == 1 or not replacement))
    torch._assert_async((chances.max() < torch.inf) & (chances.min() >= 0) & (chances.sum(-1) != 0).all())
    speeds = chances / torch.empty_like(chances).exponential_(generator=generator)
    return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices


def _normal(
    mean: Tensor | float, deviation: Tensor | float = 1.0, *, generator: torch.Generator | None = None
) -> Tensor:
    tensors = [value for value in (mean, deviation) if isinstance(value, Tensor)]
    require(all(tensor.is_floating_point() for tensor in tensors))
    drawn = tensors[0].new_empty(torch.broadcast_shapes(*(tensor.shape for tensor in tensors)))
    if not isinstance(deviation, Tensor):
        return drawn.normal_(0, deviation, generator=generator).add_(mean)
    require(not deviation.numel() or deviation.min() >= 0)
    return drawn.normal_(generator=generator).mul_(deviation).add_(mean)


def _identity(rows: int, columns: int | None = None, *, out: Tensor) -> Tensor:
    require(min(rows, columns or 0) >= 0)
    out.resize_(rows, rows if columns is None else columns).zero_().diagonal().fill_(1)
    return out


def _fill_bits(x: Tensor, value: complex) -> Tensor:
    """Kernels cannot convert to the 8-bit floats, but the CPU can convert one number."""
    require(x.is_floating_point() and x.itemsize == 1)
    x.view(torch.uint8).fill_(torch.full((), value, dtype=x.dtype, device="cpu").view(torch.uint8))
    return x


ALL: dict[str, Callable[..., Any]] = {
    "fill_.Scalar": _fill_bits,
    "multinomial": _multinomial,
    **dict.fromkeys(("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor"), _normal),
    **dict.fromkeys(("eye.out", "eye.m_out"), _identity),
}
