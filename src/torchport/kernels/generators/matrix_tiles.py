"""Batches of products in large tiles, on a card's matrix units if it has them. See Note [Matrix tiles]."""

from contextlib import AbstractContextManager
from typing import Literal, NamedTuple

from torchport.kernels.dtypes import FLOAT, INT, DType
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.generators.epilogues import Epilogue, Split, split_sum, sum_dtype
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer, is_aligned, strided
from torchport.kernels.target import source_file
from torchport.kernels.tensors import VECTOR_BYTES, Tensor, ceiling

_EDGE = _LINE_BYTES = 128
_THREADS, _SUMS = 256, 64
_BAND = 8  # so many rows of tiles go together, and share their factors in the cache


class Cut(NamedTuple):
    """Each product of the batch has one range of the axis, which ends at its offset."""

    axis: Literal["rows", "depth"]
    offsets: Tensor


def unit_axis(factor: Tensor) -> int | None:
    """The one of its last two axes along which vectors can be loaded, as -1 or -2."""
    for axis, other in ((-1, -2), (-2, -1)):
        outer = zip(factor.sizes[:-2], factor.strides, strict=False)
        strides = [*(stride for size, stride in outer if size > 1), factor.strides[other]]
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


def unit_dtype(plan: Plan, dtype: DType, allows_tf32: bool) -> str:
    """Its name among `matrix_dtypes`, where it is one of them."""
    is_tf32 = dtype is FLOAT and allows_tf32 and "TF32" in plan.target.matrix_dtypes
    return "TF32" if is_tf32 else dtype.name


def tile_writer(
    plan: Plan, name: str, dtype: DType, along: tuple[bool, bool], allows_tf32: bool, sets_of_sums: int = 1
) -> Writer:
    """For `launch_tiles`. `along` says of each factor whether it runs along the depth."""
    declarations = f"""#define TP_MATRIX_DTYPE {unit_dtype(plan, dtype, allows_tf32)}
typedef {dtype.stored} Stored;
typedef {dtype.bits.stored} Bits;
typedef {sum_dtype(dtype).value} Sum;
#define LOAD(bits) {dtype.load("(bits)")}
#define LINE {_LINE_BYTES // dtype.size}
#define LEFT_ALONG {int(along[0])}
#define RIGHT_ALONG {int(along[1])}
#define SETS_OF_SUMS {sets_of_sums}
{source_file("generators/matrix_tiles.inc")}
#if !defined(TP_MULTIPLY_TILES) && defined(TP_UNIT_LANES)
{source_file("generators/fragments.inc")}
#elif !defined(TP_MULTIPLY_TILES)
{source_file("generators/plain_tiles.inc")}
#endif"""
    return Writer(plan, name, declarations, threads=_THREADS)


def split_tiles(
    plan: Plan, out: Tensor, epilogue: Epilogue, dtype: DType, depth: int
) -> AbstractContextManager[Split]:
    batches, rows, columns = out.sizes
    groups, units = batches * ceiling(rows, _EDGE) * ceiling(columns, _EDGE), plan.target.units
    least = plan.tuning.steps_of_a_part * _LINE_BYTES // dtype.size
    parts = 2 * units // groups  # two groups fit a unit
    if (
        parts == 1 and 3 * groups <= 4 * units and depth >= 16 * least
    ):  # or a few units would work twice as long
        parts = 3
    return split_sum(plan, out, epilogue, depth, parts, least)


