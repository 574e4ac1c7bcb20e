"""Fourier transforms by the vendor's library, whose every call leaves its axes fastest in memory."""

import math
from collections.abc import Iterator, Sequence

from torchport.kernels.dtypes import DOUBLE, FLOAT
from torchport.kernels.generators.coordinates import for_each, grid_of
from torchport.kernels.generators.elementwise import elementwise
from torchport.kernels.generators.fft import working_dtype
from torchport.kernels.operators.copies import copy, dense
from torchport.kernels.plan import Plan
from torchport.kernels.problems import Fft, FftKind
from torchport.kernels.source import Operands, field
from torchport.kernels.tensors import Shape, Tensor, Value, dense_strides

_AXES_AT_ONCE = 3


def is_usable(plan: Plan, x: Tensor) -> bool:
    """The library allocates and copies while it plans, which a capture does not allow."""
    return x.dtype.part in (FLOAT, DOUBLE) and plan.target.has_provider(Fft) and not plan.target.is_capturing


def takes_one_call(axes: Sequence[int]) -> bool:
    """Of a real transform, as PyTorch decides it."""
    return len(axes) <= _AXES_AT_ONCE and list(axes[:2]) != [0, 1]


def resized(sizes: Shape, axis: int, size: int) -> Shape:
    return *sizes[:axis], size, *sizes[axis + 1 :]


def strides_after(strides: Shape, sizes: Shape, axes: Sequence[int]) -> Shape:
    """One call."""
    return dense_strides(sizes, reversed(_order(strides, axes)))


def strides_after_all(strides: Shape, sizes: Shape, axes: Sequence[int]) -> Shape:
    for some in _calls(strides, axes):
        strides = strides_after(strides, sizes, some)
    return strides


def _order(strides: Shape, axes: Sequence[int]) -> list[int]:
    """Slowest first."""
    others = (axis for axis in range(len(strides)) if axis not in axes)
    return [*sorted(others, key=lambda axis: -strides[axis]), *axes]


def _calls(strides: Shape, axes: Sequence[int]) -> Iterator[list[int]]:
    left = sorted(axes, key=strides.__getitem__, reverse=True)
    while left:
        yield left[-_AXES_AT_ONCE:]
        left = left[:-_AXES_AT_ONCE]


def _call(
    plan: Plan, which: FftKind, x: Tensor, axes: Sequence[int], sizes: Shape, out: Tensor | None
) -> Tensor:
    """Answers `out` if that is laid out as the result is, and else new memory."""
    order, both = _order(x.strides, axes), working_dtype(x)
    dtype = both.part if which is FftKind.TO_REAL else both
    if not (out and (out.dtype, out.sizes) == (dtype, sizes) and out.is_dense_in(reversed(order))):
        out = plan.empty_in(reversed(order), sizes, dtype)
    x, first = x.permute(*order), x.rank - len(axes)
    signals = x.merged(first, x.rank)
    signals = signals and signals.merged(0, first)
    if not signals or 0 in signals.strides or signals.address % both.size:
        signals = dense(plan, x).view(math.prod(x.sizes[:first]), math.prod(x.sizes[first:]))
    (batches, count), (distance, step) = signals.sizes, signals.strides
    lengths = [max(sizes[axis], size) for axis, size in zip(axes, x.sizes[first:], strict=True)]
    routine = plan.target.routine(
        Fft(which, both, batches, lengths, step, distance if batches > 1 else count * step)
    )
    assert routine
    plan.add_counted_routine(routine, [signals, out], [out])
    return out


def _complex_calls(plan: Plan, which: FftKind, x: Tensor, axes: Sequence[int], out: Tensor | None) -> Tensor:
    calls = list(_calls(x.strides, axes))
    for some in calls:
        x = _call(plan, which, x, some, x.sizes, out if some is calls[-1] else None)
    return x


def _scale(plan: Plan, out: Tensor, x: Tensor, scale: float) -> Tensor:
    if scale == 1:
        return out if x.slot == out.slot else copy(plan, out, x)
    inputs: Operands = {"a": x, "alpha": Value(scale, x.dtype.part)}
    elementwise(plan, "scale", "out = scaled(a, alpha);", inputs, {"out": out}, field(x.dtype))
    return out


