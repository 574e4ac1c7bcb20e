"""Matmuls: by a library's gemm where one takes them, else by ours."""

import functools
from typing import Any

from torchport.kernels.declines import require
from torchport.kernels.dtypes import FLOAT, HALF, DType
from torchport.kernels.generators.elementwise import elementwise
from torchport.kernels.generators.epilogues import Epilogue
from torchport.kernels.operators.copies import copy, dense, fill, merged
from torchport.kernels.operators.gemm import gemm
from torchport.kernels.plan import Plan
from torchport.kernels.problems import Gemm, Matrix
from torchport.kernels.registry import serves
from torchport.kernels.source import Operands, field
from torchport.kernels.structs import Overlap
from torchport.kernels.tensors import VECTOR_BYTES, Number, Tensor, Value, ceiling, dense_strides

_LARGEST = 2**31 - 1
_RELU, _GELU = "larger(a, 0)", "(T)0.5f * a * (1 + gelu_tanh(a))"  # cuBLASLt's GELU is this approximation


def as_matrix(tensor: Tensor) -> Matrix | None:
    """BLAS is column-major, so it sees each of our matrices as its transpose."""
    (_, rows, columns), (batch_stride, row_stride, column_stride) = tensor.sizes, tensor.strides
    if tensor.is_conj or tensor.is_neg or max(row_stride, column_stride) > _LARGEST:
        return None
    if (column_stride == 1 or columns == 1) and (rows == 1 or row_stride >= columns):
        return Matrix(False, columns if rows == 1 else row_stride, batch_stride)
    if (row_stride == 1 or rows == 1) and (columns == 1 or column_stride >= rows):
        return Matrix(True, rows if columns == 1 else column_stride, batch_stride)
    return None


def has_gemm(plan: Plan, dtype: DType, float_result: bool = False, has_bias: bool = False) -> bool:
    """Whether a library takes a small gemm of this kind."""
    edge = VECTOR_BYTES
    square = Matrix(False, edge, edge * edge)
    problem = Gemm(
        dtype, 1, edge, edge, edge, square, square, square, float_result=float_result, has_bias=has_bias
    )
    return plan.target.routine(problem) is not None


def _is_aligned(tensor: Tensor) -> bool:
    return not (tensor.address | max(tensor.strides[1:]) * tensor.dtype.size) % VECTOR_BYTES


def gains_by_padding(plan: Plan, out: Tensor, left: Tensor, right: Tensor) -> bool:
    """Matrix units run several times slower on rows that do not start at a multiple of 16 bytes."""
    batches, rows, columns = out.sizes
    depth = left.sizes[2]
    is_large = (
        min(rows, columns, depth) >= plan.tuning.padded_edge
        and rows * columns * depth >= plan.tuning.padded_work
    )
    return is_large and batches == 1 and out.dtype.size == 2 and not all(map(_is_aligned, (out, left, right)))


def _padded(plan: Plan, tensor: Tensor, keeps_values: bool) -> Tensor:
    """With both edges a multiple of a vector, and zeros beyond the old ones."""
    unit = VECTOR_BYTES // tensor.dtype.size
    _, rows, columns = tensor.sizes
    if _is_aligned(tensor) and not rows % unit and not columns % unit:
        return tensor
    sizes = (1, ceiling(rows, unit) * unit, ceiling(columns, unit) * unit)
    padded = plan.empty_in((1, 2, 0) if tensor.strides[1] == 1 else (2, 1, 0), sizes, tensor.dtype)
    if keeps_values:
        copy(plan, padded.narrow(1, 0, rows).narrow(2, 0, columns), tensor)
        fill(plan, padded.narrow(1, rows, unit), 0)
        fill(plan, padded.narrow(2, columns, unit), 0)
    return padded


def _by_library(
    plan: Plan,
    out: Tensor,
    left: Tensor,
    right: Tensor,
    alpha: float,
    beta: float,
    bias: Tensor | None,
    may_use_tf32: bool = True,
) -> bool:
    """Whether a provider has taken the call. It computes the transpose, so the factors change places."""
    (batches, rows, columns), a, b = out.sizes, as_matrix(right), as_matrix(left)
    if a is None or b is None:
        return False
    problem = Gemm(
        dtype=left.dtype,
        batches=batches,
        m=columns,
        n=rows,
        k=left.sizes[2],
        a=a,
        b=b,
        c=Matrix(False, columns if rows == 1 else out.strides[1], out.strides[0]),
        alpha=complex(alpha),
        beta=complex(beta),
        allow_tf32=may_use_tf32 and plan.switches.matmul_tf32,
        allow_16_bit_sums=plan.switches.half_sums if left.dtype is HALF else plan.switches.bfloat16_sums,
        float_result=out.dtype is not left.dtype,
        has_bias=bias is not None,
        deterministic=plan.switches.deterministic,
    )
    if routine := plan.target.routine(problem):
        plan.add_routine(routine, [right, left, out, *([] if bias is None else [bias])], [out], alignment=1)
    return routine is not None


