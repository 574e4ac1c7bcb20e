"""Factoring and solving by the vendor's library, on stacks of matrices. Each answers whether it did."""

from torchport.kernels.dtypes import BITS
from torchport.kernels.generators.coordinates import for_each, grid_of
from torchport.kernels.operators.copies import copy, dense
from torchport.kernels.operators.matmul import as_matrix
from torchport.kernels.plan import Plan
from torchport.kernels.problems import Factoring, FactoringKind, Matrix, TriangularSolve
from torchport.kernels.source import field
from torchport.kernels.structs import PreparedRoutine
from torchport.kernels.tensors import Tensor

BY_COLUMNS = 1, 2, 0
_LARGEST = 2**31 - 1


def fits_a_library(x: Tensor) -> bool:
    return 0 < x.numel <= _LARGEST


def _tables(plan: Plan, *stacks: Tensor) -> list[Tensor]:
    """Of the address of each member."""
    batches = stacks[0].sizes[0]
    if batches == 1:
        return []
    tables = {f"table{number}": plan.empty([batches], BITS[8]) for number in range(len(stacks))}
    inputs = {f"x{number}": stack for number, stack in enumerate(stacks)}
    code = "".join(
        f"set_{table}((u64)({x}_data + i * {x}_stride0), i);" for table, x in zip(tables, inputs, strict=True)
    )
    for_each(plan, "addresses", {"i": batches}, code, inputs, tables)
    return list(tables.values())


def _factoring(plan: Plan, which: FactoringKind, x: Tensor) -> PreparedRoutine | None:
    return plan.target.routine(Factoring(which, x.dtype, *x.sizes)) if fits_a_library(x) else None


def solve_in_place(plan: Plan, x: Tensor, triangle: Tensor, is_upper: bool, is_unit: bool) -> bool:
    """A solve for row-major unknowns is one from the right for their transpose."""
    b = as_matrix(x)
    if x.sizes[2] == 1 == x.strides[1]:  # BLAS has a quicker way for one column, from the left
        b = Matrix(True, x.sizes[1], x.strides[0])
    if not (b and fits_a_library(x) and plan.target.has_provider(TriangularSolve)):
        return False
    triangle = triangle if as_matrix(triangle) else dense(plan, triangle)
    a, (batches, rows, columns) = as_matrix(triangle), x.sizes
    assert a
    problem = TriangularSolve(
        x.dtype,
        batches,
        *((rows, columns) if b.transposed else (columns, rows)),
        a=Matrix(a.transposed != b.transposed, a.leading, a.batch_stride),
        b=b._replace(transposed=False),
        is_left=b.transposed,
        is_upper=is_upper == a.transposed,
        is_unit=is_unit,
    )
    if routine := plan.target.routine(problem):
        plan.add_counted_routine(routine, [triangle, x, *_tables(plan, triangle, x)], [x])
    return routine is not None


def cholesky(plan: Plan, lower: Tensor, info: Tensor, source: Tensor) -> bool:
    if routine := _factoring(plan, FactoringKind.CHOLESKY, lower):
        work = lower if lower.is_dense_in(BY_COLUMNS) else plan.empty_in(BY_COLUMNS, lower.sizes, lower.dtype)
        copy(plan, work, source)
        plan.add_counted_routine(routine, [work, info, *_tables(plan, work)], [work, info])
        code = "set_out(row >= column ? x(batch, row, column) : from_real(0), batch, row, column);"
        grid = grid_of(lower, "batch", "row", "column")
        for_each(plan, "lower_half", grid, code, {"x": work}, {"out": lower}, declarations=field(lower.dtype))
    return routine is not None


def factor_in_place(plan: Plan, which: FactoringKind, x: Tensor, info: Tensor, beside: Tensor) -> bool:
    """`x` is column-major. `beside` gets the pivots of LU, or the tau of QR."""
    if routine := _factoring(plan, which, x):
        plan.add_counted_routine(routine, [x, info, beside, *_tables(plan, x, beside)], [x, info, beside])
    return routine is not None
