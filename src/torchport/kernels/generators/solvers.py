"""The kernels in which one group factors or solves a block. Each tensor's first axis is the batch."""

from torchport.kernels.dtypes import INT, DType
from torchport.kernels.generators.folds import Fold
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer, field, strided
from torchport.kernels.tensors import Tensor, ceiling, power_of_two

_SMALLEST_EDGE = 8
_TEAMS, _OWN = 4, 4  # a triangular solve has so many threads for each row, with so many columns each
_MOST_TILES = 4  # down a triangle that one launch solves
_SPARE_BYTES = 4096  # of shared memory, for the search of a pivot


def edge_for(plan: Plan, dtype: DType, size: int) -> int:
    """The edge of the tiles in which to work on a matrix of `size` rows."""
    edge = max(_SMALLEST_EDGE, min(plan.tuning.solver_edge, power_of_two(size)))
    while edge > _SMALLEST_EDGE and (
        edge * (edge + 1 + _TEAMS * _OWN) * dtype.size + _SPARE_BYTES > plan.target.shared_bytes
        or edge * _TEAMS > plan.target.most_threads
    ):
        edge //= 2
    return edge


def _writer(
    plan: Plan, name: str, threads: int, inputs: dict[str, Tensor], outputs: dict[str, Tensor]
) -> Writer:
    """The first output has the dtype of the arithmetic."""
    writer = Writer(plan, name, field(next(iter(outputs.values())).dtype), threads)
    writer.operands(inputs, outputs)
    for tensor_name, tensor in (inputs | outputs).items():
        writer.strides(tensor_name, tensor)
    return writer


# `failed` counts within the panel. The first panel clears `info`, and the first failure stays.
_RECORD_FAILURE = f"""if (!first || !{strided("info", "batch")})
{strided("info", "batch")} = failed ? (i32)first + failed : 0;"""


def cholesky_panel(plan: Plan, out: Tensor, info: Tensor, source: Tensor, first: int, edge: int) -> None:
    """Factors `edge` columns of `source` from `first` into `out`, and clears their mirror image.

    Each group factors the diagonal tile for itself beside one tile below, so a panel is one launch.
    """
    side = 16 if edge > 16 and plan.target.most_threads >= 256 else 8
    own = edge // side
    held = own if out.sizes[1] <= edge else 2 * own
    rows = out.sizes[1] - first
    source, out = (tensor.narrow(1, first, rows).narrow(2, first, rows) for tensor in (source, out))
    strips = max(1, ceiling(rows, edge) - 1)
    writer = _writer(plan, "cholesky", side * side, {"source": source}, {"out": out, "info": info})
    writer.sizes(rows=rows, first=first)
    writer.divisor("strips", strips)
    each_row = f"TP_UNROLL for (int i = 0; i < {held}; i++)"
    each_column = f"TP_UNROLL for (int j = 0; j < {own}; j++)"
    place = f"""const Index down = i * {side} + (i < {own} ? 0 : strip * {edge});
const Index row = down + x, column = j * {side} + y;"""
    body = f"""TP_SHARED T published[2][{held * side}];  // by turns, which saves a barrier
const Index batch = DIVIDE((Index)TP_GROUP, strips), strip = (Index)TP_GROUP - batch * strips;
const int x = TP_THREAD % {side}, y = TP_THREAD / {side};
T held[{held}][{own}];
{each_row} {each_column} {{
{place}
held[i][j] = row < rows && column <= row ? {strided("source", "batch", "row", "column")} : from_real(0);
}}
int failed = 0;
TP_UNROLL for (int own = 0; own < {own}; own++)
TP_NO_UNROLL for (int turn = 0; turn < {side} && own * {side} + turn < rows; turn++) {{
const int k = own * {side} + turn;
if (y == turn) {{ {each_row} if (i >= own) published[k & 1][i * {side} + x] = held[i][own]; }}
TP_BARRIER;
const Part square = real_part(published[k & 1][k]), root = sqrt(square), scale = 1 / root;
if (!(square > 0) && !failed) failed = k + 1;
T across[{own}];
{each_column} if (j >= own) across[j] = conjugate(scaled(published[k & 1][j * {side} + y], scale));
{each_row} if (i >= own) {{
const T below = scaled(published[k & 1][i * {side} + x], scale);
{each_column} if (j > own || (j == own && y > turn)) held[i][j] = minus_product(held[i][j], below, across[j]);
if (y == turn) held[i][own] = i == own && x == turn ? from_real(root) : below;
}}
}}
{each_row} {each_column} {{
{place}
if (row < rows && column < rows && (i >= {own} || !strip))
{strided("out", "batch", "row", "column")} = column <= row ? held[i][j] : from_real(0);
if (i >= {own} && down + y < rows) {strided("out", "batch", f"j * {side} + x", "down + y")} = from_real(0);
}}
if (!strip && !TP_THREAD) {{ {_RECORD_FAILURE} }}"""
    writer.launch(body, out.sizes[0] * strips, cooperates=True)


