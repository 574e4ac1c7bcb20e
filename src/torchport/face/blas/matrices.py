"""The rest of BLAS's second and third levels, and batched LU. The arguments are those of blas.h."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from torchport.face.blas.gemm import combined, precision
from torchport.face.blas.operands import (
    CONJUGATED,
    PLAIN,
    TRANSPOSED,
    Call,
    Vector,
    addresses,
    applied,
    check,
    dtype_of,
    is_zero,
    matrix,
    on_device,
    on_host,
    scaled,
)

_UPPER = _RIGHT = 1  # cublasFillMode_t and cublasSideMode_t


def _gemv(call: Call, dtype: torch.dtype, op: int, m: int, n: int, alpha: int, *rest: int) -> None:
    a, ld, x, inc_x, beta, y, inc_y = rest
    check(inc_x and inc_y, "an increment is zero")
    factor = applied(op, matrix(a, dtype, m, n, ld))
    if factor.numel():
        column, sums = Vector(x, dtype, factor.shape[1], inc_x).read(), Vector(y, dtype, len(factor), inc_y)
        total, kept = scaled(call.scale(alpha, dtype), factor @ column), call.scale(beta, dtype)
        sums.write(total if is_zero(kept) else total + scaled(kept, sums.read()))


def _ger(call: Call, dtype: torch.dtype, m: int, n: int, alpha: int, *rest: int) -> None:
    x, inc_x, y, inc_y, a, ld, conjugates = rest
    check(inc_x and inc_y, "an increment is zero")
    column, row = Vector(x, dtype, m, inc_x).read(), Vector(y, dtype, n, inc_y).read()
    outer = column[:, None] * (row.conj() if conjugates else row)
    matrix(a, dtype, m, n, ld).add_(scaled(call.scale(alpha, dtype), outer))


def _geam(call: Call, dtype: torch.dtype, op_a: int, op_b: int, m: int, n: int, *rest: int) -> None:
    alpha, a, ld_a, beta, b, ld_b, c, ld_c = rest
    terms = [(call.scale(alpha, dtype), a, ld_a, op_a), (call.scale(beta, dtype), b, ld_b, op_b)]
    out = matrix(c, dtype, m, n, ld_c)
    used = (scaled(scale, matrix(x, dtype, m, n, ld, op)) for scale, x, ld, op in terms if not is_zero(scale))
    out.copy_(sum(used, out.new_zeros(())))


def _dgmm(call: Call, dtype: torch.dtype, side: int, m: int, n: int, *rest: int) -> None:
    a, ld_a, x, increment, c, ld_c = rest
    diagonal = Vector(x, dtype, n if side == _RIGHT else m, increment).read()
    factor = diagonal if side == _RIGHT else diagonal[:, None]
    matrix(c, dtype, m, n, ld_c).copy_(matrix(a, dtype, m, n, ld_a) * factor)


def _syrk(call: Call, dtype: torch.dtype, fill: int, op: int, n: int, k: int, *rest: int) -> None:
    alpha, a, ld_a, beta, c, ld_c = rest
    factor, out = matrix(a, dtype, n, k, ld_a, min(op, TRANSPOSED))[None], matrix(c, dtype, n, n, ld_c)
    whole = combined(call.scale(alpha, dtype), factor, factor.mT, call.scale(beta, dtype), out[None])[0]
    everywhere = torch.ones_like(out, dtype=torch.bool)
    out.copy_(torch.where(everywhere.triu() if fill == _UPPER else everywhere.tril(), whole, out))


def _trsm(call: Call, dtype: torch.dtype, side: int, fill: int, op: int, is_unit: int, *rest: int) -> None:
    m, n, alpha, a, ld_a, b, ld_b = rest
    order, out, scale = n if side == _RIGHT else m, matrix(b, dtype, m, n, ld_b), call.scale(alpha, dtype)
    if is_zero(scale):
        out.zero_()
        return
    form = {
        "upper": (fill == _UPPER) == (op == PLAIN),
        "left": side != _RIGHT,
        "unitriangular": bool(is_unit),
    }
    triangle = matrix(a, dtype, order, order, ld_a, op)
    out.copy_(torch.linalg.solve_triangular(triangle, scaled(scale, out), **form))


def _trsm_batched(call: Call, dtype: torch.dtype, *arguments: int) -> None:
    *form, a, ld_a, b, ld_b, count = arguments
    for triangle, out in zip(addresses(a, count), addresses(b, count), strict=True):
        _trsm(call, dtype, *form, triangle, ld_a, out, ld_b)


def _each(array: int, dtype: torch.dtype, rows: int, columns: int, ld: int, count: int) -> list[Tensor]:
    return [matrix(each, dtype, rows, columns, ld) for each in addresses(array, count)]


def _integers(address: int, *sizes: int) -> Tensor:
    return on_device(address, torch.int32, sizes, (*sizes[1:], 1))


def _getrf(
    call: Call, dtype: torch.dtype, n: int, a: int, ld: int, pivots: int, info: int, count: int
) -> None:
    if not n * count:
        return
    given = _each(a, dtype, n, n, ld, count)
    factors, swaps, failures = torch.linalg.lu_factor_ex(torch.stack(given), pivot=bool(pivots))
    torch._foreach_copy_(given, factors.unbind())
    if pivots:
        _integers(pivots, count, n).copy_(swaps)
    if info:
        _integers(info, count).copy_(failures)


def _factors(dtype: torch.dtype, n: int, a: int, ld: int, pivots: int, count: int) -> tuple[Tensor, Tensor]:
    factors = torch.stack(_each(a, dtype, n, n, ld, count))
    if pivots:
        return factors, _integers(pivots, count, n)
    return factors, torch.arange(1, n + 1, dtype=torch.int32, device=factors.device).repeat(count, 1)


def _getri(call: Call, dtype: torch.dtype, n: int, a: int, ld_a: int, pivots: int, *rest: int) -> None:
    c, ld_c, info, count = rest
    if not n * count:
        return
    factors, swaps = _factors(dtype, n, a, ld_a, pivots, count)
    identity = torch.eye(n, dtype=dtype, device=factors.device).expand_as(factors)
    inverses = torch.linalg.lu_solve(factors, swaps, identity)
    torch._foreach_copy_(_each(c, dtype, n, n, ld_c, count), inverses.unbind())
    is_singular = (factors.diagonal(0, 1, 2) == 0).int()
    _integers(info, count).copy_((is_singular.argmax(1) + 1) * is_singular.amax(1))


def _getrs(call: Call, dtype: torch.dtype, op: int, n: int, columns: int, *rest: int) -> None:
    a, ld_a, pivots, b, ld_b, info, count = rest
    if n * columns * count:
        given = _each(b, dtype, n, columns, ld_b, count)
        sides = torch.stack(given).conj() if op == TRANSPOSED else torch.stack(given)
        adjoint = op in (TRANSPOSED, CONJUGATED)
        solved = torch.linalg.lu_solve(*_factors(dtype, n, a, ld_a, pivots, count), sides, adjoint=adjoint)
        torch._foreach_copy_(given, (solved.conj_physical() if op == TRANSPOSED else solved).unbind())
    on_host(info, torch.int32).zero_()


def _typed(routine: Callable[..., None], call: Call, kind: int, *arguments: int) -> None:
    with precision(compute=0):
        routine(call, dtype_of(kind), *arguments)


_BY_NAME: dict[str, Callable[..., None]] = {
    "gemv": _gemv,
    "ger": _ger,
    "geam": _geam,
    "dgmm": _dgmm,
    "syrk": _syrk,
    "trsm": _trsm,
    "trsmBatched": _trsm_batched,
    "getrfBatched": _getrf,
    "getriBatched": _getri,
    "getrsBatched": _getrs,
}
ROUTINES = {name: functools.partial(_typed, routine) for name, routine in _BY_NAME.items()}
