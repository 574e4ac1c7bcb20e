"""BLAS's first level. The arguments are those of include/blas/torchport/blas.h."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchport.face.blas.operands import Call, Vector, dtype_of, is_zero, scaled, widened


def _axpy(
    call: Call,
    n: int,
    alpha: int,
    kind: int,
    x: int,
    inc_x: int,
    type_x: int,
    y: int,
    inc_y: int,
    type_y: int,
) -> None:
    scale, sums = call.scale(alpha, dtype_of(kind)), Vector(y, dtype_of(type_y), n, inc_y)
    if not is_zero(scale):
        sums.write(scaled(scale, Vector(x, dtype_of(type_x), n, inc_x).read()) + sums.read())


def _scal(call: Call, n: int, alpha: int, kind: int, x: int, increment: int, type_x: int) -> None:
    values, scale = _forwards(n, x, increment, type_x), call.scale(alpha, dtype_of(kind))
    values.copy_(values.to(widened(values.dtype)) * scale)


def _copy(call: Call, kind: int, n: int, x: int, inc_x: int, y: int, inc_y: int) -> None:
    Vector(y, dtype_of(kind), n, inc_y).write(Vector(x, dtype_of(kind), n, inc_x).read())


def _swap(call: Call, kind: int, n: int, x: int, inc_x: int, y: int, inc_y: int) -> None:
    first, second = Vector(x, dtype_of(kind), n, inc_x), Vector(y, dtype_of(kind), n, inc_y)
    kept = first.read().clone()
    first.write(second.read())
    second.write(kept)


def _dot(
    call: Call, n: int, x: int, inc_x: int, type_x: int, y: int, inc_y: int, type_y: int, *rest: int
) -> None:
    result, kind, conjugates = rest
    a, b = Vector(x, dtype_of(type_x), n, inc_x).read(), Vector(y, dtype_of(type_y), n, inc_y).read()
    call.give(result, dtype_of(kind), (torch.vdot if conjugates else torch.dot)(scaled(1, a), scaled(1, b)))


def _forwards(n: int, x: int, increment: int, kind: int) -> Tensor:
    """For the routines that take a vector with any other increment to be empty."""
    return Vector(x, dtype_of(kind), n if increment > 0 else 0, increment).read()


def _magnitudes(values: Tensor) -> Tensor:
    return torch.view_as_real(values).abs().sum(-1) if values.is_complex() else values.abs()


def _norm(values: Tensor) -> Tensor:
    """Its squares must not overflow where it does not."""
    if not values.numel():
        return values.new_zeros((), dtype=torch.float32)
    sizes = values.abs().to(widened(values.dtype.to_real()))
    largest = sizes.max()
    unit = torch.where(largest.isfinite() & (largest > 0), largest, 1)
    norm: Tensor = torch.linalg.vector_norm(sizes / unit) * unit
    return norm


def _reduction(reduce: Callable[[Tensor], Tensor]) -> Callable[..., None]:
    def routine(call: Call, n: int, x: int, increment: int, type_x: int, result: int, kind: int) -> None:
        call.give(result, dtype_of(kind), reduce(_forwards(n, x, increment, type_x)))

    return routine


def _iamax(
    call: Call, n: int, x: int, increment: int, kind: int, result: int, size: int, is_max: int
) -> None:
    sizes = _magnitudes(_forwards(n, x, increment, kind))
    position = (sizes.argmax() if is_max else sizes.argmin()) + 1 if sizes.numel() else sizes.new_zeros(())
    call.give(result, torch.int32 if size == 4 else torch.int64, position)


ROUTINES: dict[str, Callable[..., None]] = {
    "axpy": _axpy,
    "scal": _scal,
    "copy": _copy,
    "swap": _swap,
    "dot": _dot,
    "nrm2": _reduction(_norm),
    "asum": _reduction(lambda values: _magnitudes(values).sum()),
    "iamax": _iamax,
}