class Substitution:
    """Solves triangles of up to `span` rows in place. A group has some columns of the right-hand side."""

    def __init__(self, plan: Plan, x: Tensor) -> None:
        _, rows, columns = x.sizes
        self._plan = plan
        self._edge = edge = edge_for(plan, x.dtype, rows)
        self._own = 1 if columns <= _TEAMS else _OWN
        room = plan.target.shared_bytes // x.dtype.size - edge * (edge + 1)
        tiles = max(1, min(_MOST_TILES, room // (edge * _TEAMS * self._own)))
        self.span = edge if rows <= edge else edge << (tiles.bit_length() - 1)

    def launch(self, x: Tensor, triangle: Tensor, is_upper: bool, is_unit: bool) -> None:
        if is_upper:
            x, triangle = _reversed(x, 1), _reversed(_reversed(triangle, 1), 2)
        edge, own, (batches, rows, columns) = self._edge, self._own, x.sizes
        strips = ceiling(columns, _TEAMS * own)
        writer = _writer(self._plan, "substitute", edge * _TEAMS, {"triangle": triangle}, {"out": x})
        by_rows = abs(triangle.strides[2]) < abs(triangle.strides[1])
        writer.sizes(rows=rows, columns=columns, is_unit=is_unit, by_rows=by_rows)
        writer.divisor("strips", strips)
        each = f"TP_UNROLL for (int j = 0; j < {own}; j++)"
        place = strided("out", "batch", "row", "column + j")
        eliminate = f"{each} held[j] = minus_product(held[j], tile[k][x], solved[left + k][y * {own} + j]);"
        body = f"""TP_SHARED T tile[{edge}][{edge + 1}];
TP_SHARED T solved[{self.span}][{_TEAMS * own}];
const Index batch = DIVIDE((Index)TP_GROUP, strips), strip = (Index)TP_GROUP - batch * strips;
const int x = TP_THREAD % {edge}, y = TP_THREAD / {edge};
const Index column = (strip * {_TEAMS} + y) * {own};
for (int top = 0; top < rows; top += {edge}) {{
const int row = top + x;
T held[{own}];
{each} held[j] = row < rows && column + j < columns ? {place} : from_real(0);
int left = 0;
for (;; left += {edge}) {{
T loaded[{edge // _TEAMS}];
TP_UNROLL for (int n = 0; n < {edge // _TEAMS}; n++) {{
const int along = n * {_TEAMS} + y, i = top + (by_rows ? along : x), k = left + (by_rows ? x : along);
loaded[n] = i < rows && k <= i ? {strided("triangle", "batch", "i", "k")} : from_real(0);
}}
TP_BARRIER;
TP_UNROLL for (int n = 0; n < {edge // _TEAMS}; n++)
tile[by_rows ? x : n * {_TEAMS} + y][by_rows ? n * {_TEAMS} + y : x] = loaded[n];
TP_BARRIER;
if (left == top) break;
TP_UNROLL_BY_4 for (int k = 0; k < {edge}; k++) {{ {eliminate} }}
}}
// All rows wait for each division, so it is a multiplication wherever the reciprocal is in range.
const T diagonal = tile[x][x], inverse = over(from_real(1), diagonal);
const int is_in_range = pivot_size(diagonal) > 1e-30f && pivot_size(diagonal) < 1e30f;
for (int k = 0; k < {edge} && top + k < rows; k++) {{
if (x == k) {{
if (!is_unit && is_in_range) {{ {each} held[j] = times(held[j], inverse); }}
else if (!is_unit) {{ {each} held[j] = over(held[j], diagonal); }}
{each} solved[row][y * {own} + j] = held[j];
}}
TP_BARRIER;
if (x > k) {{ {eliminate} }}
}}
{each} if (row < rows && column + j < columns) {place} = held[j];
}}"""
        writer.launch(body, batches * strips, cooperates=True)


def _reversed(tensor: Tensor, axis: int) -> Tensor:
    strides = list(tensor.strides)
    strides[axis] = -strides[axis]
    return tensor.restrided(tensor.sizes, strides, (tensor.sizes[axis] - 1) * tensor.strides[axis])


def lu_panel(
    plan: Plan, lu: Tensor, pivots: Tensor, info: Tensor, first: int, width: int, seeks_pivots: bool
) -> None:
    """Factors up to `width` columns from `first` in place, and exchanges rows in those columns alone.

    A matrix that is one tile is factored in shared memory. A taller panel is left to the caches.
    """
    is_tile = max(lu.sizes[1:]) <= width
    wanted = (64 if width <= 16 else 256) if is_tile else 128 if lu.sizes[1] <= 256 else 512
    threads = min(wanted, 1 << (plan.target.most_threads.bit_length() - 1))
    down = width if is_tile else threads
    teams = threads // down
    panel = lu.narrow(1, first, lu.sizes[1]).narrow(2, first, width)
    writer = _writer(plan, "lu", threads, {}, {"lu": panel, "pivots": pivots, "info": info})
    writer.sizes(rows=panel.sizes[1], columns=panel.sizes[2], first=first, seeks_pivots=seeks_pivots)
    Fold(
        {"size": (lu.dtype.part, "-1"), "row": (INT, "0")},
        step="",
        combine="if (b.size > a.size || (b.size == a.size && b.row < a.row)) a = b;",
    ).declare(writer, "Pivot", threads)

    def at(row: str, column: str) -> str:
        return f"tile[{column}][{row}]" if is_tile else strided("lu", "batch", row, column)

    own = ceiling(width, teams)
    each = f"TP_UNROLL for (int j = 0, c = y; j < {own}; j++, c += {teams}) if (c > k && c < columns)"
    each_cell = f"for (int c = y; c < columns; c += {teams}) if (x < rows)"
    cell = strided("lu", "batch", "x", "c")
    body = f"""TP_SHARED Pivot offers[TP_SHARED_FOLDS];
TP_SHARED T pivot_row[{width}];
{f"TP_SHARED T tile[{width}][{width + 1}];" if is_tile else ""}
const Index batch = TP_GROUP;
const int x = TP_THREAD % {down}, y = TP_THREAD / {down};
{f"{each_cell} tile[c][x] = {cell};" if is_tile else ""}
TP_BARRIER;
int failed = 0;
for (int k = 0; k < columns && k < rows; k++) {{
Pivot best = Pivot_start();
for (Index r = k + TP_THREAD; r < (seeks_pivots ? rows : k + 1); r += TP_THREADS) {{
const Part size = pivot_size({at("r", "k")});
const Pivot offer = {{size == size ? size : (Part)TP_INFINITY, (i32)r}};
best = Pivot_combine(best, offer);
}}
best = Pivot_across(best, offers);
TP_BARRIER;
if (TP_THREAD < columns) {{
const int c = TP_THREAD;
const T rising = {at("best.row", "c")};
{at("best.row", "c")} = {at("k", "c")};
{at("k", "c")} = pivot_row[c] = rising;
}}
if (!TP_THREAD) {strided("pivots", "batch", "first + k")} = (i32)first + best.row + 1;
if (best.size == 0 && !failed) failed = k + 1;
TP_BARRIER;
if (!y && best.size != 0)
for (Index r = k + 1 + x; r < rows; r += {down}) {at("r", "k")} = over({at("r", "k")}, pivot_row[k]);
{"TP_BARRIER;" if teams > 1 else ""}
for (Index r = k + 1 + x; r < rows; r += {down}) {{
const T factor = {at("r", "k")};
T held[{own}];  // so that no load waits for a store
{each} held[j] = {at("r", "c")};
{each} {at("r", "c")} = minus_product(held[j], factor, pivot_row[c]);
}}
TP_BARRIER;
}}
{f"{each_cell} {cell} = tile[c][x];" if is_tile else ""}
if (!TP_THREAD) {{ {_RECORD_FAILURE} }}"""
    writer.launch(body, lu.sizes[0], cooperates=True)
