"""Operators that move, convert or make values, and the copies that other planners need."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from torchport.kernels.declines import Decline, require
from torchport.kernels.dtypes import BOOL, DOUBLE, LARGEST, LONG, RANKS, DType, cast, promote
from torchport.kernels.generators.coordinates import for_each, grid_of
from torchport.kernels.generators.elementwise import elementwise
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.structs import Overlap
from torchport.kernels.tensors import (
    VECTOR_BYTES,
    Number,
    Shape,
    Tensor,
    Value,
    axis_of,
    broadcast_shape,
    ceiling,
    channels_last_order,
    dense_strides,
    preserved_strides,
)

_CONTIGUOUS, _PRESERVE, _CHANNELS_LAST, _CHANNELS_LAST_3D = range(4)  # c10::MemoryFormat
_STRIDED = 0


def copy(plan: Plan, to: Tensor, source: Tensor) -> Tensor:
    """Converts and broadcasts, and undoes the lazy conjugate and negative bits of a view."""
    negates, conjugates = (
        to.is_neg != source.is_neg,
        source.dtype.kind == "complex" and to.is_conj != source.is_conj,
    )
    if to.dtype == source.dtype and not negates and not conjugates:
        if to != source:
            elementwise(plan, "copy", "out = a;", {"a": source.as_bits()}, {"out": to.as_bits()})
        return to
    require(to.dtype.kind and source.dtype.kind, "the copy converts a dtype that kernels can only move")
    require(not (negates and to.dtype is BOOL), "the copy negates a boolean tensor")
    code = f"out = {cast('a', source.dtype, to.dtype)};"
    if to.dtype.kind == "complex":
        code += " out.re = -out.re;" * negates + " out.im = -out.im;" * (negates != conjugates)
    elif negates:
        code += " out = -out;"
    elementwise(plan, "convert", code, {"a": source}, {"out": to})
    return to


def fill(plan: Plan, to: Tensor, number: Number | float) -> Tensor:
    if number == 0 and to.dtype.size < VECTOR_BYTES:
        to_bits = to.as_bits()
        elementwise(plan, "fill", "out = a;", {"a": Value(0, to_bits.dtype)}, {"out": to_bits})
    else:
        require(to.dtype.kind, "the dtype is one that kernels can only move")
        require(not to.is_conj and not to.is_neg, "the tensor to fill is a conjugate or negative view")
        elementwise(plan, "fill", "out = a;", {"a": Value(number, to.dtype)}, {"out": to})
    return to


def zeros(plan: Plan, sizes: Iterable[int], dtype: DType, strides: Shape | None = None) -> Tensor:
    return fill(plan, plan.empty(sizes, dtype, strides), 0)


def dense(
    plan: Plan, tensor: Tensor, order: Iterable[int] | None = None, dtype: DType | None = None
) -> Tensor:
    """`tensor` or a copy of it that is aligned, and has no gaps in `order` (by default, contiguous)."""
    axes = list(reversed(range(tensor.rank)) if order is None else order)
    is_plain = not tensor.is_conj and not tensor.is_neg and dtype in (None, tensor.dtype)
    if is_plain and tensor.is_dense_in(axes) and not tensor.address % VECTOR_BYTES:
        return tensor.restrided(tensor.sizes, dense_strides(tensor.sizes, axes))
    return copy(plan, plan.empty_in(axes, tensor.sizes, dtype or tensor.dtype), tensor)


def padded_rows(plan: Plan, tensor: Tensor, unit: int) -> Tensor:
    """Contiguous, with zeros along the last axis up to a multiple of `unit`."""
    *outer, columns = tensor.sizes
    if not columns % unit:
        return dense(plan, tensor)
    padded = zeros(plan, (*outer, ceiling(columns, unit) * unit), tensor.dtype)
    copy(plan, padded.narrow(len(outer), 0, columns), tensor)
    return padded


def merged(plan: Plan, tensor: Tensor, first: int, end: int) -> Tensor:
    """With axes first to end - 1 as one, copied if need be."""
    view = tensor.merged(first, end) or dense(plan, tensor).merged(first, end)
    assert view is not None
    return view


def apart_from_outputs(plan: Plan, tensor: Tensor, out: Tensor) -> Tensor:
    """An elementwise input that the kernel can read while it writes `out`."""
    if tensor.overlap is not Overlap.PARTIAL:
        return tensor
    require(
        not (tensor.is_dense and out.is_dense), "an input partly overlaps the output"
    )  # PyTorch refuses the overlaps that it can prove
    return copy(plan, plan.empty(tensor.sizes, tensor.dtype, preserved_strides(tensor)), tensor)


def _strides_in(memory_format: int | None, like: Tensor) -> Shape:
    if memory_format in (None, _PRESERVE):
        return preserved_strides(like)
    if memory_format == _CONTIGUOUS:
        return dense_strides(like.sizes)
    require(
        like.rank == (4 if memory_format == _CHANNELS_LAST else 5),
        "the memory format does not suit the number of dimensions",
    )
    require(like.numel, "an empty tensor is to be channels-last")
    return dense_strides(like.sizes, channels_last_order(like.rank))


@serves("copy_", takes_lazy_views=True, moves_bits=True)
def copy_in_place(plan: Plan, to: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    return copy(plan, to, apart_from_outputs(plan, source, to).expand(to.sizes))


@serves("clone", takes_lazy_views=True, moves_bits=True)
def clone(plan: Plan, x: Tensor, memory_format: int | None) -> Tensor:
    return copy(plan, plan.empty(x.sizes, x.dtype, _strides_in(memory_format, x)), x)


@serves("_to_copy", takes_float8=True)
def to_copy(
    plan: Plan,
    x: Tensor,
    dtype: DType | None,
    layout: int | None,
    device: None,
    pin: bool | None,
    non_blocking: bool,
    memory_format: int | None,
) -> Tensor:
    dtype = dtype or x.dtype
    require(layout in (None, _STRIDED) and not pin, "the result is to be pinned or not strided")
    require(x.dtype.kind != "complex" or dtype.kind == "complex", "the cast discards the imaginary part")
    return copy(plan, plan.empty(x.sizes, dtype, _strides_in(memory_format, x)), x)


def _require_fits_float8(value: Number, dtype: DType) -> None:
    largest = LARGEST[dtype.name]
    fits = value.within(0 if dtype.name == "Float8_e8m0fnu" else -largest, largest)
    if not fits and dtype.name == "Float8_e5m2":
        fits = value.equals(math.inf) or value.equals(-math.inf)
    require(fits or not value.within(-math.inf, math.inf), "the value overflows an 8-bit float")


def fitting(plan: Plan, value: Tensor | Number, dtype: DType) -> Tensor | Value:
    """A number or a tensor with no dimensions, as something to store in a tensor of `dtype`."""
    if isinstance(value, Number):
        if dtype.is_float8:
            _require_fits_float8(value, dtype)
        else:
            plan.check_fits(value, dtype)
        return Value(value, dtype)
    require(not value.sizes, "the value is a tensor with dimensions")
    require(
        RANKS[value.dtype.kind] <= max(RANKS[dtype.kind], RANKS["real"]),
        "the value is complex, and the input is not",
    )
    return (
        value
        if value.dtype is dtype and value.overlap is Overlap.NONE
        else copy(plan, plan.empty((), dtype), value)
    )


@serves("fill_.Scalar fill_.Tensor", takes_cpu_scalars=True, takes_float8=True)
def fill_in_place(plan: Plan, x: Tensor, value: Tensor | Number) -> Tensor:
    source = fitting(plan, value, x.dtype)
    return copy(plan, x, source) if isinstance(source, Tensor) else fill(plan, x, source.number)


@serves("zero_", moves_bits=True)
def zero_in_place(plan: Plan, x: Tensor) -> Tensor:
    return fill(plan, x, 0)


@serves("new_zeros", takes_float8=True)
def new_zeros(
    plan: Plan,
    x: Tensor,
    sizes: list[int],
    dtype: DType | None,
    layout: int | None,
    device: None,
    pin: bool | None,
) -> Tensor:
    require(layout in (None, _STRIDED) and not pin, "the result is to be pinned or not strided")
    require(min(sizes, default=0) >= 0, "a size is negative")
    require((dtype or x.dtype).kind, "the dtype is one that kernels can only move")
    require(math.prod(sizes) < 2**40, "the result is too large")
    return zeros(plan, sizes, dtype or x.dtype)


@serves("masked_fill.Scalar masked_fill.Tensor", takes_cpu_scalars=True, takes_float8=True)
def masked_fill(plan: Plan, x: Tensor, mask: Tensor, value: Tensor | Number) -> Tensor:
    require(isinstance(x, Tensor) and isinstance(mask, Tensor), "the input or the mask is a CPU scalar")
    require(mask.dtype is BOOL, "the mask is not boolean")
    sizes = broadcast_shape(x.sizes, mask.sizes)
    out = plan.destination(sizes, x.dtype, dense_strides(sizes))
    inputs = {
        "a": apart_from_outputs(plan, x, out),
        "mask": apart_from_outputs(plan, mask, out),
        "b": fitting(plan, value, x.dtype),
    }
    elementwise(plan, "masked_fill", "out = mask ? b : a;", inputs, {"out": out})
    return out


@serves("arange.start_out")
def arange(plan: Plan, start: Number, end: Number, step: Number, out: Tensor) -> Tensor:
    first, last, stride = start.value, end.value, step.value
    require(out.dtype.kind in ("integer", "real"), "the result is boolean or complex")
    require(stride and (last - first) * stride >= 0, "the step does not lead from the start to the end")
    require(
        all(abs(value) < 2**53 for value in (first, last, stride)),
        "a bound or the step is too large for float64 to hold exactly",
    )
    if out.dtype.kind == "integer":
        require(
            all(isinstance(value, int) for value in (first, last, stride)),
            "the result is integral, and a bound or the step is not",
        )
    count = math.ceil((last - first) / stride)
    plan.may_resize = not out.numel
    plan.check_out(out, (count,), out.dtype, (1,))
    exact = LONG if out.dtype.kind == "integer" else DOUBLE if plan.target.has_double else out.dtype.unrounded
    code = f"set_out(({out.dtype.value})(first + stride * i), i);"
    for_each(
        plan,
        "arange",
        {"i": count},
        code,
        {"first": Value(first, exact), "stride": Value(stride, exact)},
        {"out": out},
    )
    return out


@serves("linspace.out logspace.out")
def spaced(plan: Plan, start: Number, end: Number, count: int, *rest: Any) -> Tensor:
    """Each half counts from its own end, so that both ends are exact."""
    base: Sequence[Number] = rest[:-1]
    out: Tensor = rest[-1]
    require(out.dtype.kind in ("integer", "real"), "the result is boolean or complex")
    require(count >= 0, "the number of steps is negative")
    plan.may_resize = not out.numel
    plan.check_out(out, (count,), out.dtype, (1,))
    numbers = {"start": start, "end": end, **({"base": base[0]} if base else {})}
    require(
        all(number.dtype.kind != "complex" for number in numbers.values()), "a bound or the base is complex"
    )
    if out.dtype.kind == "integer":
        require(not base, "the powers are to be truncated to integers")
        return _spaced_integers(plan, start, end, out)
    value = "i < TP_MAX(count / 2, 1) ? start + step * i : end - step * (count - 1 - i)"
    code = f"""const {out.dtype.value} step = count > 1 ? (end - start) / (count - 1) : 0, value = {value};
