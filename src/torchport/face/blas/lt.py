"""cuBLASLt's product with its epilogues, and its transform. The descriptors are those of blas_lt.h."""

import ctypes
from collections.abc import Callable
from enum import IntEnum, IntFlag
from typing import NamedTuple

import torch
from torch import Tensor

from torchport.face.blas.gemm import COMPUTES_IN, SUPPORTED, multiply, precision, product
from torchport.face.blas.operands import (
    PLAIN,
    Call,
    Scale,
    applied,
    check,
    check_supported,
    dtype_of,
    is_zero,
    on_device,
    on_host,
    scaled,
    store,
)

_COLUMN_MAJOR, _ROW_MAJOR = range(2)
_FULL = 2  # cublasFillMode_t
_ONE_SCALE, _OUTER_SCALES = 0, 3  # cublasLtMatmulMatrixScale_t
_EIGHT_BIT_FLOATS = (torch.float8_e4m3fn, torch.float8_e5m2)


class Scalars(IntEnum):
    """cublasLtPointerMode_t."""

    HOST = 0
    DEVICE = 1
    VECTORS = 2
    ALPHA_VECTOR = 3
    ALPHA_VECTOR_BETA_HOST = 4


class Epilogue(IntFlag):
    NONE = 1
    RELU = 2
    BIAS = 4
    RELU_GRAD = 8
    BIAS_GRAD = 16
    GELU = 32
    GELU_GRAD = 64
    AUX = 128
    SUMS_A = 256
    SUMS_B = 512


_TAKES_BIAS = Epilogue.BIAS | Epilogue.BIAS_GRAD | Epilogue.SUMS_A | Epilogue.SUMS_B


class Layout(NamedTuple):
    type: int
    order: int
    rows: int
    columns: int
    ld: int
    batches: int
    stride: int
    plane_offset: int
    has_pointer_arrays: int

    @classmethod
    def at(cls, address: int) -> "Layout":
        layout = cls(*_words(address, len(cls._fields)))
        check_supported(
            layout.order in (_COLUMN_MAJOR, _ROW_MAJOR)
            and not layout.plane_offset + layout.has_pointer_arrays,
            "torchport takes matrices by rows or by columns, but not in tiles, planes or arrays of pointers",
        )
        least = layout.columns if layout.order == _ROW_MAJOR else layout.rows
        check(layout.ld >= least, f"a leading dimension is {layout.ld}, and must be at least {least}")
        return layout

    def sizes(self, op: int = PLAIN) -> tuple[int, int]:
        return (self.rows, self.columns) if op == PLAIN else (self.columns, self.rows)

    def over(self, address: int, op: int = PLAIN) -> Tensor:
        strides = (self.ld, 1) if self.order == _ROW_MAJOR else (1, self.ld)
        sizes = self.batches, self.rows, self.columns
        return applied(op, on_device(address, dtype_of(self.type), sizes, (self.stride, *strides)))


class Matmul:
    def __init__(self, address: int) -> None:
        words = _words(address, 33)
        self.compute, self.scale_type, self.scalars, self.op_a, self.op_b, self.op_c, self.fill = words[:7]
        self.epilogue, self.bias = Epilogue(words[7]), words[8]
        self.bias_stride, self.aux, self.aux_ld, self.aux_stride, self.alpha_stride = words[10:15]
        self.a_scale, self.b_scale, self.c_scale, self.d_scale, self.d_largest = words[17:22]
        self.aux_type, self.aux_scale, self.aux_largest, _, self.bias_type = words[22:27]
        self.a_scaling, self.b_scaling = words[31:33]


def _words(address: int, count: int) -> list[int]:
    check(address, "a descriptor is a null pointer")
    return list((ctypes.c_int64 * count).from_address(address))


