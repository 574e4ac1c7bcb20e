"""Products whose weights are int8 or int4, and whose activations are real.

Note [Packed int4]
The layout is that of PyTorch on NVIDIA's cards, on every driver, so that checkpoints carry over. It is
int32 of [column / 8][block][32 lanes][words], where each word of a block covers 32 of the depth. Lane
4 * (column % 8) + i has the depths 8 * pair + 2 * i in the nibbles `pair` = 0 to 3, and the odd depths after
them in the nibbles 4 to 7. A weight is (nibble - 8) * scale + zero, with a grid of those two for each group.
"""

from torchport.kernels.declines import require
from torchport.kernels.dtypes import BFLOAT16, BYTE, DTYPES, FLOAT, HALF, INT
from torchport.kernels.generators import few_rows
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.generators.elementwise import elementwise
from torchport.kernels.operators.copies import dense, zeros
from torchport.kernels.operators.matmul import matmul
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.source import Writer
from torchport.kernels.tensors import Tensor, ceiling

GROUPS, INNER_TILES = (32, 64, 128, 256), (2, 4, 8)


@serves("_weight_int8pack_mm", routines=("gemm",))
def int8_product(plan: Plan, x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    require(x.rank == weight.rank == 2 and x.sizes[1] == weight.sizes[1], "the factors' shapes do not match")
    require(scale.sizes == weight.sizes[:1], "there is not one scale for each row of the weight")
    require(
        {x.dtype, scale.dtype} <= {HALF, BFLOAT16, FLOAT} and weight.dtype is DTYPES["Char"],
        "the weight is not int8, or the input or the scales are not of a real dtype of at most 32 bits",
    )
    sizes = x.sizes[0], weight.sizes[0]
    if not x.numel or not weight.numel:
        return zeros(plan, sizes, x.dtype)
    out = plan.empty(sizes, x.dtype)
    if sizes[0] <= few_rows.MOST_ROWS:
        few_rows.times_bytes(plan, out, dense(plan, x), dense(plan, weight), scale)
        return out
    sums, unpacked = plan.empty(sizes, FLOAT), dense(plan, weight, dtype=x.dtype)
    matmul(plan, sums.unsqueeze(0), x.unsqueeze(0), unpacked.transposed.unsqueeze(0))
    elementwise(plan, "scale", "out = a * scale;", {"a": sums, "scale": scale}, {"out": out})
    return out


@serves("_convert_weight_to_int4pack")
def pack_int4(plan: Plan, weight: Tensor, inner_tiles: int) -> Tensor:
    """Each byte of `weight` holds two depths, the even one in its high half."""
    require(
        weight.rank == 2 and weight.dtype is BYTE and weight.is_contiguous,
        "the weight is not a contiguous matrix of uint8",
    )
    require(inner_tiles in INNER_TILES, "the number of inner tiles is not 2, 4 or 8")
    (columns, pairs), words = weight.sizes, inner_tiles // 2
    require(not pairs % (16 * words), "the depth is not a whole number of blocks")
    out = plan.empty((ceiling(columns, 8), pairs // (16 * words), 32, words), INT)
    code = """const Index column = tile * 8 + lane / 4, first = (block * word_extent + word) * 16 + lane % 4;
u32 bits = 0;
for (int pair = 0; pair < 4 && column < columns; pair++) {
const u32 both = weight(column, first + 4 * pair);
bits |= (both >> 4 | (both & 0xf) << 16) << 4 * pair;
}
set_out((i32)bits, tile, block, lane, word);"""
    grid = dict(zip(("word", "lane", "block", "tile"), reversed(out.sizes), strict=True))
    for_each(plan, "pack_int4", grid, code, {"weight": weight}, {"out": out}, {"columns": columns})
    return out


def _unpacked(plan: Plan, packed: Tensor, grids: Tensor, group: int) -> Tensor:
    """Each thread writes eight neighbours, which lie in four lanes."""
    tiles, blocks, _, words = packed.sizes
    out = plan.empty((8 * tiles, 32 * blocks * words), grids.dtype)
    writer = Writer(plan, "unpack_int4", few_rows.NIBBLES)
    writer.operands({"packed": packed, "grids": grids}, {"out": out})
    writer.sizes(blocks=blocks, columns=8 * tiles)
    writer.divisor("runs", out.sizes[1] // 8)
    run, load = writer.vector(out.dtype, 8), grids.dtype.load
    value = f"(level_of(words[i / 2 * {words}] >> k % 32 / 8 * 4, 0, i % 2) * scale + zero)"
    body = f"""const Index column = DIVIDE(item, runs), k = (item - column * runs) * 8;
const Index lane = (column / 8 * blocks + k / {32 * words}) * 32 + column % 8 * 4;
TP_GLOBAL u32* words = (TP_GLOBAL u32*)packed_data + (lane * {words} + k / 32 % {words});
const Index grid = (k / {group} * columns + column) * 2;
const float scale = {load("grids_data[grid]")}, zero = {load("grids_data[grid + 1]")};
{run} values;
TP_UNROLL for (int i = 0; i < 8; i++) values.at[i] = {out.dtype.store(value)};
((TP_GLOBAL {run}*)out_data)[item] = values;"""
    writer.launch_each(body, out.numel // 8)
    return out


@serves("_weight_int4pack_mm", routines=("gemm",))
def int4_product(plan: Plan, x: Tensor, packed: Tensor, group: int, grids: Tensor) -> Tensor:
    require(x.dtype is grids.dtype is BFLOAT16, "the input or the scales are not bfloat16")
    require(x.rank == 2 and x.is_contiguous, "the input is not a contiguous matrix")
    rows, depth = x.sizes
    require(
        packed.dtype is INT
        and packed.is_contiguous
        and packed.rank == 4
        and 2 * packed.sizes[3] in INNER_TILES
        and (packed.sizes[2], 32 * packed.sizes[1] * packed.sizes[3]) == (32, depth),
        "the weight is not packed for the input's depth",
    )
    columns = 8 * packed.sizes[0]
    require(group in GROUPS and depth and not depth % group, "the size of a group does not suit the depth")
    require(grids.sizes == (depth // group, columns, 2), "there is not one scale and zero for each group")
    out = plan.empty((rows, columns), x.dtype)
    if not out.numel:
        return out
    packed, grids = dense(plan, packed), dense(plan, grids)
    if rows <= few_rows.MOST_ROWS:
        few_rows.times_nibbles(plan, out, dense(plan, x), packed, grids, group)
    else:
        weight = _unpacked(plan, packed, grids, group)
        matmul(plan, out.unsqueeze(0), x.unsqueeze(0), weight.transposed.unsqueeze(0))
    return out