def matmul(
    plan: Plan,
    out: Tensor,
    left: Tensor,
    right: Tensor,
    alpha: float = 1,
    beta: float = 0,
    bias: Tensor | None = None,
    activation: str = "",
) -> None:
    """out = activation(alpha * left @ right + beta * out), for batches of matrices that are not empty.

    `bias` takes the place of `beta * out`, and `activation` is an expression of `a`. The rows of `out` are
    contiguous. It may be Float where the factors have 16 bits.
    """
    require(max(*out.sizes, *left.sizes) <= _LARGEST, "a dimension is too large for 32-bit indices")
    if has_gemm(plan, left.dtype):
        _with_library(plan, out, left, right, alpha, beta, bias)
        return _activate(plan, out, activation)
    addend, beta = (out, beta) if bias is None else (bias.expand(out.sizes), 1)
    gemm(plan, out, left, right, Epilogue(alpha, beta, addend, activation), plan.switches.matmul_tf32)


def _activate(plan: Plan, out: Tensor, activation: str) -> None:
    if activation:
        elementwise(plan, "activate", f"out = {activation};", {"a": out}, {"out": out}, field(out.dtype))


def _with_library(
    plan: Plan, out: Tensor, left: Tensor, right: Tensor, alpha: float, beta: float, bias: Tensor | None
) -> None:
    """Gives the problem a form that a library takes, and does well at."""
    dtype, pads = left.dtype, gains_by_padding(plan, out, left, right)
    if bias is not None and (
        pads
        or not has_gemm(plan, dtype, has_bias=True)
        or min(right.sizes[1:]) == 1
        or bias.strides != (1,)
        or bias.address % VECTOR_BYTES
    ):
        copy(plan, out, bias)
        bias, beta = None, 1
    if out.dtype is not dtype and not has_gemm(plan, dtype, float_result=True):
        return matmul(plan, out, dense(plan, left, dtype=FLOAT), dense(plan, right, dtype=FLOAT), alpha, beta)
    left, right = (tensor if as_matrix(tensor) else dense(plan, tensor) for tensor in (left, right))
    result = out
    if pads:
        result, left, right = (
            _padded(plan, out, beta != 0),
            _padded(plan, left, True),
            _padded(plan, right, True),
        )
    if not _by_library(plan, result, left, right, alpha, beta, bias):
        addend, beta = (result, beta) if bias is None else (bias.expand(result.sizes), 1)
        gemm(plan, result, left, right, Epilogue(alpha, beta, addend), plan.switches.matmul_tf32)
    if result is not out:
        copy(plan, out, result.restrided(out.sizes, result.strides))


def subtract_product(plan: Plan, out: Tensor, left: Tensor, right: Tensor) -> None:
    """out -= left @ right, never in TF32. The rows or the columns of `out` are contiguous."""
    require(max(*out.sizes, *left.sizes) <= _LARGEST, "a dimension is too large for 32-bit indices")
    if out.strides[2] != 1:
        out, left, right = out.transposed, right.transposed, left.transposed
    if plan.target.has_provider(Gemm):
        left, right = (tensor if as_matrix(tensor) else dense(plan, tensor) for tensor in (left, right))
        if _by_library(plan, out, left, right, -1, 1, None, may_use_tf32=False):
            return
    gemm(plan, out, left, right, Epilogue(-1, 1, out), allows_tf32=False)


def _add_complex_multiples(
    plan: Plan, result: Tensor, left: Tensor, right: Tensor, addend: Tensor, beta: Number, alpha: Number
) -> None:
    """A plan cannot be tied to a complex number, so a kernel of its own takes these as parameters."""
    require(result.dtype.kind == "complex", "a scalar argument is complex, and the factors are not")
    product = plan.empty((*left.sizes[:2], right.sizes[2]), result.dtype)
    if product.numel and left.sizes[2]:
        matmul(plan, product, left, right)
    else:
        fill(plan, product, 0)
    inputs: Operands = {
        "a": product.view(*result.sizes),
        "b": (dense(plan, addend) if addend.is_conj or addend.is_neg else addend).expand(result.sizes),
        "alpha": Value(alpha, result.dtype),
        "beta": Value(beta, result.dtype),
    }
    code = "out = times(alpha, a); if (pivot_size(beta) != 0) out = plus_product(out, beta, b);"
    elementwise(plan, "add_multiples", code, inputs, {"out": result}, field(result.dtype))


