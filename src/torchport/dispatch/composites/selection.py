"""Masks, sets and counts. Most have results whose size depends on the values."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchport.dispatch import naming
from torchport.dispatch.composites.binding import call_private
from torchport.dispatch.composites.forms import in_all_forms
from torchport.dispatch.composites.registry import composite
from torchport.kernels.declines import require

_RANK, _PLACE = "torchport::rank_nonzero", "torchport::place_nonzero"
_MOST_COMPARISONS = 1 << 26


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype == torch.bool


@in_all_forms("nonzero", private=(_RANK, _PLACE))
def _nonzero(x: Tensor) -> Tensor:
    if not x.numel() or not x.dim():
        return x.new_empty((int(x != 0) if x.numel() else 0, x.dim()), dtype=torch.long)
    ranks = call_private(_RANK, x.resolve_conj().resolve_neg())
    found: Tensor = call_private(_PLACE, ranks, x.shape, int(ranks[-1]))
    return found


@in_all_forms("nonzero_static")
def _first_nonzero(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    require(size >= 0, "the size is negative")
    if not x.numel() or not x.dim():
        return x.new_full((size, x.dim()), fill_value, dtype=torch.long)
    places = torch.searchsorted((x != 0).reshape(-1).cumsum(0), torch.arange(1, size + 1, device=x.device))
    return _coordinates(places, x.shape).masked_fill((places == x.numel()).unsqueeze(1), fill_value)


def _coordinates(places: Tensor, shape: Sequence[int]) -> Tensor:
    coordinates = []
    for size in reversed(shape[1:]):
        coordinates.append(places % size)
        places = places // size
    return torch.stack([places, *reversed(coordinates)]).T


def _as_positions(x: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Masks become indices, and those on the CPU are uploaded."""
    require(naming.is_on_device(x), "the indexed tensor is on the CPU")
    require(
        any(i is not None and (i.is_cpu or _is_mask(i)) for i in indices),
        "no index is a mask of bools or on the CPU",
    )
    positions: list[Tensor | None] = []
    for index in indices:
        require(len(positions) < x.dim(), "there are more indices than dimensions")
        require(index is None or index.is_cpu or index.device == x.device, "an index is on another device")
        if index is not None and _is_mask(index):
            require(index.dim(), "a mask has no dimensions")
            require(index.shape == x.shape[len(positions) :][: index.dim()], "a mask's shape does not match")
            positions += index.nonzero().to(x.device).unbind(1)
        else:
            if index is not None and index.is_cpu and index.numel():  # the CPU can name the line at once
                size = x.shape[len(positions)]
                require(-size <= index.min() and index.max() < size, "an index is out of range")
            positions.append(index if index is None else index.to(x.device))
    return positions


@composite("index.Tensor")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    return torch.ops.aten.index(x, _as_positions(x, indices))


