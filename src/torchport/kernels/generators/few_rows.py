"""Products of a few rows with packed weights, as in decoding. They read each weight once, as it is stored."""

from torchport.kernels.dtypes import BFLOAT16, DTYPES
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer, is_aligned, strided
from torchport.kernels.tensors import VECTOR_BYTES, Tensor, ceiling, power_of_two

MOST_ROWS = 16  # beyond them it pays to unpack the weights for a gemm
_ROWS_AT_ONCE, _THREADS = 8, 256
_TILE, _PARTS = 8, 32  # a group takes tiles of so many columns, and so many threads share a column's depth
_TILES = 2  # of a group. They share each load of the rows
_EACH_TILE = f"TP_UNROLL for (int tile = 0; tile < {_TILES}; tile++)"
_EACH_ROW = "TP_UNROLL for (int row = 0; row < ROWS; row++)"


def _launch(writer: Writer, out: Tensor, x: Tensor, place: str, loop: str, scale: Tensor | None) -> None:
    """`place` declares a thread's `column` in the tile and its `part`. `loop` adds to `sums[row][tile]`."""
    rows, columns = out.sizes
    at_once = min(power_of_two(rows), _ROWS_AT_ONCE)
    writer.operands({"x": x} | ({"scale": scale} if scale else {}), {"out": out})
    writer.sizes(rows=rows, columns=columns, depth=x.sizes[1], x_stride=x.strides[0])
    writer.divisor("passes", ceiling(rows, at_once))
    writer.strides("out", out)
    value = "total"
    if scale:
        writer.strides("scale", scale)
        value = f"total * {scale.dtype.load(strided('scale', 'j'))}"
    width = _TILES * _TILE
    body = f"""#define ROWS {at_once}
#define X(row, k) (x_data + (TP_MIN(first_row + row, rows - 1) * x_stride + (k)))
TP_SHARED float parts[ROWS * {width}][{_PARTS + 1}];
const Index strip = DIVIDE((Index)TP_GROUP, passes), first_row = ((Index)TP_GROUP - strip * passes) * ROWS;
{place}
Index column_of[{_TILES}];
float sums[ROWS][{_TILES}];
{_EACH_TILE} {{
column_of[tile] = TP_MIN(strip * {width} + tile * {_TILE} + column, columns - 1);
{_EACH_ROW} sums[row][tile] = 0;
}}
{loop}
{_EACH_ROW} {_EACH_TILE} parts[row * {width} + tile * {_TILE} + column][part] = sums[row][tile];
TP_BARRIER;
const Index i = first_row + TP_THREAD / {width}, j = strip * {width} + TP_THREAD % {width};
if (TP_THREAD < ROWS * {width} && i < rows && j < columns) {{
float total = 0;
TP_UNROLL for (int other = 0; other < {_PARTS}; other++) total += parts[TP_THREAD][other];
{strided("out", "i", "j")} = {out.dtype.store(f"({value})")};
}}"""
    writer.launch(body, ceiling(rows, at_once) * ceiling(columns, width), cooperates=True)


def times_bytes(plan: Plan, out: Tensor, x: Tensor, weight: Tensor, scale: Tensor | None = None) -> None:
    """out = x @ weight.T * scale, with 8-bit weights. Both factors have contiguous rows."""
    writer, run = Writer(plan, "few_rows_by_bytes", threads=_THREADS), VECTOR_BYTES
    if x.sizes[1] % run or not all(is_aligned(factor, factor.strides[:1], run) for factor in (x, weight)):
        run = 1
    writer.pointer("weight", weight)
    writer.size("weight_stride", weight.strides[0])
    weights, values = writer.vector(weight.dtype, run), writer.vector(x.dtype, run)
    # Some compilers take minutes over a long unrolled body.
    unroll = "TP_UNROLL_BY_4" if out.sizes[0] <= 2 and not weight.dtype.is_float8 else "TP_NO_UNROLL"
    each = f"TP_UNROLL for (int i = 0; i < {run}; i++)"
    loop = f"""{unroll} for (Index k = part * {run}; k < depth; k += {_PARTS * run}) {{
float weights[{_TILES}][{run}];
{_EACH_TILE} {{
const {weights} given = *(TP_GLOBAL {weights}*)(weight_data + (column_of[tile] * weight_stride + k));
{each} weights[tile][i] = {weight.dtype.load("given.at[i]")};
}}
{_EACH_ROW} {{
const {values} values = *(TP_GLOBAL {values}*)X(row, k);
{each} {{
const float value = {x.dtype.load("values.at[i]")};
{_EACH_TILE} sums[row][tile] += value * weights[tile][i];
}}
}}
}}"""
    _launch(
        writer, out, x, f"const int column = TP_THREAD / {_PARTS}, part = TP_THREAD % {_PARTS};", loop, scale
    )


# See Note [Packed int4]. A nibble is made the low digits of a power of two, which is faster than a cast.
NIBBLES = """TP_FUNCTION float level_of(u32 word, int pair, int is_odd) {
const u32 power = (u32)(150 - 4 * pair) << 23, nibble = (is_odd ? word >> 16 : word) & 0xfu << 4 * pair;
return float_from_bits(power | nibble) - (float_from_bits(power) + 8);
}"""


