"""`nonzero` before and after the wait for its count. composites/selection.py calls these."""

from torchport.kernels.dtypes import BOOL, LONG, cast
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.generators.scan import scan
from torchport.kernels.operators.copies import merged
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.tensors import Tensor


@serves("torchport::rank_nonzero", schema="(Tensor x) -> Tensor")
def ranks(plan: Plan, x: Tensor) -> Tensor:
    """For each element in turn, how many up to it are not zero."""
    out, line = plan.empty([x.numel], LONG), (1, x.numel, 1)
    flat = merged(plan, x, 0, x.rank).split(0, *line)
    scan(plan, "a + b", "0", flat, cast("seen", x.dtype, BOOL), out.view(*line), LONG)
    return out


@serves("torchport::place_nonzero", schema="(Tensor ranks, int[] sizes, int count) -> Tensor")
def places(plan: Plan, ranks: Tensor, sizes: list[int], count: int) -> Tensor:
    """The result has the strides that it has on a GPU."""
    out = plan.empty_in((0, 1), (count, len(sizes)), LONG)
    names = [f"c{axis}" for axis in range(len(sizes))]
    code = "const i64 before = item ? ranks(item - 1) : 0;\nif (ranks(item) == before) return;\n"
    code += "".join(f"set_out({name}, before, {axis});" for axis, name in enumerate(names))
    if count:
        grid = dict(zip(reversed(names), reversed(sizes), strict=True))
        for_each(plan, "place_nonzero", grid, code, {"ranks": ranks}, {"out": out})
    return out
