"""Batches of products in large tiles, on a card's matrix units if it has them. See Note [Matrix tiles]."""

from contextlib import AbstractContextManager
from typing import Literal, NamedTuple

from torchport.kernels.dtypes import FLOAT, INT, DType
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.generators.epilogues import Epilogue, Split, split_sum
from torchport.kernels.generators.tiles import LINE_BYTES, PLAIN, declare_tiles
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer, is_aligned, strided
from torchport.kernels.target import source_file
from torchport.kernels.tensors import VECTOR_BYTES, Tensor, ceiling

_EDGE, _THREADS = 128, 256
_MOST_STAGES = 4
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
    """Its name among `matrix_dtypes`, or else PLAIN."""
    names = ["TF32"] * (dtype is FLOAT and allows_tf32) + [dtype.name]
    return next((name for name in names if name in plan.target.matrix_dtypes), PLAIN)


class TileWriter(Writer):
    """For `launch_tiles`. `along` says of each factor whether it runs along the depth."""

    def __init__(
        self,
        plan: Plan,
        name: str,
        dtype: DType,
        unit: str,
        along: tuple[bool, bool],
        columns: int = _EDGE,
        adds_apart: bool = False,
    ) -> None:
        self.dtype, self.columns, self.adds_apart = dtype, columns, adds_apart
        units, stage_bytes = plan.target.matrix, (_EDGE + columns) * LINE_BYTES
        # Two groups share a compute unit if they fit, so that one multiplies while the other waits.
        self.at_once = 1 if adds_apart or columns > _EDGE else 2
        if units.copies_ahead and units.tile_bytes // stage_bytes in (2, 3):
            self.at_once = 1
        most_stages = _MOST_STAGES if units.copies_ahead else 1
        stages = max(min(units.tile_bytes // self.at_once // stage_bytes, most_stages), 1)
        lag = int(units.reads_tiles and unit != PLAIN and stages == _MOST_STAGES and not adds_apart)
        declarations = f"""{declare_tiles(dtype, unit, stages * stage_bytes, self.at_once)}
#define STAGES {stages}
#define LAG ({lag} * IN_THE_BACKGROUND)  // so many products go on into the next step
#define AHEAD (STAGES - 1 - LAG)
#define COLUMNS {columns}
#define LEFT_ALONG {int(along[0])}
#define RIGHT_ALONG {int(along[1])}
{source_file("generators/matrix_tiles.inc")}
#if !defined(TP_MULTIPLY_TILES) && defined(TP_UNIT_LANES)
{source_file("generators/fragments.inc")}
{source_file("generators/fragment_tiles.inc")}
#elif !defined(TP_MULTIPLY_TILES)
{source_file("generators/plain_tiles.inc")}
#endif"""
        super().__init__(plan, name, declarations, threads=_THREADS)


def tuned_writer(
    plan: Plan, name: str, dtype: DType, allows_tf32: bool, along: tuple[bool, bool], out: Tensor, depth: int
) -> TileWriter:
    """With the width of tile that is fastest for this result."""
    unit, units, columns = unit_dtype(plan, dtype, allows_tf32), plan.target.matrix, out.sizes[2]
    widths = [_EDGE] if dtype.size == 1 else [_EDGE // 2] if columns <= _EDGE // 2 else [_EDGE, _EDGE // 2]
    if (
        unit != PLAIN
        and columns > _EDGE
        and units.copies_ahead
        and units.tile_bytes >= 6 * _EDGE * LINE_BYTES
    ):
        widths.append(2 * _EDGE)
    width = plan.choose(f"{name} {dtype.name} {unit} {along}", (*out.sizes, depth), out.numel * depth, widths)
    return TileWriter(plan, name, dtype, unit, along, width)


def split_tiles(
    plan: Plan, writer: TileWriter, out: Tensor, epilogue: Epilogue, depth: int
) -> AbstractContextManager[Split]:
    batches, rows, columns = out.sizes
    groups = batches * ceiling(rows, _EDGE) * ceiling(columns, writer.columns)
    room = writer.at_once * plan.target.units
    least = plan.tuning.steps_of_a_part * LINE_BYTES // writer.dtype.size
    parts = room // groups
    if (
        parts == 1 and 3 * groups <= 2 * room and depth >= 16 * least
    ):  # or a few units would work twice as long
        parts = 3
    return split_sum(plan, out, epilogue, depth, parts, least)


def _stores(writer: TileWriter, out: Tensor, value: str) -> str:
    """Results of 16 bits pass through the tiles' memory, so that neighbouring threads store neighbours."""
    stored, value = out.dtype.stored, out.dtype.store(value)
    each = """TP_UNROLL for (int i = 0; i < COLUMNS / 2; i++) {
const Index row = rows.first + TP_SUM_ROW(i), column = columns.first + TP_SUM_COLUMN(i);
const Index near_row = TP_MIN(row, all_rows - 1), near_column = TP_MIN(column, all_columns - 1);"""
    is_inside = "row >= rows.low && row < rows.high && column < all_columns"
    place = strided("out", "slab", "row", "column")
    if out.dtype.size != 2 or out.strides[2] != 1:
        return f"{each}\nif ({is_inside}) {place} = {value};\n}}"
    width = 8 if unit_axis(out) == -1 else 1
    pair, run, in_line = writer.vector(out.dtype, 2), writer.vector(out.dtype, width), writer.columns // width
    return f"""#define RESULT(row, column) \\
  ((TP_LOCAL {stored}*)tiles_in + (row) * COLUMNS + ((column) ^ ((row) & 7) * 8))
TP_BARRIER;
{pair} both;
{each}
both.at[i % 2] = {value};
if (!TP_SUMS_IN_PAIRS) *RESULT(TP_SUM_ROW(i), TP_SUM_COLUMN(i)) = both.at[i % 2];
else if (i % 2) *(TP_LOCAL {pair}*)RESULT(TP_SUM_ROW(i), TP_SUM_COLUMN(i - 1)) = both;
}}
TP_BARRIER;
_Pragma("unroll 8")
for (int round = 0; round < COLUMNS / {2 * width}; round++) {{
const int in_row = round * {_THREADS // in_line} + TP_THREAD / {in_line};
const int in_column = TP_THREAD % {in_line} * {width};
const Index row = rows.first + in_row, column = columns.first + in_column;
if (!({is_inside})) continue;
TP_GLOBAL {stored}* to = &{place};
if (column + {width} <= all_columns) *(TP_GLOBAL {run}*)to = *(TP_LOCAL {run}*)RESULT(in_row, in_column);
else TP_NO_UNROLL for (int i = 0; column + i < all_columns; i++) to[i] = RESULT(in_row, in_column)[i];
}}"""


def launch_tiles(
    writer: TileWriter,
    split: Split,
    staging: str,
    setup: str = "",
    grid: tuple[int, int] | None = None,
    value: str = "sums[i]",
) -> None:
    """`staging` fills `left_tile` and `right_tile` for `product`, from `rows`, `columns` and `step_depth`.

    `setup` runs first, and may change those spans and `depth`. `grid` then counts the products and their rows
    of tiles. `value` is what goes to the epilogue.
    """
    slabs, rows, columns = split.out.sizes
    (slabs, down), across = grid or (slabs, ceiling(rows, _EDGE)), ceiling(columns, writer.columns)
    split.declare(writer)
    writer.sizes(all_rows=rows, all_columns=columns, tiles_down=down)
    writer.divisor("tiles", down * across)
    writer.divisor("band_tiles", _BAND * across)

    def stage(step: str) -> str:
        return f"""if ({step} < steps) {{
Span step_depth = depth; step_depth.first += ({step}) * LINE;
TP_LOCAL Stored* left_tile = tiles_in + ({step}) % STAGES * STAGE;
TP_LOCAL Stored* right_tile = left_tile + {_EDGE} * LINE;
{staging}
}}
TP_END_COPIES;"""

    each, adds_apart = "TP_UNROLL for (int i = 0; i < COLUMNS / 2; i++)", writer.adds_apart
    sums = "fresh" if adds_apart else "sums"
    body = f"""#define STAGE (({_EDGE} + COLUMNS) * LINE)
TP_TILE_MEMORY(tiles_in);
Index slab = DIVIDE((Index)TP_GROUP, tiles), product = DIVIDE(slab, parts);
const Index tile = (Index)TP_GROUP - slab * tiles, band = DIVIDE(tile, band_tiles);
const Index in_band = tile - band * band_tiles, height = TP_MIN({_BAND}, tiles_down - band * {_BAND});
const Index down = band * {_BAND} + in_band % height;
Span rows = {{down * {_EDGE}, 0, all_rows}}, columns = {{in_band / height * COLUMNS, 0, all_columns}};
const Index part = slab - product * parts;
Span depth = {{PART_START(part), 0, PART_END(part)}};
{setup}
const Index steps = depth.high > depth.low ? (depth.high - depth.first + LINE - 1) / LINE : 0;
Sum sums[COLUMNS / 2];
{each} sums[i] = 0;
TP_NO_UNROLL for (int early = 0; early < AHEAD; early++) {{ {stage("early")} }}
TP_NO_UNROLL for (Index step = 0; step < steps; step++) {{
#if STAGES == 1
TP_BARRIER;
{stage("step")}
#endif
TP_AWAIT_COPIES(TP_MAX(AHEAD - 1, 0));
TP_BARRIER;
TP_LOCAL Stored* ready = tiles_in + step % STAGES * STAGE;
{f"Sum fresh[COLUMNS / 2]; {each} fresh[i] = 0;" if adds_apart else ""}
#if IN_THE_BACKGROUND
TP_MULTIPLY_TILES({sums}, ready, ready + {_EDGE} * LINE);
#endif
#if STAGES > 1
{stage("step + AHEAD")}
#endif
#if !IN_THE_BACKGROUND
TP_MULTIPLY_TILES({sums}, ready, ready + {_EDGE} * LINE);
#endif
TP_AWAIT_PRODUCTS(LAG);
{f"TP_TAKE_SUMS(fresh, COLUMNS / 2); {each} sums[i] += fresh[i];" if adds_apart else ""}
}}
TP_AWAIT_PRODUCTS(0);
TP_TAKE_SUMS(sums, COLUMNS / 2);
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
    span, count = ("rows", _EDGE) if side == "left" else ("columns", "COLUMNS")
    return f"stage_tile({side}_tile, {count}, {data}, {stride}, {side.upper()}_ALONG, {span}, step_depth);\n"


def _along(left: Tensor, right: Tensor) -> tuple[bool, bool]:
    assert unit_axis(left) and unit_axis(right) and left.dtype is right.dtype
    return unit_axis(left) == -1, unit_axis(right) == -1


def multiply_in_tiles(
    plan: Plan, out: Tensor, left: Tensor, right: Tensor, epilogue: Epilogue, allows_tf32: bool = False
) -> None:
    """out[i] = left[i] @ right[i].T, which is not empty. Both factors have one dtype and a `unit_axis`."""
    depth = left.sizes[2]
    writer = tuned_writer(plan, "matrix_tiles", left.dtype, allows_tf32, _along(left, right), out, depth)
    with split_tiles(plan, writer, out, epilogue, depth) as split:
        launch_tiles(writer, split, staged(writer, "left", left) + staged(writer, "right", right))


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
    unit = unit_dtype(plan, left.dtype, False)
    adds_apart = not fast_sums and unit != PLAIN
    writer = TileWriter(plan, "matrix_tiles", left.dtype, unit, _along(left, right), adds_apart=adds_apart)
    staging = staged(writer, "left", left) + staged(writer, "right", right)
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
        step = VECTOR_BYTES // left.dtype.size if runs_along_cut else 1
        table = _table(plan, cut, rows if cut.axis == "rows" else depth, step)
        writer.pointer("table", table)
        span, slot = ("rows", "down") if cut.axis == "rows" else ("depth", "product")
        setup = f"""TP_GLOBAL i32* range = table_data + 4 * {slot};
product = range[0]; {span}.first = range[1]; {span}.low = range[2]; {span}.high = range[3];"""
        if cut.axis == "rows":
            grid = 1, table.sizes[0]
            setup += "\nif (rows.low == rows.high) return;\nif (product < 0) product = depth.high = 0;"
        setup += "\nslab = product;"
    launch_tiles(writer, Split(out, Epilogue(), 1, depth, depth), staging, setup, grid, value)