def times_nibbles(plan: Plan, out: Tensor, x: Tensor, packed: Tensor, grids: Tensor, group: int) -> None:
    """out = x @ weight.T, where `packed` and `grids` hold the weight. All are contiguous and aligned."""
    if "Int4" in plan.target.matrix_dtypes and x.dtype is BFLOAT16:
        return _times_nibbles_in_fragments(plan, out, x, packed, grids, group)
    writer, words = Writer(plan, "few_rows_by_nibbles", NIBBLES, threads=_THREADS), packed.sizes[3]
    writer.operands({"packed": packed, "grids": grids}, {})
    writer.size("blocks", packed.sizes[1])
    run, pair = writer.vector(DTYPES["UInt32"], words), writer.vector(x.dtype, 2)
    load = x.dtype.load
    loop = f"""TP_NO_UNROLL for (Index block = TP_THREAD / 32; block < blocks; block += {_THREADS // 32}) {{
{run} runs[{_TILES}];
{pair} grid[{_TILES}];
{_EACH_TILE} runs[tile] = ((TP_GLOBAL {run}*)packed_data)[(column_of[tile] / 8 * blocks + block) * 32 + lane];
TP_UNROLL for (int word = 0; word < {words}; word++) {{
const Index k = (block * {words} + word) * 32;
if (word % {group // 32} == 0)
{_EACH_TILE} grid[tile] = ((TP_GLOBAL {pair}*)grids_data)[k / {group} * columns + column_of[tile]];
TP_UNROLL for (int pair = 0; pair < 4; pair++) {_EACH_TILE} {{
const float scale = {load("grid[tile].at[0]")}, zero = {load("grid[tile].at[1]")};
const float even = level_of(runs[tile].at[word], pair, 0) * scale + zero;
const float odd = level_of(runs[tile].at[word], pair, 1) * scale + zero;
{_EACH_ROW} {{
const {pair} values = *(TP_GLOBAL {pair}*)X(row, k + 8 * pair + 2 * (lane % 4));
sums[row][tile] = sums[row][tile] + {load("values.at[0]")} * even + {load("values.at[1]")} * odd;
}}
}}
}}
}}"""
    place = "const int lane = TP_THREAD % 32, column = lane / 4, part = TP_THREAD / 32 * 4 + lane % 4;"
    _launch(writer, out, x, place, loop, None)


def _times_nibbles_in_fragments(
    plan: Plan, out: Tensor, x: Tensor, packed: Tensor, grids: Tensor, group: int
) -> None:
    """The words of two tiles lie as a matrix unit's 16 x 16 fragment does. Eight rows are its other factor.

    A driver with such fragments has "Int4" among its `matrix_dtypes`, and supplies `fma_of_pairs` for two
    bfloat16 in a word.
    """
    (rows, columns), words, warps = out.sizes, packed.sizes[3], _THREADS // 32
    eights = ceiling(rows, 8)
    declarations = f"#define TP_MATRIX_DTYPE {x.dtype.name}\n#define TP_GROUPS_AT_ONCE 2"
    writer = Writer(plan, "few_rows_by_fragments", declarations, threads=_THREADS)
    writer.operands({"x": x, "packed": packed, "grids": grids}, {"out": out})
    writer.sizes(rows=rows, columns=columns, depth=x.sizes[1], blocks=packed.sizes[1])
    run = writer.vector(DTYPES["UInt32"], words)
    each_eight = f"TP_UNROLL for (int eight = 0; eight < {eights}; eight++)"
    body = f"""TP_SHARED float parts[{warps}][{8 * eights}][17];
const int warp = TP_THREAD / 32, lane = TP_THREAD % 32;
float sums[{eights}][4] = {{{{0}}}};
Index tile_of[2];
{_EACH_TILE} tile_of[tile] = TP_MIN((Index)TP_GROUP * 2 + tile, columns / 8 - 1);
_Pragma("unroll 2")
for (Index block = warp; block < blocks; block += {warps}) {{
{run} runs[2];
u32 scale[2], zero[2];
{_EACH_TILE} runs[tile] = ((TP_GLOBAL {run}*)packed_data)[(tile_of[tile] * blocks + block) * 32 + lane];
TP_UNROLL for (int step = 0; step < {2 * words}; step++) {{
const Index k = (block * {2 * words} + step) * 16;
if (step % {group // 16} == 0) {_EACH_TILE} {{
const u32 grid = ((TP_GLOBAL u32*)grids_data)[k / {group} * columns + tile_of[tile] * 8 + lane / 4];
scale[tile] = (grid & 0xffff) * 0x10001; zero[tile] = (grid >> 16) * 0x10001;
}}
u32 weights[4];
TP_UNROLL for (int i = 0; i < 4; i++) {{
const u32 above_128 = (runs[i % 2].at[step / 2] >> (step % 2 * 8 + i / 2 * 4) & 0x000f000f) | 0x43004300;
const u32 levels = fma_of_pairs(above_128, 0x3f803f80, 0xc308c308);  // times 1, less 136
weights[i] = fma_of_pairs(levels, scale[i % 2], zero[i % 2]);
}}
{each_eight} {{
TP_GLOBAL u32* pairs = (TP_GLOBAL u32*)(x_data + (TP_MIN(8 * eight + lane / 4, rows - 1) * depth + k));
const u32 values[2] = {{pairs[lane % 4], pairs[4 + lane % 4]}};
multiply_fragments(sums[eight], weights, values);
}}
}}
}}
{each_eight} TP_UNROLL for (int i = 0; i < 4; i++)
parts[warp][8 * eight + lane % 4 * 2 + i % 2][i / 2 * 8 + lane / 4] = sums[eight][i];
TP_BARRIER;
const Index row = TP_THREAD / 16, column = (Index)TP_GROUP * 16 + TP_THREAD % 16;
if (row < rows && column < columns) {{
float total = 0;
TP_UNROLL for (int other = 0; other < {warps}; other++) total += parts[other][row][TP_THREAD % 16];
out_data[row * columns + column] = {out.dtype.store("total")};
}}"""
    writer.launch(body, ceiling(columns, 16), cooperates=True)
