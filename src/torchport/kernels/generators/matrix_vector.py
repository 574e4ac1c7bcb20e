"""A matrix times a few vectors. It reads the matrix once, in the order of its memory."""

from typing import NamedTuple

from torchport.kernels.generators.epilogues import Epilogue, Split, split_sum
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer, field, is_aligned, strided
from torchport.kernels.tensors import VECTOR_BYTES, Tensor, ceiling, power_of_two

MOST_VECTORS = 8
_THREADS = 256
_SUM_BYTES = 64  # of a thread, unless the vectors alone need more
_LEAST_STEPS = 8  # of a thread in a part


class _Share(NamedTuple):
    """What a thread loads of the matrix at once, and how many threads share its rows."""

    is_along: bool  # whether neighbouring threads have the same rows
    rows: int
    depth: int
    sharers: int


def _loads_whole(tensor: Tensor, axis: int, width: int) -> bool:
    others = [tensor.strides[other] for other in (0, 3 - axis) if tensor.sizes[other] > 1]
    return tensor.strides[axis] == 1 and not tensor.sizes[axis] % width and is_aligned(tensor, others, width)


def _share(plan: Plan, matrix: Tensor, count: int) -> _Share:
    (batches, rows, depth), dtype = matrix.sizes, matrix.dtype
    is_along = rows == 1 or (depth > 1 and abs(matrix.strides[2]) <= abs(matrix.strides[1]))
    width = VECTOR_BYTES // dtype.size
    if not is_along:
        width = max(min(width, _SUM_BYTES // (count * dtype.unrounded.size)), 1)
    if not _loads_whole(matrix, 2 if is_along else 1, width):
        width = 1
    height, length = (1, width) if is_along else (width, 1)
    runs = batches * (rows // height)
    filling = power_of_two(plan.target.units * plan.target.threads_per_unit // (2 * runs))
    # Some neighbours must read neighbouring elements.
    sharers = (
        min(max(filling, 32), _THREADS) if is_along else min(filling, _THREADS // min(power_of_two(runs), 16))
    )
    return _Share(is_along, height, length, min(sharers, power_of_two(depth // length)))


def times_vectors(plan: Plan, out: Tensor, matrix: Tensor, vectors: Tensor, epilogue: Epilogue) -> None:
    """out[i] = matrix[i] @ vectors[i].T, for any dtype and any strides."""
    batches, rows, depth = matrix.sizes
    count = next(count for count in (1, 2, 4, MOST_VECTORS) if count >= vectors.sizes[1])
    share = _share(plan, matrix, count)
    groups = ceiling(batches * (rows // share.rows), _THREADS // share.sharers)
    least = max(share.sharers * share.depth * _LEAST_STEPS, 128)
    with split_sum(plan, out, epilogue, depth, 4 * plan.target.units // groups, least) as split:
        _launch(plan, split, matrix, vectors, count, share, groups)


def _launch(
    plan: Plan, split: Split, matrix: Tensor, vectors: Tensor, count: int, share: _Share, groups: int
) -> None:
    (batches, rows, _), dtype = matrix.sizes, matrix.dtype
    writer = Writer(plan, "matrix_vector", field(dtype.unrounded), threads=_THREADS)
    writer.operands({"matrix": matrix, "vectors": vectors}, {})
    split.declare(writer, is_general=True)
    writer.strides("matrix", matrix)
    writer.strides("vectors", vectors)
    writer.sizes(batches=batches, count=vectors.sizes[1], sharers=share.sharers)
    writer.size("inner", share.sharers if share.is_along else _THREADS // share.sharers)
    writer.divisor("runs", rows // share.rows)

    def value(tensor: Tensor, bits: str) -> str:
        return f"conjugate({dtype.load(bits)})" if tensor.is_conj else dtype.load(bits)

    block = writer.vector(dtype, share.rows * share.depth)
    vector = "batch", "TP_MIN(j, count - 1)"
    load, element = "", strided("vectors", *vector, "k + d")
    if share.depth > 1 and _loads_whole(vectors, 2, share.depth):
        load, element = (
            f"const {block} run = *(TP_GLOBAL {block}*)&{strided('vectors', *vector, 'k')};",
            "run.at[d]",
        )
    sharer, slot, apart = ("near", "far", "1") if share.is_along else ("far", "near", "inner")
    each_row = f"TP_UNROLL for (int i = 0; i < {share.rows}; i++)"
    each_vector = f"TP_UNROLL for (int j = 0; j < {count}; j++)"
    each, own = f"{each_row} {each_vector}", f"shared[i * {count} + j]"
    result = split.out.dtype.store("FINISHED(sums[i][j], slab, row + i, j)")
    body = f"""TP_SHARED T shared[{share.rows * count}][TP_THREADS];
const Index strip = DIVIDE((Index)TP_GROUP, parts), part = (Index)TP_GROUP - strip * parts;
const int near = TP_THREAD & (inner - 1), far = TP_THREAD / (int)inner;
const Index item = strip * (TP_THREADS / (int)sharers) + {slot}, batch = DIVIDE(item, runs);
const Index row = (item - batch * runs) * {share.rows}, slab = batch * parts + part, end = PART_END(part);
T sums[{share.rows}][{count}];
{each} sums[i][j] = from_real(0);
if (batch < batches) {{
{"TP_UNROLL_BY_4" if count <= 2 else "TP_NO_UNROLL"}
for (Index k = PART_START(part) + {sharer} * {share.depth}; k < end; k += sharers * {share.depth}) {{
const {block} given = *(TP_GLOBAL {block}*)&{strided("matrix", "batch", "row", "k")};
{each_vector} {{
{load}
TP_UNROLL for (int d = 0; d < {share.depth}; d++) {each_row}
sums[i][j] = plus_product(sums[i][j], {value(matrix, "given.at[i + d]")}, {value(vectors, element)});
}}
}}
}}
TP_NO_UNROLL for (int kept = sharers / 2; kept; kept /= 2) {{
if ({sharer} >= kept && {sharer} < 2 * kept) {each} {own}[TP_THREAD] = sums[i][j];
TP_BARRIER;
if ({sharer} < kept) {each} sums[i][j] = plus(sums[i][j], {own}[TP_THREAD + kept * {apart}]);
}}
if (batch < batches && !{sharer}) {each} if (j < count)
{strided("out", "slab", "row + i", "j")} = {result};"""
    writer.launch(body, groups * split.parts, cooperates=True)
