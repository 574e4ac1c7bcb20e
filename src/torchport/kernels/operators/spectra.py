"""Singular values and eigenvalues, by the vendor's library. composites/spectra.py reads their `info`."""

from torchport.kernels.declines import require
from torchport.kernels.dtypes import INT
from torchport.kernels.operators.copies import copy, fill
from torchport.kernels.operators.factoring import conjugated
from torchport.kernels.operators.matrices import (
    check_matrices,
    check_square,
    each_element,
    empty_matrices,
    stack,
)
from torchport.kernels.operators.solver_library import fits_a_library
from torchport.kernels.plan import Plan
from torchport.kernels.problems import Spectrum, SpectrumKind
from torchport.kernels.registry import serves
from torchport.kernels.tensors import Tensor

_TRAITS = {"routines": ("spectrum",), "takes_lazy_views": True}
_JACOBI_ROWS = 32  # up to so many, a batch is one call, if that may compute all of U


def _decompose(
    plan: Plan, which: SpectrumKind, a: Tensor, has_vectors: bool, is_full: bool, *vectors: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """What is left of a copy of `a`, the values and `info`."""
    work = copy(plan, empty_matrices(plan, a.sizes, a.dtype), a)
    values, info = plan.empty((*a.sizes[:-2], a.sizes[-1]), a.dtype.part), plan.empty(a.sizes[:-2], INT)
    if not a.numel:
        return work, values, fill(plan, info, 0)
    require(all(map(fits_a_library, (a, *vectors))), "the matrices are too large for 32-bit indices")
    rows, columns = a.sizes[-2:]
    routine = plan.target.routine(
        Spectrum(which, a.dtype, info.numel, rows, columns, has_vectors, is_full, rows <= _JACOBI_ROWS)
    )
    require(routine, "no library takes it")
    assert routine
    operands = [work, info, values, *vectors]
    plan.add_counted_routine(routine, operands, operands)
    return work, values, info


@serves(
    "torchport::eigh",
    schema="(Tensor a, bool upper, bool has_vectors) -> (Tensor, Tensor, Tensor)",
    **_TRAITS,
)
def eigh(plan: Plan, a: Tensor, upper: bool, has_vectors: bool) -> tuple[Tensor, ...]:
    check_square(a)
    which = SpectrumKind.EIGH_OF_UPPER if upper else SpectrumKind.EIGH_OF_LOWER
    vectors, values, info = _decompose(plan, which, a, has_vectors, False)
    return values, vectors if has_vectors else plan.empty((0,), a.dtype), info


@serves(
    "torchport::svd",
    schema="(Tensor a, bool is_full, bool has_vectors, bool by_qr) -> (Tensor, Tensor, Tensor, Tensor)",
    **_TRAITS,
)
def svd(plan: Plan, a: Tensor, is_full: bool, has_vectors: bool, by_qr: bool) -> tuple[Tensor, ...]:
    """A wide matrix is decomposed as its adjoint. As with cuSOLVER, U is column-major and Vh row-major."""
    check_matrices(a)
    is_wide, is_full = a.sizes[-2] < a.sizes[-1], is_full and has_vectors
    a = conjugated(a.transposed) if is_wide else a
    *batch, rows, columns = a.sizes
    computes_all = is_full or rows <= _JACOBI_ROWS
    u = empty_matrices(plan, (*batch, rows, rows if computes_all else columns), a.dtype)
    v = empty_matrices(plan, (*batch, columns, columns), a.dtype)
    which = SpectrumKind.SVD_BY_QR if by_qr else SpectrumKind.SVD_BY_JACOBI
    _, values, info = _decompose(plan, which, a, has_vectors, computes_all, u, v)
    if not has_vectors:
        return plan.empty((0,), a.dtype), values, plan.empty((0,), a.dtype), info
    if not columns:
        each_element(plan, "identity", "from_real(row == column)", stack(plan, u))

    def laid_out(x: Tensor, whole: Tensor, by_columns: bool) -> Tensor:
        wanted = empty_matrices(plan, x.sizes, x.dtype, by_columns)
        is_ready = x.numel == whole.numel and x.strides == wanted.strides and not x.is_conj
        return x if is_ready else copy(plan, wanted, x)

    left = u if is_full else u.narrow(-1, 0, columns), u
    right = conjugated(v.transposed) if by_qr else v, v
    (left_part, left_whole), (right_part, right_whole) = (right, left) if is_wide else (left, right)
    adjoint = laid_out(conjugated(right_part.transposed), right_whole, False)
    return laid_out(left_part, left_whole, True), values, adjoint, info
