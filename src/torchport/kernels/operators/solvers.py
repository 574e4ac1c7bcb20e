"""Cholesky, LU and triangular solves, and the inverses and determinants that are made of them."""

from torchport.kernels.declines import require
from torchport.kernels.dtypes import INT, DType
from torchport.kernels.generators.coordinates import for_each, grid_of
from torchport.kernels.operators import factoring
from torchport.kernels.operators.copies import copy, fill
from torchport.kernels.operators.factoring import conjugated, row_order, solve_in_place
from torchport.kernels.operators.matmul import subtract_product
from torchport.kernels.operators.matrices import (
    AXES,
    check_matrices,
    check_square,
    each_element,
    empty_matrices,
    stack,
)
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.source import field
from torchport.kernels.tensors import Shape, Tensor, broadcast_shape

_TRAITS = {"routines": ("factoring", "triangular_solve", "gemm"), "takes_lazy_views": True}
_SOLVING = _TRAITS | {"routines": ("triangular_solve", "gemm")}


def _check_pivots(pivots: Tensor | None, lu: Tensor) -> None:
    require(pivots and pivots.dtype is INT and not pivots.is_neg, "the pivots are not plain int32")
    require(
        pivots and pivots.sizes == (*lu.sizes[:-2], min(lu.sizes[-2:])), "the pivots do not match the factors"
    )


def _leave_checking(check_errors: bool) -> None:
    require(not check_errors, "errors are to be checked, which needs a wait")  # see composites/solvers.py


def _solution_sizes(a: Tensor, b: Tensor, left: bool = True) -> Shape:
    check_square(a)
    check_matrices(b)
    require(a.dtype is b.dtype, "the matrix and the right-hand side differ in dtype")
    require(a.sizes[-1] == b.sizes[-2 if left else -1], "the right-hand side does not match the matrix")
    return (*broadcast_shape(a.sizes[:-2], b.sizes[:-2]), *b.sizes[-2:])


@serves("linalg_solve_triangular", **_SOLVING)
def solve_triangular(plan: Plan, a: Tensor, b: Tensor, upper: bool, left: bool, is_unit: bool) -> Tensor:
    sizes = _solution_sizes(a, b, left)
    by_rows = a.is_conj and a.expand((*sizes[:-2], *a.sizes[-2:])).transposed.is_contiguous  # as in PyTorch
    result = copy(plan, empty_matrices(plan, sizes, b.dtype, not by_rows), b)
    x, triangle = stack(plan, result), stack(plan, a, sizes[:-2])
    if not left:
        x, triangle, upper = x.transposed, triangle.transposed, not upper
    solve_in_place(plan, x, triangle, upper, is_unit)
    return result


@serves("triangular_solve", **_SOLVING)
def triangular_solve(
    plan: Plan, b: Tensor, a: Tensor, upper: bool, transposes: bool, is_unit: bool
) -> tuple[Tensor, Tensor]:
    sizes = _solution_sizes(a, b)
    result = copy(plan, empty_matrices(plan, sizes, b.dtype), b)
    clone = copy(plan, empty_matrices(plan, (*sizes[:-2], *a.sizes[-2:]), a.dtype), a)
    triangle = stack(plan, clone.transposed if transposes else clone)
    solve_in_place(plan, stack(plan, result), triangle, upper != transposes, is_unit)
    return result, clone


