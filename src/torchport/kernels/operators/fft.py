"""Fourier transforms. Results have the strides that they get from cuFFT, which compiled code counts on."""

import math
from collections.abc import Sequence

from torchport.kernels.declines import require
from torchport.kernels.dtypes import DTYPES, HALF, DType
from torchport.kernels.generators.fft import Transform, fft, working_dtype
from torchport.kernels.operators import fft_library
from torchport.kernels.operators.fft_library import (
    resized,
    strides_after_all,
    strides_from_real,
    strides_to_real,
)
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.tensors import Shape, Tensor


def _scale(x: Tensor, axes: Sequence[int], lengths: Sequence[int], normalization: int) -> float:
    """Checks the call too."""
    require(x.numel and all(length > 0 for length in lengths), "the input or the signal is empty")
    require(len(set(axes)) == len(axes), "a dimension is given twice")
    require(normalization in (0, 1, 2), "the normalization is unknown")
    require(
        x.dtype.part is not HALF or not any(length & (length - 1) for length in lengths),
        "a half-precision signal's length is no power of two",
    )
    return float(math.prod(lengths) ** (-normalization / 2))


def _lengths(x: Tensor, axes: Sequence[int]) -> list[int]:
    require(axes, "no dimension is given")
    require(all(0 <= axis < x.rank for axis in axes), "a dimension is out of range")
    return [x.sizes[axis] for axis in axes]


def _in_turn(
    plan: Plan, out: Tensor, x: Tensor, steps: list[tuple[int, Transform]], between: Shape
) -> Tensor:
    """`between` is the shape of the values between the steps."""
    dtype: DType = working_dtype(x)
    is_reusable = out.dtype is dtype and out.sizes == between
    work = out if is_reusable or len(steps) == 1 else plan.empty(between, dtype)
    for number, (axis, transform) in enumerate(steps, 1):
        target = out if number == len(steps) else work
        fft(plan, target.move(axis, -1), x.move(axis, -1), transform)
        x = target
    return out


@serves("_fft_c2c", routines=("fft",))
def complex_to_complex(plan: Plan, x: Tensor, axes: list[int], normalization: int, forward: bool) -> Tensor:
    require(x.dtype.kind == "complex", "the input is not complex")
    scale = _scale(x, axes, _lengths(x, axes), normalization)
    out = plan.empty(x.sizes, x.dtype, strides_after_all(x.strides, x.sizes, axes))
    if fft_library.is_usable(plan, x):
        return fft_library.complex_to_complex(plan, out, x, axes, forward, scale)
    steps = [(axis, Transform(x.sizes[axis], not forward, scale if axis == axes[0] else 1)) for axis in axes]
    return _in_turn(plan, out, x, steps, x.sizes)


@serves("_fft_r2c", routines=("fft",))
def real_to_complex(plan: Plan, x: Tensor, axes: list[int], normalization: int, onesided: bool) -> Tensor:
    require(x.dtype.kind == "real", "the input is not of a real floating-point dtype")
    scale = _scale(x, axes, _lengths(x, axes), normalization)
    *others, last = axes
    sizes = resized(x.sizes, last, x.sizes[last] // 2 + 1) if onesided else x.sizes
    strides = strides_from_real(x.strides, sizes, axes, onesided)
    out = plan.empty(sizes, DTYPES["ComplexHalf"] if x.dtype is HALF else working_dtype(x), strides)
    if fft_library.is_usable(plan, x):
        return fft_library.real_to_complex(plan, out, x, axes, scale)
    steps = [
        (axis, Transform(x.sizes[axis], False, scale if axis == last else 1)) for axis in (last, *others)
    ]
    return _in_turn(plan, out, x, steps, sizes)


@serves("_fft_c2r", routines=("fft",))
def complex_to_real(plan: Plan, x: Tensor, axes: list[int], normalization: int, length: int) -> Tensor:
    require(x.dtype.kind == "complex", "the input is not complex")
    *lengths, given = _lengths(x, axes)
    scale = _scale(x, axes, [*lengths, length], normalization)
    require(given > length // 2, "the input is too short for the signal")
    *others, last = axes
    sizes = resized(x.sizes, last, length)
    strides = strides_to_real(x.strides, x.sizes, axes, length)
    x, out = x.narrow(last, 0, length // 2 + 1), plan.empty(sizes, x.dtype.part, strides)
    if fft_library.is_usable(plan, x):
        return fft_library.complex_to_real(plan, out, x, axes, scale)
    steps = [
        *((axis, Transform(x.sizes[axis], True)) for axis in others),
        (last, Transform(length, True, scale)),
    ]
    return _in_turn(plan, out, x, steps, x.sizes)