@composite("_index_put_impl_")
def _index_put(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    mask = indices[0] if len(indices) == 1 and _is_mask(indices[0]) else None
    if (
        mask is not None and values.is_cpu and not values.dim() and not accumulate
    ):  # needs no count, so no wait
        require(mask.shape == x.shape[: mask.dim()], "a mask's shape does not match")
        require(values.dtype == x.dtype, "the value has another dtype")
        return x.masked_fill_(mask.to(x.device).view(*mask.shape, *[1] * (x.dim() - mask.dim())), values)
    # torch._index_put_impl_ takes no None for an axis that is kept whole.
    torch.ops.aten._index_put_impl_.default(x, _as_positions(x, indices), values, accumulate, unsafe)
    return x


@in_all_forms("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    require(_is_mask(mask) and mask.device == x.device, "the mask is not of bools, or is on another device")
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@composite("masked_scatter_")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    require(_is_mask(mask), "the mask is not of bools")
    require(source.dtype == x.dtype, "the source has another dtype")
    require(x.device == mask.device == source.device, "the tensors are on different devices")
    mask = mask.expand_as(x)
    if not x.numel():
        return x
    ranks = mask.reshape(-1).cumsum(0)
    torch._assert_async(ranks[-1] <= source.numel())  # as on a GPU, which does not wait for the count
    if not source.numel():
        return x
    values = source.reshape(-1)[ranks.sub_(1).clamp_(0, source.numel() - 1)]
    return x.copy_(values.view(x.shape).where(mask, x))


@composite("equal")
def _equal(x: Tensor, y: Tensor) -> bool:
    require(x.device == y.device, "the tensors are on different devices")
    return x.shape == y.shape and bool((x == y).all())


@in_all_forms("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def _is_in(
    x: Tensor | float, among: Tensor | float, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    require(
        not any(isinstance(each, bool | complex) for each in (x, among)), "the number is a bool or complex"
    )
    tensors = [each for each in (x, among) if isinstance(each, Tensor)]
    require(all(map(naming.is_on_device, tensors)), "a tensor is on the CPU")
    require(
        all(t.dtype != torch.bool and not t.is_complex() for t in tensors), "a tensor is of bools or complex"
    )
    require(
        math.prod(tensor.numel() for tensor in tensors) <= _MOST_COMPARISONS,
        "there are too many pairs to compare",
    )
    column = x.unsqueeze(-1) if isinstance(x, Tensor) else x
    row = among.reshape(-1) if isinstance(among, Tensor) else among
    found = torch.as_tensor(column == row).any(-1)
    return ~found if invert else found


@composite("repeat_interleave.Tensor")
def _repeat_positions(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    require(
        repeats.dim() == 1 and repeats.dtype in (torch.int, torch.long),
        "the repeats are not a vector of int32 or int64",
    )
    require(repeats.numel(), "the repeats are empty")
    ends = repeats.cumsum(0)
    if output_size is None:
        output_size = int(torch.where(repeats.min() < 0, -1, ends[-1]))
        require(output_size >= 0, "a repeat is negative")
    torch._assert_async((ends[-1] == output_size) & (repeats.min() >= 0))
    starts = ends.new_zeros(output_size + 1).index_add_(0, ends, torch.ones_like(ends))
    return starts[:-1].cumsum(0, dtype=repeats.dtype)


def _runs(flat: Tensor, wants_inverse: bool, wants_counts: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The value of each run of equal elements, the run of each element, and each run's length."""
    require(not flat.is_complex(), "the input is complex")
    starts = torch.ones_like(flat, dtype=torch.bool)
    torch.ne(flat[1:], flat[:-1], out=starts[1:])
    firsts = starts.nonzero().squeeze(1)
    inverse = starts.cumsum(0).sub_(1) if wants_inverse else firsts.new_empty(0)
    counts = firsts.diff(append=firsts.new_full([1], len(flat))) if wants_counts else firsts.new_empty(0)
    return flat[firsts], inverse, counts


@composite("_unique2")
def _unique(
    x: Tensor, is_sorted: bool = True, wants_inverse: bool = False, wants_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    require(not x.is_complex(), "the input is complex")
    flat, order = x.reshape(-1).sort()
    values, inverse, counts = _runs(flat, wants_inverse, wants_counts)
    if wants_inverse:
        inverse = torch.empty_like(inverse).scatter_(0, order, inverse).view(x.shape)
    return values, inverse, counts


@composite("_unique")
def _unique_without_counts(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _unique(*arguments)[:2]


@composite("unique_consecutive")
def _unique_consecutive(
    x: Tensor, wants_inverse: bool = False, wants_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    if dim is not None and (x.dim() != 1 or dim not in (0, -1)):
        require(x.numel(), "it compares slices of an empty tensor")
        return _consecutive_slices(x, dim, wants_inverse, wants_counts)
    values, inverse, counts = _runs(x.reshape(-1), wants_inverse, wants_counts)
    return values, inverse.view(x.shape) if wants_inverse else inverse, counts


def _slices_as_rows(x: Tensor, dim: int) -> Tensor:
    require(-x.dim() <= dim < x.dim(), "a dimension is out of range")
    require(x.numel() and not x.is_complex(), "the input is empty or complex")
    return x.movedim(dim, 0).reshape(x.size(dim), -1)


def _ranks(columns: Tensor) -> Tensor:
    """Of each element among the distinct ones of its column."""
    values, order = columns.sort(dim=0, stable=True)
    ranks = torch.zeros_like(order)
    ranks[1:] = (values[1:] != values[:-1]).cumsum(0)
    return torch.empty_like(order).scatter_(0, order, ranks)


@composite("unique_dim_consecutive")
def _consecutive_slices(
    x: Tensor, dim: int, wants_inverse: bool = False, wants_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    rows = _slices_as_rows(x, dim)
    runs = rows.new_zeros(len(rows), dtype=torch.long)
    runs[1:] = (rows[1:] != rows[:-1]).any(1).cumsum(0)
    distinct, inverse, counts = _runs(runs, wants_inverse, wants_counts)
    return x.index_select(dim, torch.searchsorted(runs, distinct)), inverse, counts


@composite("unique_dim")
def _unique_slices(
    x: Tensor, dim: int, is_sorted: bool = True, wants_inverse: bool = False, wants_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Each round ranks pairs of neighbouring columns as one."""
    ranks = _ranks(_slices_as_rows(x, dim))
    while ranks.size(1) > 1:
        keys = ranks[:, ::2] * len(ranks)
        keys[:, : ranks.size(1) // 2].add_(ranks[:, 1::2])
        ranks = _ranks(keys)
    inverse = ranks.view(-1)
    runs, order = inverse.sort()
    distinct, nothing, counts = _runs(runs, False, wants_counts)
    slices = x.index_select(dim, order[torch.searchsorted(runs, distinct)])
    return slices, inverse if wants_inverse else nothing, counts


@composite("mode")
def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The least of the commonest values, and its last place."""
    require(not x.is_complex(), "the input is complex")
    if not x.dim() and dim in (0, -1):
        return x.clone(), torch.zeros_like(x, dtype=torch.long)
    require(-x.dim() <= dim < x.dim() and x.size(dim), "the dimension is out of range or empty")
    values, order = x.movedim(dim, -1).sort(stable=True)
    places = torch.arange(x.size(dim), device=x.device)
    firsts = (places * (values != values.roll(1, -1))).cummax(-1).values
    best = (places - firsts).argmax(-1, keepdim=True)
    value, place = (t.gather(-1, best).squeeze(-1) for t in (values, order))
    return (value.unsqueeze(dim), place.unsqueeze(dim)) if keepdim else (value, place)


@composite("bincount")
def _bin_counts(x: Tensor, weights: Tensor | None = None, least_bins: int = 0) -> Tensor:
    require(x.dim() == 1 and least_bins >= 0, "the input is not a vector, or `minlength` is negative")
    require(x.numel() or weights is None, "the input is empty and has weights")
    require(
        not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool), "the input is not of integers"
    )
    require(weights is None or weights.shape == x.shape, "the weights have another shape")
    require(
        weights is None or weights.dtype in (torch.float, torch.double),
        "the weights are not float32 or float64",
    )
    lowest, highest = torch.stack(x.aminmax()).tolist() if x.numel() else (0, -1)
    require(lowest >= 0, "a value is negative")
    weights = x.new_ones((), dtype=torch.long).expand_as(x) if weights is None else weights
    return weights.new_zeros(max(highest + 1, least_bins)).index_add_(0, x.long(), weights)


@in_all_forms("histc")
def _histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """Given its range, it needs no wait, which lets a mixture of experts be captured."""
    require(bins > 0, "there is no bin")
    require(not x.is_complex(), "the input is complex")
    require(
        x.itemsize >= 4 if x.is_floating_point() else x.dtype != torch.bool,
        "the input is of bools or narrow floats",
    )
    if low == high:
        low, high = torch.stack(x.aminmax()).tolist() if x.numel() else (low, high)
        low, high = (low - 1, high + 1) if low == high else (low, high)
    require(-torch.inf < low < high < torch.inf, "the range is empty or not finite")
    flat = x.reshape(-1)
    if x.is_floating_point():
        places = ((flat - low) * bins / (high - low)).long()
    else:
        require(low == int(low) and high == int(high), "the range of integers has a fractional end")
        flat, low, high = flat.long(), int(low), int(high)
        places = (flat - low) * bins // (high - low)
    is_inside = (flat >= low) & (flat <= high)
    return places.new_zeros(bins).index_add_(0, places.clamp_(0, bins - 1), is_inside.long()).to(x.dtype)
