"""Blocked Cholesky, LU and triangular solves, on stacks of matrices with one batch axis.

Where no library takes the call, each halves its columns until a kernel takes them. Nearly all
arithmetic is then in a few large gemms.
"""

from torchport.kernels.dtypes import INT
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.generators.solvers import Substitution, cholesky_panel, edge_for, lu_panel
from torchport.kernels.operators import solver_library
from torchport.kernels.operators.copies import copy, fill
from torchport.kernels.operators.matmul import subtract_product
from torchport.kernels.plan import Plan
from torchport.kernels.problems import FactoringKind
from torchport.kernels.tensors import Tensor, ceiling

_PANELS_IN_A_TILE = 4  # LU's panels are narrow, as one group has to search all their rows


def conjugated(x: Tensor) -> Tensor:
    return x._replace(is_conj=not x.is_conj) if x.dtype.kind == "complex" else x


def _repays_a_library(plan: Plan, x: Tensor) -> bool:
    (batches, rows, _), tuning = x.sizes, plan.tuning
    return rows >= tuning.solver_library_rows and (batches == 1 or tuning.solver_library_batches)


def _block(x: Tensor, rows: range, columns: range) -> Tensor:
    return x.narrow(1, rows.start, len(rows)).narrow(2, columns.start, len(columns))


def _halves(span: range, unit: int) -> tuple[range, range]:
    middle = ceiling(len(span), 2 * unit) * unit
    return span[:middle], span[middle:]


def solve_in_place(plan: Plan, x: Tensor, triangle: Tensor, is_upper: bool, is_unit: bool = False) -> None:
    """x = inverse(triangle) @ x. The other half of `triangle` may hold anything."""
    if not x.numel:
        return
    if _repays_a_library(plan, x) and solver_library.solve_in_place(plan, x, triangle, is_upper, is_unit):
        return
    substitution, columns = Substitution(plan, x), range(x.sizes[2])

    def solve(rows: range) -> None:
        if len(rows) <= substitution.span:
            return substitution.launch(
                _block(x, rows, columns), _block(triangle, rows, rows), is_upper, is_unit
            )
        early, late = _halves(rows, substitution.span)[:: -1 if is_upper else 1]
        solve(early)
        subtract_product(
            plan, _block(x, late, columns), _block(triangle, late, early), _block(x, early, columns)
        )
        solve(late)

    solve(range(x.sizes[1]))


def cholesky(plan: Plan, lower: Tensor, info: Tensor, source: Tensor) -> None:
    """Of the lower half of `source`."""
    if not lower.numel:
        fill(plan, info, 0)
        return
    if _repays_a_library(plan, lower) and solver_library.cholesky(plan, lower, info, source):
        return
    size = lower.sizes[1]
    edge = edge_for(plan, lower.dtype, size)
    if size > edge:
        source = copy(plan, plan.empty_in((1, 2, 0), source.sizes, source.dtype), source)

    def factor(columns: range) -> None:
        if len(columns) <= edge:
            return cholesky_panel(plan, lower, info, source, columns.start, edge)
        early, late = _halves(columns, edge)
        below = range(late.start, size)
        factor(early)
        beside = conjugated(_block(lower, late, early)).transposed
        subtract_product(plan, _block(source, below, late), _block(lower, below, early), beside)
        factor(late)

    factor(range(size))


def lu_in_place(plan: Plan, lu: Tensor, pivots: Tensor, info: Tensor, seeks_pivots: bool) -> None:
    if not lu.numel:
        fill(plan, info, 0)
        return
    may_ask = seeks_pivots and _repays_a_library(plan, lu)
    if may_ask and solver_library.factor_in_place(plan, FactoringKind.LU, lu, info, pivots):
        return
    _, height, length = lu.sizes
    edge = edge_for(plan, lu.dtype, max(height, length))
    if max(height, length) <= edge:
        return lu_panel(plan, lu, pivots, info, 0, edge, seeks_pivots)
    width = edge // _PANELS_IN_A_TILE

    def solve_rows(done: range, columns: range) -> None:
        solve_in_place(plan, _block(lu, done, columns), _block(lu, done, done), is_upper=False, is_unit=True)

    def factor(columns: range) -> None:
        if len(columns) <= width:
            lu_panel(plan, lu.narrow(2, 0, columns.stop), pivots, info, columns.start, width, seeks_pivots)
            if seeks_pivots:
                _exchange_beside(plan, lu, pivots, columns)
            return
        early, late = _halves(columns, width)
        below = range(late.start, height)
        factor(early)
        solve_rows(early, late)
        subtract_product(plan, _block(lu, below, late), _block(lu, below, early), _block(lu, early, late))
        factor(late)

    diagonal = range(min(height, length))
    factor(diagonal)
    solve_rows(diagonal, range(diagonal.stop, length))


def _exchange_beside(plan: Plan, lu: Tensor, pivots: Tensor, panel: range) -> None:
    """Repeats a panel's exchanges of rows in all other columns."""
    code = f"""const Index column = other < first ? other : other + (end - first);
for (Index k = first; k < end; k++) {{
const Index row = pivots(batch, k) - 1;
const {lu.dtype.value} rising = lu(batch, row, column);
set_lu(lu(batch, k, column), batch, row, column);
set_lu(rising, batch, k, column);
}}"""
    grid = {"other": lu.sizes[2] - len(panel), "batch": lu.sizes[0]}
    sizes = {"first": panel.start, "end": panel.stop}
    for_each(plan, "exchange_rows", grid, code, {"pivots": pivots}, {"lu": lu}, sizes)


def row_order(plan: Plan, pivots: Tensor, rows: int, are_trusted: bool) -> Tensor:
    """For each row of L @ U, the row of the matrix that it equals. Each is traced back on its own."""
    order = plan.empty((pivots.sizes[0], rows), INT)
    check = "if (other < 0 || other >= row_extent) { REPORT_FAULT(BAD_INDEX, other, row_extent); continue; }"
    code = f"""Index place = row;
TP_UNROLL_BY_4 for (Index k = count - 1; k >= 0; k--) {{
const i64 other = (i64)pivots(batch, k) - 1;
{"" if are_trusted else check}
place = place == k ? (Index)other : place == other ? k : place;
}}
set_order((i32)place, batch, row);"""
    grid = {"row": rows, "batch": pivots.sizes[0]}
    for_each(plan, "row_order", grid, code, {"pivots": pivots}, {"order": order}, {"count": pivots.sizes[1]})
    return order
