"""What the ways of computing attention share."""

from torchport.kernels.dtypes import FLOAT
from torchport.kernels.generators.folds import sums
from torchport.kernels.generators.reduction import reduce
from torchport.kernels.operators.copies import copy
from torchport.kernels.plan import Plan
from torchport.kernels.tensors import Tensor

BY_POSITION = (3, 1, 2, 0)  # the order in memory that models want back


def add_up_heads(plan: Plan, result: Tensor, by_head: Tensor) -> None:
    """The gradient of a key or a value, from that of each head that shares it. A fifth axis has parts."""
    parts = by_head if by_head.rank == 5 else by_head.unsqueeze(4)
    grouped = parts.split(1, result.sizes[1], by_head.sizes[1] // result.sizes[1])
    if grouped.numel == result.numel:
        copy(plan, result, parts.without(4))
    else:
        outputs = {"out": result.unsqueeze(2).unsqueeze(5)}
        reduce(plan, "sum", sums(FLOAT, total="x"), {"x": grouped}, [2, 5], "out = a.total;", outputs)
