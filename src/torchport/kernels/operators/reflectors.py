"""QR by the vendor's library, and products with the Householder reflectors that it leaves."""

from torchport.kernels.declines import require
from torchport.kernels.dtypes import INT
from torchport.kernels.operators.copies import copy, fill
from torchport.kernels.operators.factoring import conjugated, solve_in_place
from torchport.kernels.operators.matmul import subtract_product
from torchport.kernels.operators.matrices import check_matrices, each_element, empty_matrices, stack
from torchport.kernels.operators.solver_library import factor_in_place
from torchport.kernels.plan import Plan
from torchport.kernels.problems import FactoringKind
from torchport.kernels.registry import serves
from torchport.kernels.tensors import Tensor

_FACTORING = {"routines": ("factoring", "gemm"), "takes_lazy_views": True}
_MULTIPLYING = {"routines": ("gemm",), "takes_lazy_views": True}


def _reflect(plan: Plan, x: Tensor, packed: Tensor, tau: Tensor, is_adjoint: bool = False) -> None:
    """x = Q @ x, where Q = I - V @ T @ V.mH is the product of the reflectors.

    T's inverse is the upper half of V.mH @ V, with 1 / tau on the diagonal. So all of them are applied by
    three gemms and a triangular solve, for a whole batch at once.
    """
    if not (x.numel and tau.numel):
        return
    (batches, rows, columns), count = x.sizes, tau.sizes[1]
    v = empty_matrices(plan, (batches, rows, count), x.dtype)
    each_element(
        plan, "reflectors", "row > column ? x(batch, row, column) : from_real(row == column)", v, x=packed
    )
    both = fill(plan, empty_matrices(plan, (batches, count, count + columns), x.dtype), 0)
    triangle, weights = both.narrow(2, 0, count), both.narrow(2, count, columns)
    adjoint = stack(plan, conjugated(v)).transposed
    subtract_product(plan, triangle, adjoint, v)
    subtract_product(plan, weights, adjoint, x)
    factor = "conjugate(tau(batch, row))" if is_adjoint else "tau(batch, row)"
    each_element(
        plan, "weigh_reflectors", f"scaled(times({factor}, out(batch, row, column)), -1)", both, tau=tau
    )
    solve_in_place(plan, weights, triangle, is_upper=not is_adjoint, is_unit=True)
    subtract_product(plan, x, v, weights)


def _first_columns_of_q(plan: Plan, packed: Tensor, tau: Tensor, columns: int) -> Tensor:
    q = empty_matrices(plan, (*packed.sizes[:-1], columns), packed.dtype)
    each_element(plan, "identity", "from_real(row == column)", stack(plan, q))
    _reflect(plan, stack(plan, q), stack(plan, packed), stack(plan, tau, rank=1))
    return q


def _check_reflectors(packed: Tensor, tau: Tensor) -> None:
    check_matrices(packed)
    require(tau.dtype is packed.dtype and tau.rank == packed.rank - 1, "tau does not match the reflectors")
    require(tau.sizes[:-1] == packed.sizes[:-2], "tau has another batch than the reflectors")
    require(tau.sizes[-1] <= min(packed.sizes[-2:]), "there are more values of tau than reflectors")


@serves("geqrf", **_FACTORING)
def packed_qr(plan: Plan, a: Tensor) -> tuple[Tensor, Tensor]:
    check_matrices(a)
    packed = copy(plan, empty_matrices(plan, a.sizes, a.dtype), a)
    tau = plan.empty((*a.sizes[:-2], min(a.sizes[-2:])), a.dtype)
    operands = (
        stack(plan, packed),
        stack(plan, plan.empty(a.sizes[:-2], INT), rank=0),
        stack(plan, tau, rank=1),
    )
    require(not a.numel or factor_in_place(plan, FactoringKind.QR, *operands), "no library takes it")
    return packed, tau


@serves("linalg_qr", **_FACTORING)
def qr(plan: Plan, a: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    require(mode in ("reduced", "complete", "r"), "the mode is unknown")
    packed, tau = packed_qr(plan, a)
    *batch, rows, columns = a.sizes
    inner = rows if mode == "complete" else min(rows, columns)
    r = empty_matrices(plan, (*batch, inner, columns), a.dtype)
    upper = "row <= column ? x(batch, row, column) : from_real(0)"
    each_element(plan, "upper_half", upper, stack(plan, r), x=stack(plan, packed))
    return plan.empty((0,), a.dtype) if mode == "r" else _first_columns_of_q(plan, packed, tau, inner), r


@serves("linalg_householder_product", **_MULTIPLYING)
def householder_product(plan: Plan, packed: Tensor, tau: Tensor) -> Tensor:
    _check_reflectors(packed, tau)
    require(packed.sizes[-2] >= packed.sizes[-1], "the matrix is wider than tall")
    return _first_columns_of_q(plan, packed, tau, packed.sizes[-1])


@serves("ormqr", **_MULTIPLYING)
def multiply_by_q(
    plan: Plan, packed: Tensor, tau: Tensor, other: Tensor, left: bool, is_adjoint: bool
) -> Tensor:
    """A product from the right is the adjoint of one from the left."""
    _check_reflectors(packed, tau)
    require(
        other.dtype is packed.dtype and other.rank == packed.rank, "the factor does not match the reflectors"
    )
    x = other if left else conjugated(other.transposed)
    require(x.sizes[:-1] == packed.sizes[:-1], "the factor's shape does not match the reflectors")
    require(tau.sizes[-1] == min(packed.sizes[-2:]), "there are fewer values of tau than reflectors")
    x = copy(plan, empty_matrices(plan, x.sizes, x.dtype), x)
    _reflect(plan, stack(plan, x), stack(plan, packed), stack(plan, tau, rank=1), is_adjoint == left)
    return x if left else copy(plan, empty_matrices(plan, other.sizes, x.dtype), conjugated(x.transposed))