def _stores(writer: Writer, out: Tensor, value: str) -> str:
    """Results of 16 bits pass through the tiles' memory, so that neighbouring threads store neighbours."""
    stored, value = out.dtype.stored, out.dtype.store(value)
    each = f"""TP_UNROLL for (int i = 0; i < {_SUMS}; i++) {{
const Index row = rows.first + TP_SUM_ROW(i), column = columns.first + TP_SUM_COLUMN(i);
const Index near_row = TP_MIN(row, all_rows - 1), near_column = TP_MIN(column, all_columns - 1);"""
    is_inside = "row >= rows.low && row < rows.high && column < all_columns"
    place = strided("out", "slab", "row", "column")
    if out.dtype.size != 2 or out.strides[2] != 1:
        return f"{each}\nif ({is_inside}) {place} = {value};\n}}"
    width = 8 if unit_axis(out) == -1 else 1
    pair, run, in_line = writer.vector(out.dtype, 2), writer.vector(out.dtype, width), _EDGE // width
    return f"""#define RESULT(row, column) \\
  ((TP_LOCAL {stored}*)tiles_in + (row) * {_EDGE} + ((column) ^ ((row) & 7) * 8))
TP_BARRIER;
{pair} both;
{each}
both.at[i % 2] = {value};
if (!TP_SUMS_IN_PAIRS) *RESULT(TP_SUM_ROW(i), TP_SUM_COLUMN(i)) = both.at[i % 2];
else if (i % 2) *(TP_LOCAL {pair}*)RESULT(TP_SUM_ROW(i), TP_SUM_COLUMN(i - 1)) = both;
}}
TP_BARRIER;
_Pragma("unroll 8")
for (int round = 0; round < {_SUMS // width}; round++) {{
const int in_row = round * {_THREADS // in_line} + TP_THREAD / {in_line};
const int in_column = TP_THREAD % {in_line} * {width};
const Index row = rows.first + in_row, column = columns.first + in_column;
if (!({is_inside})) continue;
TP_GLOBAL {stored}* to = &{place};
if (column + {width} <= all_columns) *(TP_GLOBAL {run}*)to = *(TP_LOCAL {run}*)RESULT(in_row, in_column);
else TP_NO_UNROLL for (int i = 0; column + i < all_columns; i++) to[i] = RESULT(in_row, in_column)[i];
}}"""


def launch_tiles(
    writer: Writer,
    split: Split,
    staging: str,
    setup: str = "",
    grid: tuple[int, int] | None = None,
    value: str = "sums[i]",
    adds_apart: bool = False,
) -> None:
    """`staging` fills `left_tile` and `right_tile` for `product`, from `rows`, `columns` and `step_depth`.

    `setup` runs first, and may change those spans and `depth`. `grid` then counts the products and their rows
    of tiles. `value` is what goes to the epilogue.
    """
    slabs, rows, columns = split.out.sizes
    (slabs, down), across = grid or (slabs, ceiling(rows, _EDGE)), ceiling(columns, _EDGE)
    split.declare(writer)
    writer.sizes(all_rows=rows, all_columns=columns, tiles_down=down)
    writer.divisor("tiles", down * across)
    writer.divisor("band_tiles", _BAND * across)

    def stage(step: str) -> str:
        return f"""if ({step} < steps) {{
Span step_depth = depth; step_depth.first += ({step}) * LINE;
TP_LOCAL Stored* left_tile = tiles_in + ({step}) % TP_STAGES * 2 * TILE;
TP_LOCAL Stored* right_tile = left_tile + TILE;
{staging}
}}
TP_END_COPIES;"""

    each = f"TP_UNROLL for (int i = 0; i < {_SUMS}; i++)"
    sums = "fresh" if adds_apart else "sums"
    body = f"""#define TILE ({_EDGE} * LINE)
TP_SHARED Stored tiles_in[TP_STAGES * 2 * TILE] __attribute__((aligned(1024)));
Index slab = DIVIDE((Index)TP_GROUP, tiles), product = DIVIDE(slab, parts);
const Index tile = (Index)TP_GROUP - slab * tiles, band = DIVIDE(tile, band_tiles);
const Index in_band = tile - band * band_tiles, height = TP_MIN({_BAND}, tiles_down - band * {_BAND});
const Index down = band * {_BAND} + in_band % height;
Span rows = {{down * {_EDGE}, 0, all_rows}}, columns = {{in_band / height * {_EDGE}, 0, all_columns}};
const Index part = slab - product * parts;
Span depth = {{PART_START(part), 0, PART_END(part)}};
{setup}
const Index steps = depth.high > depth.low ? (depth.high - depth.first + LINE - 1) / LINE : 0;
Sum sums[{_SUMS}];
{each} sums[i] = 0;
TP_NO_UNROLL for (int early = 0; early < TP_STAGES - 1; early++) {{ {stage("early")} }}
TP_NO_UNROLL for (Index step = 0; step < steps; step++) {{
#if TP_STAGES == 1
TP_BARRIER;
{stage("step")}
#endif
TP_AWAIT_COPIES(TP_MAX(TP_STAGES - 2, 0));
TP_BARRIER;
TP_LOCAL Stored* ready = tiles_in + step % TP_STAGES * 2 * TILE;
{f"Sum fresh[{_SUMS}]; {each} fresh[i] = 0;" if adds_apart else ""}
TP_MULTIPLY_TILES({sums}, ready, ready + TILE);
#if TP_STAGES > 1
{stage("step + TP_STAGES - 1")}
#endif
TP_AWAIT_SUMS({sums});
{f"{each} sums[i] += fresh[i];" if adds_apart else ""}
}}
{_stores(writer, split.out, f"FINISHED({value}, slab, near_row, near_column)")}"""
    writer.launch(body, slabs * down * across, cooperates=True)