set_out({"pow(base, value)" if base else "value"}, i);"""
    values = {name: Value(number, out.dtype) for name, number in numbers.items()}
    for_each(plan, "spaced", {"i": count}, code, values, {"out": out}, {"count": count})
    return out


def _spaced_integers(plan: Plan, start: Number, end: Number, out: Tensor) -> Tensor:
    """`volatile` keeps the product out of a fused addition, which could be truncated otherwise."""
    if out.numel < 2:  # a bound that is not used need not fit
        return fill_in_place(plan, out, start) if out.numel else out
    code = """const int is_early = i < count / 2;
volatile double way = ((double)end - start) / (count - 1) * (is_early ? i : i + 1 - count);
set_out((i64)((is_early ? start : end) + way), i);"""
    ends = {"start": fitting(plan, start, out.dtype), "end": fitting(plan, end, out.dtype)}
    for_each(plan, "spaced", {"i": out.numel}, code, ends, {"out": out}, {"count": out.numel})
    return out


@serves("narrow_copy", moves_bits=True)
def narrow_copy(plan: Plan, x: Tensor, dim: int, start: int, count: int) -> Tensor:
    require(x.rank, "the input has no dimensions")
    axis = axis_of(dim, x.rank)
    start += x.sizes[axis] if start < 0 else 0
    require(0 <= start <= start + count <= x.sizes[axis], "the part is out of range")
    part = x.narrow(axis, start, count)
    return copy(plan, plan.empty(part.sizes, x.dtype), part)


@serves("cat", moves_bits=True)
def cat(plan: Plan, tensors: list[Tensor], dim: int) -> Tensor:
    require(tensors, "the list is empty")
    require(all(tensor.rank for tensor in tensors), "an input has no dimensions")
    require(all(tensor.overlap is Overlap.NONE for tensor in tensors), "an input overlaps the output")
    dtype: DType | None = tensors[0].dtype
    for tensor in tensors:
        dtype = dtype and (dtype if dtype == tensor.dtype else promote(dtype, tensor.dtype))
    if dtype is None:
        raise Decline("the inputs have no common dtype")
    parts = [tensor for tensor in tensors if tensor.sizes != (0,)] or tensors[:1]
    axis, sizes = axis_of(dim, parts[0].rank), list(parts[0].sizes)
    require(
        all(
            part.rank == len(sizes) and part.without(axis).sizes == parts[0].without(axis).sizes
            for part in parts
        ),
        "the inputs' shapes do not match",
    )
    sizes[axis] = sum(part.sizes[axis] for part in parts)
    orders = {tensor.suggested_order for tensor in tensors}
    out = plan.destination(
        tuple(sizes), dtype, dense_strides(sizes, orders.pop() if len(orders) == 1 else None), casts=True
    )
    start = 0
    for part in parts:
        copy(plan, out.narrow(axis, start, part.sizes[axis]), part)
        start += part.sizes[axis]
    return out


@serves("flip", moves_bits=True)
def flip(plan: Plan, x: Tensor, dims: list[int]) -> Tensor:
    axes = {axis_of(dim, x.rank) for dim in dims}
    require(len(axes) == len(dims), "a dimension is named twice")
    out = plan.empty(x.sizes, x.dtype, preserved_strides(x))
    if not x.numel or not x.rank:
        return copy(plan, out, x)
    last = sum((x.sizes[axis] - 1) * x.strides[axis] for axis in axes)
    return copy(
        plan, out, x.restrided(x.sizes, [-s if axis in axes else s for axis, s in enumerate(x.strides)], last)
    )


@serves("roll", moves_bits=True)
def roll(plan: Plan, x: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    require(x.rank or not dims, "the input has no dimensions")
    require(
        shifts and (len(shifts) == len(dims) or (len(shifts) == 1 and not dims)),
        "the shifts do not match the dimensions",
    )
    rolled = x if dims else merged(plan, x, 0, x.rank)
    for shift, dim in zip(shifts, dims or [0], strict=True):
        axis = axis_of(dim, rolled.rank)
        size, source, rolled = rolled.sizes[axis], rolled, plan.empty(rolled.sizes, x.dtype)
        shift %= size or 1
        copy(plan, rolled.narrow(axis, shift, size - shift), source.narrow(axis, 0, size - shift))
        copy(plan, rolled.narrow(axis, 0, shift), source.narrow(axis, size - shift, shift))
    return rolled.view(*x.sizes)


def _triangle(plan: Plan, x: Tensor, diagonal: int, comparison: str) -> Tensor:
    require(x.rank >= 2, "the input has fewer than two dimensions")
    require(x.dtype.size < VECTOR_BYTES, "the input is complex128")
    out = plan.empty(x.sizes, x.dtype)
    source, to = merged(plan, x, 0, x.rank - 2).as_bits(), merged(plan, out, 0, x.rank - 2).as_bits()
    code = f"set_out(j - i {comparison} diagonal ? x(b, i, j) : 0, b, i, j);"
    diagonal = max(-x.sizes[-2], min(diagonal, x.sizes[-1]))
    for_each(plan, "triangle", grid_of(to, *"bij"), code, {"x": source}, {"out": to}, {"diagonal": diagonal})
    return out


@serves("tril")
def tril(plan: Plan, x: Tensor, diagonal: int) -> Tensor:
    return _triangle(plan, x, diagonal, "<=")


@serves("triu")
def triu(plan: Plan, x: Tensor, diagonal: int) -> Tensor:
    return _triangle(plan, x, diagonal, ">=")


@serves("_assert_async _assert_async.msg")
def assert_async(plan: Plan, x: Tensor, *message: str) -> None:
    require(x.numel == 1, "the input does not have exactly one element")
    require(x.dtype.kind != "complex", "the input is complex")
    code = "if (x() == 0) { REPORT_FAULT(FAILED_ASSERTION, 0, 0) }"
    for_each(plan, "assert", {"i": 1}, code, {"x": x.restrided((), ())}, {})