def _mirror(
    plan: Plan, name: str, value: str, out: Tensor, x: Tensor, axes: Sequence[int], scale: float
) -> None:
    """`value` may use `{here}`, the element of `x` at the same place, and `{opposite}`, that at minus it."""
    names = [f"c{axis}" for axis in range(out.rank)]
    opposite = [f"{c} ? {c}_extent - {c} : 0" if axis in axes else c for axis, c in enumerate(names)]
    value = value.format(here=f"x({', '.join(names)})", opposite=f"conjugate(x({', '.join(opposite)}))")
    code = f"set_out(scaled({value}, scale), {', '.join(names)});"
    inputs: Operands = {"x": x, "scale": Value(scale, x.dtype.part)}
    sizes = {"given": x.sizes[axes[-1]]} if axes else {}
    for_each(plan, name, grid_of(out, *names), code, inputs, {"out": out}, sizes, field(x.dtype))


def complex_to_complex(
    plan: Plan, out: Tensor, x: Tensor, axes: list[int], forward: bool, scale: float
) -> Tensor:
    which = FftKind.FORWARD if forward else FftKind.INVERSE
    return _scale(plan, out, _complex_calls(plan, which, x, axes, out), scale)


def real_to_complex(plan: Plan, out: Tensor, x: Tensor, axes: list[int], scale: float) -> Tensor:
    last, count = axes[-1], len(axes) if takes_one_call(axes) else 1
    sizes, later = resized(x.sizes, last, x.sizes[last] // 2 + 1), axes[:-count]
    half = _call(plan, FftKind.FROM_REAL, x, axes[-count:], sizes, None if later else out)
    half = _complex_calls(plan, FftKind.FORWARD, half, later, out)
    if sizes == out.sizes:
        return _scale(plan, out, half, scale)
    _mirror(plan, "fft_other_half", f"c{last} < given ? {{here}} : {{opposite}}", out, half, axes, scale)
    return out


def complex_to_real(plan: Plan, out: Tensor, x: Tensor, axes: list[int], scale: float) -> Tensor:
    """The library overwrites its input, which must be Hermitian. So it gets a copy that is."""
    last, count = axes[-1], len(axes) if takes_one_call(axes) else 1
    x = _complex_calls(plan, FftKind.INVERSE, x, axes[:-count], None)
    axes, length = axes[-count:], out.sizes[last]
    half = _scale(plan, plan.empty_in(reversed(_order(out.strides, axes)), x.sizes, x.dtype), x, scale)

    def edges(tensor: Tensor) -> Tensor:
        """At the frequencies that are their own opposites."""
        strides = resized(tensor.strides, last, tensor.strides[last] * (length // 2))
        return tensor.restrided(resized(tensor.sizes, last, 2 - length % 2), strides)

    _mirror(plan, "fft_edges", "plus({here}, {opposite})", edges(half), edges(x), axes[:-1], scale / 2)
    return _scale(plan, out, _call(plan, FftKind.TO_REAL, half, axes, out.sizes, out), 1)


def strides_from_real(strides: Shape, sizes: Shape, axes: Sequence[int], onesided: bool) -> Shape:
    """Of a result of these sizes, from its input's strides."""
    *others, last = axes
    if takes_one_call(axes):
        return strides_after(strides, sizes, axes)
    if onesided or sizes[last] <= 2:
        return strides_after_all(strides_after(strides, sizes, [last]), sizes, others)
    return dense_strides(sizes)


def strides_to_real(strides: Shape, sizes: Shape, axes: Sequence[int], length: int) -> Shape:
    """Of the result, from its input's strides and sizes."""
    *others, last = axes
    if takes_one_call(axes):
        return strides_after(dense_strides(sizes), resized(sizes, last, length), axes)
    return strides_after(strides_after_all(strides, sizes, others), resized(sizes, last, length), [last])
