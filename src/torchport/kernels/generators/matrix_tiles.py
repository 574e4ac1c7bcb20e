"""Batches of products on a card's matrix units, whose rows or depth may be cut at offsets on the device."""

from typing import Literal, NamedTuple

from torchport.kernels.dtypes import FLOAT, INT
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer, is_aligned, strided
from torchport.kernels.target import source_file
from torchport.kernels.tensors import VECTOR_BYTES, Tensor, ceiling

_EDGE = _LINE_BYTES = 128  # see Note [Matrix tiles]
_THREADS, _SUMS = 256, 64
_BAND = 8  # so many rows of tiles go together, and share their factors in the cache


class Cut(NamedTuple):
    """Each product of the batch has one range of the axis, which ends at its offset."""

    axis: Literal["rows", "depth"]
    offsets: Tensor


def unit_axis(factor: Tensor) -> int | None:
    """The one of its last two axes along which vectors can be loaded, as -1 or -2."""
    for axis, other in ((-1, -2), (-2, -1)):
        strides = [*factor.strides[:-2], factor.strides[other]]
        if factor.strides[axis] == 1 and is_aligned(factor, strides, VECTOR_BYTES // factor.dtype.size):
            return axis
    return None


def _table(plan: Plan, cut: Cut, extent: int, unit: int) -> Tensor:
    """A row for each range, or for each row of tiles: its product, `first`, `low` and `high`.

    Tiles start at multiples of `unit`. The rows after the last offset belong to the product -1.
    """
    count, edge = cut.offsets.numel, _EDGE if cut.axis == "rows" else 0
    slots = min(extent, (extent + (count + 1) * (edge + unit - 2)) // edge) if edge else count
    table = plan.empty((slots, 4), INT)
    code = """Index low = 0, left = slot, product = -1, found_first = 0, found_low = 0, found_high = 0;
int is_wrong = 0;
TP_UNROLL_BY_4 for (Index i = 0; i <= count; i++) {
const Index given = i < count ? offsets(i) : extent, high = TP_MIN(TP_MAX(given, low), extent);
is_wrong |= given != high;
const Index first = low & -unit, taken = !edge ? 1 : high > low ? (high - first + 127) / 128 : 0;
if (left >= 0 && left < taken) {
product = i < count ? i : -1; found_first = first + left * edge; found_low = low; found_high = high;
}
left -= taken; low = high;
}
if (is_wrong && slot == 0) { REPORT_FAULT(FAILED_ASSERTION, 0, 0) }
set_table(product, slot, 0); set_table(found_first, slot, 1);
set_table(found_low, slot, 2); set_table(found_high, slot, 3);"""
    sizes = {"count": count, "extent": extent, "unit": unit, "edge": edge}
    for_each(plan, "ranges", {"slot": slots}, code, {"offsets": cut.offsets}, {"table": table}, sizes)
    return table


def _declarations(plan: Plan, left: Tensor, right: Tensor) -> str:
    dtype = left.dtype
    return f"""{f"#define TP_MATRIX_DTYPE {dtype.name}" if dtype.name in plan.target.matrix_dtypes else ""}
typedef {dtype.stored} Stored;
typedef {(FLOAT if dtype.kind == "real" else INT).value} Sum;
#define LOAD(bits) {dtype.load("(bits)")}
#define LINE {_LINE_BYTES // dtype.size}
#define LEFT_ALONG {int(unit_axis(left) == -1)}
#define RIGHT_ALONG {int(unit_axis(right) == -1)}
{source_file("generators/matrix_tiles.inc")}"""


def _stores(writer: Writer, out: Tensor, is_scaled: bool) -> str:
    """Results of 16 bits pass through the tiles' memory, so that whole vectors are stored."""
    stored, value = out.dtype.stored, "sums[i]"
    if is_scaled:
        by_row = strided("row_scale", "product", "TP_MIN(row, all_rows - 1)")
        by_column = strided("column_scale", "product", "TP_MIN(column, all_columns - 1)")
        value = f"(steps ? sums[i] * {by_row} * {by_column} : 0)"
    each = f"""TP_UNROLL for (int i = 0; i < {_SUMS}; i++) {{
const Index row = rows.first + TP_SUM_ROW(i), column = columns.first + TP_SUM_COLUMN(i);"""
    is_inside = "row >= rows.low && row < rows.high && column < all_columns"
    place = strided("out", "product", "row", "column")
    if out.dtype.size != 2 or unit_axis(out) != -1:
        return f"{each}\nif ({is_inside}) {place} = {out.dtype.store(value)};\n}}"
    pair, run = writer.vector(out.dtype, 2), writer.vector(out.dtype, 8)
    return f"""#define RESULT(row, column) \\
  ((TP_LOCAL {stored}*)tiles_in + (row) * {_EDGE} + ((column) ^ (row) % 8 * 8))
TP_BARRIER;
{pair} both;
{each}
both.at[i % 2] = {out.dtype.store(value)};
if (i % 2) *(TP_LOCAL {pair}*)RESULT(TP_SUM_ROW(i), TP_SUM_COLUMN(i - 1)) = both;
}}
TP_BARRIER;
TP_UNROLL for (int round = 0; round < {_SUMS // 8}; round++) {{
const int in_row = round * 16 + TP_THREAD / 16, in_column = TP_THREAD % 16 * 8;
const Index row = rows.first + in_row, column = columns.first + in_column;
if (!({is_inside})) continue;
TP_GLOBAL {stored}* to = &{place};
if (column + 8 <= all_columns) *(TP_GLOBAL {run}*)to = *(TP_LOCAL {run}*)RESULT(in_row, in_column);
else TP_NO_UNROLL for (int i = 0; column + i < all_columns; i++) to[i] = RESULT(in_row, in_column)[i];
}}"""


def multiply_in_tiles(
    plan: Plan,
    out: Tensor,
    left: Tensor,
    right: Tensor,
    cut: Cut | None = None,
    scales: tuple[Tensor, Tensor] | None = None,
    fast_sums: bool = True,
) -> None:
    """out[i] = left[i] @ right[i].T, times `scales` by row and by column. `out` is not empty.

    Both factors have one dtype and a `unit_axis`. What the products share has a first stride of 0. Matrix
    units keep few digits in the sums of 8-bit floats: without `fast_sums`, each tile's are added apart.
    """
    (batches, rows, columns), depth = out.sizes, left.sizes[2]
    axes = [unit_axis(left), unit_axis(right)]
    assert all(axes) and left.dtype is right.dtype
    adds_apart = not fast_sums and left.dtype.name in plan.target.matrix_dtypes
    writer = Writer(plan, "matrix_tiles", _declarations(plan, left, right), threads=_THREADS)
    writer.declare(f"#define SETS_OF_SUMS {1 + adds_apart}")
    inputs = {"left": left, "right": right}
    if scales:
        inputs |= {"row_scale": scales[0], "column_scale": scales[1]}
    writer.operands(inputs, {"out": out})
    for name, tensor in {**inputs, "out": out}.items():
        writer.strides(name, tensor)
    down, across, look_up = ceiling(rows, _EDGE), ceiling(columns, _EDGE), ""
    if cut:
        runs_along_cut = axes[0] == -2 if cut.axis == "rows" else -1 in axes
        unit = VECTOR_BYTES // left.dtype.size if runs_along_cut else 1
        table = _table(plan, cut, rows if cut.axis == "rows" else depth, unit)
        writer.pointer("table", table)
        span, slot = ("rows", "down") if cut.axis == "rows" else ("depth", "product")
        look_up = f"""TP_GLOBAL i32* range = table_data + 4 * {slot};
product = range[0]; {span}.first = range[1]; {span}.low = range[2]; {span}.high = range[3];"""
        if cut.axis == "rows":
            batches, down = 1, table.sizes[0]
            look_up += "\nif (rows.low == rows.high) return;\nif (product < 0) product = depth.high = 0;"
    writer.sizes(all_rows=rows, all_columns=columns, all_depth=depth, tiles_down=down)
    writer.divisor("tiles", down * across)
    writer.divisor("band_tiles", _BAND * across)

    def stage(step: str) -> str:
        left_stride, right_stride = (1 if axis == -1 else 2 for axis in axes)
        return f"""if ({step} < steps) {{
Span part = depth; part.first += ({step}) * LINE;
TP_LOCAL Stored* to = tiles_in + ({step}) % TP_STAGES * 2 * TILE;
stage_tile(to, left_data + product * left_stride0, left_stride{left_stride}, LEFT_ALONG, rows, part);
stage_tile(to + TILE, right_data + product * right_stride0, right_stride{right_stride}, RIGHT_ALONG,
           columns, part);
}}
TP_END_COPIES;"""

    each = f"TP_UNROLL for (int i = 0; i < {_SUMS}; i++)"
    sums = "fresh" if adds_apart else "sums"
    body = f"""#define TILE ({_EDGE} * LINE)
TP_SHARED Stored tiles_in[TP_STAGES * 2 * TILE] __attribute__((aligned(1024)));
Index product = DIVIDE((Index)TP_GROUP, tiles);
const Index tile = (Index)TP_GROUP - product * tiles, band = DIVIDE(tile, band_tiles);
const Index in_band = tile - band * band_tiles, height = TP_MIN({_BAND}, tiles_down - band * {_BAND});
const Index down = band * {_BAND} + in_band % height;
Span rows = {{down * {_EDGE}, 0, all_rows}}, columns = {{in_band / height * {_EDGE}, 0, all_columns}};
Span depth = {{0, 0, all_depth}};
{look_up}
const Index steps = depth.high > depth.low ? (depth.high - depth.first + LINE - 1) / LINE : 0;
Sum sums[{_SUMS}];
{each} sums[i] = 0;
TP_NO_UNROLL for (int early = 0; early < TP_STAGES - 1; early++) {{ {stage("early")} }}
TP_NO_UNROLL for (Index step = 0; step < steps; step++) {{
if (TP_STAGES == 1) {{ TP_BARRIER; {stage("step")} }}
TP_AWAIT_COPIES(TP_MAX(TP_STAGES - 2, 0));
TP_BARRIER;
TP_LOCAL Stored* ready = tiles_in + step % TP_STAGES * 2 * TILE;
{f"Sum fresh[{_SUMS}]; {each} fresh[i] = 0;" if adds_apart else ""}
TP_MULTIPLY_TILES({sums}, ready, ready + TILE);
if (TP_STAGES > 1) {{ {stage("step + TP_STAGES - 1")} }}
TP_AWAIT_SUMS({sums});
{f"{each} sums[i] += fresh[i];" if adds_apart else ""}
}}
{_stores(writer, out, bool(scales))}"""
    writer.launch(body, batches * down * across, cooperates=True)