def staged(writer: Writer, side: Literal["left", "right"], factor: Tensor) -> str:
    """The staging of a batch of rows by depth that has a `unit_axis`."""
    writer.pointer(side, factor)
    writer.strides(side, factor)
    data, stride = (
        f"{side}_data + product * {side}_stride0",
        f"{side}_stride{1 if unit_axis(factor) == -1 else 2}",
    )
    span = "rows" if side == "left" else "columns"
    return f"stage_tile({side}_tile, {data}, {stride}, {side.upper()}_ALONG, {span}, step_depth);\n"


def _start(
    plan: Plan, left: Tensor, right: Tensor, allows_tf32: bool, sets_of_sums: int
) -> tuple[Writer, str]:
    assert unit_axis(left) and unit_axis(right) and left.dtype is right.dtype
    along = unit_axis(left) == -1, unit_axis(right) == -1
    writer = tile_writer(plan, "matrix_tiles", left.dtype, along, allows_tf32, sets_of_sums)
    return writer, staged(writer, "left", left) + staged(writer, "right", right)


def multiply_in_tiles(
    plan: Plan, out: Tensor, left: Tensor, right: Tensor, epilogue: Epilogue, allows_tf32: bool = False
) -> None:
    """out[i] = left[i] @ right[i].T, which is not empty. Both factors have one dtype and a `unit_axis`."""
    writer, staging = _start(plan, left, right, allows_tf32, 1)
    with split_tiles(plan, out, epilogue, left.dtype, left.sizes[2]) as split:
        launch_tiles(writer, split, staging)


def multiply_groups(
    plan: Plan,
    out: Tensor,
    left: Tensor,
    right: Tensor,
    cut: Cut | None,
    scales: tuple[Tensor, Tensor] | None,
    fast_sums: bool,
) -> None:
    """As `multiply_in_tiles`, times `scales` by row and by column.

    What the products share has a first stride of 0. Matrix units keep few digits in the sums of 8-bit floats:
    without `fast_sums`, each tile's are added apart.
    """
    rows, depth = left.sizes[1:]
    adds_apart = not fast_sums and left.dtype.name in plan.target.matrix_dtypes
    writer, staging = _start(plan, left, right, False, 1 + adds_apart)
    setup, grid, value = "", None, "sums[i]"
    if scales:
        for name, tensor in zip(("row_scale", "column_scale"), scales, strict=True):
            writer.pointer(name, tensor)
            writer.strides(name, tensor)
        by_row, by_column = (
            strided("row_scale", "slab", "near_row"),
            strided("column_scale", "slab", "near_column"),
        )
        value = f"(steps ? sums[i] * {by_row} * {by_column} : 0)"
    if cut:
        axes = unit_axis(left), unit_axis(right)
        runs_along_cut = axes[0] == -2 if cut.axis == "rows" else -1 in axes
        unit = VECTOR_BYTES // left.dtype.size if runs_along_cut else 1
        table = _table(plan, cut, rows if cut.axis == "rows" else depth, unit)
        writer.pointer("table", table)
        span, slot = ("rows", "down") if cut.axis == "rows" else ("depth", "product")
        setup = f"""TP_GLOBAL i32* range = table_data + 4 * {slot};
product = range[0]; {span}.first = range[1]; {span}.low = range[2]; {span}.high = range[3];"""
        if cut.axis == "rows":
            grid = 1, table.sizes[0]
            setup += "\nif (rows.low == rows.high) return;\nif (product < 0) product = depth.high = 0;"
        setup += "\nslab = product;"
    launch_tiles(writer, Split(out, Epilogue(), 1, depth, depth), staging, setup, grid, value, adds_apart)
