"""A batched matmul for any dtype and any strides, in small tiles."""

from torchport.kernels.generators.epilogues import Epilogue, Split, split_sum
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer, field, strided
from torchport.kernels.tensors import Tensor, ceiling

_EDGE, _DEPTH, _OWN = 64, 16, 4  # a group's tile, its step along the sum, and a thread's share of each edge
_LEAST_DEPTH = 256  # of a part


def general_matmul(plan: Plan, out: Tensor, left: Tensor, right: Tensor, epilogue: Epilogue) -> None:
    """out[i] = left[i] @ right[i].T, in the precision of the arithmetic."""
    batches, rows, columns = out.sizes
    groups = batches * ceiling(rows, _EDGE) * ceiling(columns, _EDGE)
    with split_sum(
        plan, out, epilogue, left.sizes[2], 2 * plan.target.units // groups, _LEAST_DEPTH
    ) as split:
        _launch(plan, split, left, right)


def _launch(plan: Plan, split: Split, left: Tensor, right: Tensor) -> None:
    slabs, rows, columns = split.out.sizes
    across = _EDGE // _OWN
    step = _DEPTH // 2 if left.dtype.size > 8 else _DEPTH  # so both tiles fit in 32 KB
    writer = Writer(plan, "matmul", field(left.dtype.unrounded), threads=across * across)
    writer.operands({"left": left, "right": right}, {})
    split.declare(writer, is_general=True)
    writer.sizes(rows=rows, columns=columns)
    writer.strides("left", left)
    writer.strides("right", right)
    writer.divisor("tiles_across", ceiling(columns, _EDGE))
    writer.divisor("tiles_down", ceiling(rows, _EDGE))

    def stage(name: str, tensor: Tensor, first: str, limit: str) -> str:
        element = tensor.dtype.load(strided(name, "batch", f"{first} + i", "reached + k"))
        if tensor.is_conj:
            element = f"conjugate({element})"
        return f"""for (int cell = TP_THREAD; cell < {_EDGE * step}; cell += TP_THREADS) {{
const int along_k = {name}_stride2 == 1;
const int i = along_k ? cell / {step} : cell % {_EDGE}, k = along_k ? cell % {step} : cell / {_EDGE};
{name}_tile[k][i] = {first} + i < {limit} && reached + k < end ? {element} : from_real(0);
}}"""

    each = f"TP_UNROLL for (int i = 0; i < {_OWN}; i++) TP_UNROLL for (int j = 0; j < {_OWN}; j++)"
    result = split.out.dtype.store("FINISHED(sums[i][j], slab, row, column)")
    body = f"""TP_SHARED T left_tile[{step}][{_EDGE + 1}];
TP_SHARED T right_tile[{step}][{_EDGE + 1}];
const Index strip = DIVIDE((Index)TP_GROUP, tiles_across), slab = DIVIDE(strip, tiles_down);
const Index batch = DIVIDE(slab, parts), part = slab - batch * parts, end = PART_END(part);
const Index first_column = ((Index)TP_GROUP - strip * tiles_across) * {_EDGE};
const Index first_row = (strip - slab * tiles_down) * {_EDGE};
const int x = TP_THREAD % {across}, y = TP_THREAD / {across};
T sums[{_OWN}][{_OWN}];
{each} sums[i][j] = from_real(0);
for (Index reached = PART_START(part); reached < end; reached += {step}) {{
{stage("left", left, "first_row", "rows")}
{stage("right", right, "first_column", "columns")}
TP_BARRIER;
for (int k = 0; k < {step}; k++) {each}
sums[i][j] = plus_product(sums[i][j], left_tile[k][y + i * {across}], right_tile[k][x + j * {across}]);
TP_BARRIER;
}}
{each} {{
const Index row = first_row + y + i * {across}, column = first_column + x + j * {across};
if (row < rows && column < columns) {strided("out", "slab", "row", "column")} = {result};
}}"""
    writer.launch(body, slabs * ceiling(rows, _EDGE) * ceiling(columns, _EDGE), cooperates=True)
