"""A stable sort of each row: a bitonic network sorts tiles of keys, and longer runs are merged in pairs."""

from torchport.kernels.declines import require
from torchport.kernels.dtypes import BITS, INT, DType
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer
from torchport.kernels.tensors import Tensor, ceiling, power_of_two

_TILE = 2048  # entries that one group sorts in local memory

# Orders entries `low` and `low + gap`. Runs of `run` entries go up and down by turns, and a whole row up.
_EXCHANGE = """const int low = (pair & ~(gap - 1)) * 2 + (pair & (gap - 1)), high = low + gap;
const Key low_key = tile_keys[low], high_key = tile_keys[high];
const int low_place = tile_places[low], high_place = tile_places[high];
const int is_falling = low_key > high_key || (low_key == high_key && low_place > high_place);
if (is_falling == ((low & run & (sorted - 1)) == 0)) {
tile_keys[low] = high_key; tile_keys[high] = low_key;
tile_places[low] = high_place; tile_places[high] = low_place;
}"""
_TILE_ARRAYS = f"TP_SHARED Key tile_keys[{_TILE}];\nTP_SHARED int tile_places[{_TILE}];"
_EACH = f"for (int i = TP_THREAD; i < {_TILE}; i += TP_THREADS)"


def _key_of(dtype: DType, key: DType) -> str:
    """Statements that give `key` the order of `value`, with NaN last and the two zeros equal."""
    sign = f"((Key)1 << {8 * key.size - 1})"
    if dtype.kind != "real":
        return f"key = (Key)value{f' ^ {sign}' if dtype.is_signed else ''};"
    return f"""union {{ {dtype.value} value; Key bits; }} seen; seen.value = value == 0 ? 0 : value;
key = value != value ? ~(Key)0 : seen.bits & {sign} ? ~seen.bits : seen.bits | {sign};"""


def sorted_places(plan: Plan, x: Tensor, descending: bool = False) -> Tensor:
    """For each row of the matrix `x`, where its elements are, from the first in order to the last."""
    rows, columns = x.sizes
    require(columns < 2**30, "the dimension to sort is too long")
    require(x.dtype.kind != "complex", "the values to sort are complex")
    key = BITS[max(x.dtype.size, 4)]
    pitch = power_of_two(columns) if columns <= _TILE else ceiling(columns, _TILE) * _TILE
    entries = ceiling(rows * pitch, _TILE) * _TILE
    arrays = {"keys": plan.empty([entries], key), "places": plan.empty([entries], INT)}
    declarations = f"typedef {key.value} Key;"
    prepare = f"""const Index i = row * column_extent + column;
Key key = ~(Key)0;
if (column < columns && row < rows) {{
const {x.dtype.value} value = x(row, column);
{_key_of(x.dtype, key)}{" key = ~key;" if descending else ""}
}}
set_keys(key, i); set_places(column, i);"""
    grid, sizes = {"column": pitch, "row": entries // pitch}, {"rows": rows, "columns": columns}
    for_each(plan, "sort_keys", grid, prepare, {"x": x}, arrays, sizes, declarations)
    run = min(pitch, _TILE)
    _sort_tiles(Writer(plan, "sort_tiles", declarations), arrays, run)
    while run < pitch:
        merged = {name: plan.empty([entries], array.dtype) for name, array in arrays.items()}
        _merge(Writer(plan, "sort_merge", declarations), merged, arrays, run, pitch)
        arrays, run = merged, 2 * run
    return arrays["places"].restrided((rows, columns), (pitch, 1))


def _sort_tiles(writer: Writer, arrays: dict[str, Tensor], run: int) -> None:
    writer.operands({}, arrays)
    writer.sizes(sorted=run)
    body = f"""{_TILE_ARRAYS}
const Index first = (Index)TP_GROUP * {_TILE};
{_EACH} {{ tile_keys[i] = keys_data[first + i]; tile_places[i] = places_data[first + i]; }}
TP_BARRIER;
for (int run = 2; run <= sorted; run *= 2)
for (int gap = run / 2; gap > 0; gap /= 2) {{
for (int pair = TP_THREAD; pair < {_TILE // 2}; pair += TP_THREADS) {{
{_EXCHANGE}
}}
TP_BARRIER;
}}
{_EACH} {{ keys_data[first + i] = tile_keys[i]; places_data[first + i] = tile_places[i]; }}"""
    writer.launch(body, ceiling(arrays["keys"].numel, _TILE), cooperates=True)


def _split(keys: str, early: str, late: str, earlies: str, lates: str, count: str) -> str:
    """Declares `low`: how many of the first `count` entries of two merged runs are of the earlier run."""
    return f"""Index low = TP_MAX(0, {count} - {lates}), high = TP_MIN({count}, {earlies});
while (low < high) {{
const Index middle = low + (high - low) / 2;
if ({keys}[{early} + middle] <= {keys}[{late} + {count} - 1 - middle]) low = middle + 1; else high = middle;
}}"""


def _merge(writer: Writer, out: dict[str, Tensor], arrays: dict[str, Tensor], run: int, pitch: int) -> None:
    """A group finds the entries of one tile of the result, and each thread those of a stretch of that."""
    writer.operands(arrays, {f"new_{name}": array for name, array in out.items()})
    writer.sizes(run=run, pitch=pitch)
    own = ceiling(_TILE, writer.threads)
    body = f"""{_TILE_ARRAYS}
TP_SHARED Index ends[2];
TP_SHARED u16 sources[{_TILE}];
const Index first = (Index)TP_GROUP * {_TILE}, done = first % pitch % (2 * run), early = first - done;
const Index room = pitch - early % pitch, earlies = TP_MIN(run, room), lates = TP_MIN(run, room - earlies);
if (TP_THREAD < 2) {{
const Index count = done + TP_THREAD * {_TILE};
{_split("keys_data", "early", "early + earlies", "earlies", "lates", "count")}
ends[TP_THREAD] = low;
}}
TP_BARRIER;
const Index taken = ends[1] - ends[0];
{_EACH} {{
const Index source = early + (i < taken ? ends[0] + i : earlies + done - ends[0] + i - taken);
tile_keys[i] = keys_data[source]; tile_places[i] = places_data[source];
}}
TP_BARRIER;
const Index count = TP_MIN(TP_THREAD * {own}, {_TILE});
{_split("tile_keys", "0", "taken", "taken", f"({_TILE} - taken)", "count")}
for (Index i = count, late = taken + count - low; i < TP_MIN(count + {own}, {_TILE}); i++)
sources[i] = (u16)(late == {_TILE} || (low < taken && tile_keys[low] <= tile_keys[late]) ? low++ : late++);
TP_BARRIER;
{_EACH} {{
new_keys_data[first + i] = tile_keys[sources[i]]; new_places_data[first + i] = tile_places[sources[i]];
}}"""
    writer.launch(body, arrays["keys"].numel // _TILE, cooperates=True)
