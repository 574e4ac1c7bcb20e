"""Operators that draw or make values, and the sum of complex ones."""

import math

import torch
from torch import Tensor

from torchport.dispatch.composites.forms import in_all_forms
from torchport.dispatch.composites.registry import composite
from torchport.dispatch.composites.support import store, widened
from torchport.kernels.declines import require

_LAST_FACTORIAL = 170  # that float64 holds


@in_all_forms("multinomial")
def _multinomial(
    chances: Tensor, count: int, replacement: bool = False, *, generator: torch.Generator | None = None
) -> Tensor:
    """As on a GPU: a race of exponentials, or with replacement a search of the running sums."""
    require(
        chances.is_floating_point() and chances.dim() in (1, 2) and chances.numel(),
        "the input is not a vector or a matrix of probabilities",
    )
    require(count > 0 and (replacement or count <= chances.size(-1)), "the number of samples is out of range")
    require(chances.size(-1) <= 2**24, "there are too many categories")
    torch._assert_async((chances.max() < torch.inf) & (chances.min() >= 0) & (chances.sum(-1) != 0).all())
    if replacement and count > 1:
        ends = widened(chances).cumsum(-1)
        ends = ends.masked_fill_(chances == 0, 0).cummax(-1).values  # rounding must give no width to a zero
        drawn = 1 - ends.new_empty((*chances.shape[:-1], count)).uniform_(generator=generator)
        return torch.searchsorted(ends, drawn * ends[..., -1:])
    speeds = chances / torch.empty_like(chances).exponential_(generator=generator)
    return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices


@in_all_forms("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def _normal(
    mean: Tensor | float, deviation: Tensor | float = 1.0, *, generator: torch.Generator | None = None
) -> Tensor:
    tensors = [value for value in (mean, deviation) if isinstance(value, Tensor)]
    require(
        all(tensor.is_floating_point() for tensor in tensors),
        "the mean or the deviation is not of a floating-point dtype",
    )
    drawn = tensors[0].new_empty(torch.broadcast_shapes(*(tensor.shape for tensor in tensors)))
    if not isinstance(deviation, Tensor):
        return drawn.normal_(0, deviation, generator=generator).add_(mean)
    require(not deviation.numel() or deviation.min() >= 0, "a deviation is negative")
    return drawn.normal_(generator=generator).mul_(deviation).add_(mean)


@composite("_sample_dirichlet")
def _dirichlet(shapes: Tensor, generator: torch.Generator | None = None) -> Tensor:
    require(shapes.is_floating_point(), "the input is not of a floating-point dtype")
    drawn, limits = torch._standard_gamma(widened(shapes), generator), torch.finfo(shapes.dtype)
    return (drawn / drawn.sum(-1, keepdim=True)).clamp_(limits.tiny, 1 - limits.eps / 2).to(shapes.dtype)


@in_all_forms("rrelu_with_noise")
def _randomly_leaky(
    x: Tensor,
    noise: Tensor,
    low: float = 1 / 8,
    high: float = 1 / 3,
    trains: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    require(x.is_floating_point(), "the input is not of a floating-point dtype")
    require((noise.shape, noise.dtype) == (x.shape, x.dtype), "the noise has another shape or dtype")
    require(-math.inf < low <= high < math.inf, "the range is reversed or not finite")
    if not trains:
        return torch.nn.functional.leaky_relu(x, (low + high) / 2)
    return x * noise.uniform_(low, high, generator=generator).masked_fill_(~(x <= 0), 1)


@in_all_forms("polygamma")
def _polygamma(order: int, x: Tensor) -> Tensor:
    require(1 < order <= _LAST_FACTORIAL, "the order is out of range")
    require(not x.is_complex(), "the input is complex")
    x = x if x.is_floating_point() else x.to(torch.get_default_dtype())
    factor = math.copysign(math.factorial(order), order % 2 - 0.5)
    return torch.special.zeta(order + 1, widened(x)).mul_(factor).to(x.dtype)  # type: ignore[no-any-return]


@composite("eye.out eye.m_out")
def _identity(rows: int, columns: int | None = None, *, out: Tensor) -> Tensor:
    require(min(rows, columns or 0) >= 0, "a size is negative")
    out.resize_(rows, rows if columns is None else columns).zero_().diagonal().fill_(1)
    return out


@composite("sum.dim_IntList")
def _complex_sum(x: Tensor, dims: list[int] | None, keepdim: bool = False, *, dtype: object = None) -> Tensor:
    require(x.is_complex() and x.dim(), "the input is not complex, or has no dimensions")
    require(dtype in (None, x.dtype), "the sum has another dtype")
    require(all(-x.dim() <= dim < x.dim() for dim in dims or []), "a dimension is out of range")
    axes = [dim % x.dim() for dim in dims or range(x.dim())]
    return torch.view_as_complex(torch.view_as_real(x.resolve_conj()).sum(axes, keepdim))


@composite("conj_physical.out")
def _conjugate(x: Tensor, *, out: Tensor) -> Tensor:
    require(out.dtype == x.dtype and out.device == x.device, "the output does not match the input")
    return store(out, x.conj().clone() if torch._C._is_alias_of(out, x) else x.conj())  # type: ignore[attr-defined]


@composite("conj_physical_", on_shared_memory=True)
def _conjugate_in_place(x: Tensor) -> Tensor:
    """PyTorch's own calls a vendor's kernel past the dispatcher."""
    return torch.conj_physical(x, out=x) if x.is_complex() else x
