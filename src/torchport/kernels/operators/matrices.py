"""Stacks of matrices, as the solvers' planners see their operands."""

from torchport.kernels.declines import require
from torchport.kernels.dtypes import DType
from torchport.kernels.generators.coordinates import for_each, grid_of
from torchport.kernels.operators.copies import copy, merged
from torchport.kernels.plan import Plan
from torchport.kernels.source import field
from torchport.kernels.tensors import Shape, Tensor, preserved_strides

AXES = ("batch", "row", "column")


def check_matrices(x: Tensor) -> None:
    require(x.rank >= 2, "the input has fewer than two dimensions")
    require(x.dtype.is_inexact and not x.dtype.codec, "the input is integral or of low precision")


def check_square(x: Tensor) -> None:
    check_matrices(x)
    require(x.sizes[-1] == x.sizes[-2], "the matrix is not square")


def empty_matrices(plan: Plan, sizes: Shape, dtype: DType, by_columns: bool = True) -> Tensor:
    order = list(reversed(range(len(sizes))))
    if by_columns:
        order[:2] = order[1::-1]
    return plan.empty_in(order, sizes, dtype)


def stack(plan: Plan, x: Tensor, batch: Shape | None = None, rank: int = 2) -> Tensor:
    """With one axis before the last `rank`, and no lazy bits. A tensor that the plan made stays a view."""
    if x.is_conj or x.is_neg:
        x = copy(plan, plan.empty(x.sizes, x.dtype, preserved_strides(x)), x)
    if batch is not None:
        x = x.expand((*batch, *x.sizes[x.rank - rank :]))
    x = merged(plan, x, 0, x.rank - rank)
    return x.restrided(x.sizes, (0, *x.strides[1:])) if x.sizes[0] == 1 else x


def each_element(plan: Plan, name: str, value: str, out: Tensor, **inputs: Tensor) -> None:
    code = f"set_out({value}, batch, row, column);"
    for_each(plan, name, grid_of(out, *AXES), code, inputs, {"out": out}, declarations=field(out.dtype))