def _problem(descriptor: int, *layouts: int) -> tuple[Matmul, Layout, Layout, Layout, Layout]:
    matmul, (a, b, c, d) = Matmul(descriptor), map(Layout.at, layouts)
    (m, k), (depth, n) = a.sizes(matmul.op_a), b.sizes(matmul.op_b)
    check(k == depth and c.sizes() == d.sizes() == (m, n), "the matrices' sizes do not fit each other")
    check({a.batches, b.batches, c.batches} <= {1, d.batches}, "the matrices' batch counts differ")
    check_supported(matmul.op_c == PLAIN and matmul.fill == _FULL, "C is transposed, or is a triangle")
    a_type, b_type, d_type = (dtype_of(each.type) for each in (a, b, d))
    inside = COMPUTES_IN.get(matmul.compute)
    if a_type in _EIGHT_BIT_FLOATS:
        is_known = b_type in _EIGHT_BIT_FLOATS and not a_type is b_type is torch.float8_e5m2
        is_known &= inside is torch.float32 and d_type.is_floating_point
    else:
        is_known = (inside, a_type, d_type) in SUPPORTED | {(torch.int32, torch.int8, torch.int8)}
        is_known &= a_type is b_type and c.type == d.type
    check_supported(
        is_known, f"no product of {a_type} and {b_type} is computed in {inside} and stored as {d_type}"
    )
    check_supported(
        {matmul.a_scaling, matmul.b_scaling} <= {_ONE_SCALE, _OUTER_SCALES},
        "torchport takes one scale for a matrix, or one for each row. For blocks, call at::_scaled_mm",
    )
    return matmul, a, b, c, d


def _per_row(address: int, dtype: torch.dtype, like: Tensor, stride: int) -> Tensor:
    return on_device(address, dtype, (len(like), like.shape[1], 1), (stride, 1, 1))


def _float(address: int, rows: int = 1, columns: int = 1) -> Tensor:
    return on_device(address, torch.float32, (rows, columns), (1, 1))


def _scalars(matmul: Matmul, alpha: int, beta: int, d: Tensor) -> tuple[Scale, Scale]:
    dtype, mode = dtype_of(matmul.scale_type), matmul.scalars
    if mode in (Scalars.HOST, Scalars.DEVICE):
        call = Call(mode == Scalars.DEVICE, 0)
        return call.scale(alpha, dtype), call.scale(beta, dtype)
    factors = _per_row(alpha, dtype, d, matmul.alpha_stride)
    if mode == Scalars.VECTORS:
        return factors, _per_row(beta, dtype, d, 0)
    return factors, 0 if mode == Scalars.ALPHA_VECTOR else on_host(beta, dtype).item()


def _matmul(call: Call, descriptor: int, alpha: int, *rest: int) -> None:
    at_a, of_a, at_b, of_b, beta, at_c, of_c, at_d, of_d = rest
    matmul, for_a, for_b, for_c, for_d = _problem(descriptor, of_a, of_b, of_c, of_d)
    d = for_d.over(at_d)
    if not d.numel():
        return
    a, b = (
        each.expand(len(d), -1, -1) for each in (for_a.over(at_a, matmul.op_a), for_b.over(at_b, matmul.op_b))
    )
    factor, kept = _scalars(matmul, alpha, beta, d)
    c = d if is_zero(kept) else for_c.over(at_c).expand_as(d)
    is_plain = matmul.epilogue <= Epilogue.NONE and a.dtype not in _EIGHT_BIT_FLOATS
    with precision(matmul.compute):
        if is_plain and (c is d or (at_c, for_c) == (at_d, for_d)):
            return multiply(factor, a, b, kept, d)
        sums = product(a, b)
    if matmul.a_scale:
        sums = sums * _float(matmul.a_scale, rows=d.shape[1] if matmul.a_scaling else 1)
    if matmul.b_scale:
        sums = sums * _float(matmul.b_scale, columns=d.shape[2] if matmul.b_scaling else 1)
    sums = scaled(factor, sums)
    if not is_zero(kept):
        sums = sums + (scaled(kept, c) * _float(matmul.c_scale) if matmul.c_scale else scaled(kept, c))
    usual = dtype_of(for_c.type if d.dtype in _EIGHT_BIT_FLOATS else for_d.type)
    sums = _activate(matmul, _with_bias(matmul, sums, a, b, usual), usual)
    if matmul.epilogue & Epilogue.BIAS_GRAD:
        _bias(matmul, d, a.dtype, usual).copy_(sums.sum(2, keepdim=True))
    _store_scaled(d, sums, matmul.d_scale, matmul.d_largest)


def _store_scaled(out: Tensor, values: Tensor, scale: int, largest: int) -> None:
    if largest:
        _float(largest).copy_(values.abs().max())
    store(out, values * _float(scale) if scale else values)