def _plan_matmul(
    plan: Plan,
    sizes: tuple[int, ...],
    left: Tensor,
    right: Tensor,
    dtype: DType | None = None,
    addend: Tensor | None = None,
    beta: Number | None = None,
    alpha: Number | None = None,
    activation: str = "",
) -> Tensor:
    """The factors are batches of matrices already, and `sizes` is the shape that the operator returns."""
    dtype = dtype or left.dtype
    require(left.dtype is right.dtype, "the factors differ in dtype")
    require(left.dtype.is_inexact, "the factors are integral")
    require(
        dtype in (left.dtype, left.dtype.unrounded),
        "the result's dtype is neither the factors' nor that of their sums",
    )
    require(
        left.sizes[0] == right.sizes[0] and left.sizes[2] == right.sizes[1],
        "the factors' shapes do not match",
    )
    require(left.dtype.name != "ComplexHalf", "the factors are complex32")
    if addend is not None:
        require(addend.dtype is dtype, "the addend's dtype does not match the result")
        addend.expand(sizes)  # declines if it does not broadcast
        require(addend.overlap is not Overlap.PARTIAL, "the addend partly overlaps the output")
    given = plan.destination(sizes, dtype, dense_strides(sizes))
    is_direct = (
        given.is_contiguous
        and left.overlap == right.overlap == Overlap.NONE
        and not given.is_conj
        and not given.is_neg
    )
    result = given if is_direct else plan.empty(sizes, dtype)
    if addend and beta and alpha and "complex" in (beta.dtype.kind, alpha.dtype.kind):
        _add_complex_multiples(plan, result, left, right, addend, beta, alpha)
        return result
    out = result.view(*left.sizes[:2], right.sizes[2])
    kept, factor = 0 if beta is None else beta.value, 1 if alpha is None else alpha.value
    bias = None
    multiplies = left.sizes[2] and factor  # as in BLAS, an alpha of zero hides the factors' NaNs
    if (
        addend is not None
        and kept == 1
        and len(sizes) == 2
        and addend.sizes == sizes[1:]
        and dtype is left.dtype
        and multiplies
    ):
        bias, kept = dense(plan, addend), 0
    elif addend is not None and kept:
        copy(plan, result, addend)
    if out.numel and multiplies:
        matmul(plan, out, left, right, factor, kept, bias, activation)
    elif not kept:
        fill(plan, out, 0)
    else:
        inputs: Operands = {"a": out, "alpha": Value(kept, dtype.part)}
        elementwise(plan, "scale", "out = scaled(a, alpha);", inputs, {"out": out}, field(dtype))
        _activate(plan, out, activation)
    return result


def _matrices(
    rank: int, plan: Plan, left: Tensor, right: Tensor, dtype: DType | None = None, *added: Any
) -> Tensor:
    require(left.rank == right.rank == rank, "a factor has the wrong number of dimensions")
    sizes = (*left.sizes[:-1], right.sizes[-1])
    if rank == 2:
        left, right = left.unsqueeze(0), right.unsqueeze(0)
    return _plan_matmul(plan, sizes, left, right, dtype, *added)


def _added_matrices(rank: int, plan: Plan, addend: Tensor, left: Tensor, right: Tensor, *rest: Any) -> Tensor:
    *dtype, beta, alpha = rest
    return _matrices(rank, plan, left, right, dtype[0] if dtype else None, addend, beta, alpha)


_TRAITS = {"routines": ("gemm",), "takes_lazy_views": True}
serves("mm", **_TRAITS)(functools.partial(_matrices, 2))
serves("mm.dtype", **_TRAITS)(functools.partial(_matrices, 2))
serves("bmm bmm.dtype", **_TRAITS)(functools.partial(_matrices, 3))
serves("addmm addmm.dtype", **_TRAITS)(functools.partial(_added_matrices, 2))
serves("baddbmm baddbmm.dtype", **_TRAITS)(functools.partial(_added_matrices, 3))


@serves("_addmm_activation", **_TRAITS)
def activated(
    plan: Plan, addend: Tensor, left: Tensor, right: Tensor, beta: Number, alpha: Number, is_gelu: bool
) -> Tensor:
    require(left.dtype.kind == "real", "the factors are integral or complex")
    return _matrices(2, plan, left, right, None, addend, beta, alpha, _GELU if is_gelu else _RELU)


@serves("addbmm", **_TRAITS)
def added_batches(
    plan: Plan, addend: Tensor, left: Tensor, right: Tensor, beta: Number, alpha: Number
) -> Tensor:
    require(
        left.rank == right.rank == 3 and left.sizes[0] == right.sizes[0] and left.sizes[2] == right.sizes[1],
        "the factors' shapes do not match",
    )
    return _matrices(
        2, plan, merged(plan, left.move(0, 1), 1, 3), merged(plan, right, 0, 2), None, addend, beta, alpha
    )


@serves("addmv", **_TRAITS)
def added_vector(
    plan: Plan, addend: Tensor, left: Tensor, right: Tensor, beta: Number, alpha: Number
) -> Tensor:
    require(left.rank == 2 and right.rank == 1, "a factor has the wrong number of dimensions")
    return _plan_matmul(
        plan, left.sizes[:1], left.unsqueeze(0), right.split(0, 1, right.numel, 1), None, addend, beta, alpha
    )


@serves("dot", **_TRAITS)
def dot(plan: Plan, left: Tensor, right: Tensor) -> Tensor:
    require(left.rank == right.rank == 1, "a factor has the wrong number of dimensions")
    return _plan_matmul(plan, (), left.split(0, 1, 1, left.numel), right.split(0, 1, right.numel, 1))


@serves("vdot", **_TRAITS)
def conjugate_dot(plan: Plan, left: Tensor, right: Tensor) -> Tensor:
    return dot(plan, left._replace(is_conj=not left.is_conj) if left.dtype.kind == "complex" else left, right)
