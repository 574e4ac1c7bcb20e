"""cuBLAS's matrix products."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, bfloat16, complex64, complex128, float16, float32, float64, int8, int32

from torchport.face.blas.operands import (
    PLAIN,
    Call,
    Scale,
    addresses,
    check,
    check_supported,
    dtype_of,
    is_zero,
    matrix,
    scaled,
    store,
    widened,
)

# By cublasComputeType_t.
COMPUTES_IN = {
    **dict.fromkeys((64, 65), float16),
    **dict.fromkeys((68, 69, 74, 75, 77, 78), float32),
    **dict.fromkeys((70, 71, 79), float64),
    **dict.fromkeys((72, 73), int32),
}
_PLAIN_FLOAT32, _FAST_FLOAT32 = 68, (74, 75, 77)
_TF32_MATH = (1, 3)  # cublasMath_t, less its flags
# What it computes in, the factors' dtype and the result's.
SUPPORTED = {
    (float16, float16, float16),
    (int32, int8, int32),
    (float32, int8, float32),
    *((float32, each, result) for each in (float16, bfloat16, float32) for result in (each, float32)),
    (float32, complex64, complex64),
    (float64, float64, float64),
    (float64, complex128, complex128),
}


class Gemm(NamedTuple):
    op_a: int
    op_b: int
    m: int
    n: int
    k: int
    alpha: int
    a: int
    type_a: int
    ld_a: int
    stride_a: int
    b: int
    type_b: int
    ld_b: int
    stride_b: int
    beta: int
    c: int
    type_c: int
    ld_c: int
    stride_c: int
    batches: int
    compute: int


@contextlib.contextmanager
def precision(compute: int, math_mode: int = 0) -> Iterator[None]:
    """The call decides whether TF32 is allowed, and not PyTorch's switch."""
    switch = torch.backends.cuda.matmul
    is_allowed = compute in _FAST_FLOAT32 or (compute == _PLAIN_FLOAT32 and math_mode & 7 in _TF32_MATH)
    if is_allowed or switch.fp32_precision != "tf32":
        yield
        return
    switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        switch.fp32_precision = "tf32"


def product(a: Tensor, b: Tensor) -> Tensor:
    """Of two batches, not yet rounded to their dtype."""
    if a.dtype is int8:
        return torch.stack([_integer_product(*pair) for pair in zip(a, b, strict=True)])
    if a.dtype.itemsize == 1:
        a, b = a.to(bfloat16), b.to(bfloat16)  # which holds every 8-bit float
    return torch.bmm(a, b) if widened(a.dtype) is a.dtype else torch.bmm(a, b, out_dtype=float32)


def _integer_product(a: Tensor, b: Tensor) -> Tensor:
    """_int_mm takes over 16 rows, and other sizes that are multiples of 8."""
    (m, k), n = a.shape, b.shape[1]
    pad = torch.constant_pad_nd
    depth = max(-k % 8, 8 - k)
    a, b = pad(a, (0, depth, 0, max(-m % 8, 24 - m))), pad(b.T, (0, depth, 0, -n % 8))
    return torch._int_mm(a.contiguous(), b.contiguous().T)[:m, :n]


def combined(alpha: Scale, a: Tensor, b: Tensor, beta: Scale, c: Tensor) -> Tensor:
    result = scaled(alpha, c if is_zero(alpha) else product(a, b))
    return result if is_zero(beta) else result + scaled(beta, c)


def multiply(alpha: Scale, a: Tensor, b: Tensor, beta: Scale, c: Tensor) -> None:
    """Batches, with the result in `c`."""
    if not c.numel():
        return
    if isinstance(alpha, Tensor) or isinstance(beta, Tensor) or not a.dtype == c.dtype != int8:
        return store(c, combined(alpha, a, b, beta, c))
    if c.stride(-1) != 1:  # so that a column-major result is written in place
        a, b, c = b.mT, a.mT, c.mT
    c.baddbmm_(a, b, beta=beta, alpha=alpha)


def _gemm(call: Call, given: Gemm) -> None:
    check(min(given.m, given.n, given.k, given.batches) >= 0, "a size is negative")
    a_type, b_type, c_type = map(dtype_of, (given.type_a, given.type_b, given.type_c))
    inside = COMPUTES_IN.get(given.compute)
    check_supported(
        inside and a_type is b_type and (inside, a_type, c_type) in SUPPORTED,
        f"no product of {a_type} and {b_type} is computed in {inside} and stored as {c_type}",
    )
    assert inside
    if inside is int32:
        is_aligned = not any(each % 4 for each in (given.a, given.b, given.ld_a, given.ld_b))
        check_supported(is_aligned, "int8 factors need addresses and leading dimensions that 4 divides")
    alpha, beta = (
        call.scale(each, c_type if c_type.is_complex else inside) for each in (given.alpha, given.beta)
    )
    depth = 0 if is_zero(alpha) else given.k  # the factors may then be null
    a = matrix(given.a, a_type, given.m, depth, given.ld_a, given.op_a, (given.batches, given.stride_a))
    b = matrix(given.b, b_type, depth, given.n, given.ld_b, given.op_b, (given.batches, given.stride_b))
    c = matrix(given.c, c_type, given.m, given.n, given.ld_c, PLAIN, (given.batches, given.stride_c))
    with precision(given.compute, call.math_mode):
        multiply(alpha, a, b, beta, c)


def _gemm_batched(call: Call, *arguments: int) -> None:
    given = Gemm(*arguments)
    for a, b, c in zip(
        *(addresses(each, given.batches) for each in (given.a, given.b, given.c)), strict=True
    ):
        _gemm(call, given._replace(a=a, b=b, c=c, batches=1))


ROUTINES = {"gemm": lambda call, *arguments: _gemm(call, Gemm(*arguments)), "gemmBatched": _gemm_batched}