@serves("linalg_cholesky_ex", **_TRAITS)
def cholesky(plan: Plan, a: Tensor, upper: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    check_square(a)
    _leave_checking(check_errors)
    result, info = empty_matrices(plan, a.sizes, a.dtype), plan.empty(a.sizes[:-2], INT)
    lower, source = (stack(plan, x.transposed if upper else x) for x in (result, a))
    factoring.cholesky(plan, lower, stack(plan, info, rank=0), source)
    return result, info


def _solve_by_cholesky(plan: Plan, x: Tensor, factor: Tensor, upper: bool) -> None:
    adjoint = conjugated(factor.transposed)
    for triangle, is_upper in zip(
        (adjoint, factor) if upper else (factor, adjoint), (False, True), strict=True
    ):
        solve_in_place(plan, stack(plan, x), stack(plan, triangle, x.sizes[:-2]), is_upper)


@serves("_cholesky_solve_helper", **_SOLVING)
def cholesky_solve(plan: Plan, b: Tensor, factor: Tensor, upper: bool) -> Tensor:
    require(_solution_sizes(factor, b) == b.sizes, "the right-hand side has not been broadcast")
    result = copy(plan, empty_matrices(plan, b.sizes, b.dtype), b)
    _solve_by_cholesky(plan, result, factor, upper)
    return result


@serves("cholesky_inverse", **_SOLVING)
def cholesky_inverse(plan: Plan, factor: Tensor, upper: bool) -> Tensor:
    """As on a GPU, a singular factor gives infinities and no error."""
    check_square(factor)
    inverse, negative, result = (empty_matrices(plan, factor.sizes, factor.dtype) for _ in range(3))
    inverse, negative = stack(plan, inverse), stack(plan, fill(plan, negative, 0))
    each_element(plan, "identity", "from_real(row == column)", inverse)
    solve_in_place(plan, inverse, stack(plan, factor if upper else conjugated(factor.transposed)), True)
    if factor.numel:
        subtract_product(plan, negative, inverse, conjugated(inverse).transposed)
    hermitian = """times(from_real(-1), row > column ? x(batch, row, column)
: row < column ? conjugate(x(batch, column, row)) : from_real(real_part(x(batch, row, row))))"""
    each_element(plan, "mirror", hermitian, stack(plan, result), x=negative)
    return result


@serves("linalg_lu_factor_ex", **_TRAITS)
def lu_factor(
    plan: Plan, a: Tensor, seeks_pivots: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    check_matrices(a)
    _leave_checking(check_errors)
    lu = copy(plan, empty_matrices(plan, a.sizes, a.dtype), a)
    pivots, info = plan.empty((*a.sizes[:-2], min(a.sizes[-2:])), INT), plan.empty(a.sizes[:-2], INT)
    factoring.lu_in_place(
        plan, stack(plan, lu), stack(plan, pivots, rank=1), stack(plan, info, rank=0), seeks_pivots
    )
    return lu, pivots, info


def _order(plan: Plan, lu: Tensor, pivots: Tensor, are_trusted: bool = True) -> Tensor:
    """With the batch axes of `lu`."""
    order = row_order(plan, stack(plan, pivots, rank=1), lu.sizes[-2], are_trusted)
    return order.view(*lu.sizes[:-1])


def _permutation(plan: Plan, out: Tensor, order: Tensor) -> None:
    value = "from_real(order(batch, column) == row)"
    each_element(plan, "permutation", value, stack(plan, out), order=stack(plan, order, rank=1))


def _unpack(plan: Plan, lu: Tensor, order: Tensor | None, wants_factors: bool) -> tuple[Tensor, ...]:
    *batch, rows, columns = lu.sizes
    rank = min(rows, columns)
    permutation = plan.empty((*batch, rows, rows) if order else (0,), lu.dtype)
    if order:
        _permutation(plan, permutation, order)
    if not wants_factors:
        return permutation, plan.empty((0,), lu.dtype), plan.empty((0,), lu.dtype)
    lower, upper = plan.empty((*batch, rows, rank), lu.dtype), plan.empty((*batch, rank, columns), lu.dtype)
    packed = stack(plan, lu)
    for out, value in (
        (lower, "row > column ? lu(batch, row, column) : from_real(row == column)"),
        (upper, "row <= column ? lu(batch, row, column) : from_real(0)"),
    ):
        each_element(plan, "lu_unpack", value, stack(plan, out), lu=packed)
    return permutation, lower, upper


@serves("lu_unpack", takes_lazy_views=True)
def lu_unpack(
    plan: Plan, lu: Tensor, pivots: Tensor, wants_factors: bool, wants_permutation: bool
) -> tuple[Tensor, ...]:
    check_matrices(lu)
    if not wants_permutation:
        return _unpack(plan, lu, None, wants_factors)
    _check_pivots(pivots, lu)
    return _unpack(plan, lu, _order(plan, lu, pivots, are_trusted=False), wants_factors)


@serves("linalg_lu", **_TRAITS)
def unpacked_lu(plan: Plan, a: Tensor, seeks_pivots: bool) -> tuple[Tensor, ...]:
    lu, pivots, _ = lu_factor(plan, a, seeks_pivots)
    return _unpack(plan, lu, _order(plan, lu, pivots) if seeks_pivots else None, wants_factors=True)


def _solve_by_lu(plan: Plan, lu: Tensor, order: Tensor, b: Tensor, left: bool, adjoint: bool) -> Tensor:
    """A solve from the right is one from the left with everything transposed."""
    sizes = _solution_sizes(lu, b, left)
    result, batch = empty_matrices(plan, sizes, b.dtype, by_columns=left), sizes[:-2]
    x, b = (stack(plan, tensor if left else tensor.transposed, batch) for tensor in (result, b))
    lu, order = stack(plan, conjugated(lu) if adjoint else lu, batch), stack(plan, order, batch, rank=1)
    if adjoint != left:
        each_element(plan, "order_rows", "b(batch, order(batch, row), column)", x, b=b, order=order)
        solve_in_place(plan, x, lu, is_upper=False, is_unit=True)
        solve_in_place(plan, x, lu, is_upper=True)
        return result
    solved = copy(plan, empty_matrices(plan, x.sizes, x.dtype), b)
    solve_in_place(plan, solved, lu.transposed, is_upper=False)
    solve_in_place(plan, solved, lu.transposed, is_upper=True, is_unit=True)
    code = "set_out(solved(batch, row, column), batch, order(batch, row), column);"
    for_each(plan, "restore_rows", grid_of(x, *AXES), code, {"solved": solved, "order": order}, {"out": x})
    return result


@serves("linalg_lu_solve", **_SOLVING)
def lu_solve(plan: Plan, lu: Tensor, pivots: Tensor, b: Tensor, left: bool, adjoint: bool) -> Tensor:
    check_square(lu)
    _check_pivots(pivots, lu)
    return _solve_by_lu(plan, lu, _order(plan, lu, pivots, are_trusted=False), b, left, adjoint)


@serves("_linalg_solve_ex", **_TRAITS)
def solve(plan: Plan, a: Tensor, b: Tensor, left: bool, check_errors: bool) -> tuple[Tensor, ...]:
    check_square(a)
    is_vector = b.rank == 1 or b.sizes == a.sizes[:-1]
    require(left or not is_vector, "a vector is to be solved for from the right")
    lu, pivots, info = lu_factor(plan, a, check_errors=check_errors)
    x = _solve_by_lu(plan, lu, _order(plan, lu, pivots), b.unsqueeze(-1) if is_vector else b, left, False)
    if is_vector:  # PyTorch lays a batch of vectors out as a matrix
        x = (
            copy(plan, empty_matrices(plan, x.sizes[:-1], x.dtype), x.without(-1))
            if x.rank > 2
            else x.without(-1)
        )
    return x, lu, pivots, info


@serves("linalg_inv_ex", **_TRAITS)
def inverse(plan: Plan, a: Tensor, check_errors: bool) -> tuple[Tensor, Tensor]:
    check_square(a)
    lu, pivots, info = lu_factor(plan, a, check_errors=check_errors)
    result = empty_matrices(plan, a.sizes, a.dtype)
    _permutation(plan, result.transposed, _order(plan, lu, pivots))
    solve_in_place(plan, stack(plan, result), stack(plan, lu), is_upper=False, is_unit=True)
    solve_in_place(plan, stack(plan, result), stack(plan, lu), is_upper=True)
    return result, info


def _over_diagonal(plan: Plan, name: str, a: Tensor, code: str, **dtypes: DType) -> tuple[Tensor, ...]:
    """The results that `code` sets, and the factors. `total` starts as the sign of the permutation."""
    check_square(a)
    # PyTorch's derivatives expect the factors of the transpose in just this case.
    lu, pivots, _ = lu_factor(plan, a.transposed if a.is_contiguous and a.dtype.kind == "real" else a)
    results = {result: plan.empty(a.sizes[:-2], dtype) for result, dtype in dtypes.items()}
    inputs = {"lu": stack(plan, lu), "pivots": stack(plan, pivots, rank=1)}
    outputs = {result: stack(plan, tensor, rank=0) for result, tensor in results.items()}
    start = """int is_odd = 0;
for (Index k = 0; k < size; k++) is_odd ^= pivots(batch, k) != k + 1;
T total = from_real(is_odd ? -1 : 1);
"""
    grid = {"batch": inputs["lu"].sizes[0]}
    for_each(plan, name, grid, start + code, inputs, outputs, {"size": a.sizes[-1]}, field(a.dtype))
    return *results.values(), lu, pivots


@serves("_linalg_det", **_TRAITS)
def determinant(plan: Plan, a: Tensor) -> tuple[Tensor, ...]:
    code = "for (Index k = 0; k < size; k++) total = times(total, lu(batch, k, k));\nset_out(total, batch);"
    return _over_diagonal(plan, "det", a, code, out=a.dtype)


@serves("_linalg_slogdet", **_TRAITS)
def log_determinant(plan: Plan, a: Tensor) -> tuple[Tensor, ...]:
    code = """Part logs = 0;
for (Index first = 0; first < size; first += 32) {  // in runs, which keeps the rounding of the sum small
Part run = 0;
for (Index k = first; k < size && k < first + 32; k++) {
total = times(total, phase(lu(batch, k, k)));
run += log(modulus(lu(batch, k, k)));
}
logs += run;
}
set_signs(total, batch);
set_out(logs, batch);"""
    return _over_diagonal(plan, "slogdet", a, code, signs=a.dtype, out=a.dtype.part)