def _bias(matmul: Matmul, like: Tensor, factors: torch.dtype, usual: torch.dtype) -> Tensor:
    if matmul.bias_type >= 0:
        usual = dtype_of(matmul.bias_type)
    elif usual is torch.int8:
        usual = torch.float32
    elif usual is torch.float32 and factors in _EIGHT_BIT_FLOATS:
        usual = torch.bfloat16
    return _per_row(matmul.bias, usual, like, matmul.bias_stride)


def _with_bias(matmul: Matmul, sums: Tensor, a: Tensor, b: Tensor, usual: torch.dtype) -> Tensor:
    """Or it sums a factor along the product's depth, which is the gradient of a layer's bias."""
    check(matmul.bias or not matmul.epilogue & _TAKES_BIAS, "the epilogue needs a bias pointer")
    if matmul.epilogue & (Epilogue.SUMS_A | Epilogue.SUMS_B):
        factor = a if matmul.epilogue & Epilogue.SUMS_A else b.mT
        _bias(matmul, factor, a.dtype, usual).copy_(scaled(1, factor).sum(2, keepdim=True))
    return sums + _bias(matmul, sums, a.dtype, usual) if matmul.epilogue & Epilogue.BIAS else sums


def _activate(matmul: Matmul, sums: Tensor, usual: torch.dtype) -> Tensor:
    epilogue, (count, rows, columns) = matmul.epilogue, sums.shape
    if epilogue & Epilogue.AUX:
        check(matmul.aux_ld >= rows, f"the auxiliary matrix has {rows} rows, and a smaller leading dimension")
    if epilogue & Epilogue.AUX and epilogue & (Epilogue.RELU | Epilogue.RELU_GRAD):
        check(not (matmul.aux_ld | matmul.aux_stride) % 128, "the ReLU's mask needs strides that 128 divides")
        sizes, strides = (count, -(-rows // 8), columns), (matmul.aux_stride // 8, 1, matmul.aux_ld // 8)
        mask = on_device(matmul.aux, torch.uint8, sizes, strides)
        bits = (2 ** torch.arange(8, dtype=torch.uint8, device=sums.device))[:, None]
        if epilogue & Epilogue.RELU_GRAD:
            return torch.where((mask[:, :, None] & bits).flatten(1, 2)[:, :rows] != 0, sums, 0)
        is_on = torch.constant_pad_nd(sums > 0, (0, 0, 0, -rows % 8)).unflatten(1, (-1, 8))
        mask.copy_((is_on * bits).sum(2))
    elif epilogue & Epilogue.AUX:
        check(not matmul.aux_ld % 8, "the GELU's input needs a leading dimension that 8 divides")
        dtype = usual if matmul.aux_type < 0 else dtype_of(matmul.aux_type)
        saved = on_device(matmul.aux, dtype, tuple(sums.shape), (matmul.aux_stride, 1, matmul.aux_ld))
        if epilogue & Epilogue.GELU_GRAD:
            grad: Tensor = torch.ops.aten.gelu_backward(sums, saved.to(sums.dtype), approximate="tanh")
            return grad
        _store_scaled(saved, sums, matmul.aux_scale, matmul.aux_largest)
    if epilogue & Epilogue.GELU:
        return torch.nn.functional.gelu(sums, approximate="tanh")
    return sums.relu() if epilogue & Epilogue.RELU else sums


def _transform(call: Call, descriptor: int, alpha: int, at_a: int, of_a: int, beta: int, *rest: int) -> None:
    at_b, of_b, at_c, of_c = rest
    kind, scalars, op_a, op_b = _words(descriptor, 4)
    check_supported(
        scalars in (Scalars.HOST, Scalars.DEVICE), "torchport's transform takes no vectors of scales"
    )
    out, call = Layout.at(of_c).over(at_c), Call(scalars == Scalars.DEVICE, 0)
    total = out.new_zeros((), dtype=torch.int32)
    for scalar, address, layout, op in [(alpha, at_a, of_a, op_a), (beta, at_b, of_b, op_b)]:
        if scalar and address and not is_zero(scale := call.scale(scalar, dtype_of(kind))):
            check(Layout.at(layout).sizes(op) == out.shape[1:], "the matrices' sizes do not fit each other")
            total = total + scaled(scale, Layout.at(layout).over(address, op))
    store(out, total)


def _check(call: Call, *descriptors: int) -> None:
    _problem(*descriptors)


ROUTINES: dict[str, Callable[..., None]] = {"ltMatmul": _matmul, "ltCheck": _check, "ltTransform": _transform}
