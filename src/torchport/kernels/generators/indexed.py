"""Reading and updating the elements of a table that tensors of indices pick."""

from collections.abc import Sequence
from typing import NamedTuple

from torchport.kernels.declines import require
from torchport.kernels.dtypes import BITS, INT, LONG, DType
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.generators.elementwise import elementwise
from torchport.kernels.generators.sorting import sorted_places
from torchport.kernels.plan import Plan
from torchport.kernels.source import Space, Walk, Writer, arithmetic
from torchport.kernels.tensors import VECTOR_BYTES, Tensor, Value, memory_order

_BRANCHES = 32  # of each level of `fold_by_key`


class Pick(NamedTuple):
    """One axis of the table."""

    indices: Tensor  # broadcast to the shape of the work
    size: int
    stride: int
    wraps: bool  # whether a negative index counts from the end


def gather(plan: Plan, out: Tensor, table: Tensor, picks: Sequence[Pick]) -> None:
    """`table` has the shape of `out`, with the strides of the axes that are not picked."""
    out, table, picks = _in_wider_elements(out.as_bits(), table.as_bits(), picks)
    writer = Writer(plan, "gather")
    writer.operands({"table": table}, {"out": out})
    # With `?:` on two structs, LLVM chooses between their addresses and keeps the zeros in scratch memory.
    load = f"{out.dtype.stored} value = {{0}}; if (is_inside) value = table_data[place];"
    _launch(plan, writer, table, {"out": out}, picks, f"{load} out_data[out_at] = value;")


def scatter(
    plan: Plan, table: Tensor, picks: Sequence[Pick], values: Tensor | Value, update: str = ""
) -> None:
    """Stores each value, or else `update`: an expression of the table's element `a` and the value `b`."""
    dtype = table.dtype
    if plan.switches.deterministic and (update or isinstance(values, Tensor)):
        return scatter_in_order(plan, table, picks, values, update or "b")
    if not update and isinstance(values, Tensor):
        values, table, picks = _in_wider_elements(
            values.expand(table.sizes).as_bits(), table.as_bits(), picks
        )
    writer = Writer(plan, "scatter", atomic_update(dtype, update) if update else "")
    writer.operands({"values": values}, {"table": table})
    if not isinstance(values, Tensor):
        value, beside = "values" if update else dtype.store("values"), {}
    else:
        value, beside = (
            dtype.load("values_data[values_at]") if update else "values_data[values_at]",
            {"values": values},
        )
    action = f"update(table_data + place, {value});" if update else f"table_data[place] = {value};"
    _launch(plan, writer, table, beside, picks, f"if (is_inside) {action}")


def _launch(
    plan: Plan, writer: Writer, table: Tensor, beside: dict[str, Tensor], picks: Sequence[Pick], action: str
) -> None:
    """`action` sees `place` in the table, and whether every index `is_inside`."""
    plan.touches_part_of(table)
    sizes = table.sizes
    indices = {f"index{number}": pick.indices for number, pick in enumerate(picks)}
    tensors = {name: tensor.expand(sizes) for name, tensor in {**beside, **indices, "table": table}.items()}
    space = Space(sizes, tensors, memory_order(sizes, tensors.values()))
    writer.operands(indices, {})
    writer.may_fault()
    writer.size("reach", table.span + sum(pick.size * pick.stride for pick in picks))
    lines = [
        Walk(writer, "at", space, general=True).offsets("item"),
        "Index place = table_at; int is_inside = 1;",
    ]
    for name, pick in zip(indices, picks, strict=True):
        writer.sizes(
            **{f"{name}_size": pick.size, f"{name}_step": pick.stride, f"{name}_wrap": pick.size * pick.wraps}
        )
        lines.append(f"""{{ const i64 given = {name}_data[{name}_at];
const i64 index = given < 0 ? given + {name}_wrap : given;
if (index >= 0 && index < {name}_size) place += (Index)index * {name}_step;
else {{ is_inside = 0; REPORT_FAULT(BAD_INDEX, given, {name}_size) }} }}""")
    writer.launch_each("\n".join([*lines, action]), space.count)


def _in_wider_elements(
    dense: Tensor, table: Tensor, picks: Sequence[Pick]
) -> tuple[Tensor, Tensor, Sequence[Pick]]:
    """Where whole rows move, sees them as fewer elements of 16 bytes."""
    size = table.dtype.size
    width = VECTOR_BYTES // size
    if (
        not table.rank
        or width == 1
        or table.sizes[-1] % width
        or (dense.strides[-1], table.strides[-1]) != (1, 1)
    ):
        return dense, table, picks
    steps = [*dense.strides[:-1], *table.strides[:-1], *(pick.stride for pick in picks)]
    is_aligned = (
        not any(step % width for step in steps) and not (dense.address | table.address) % VECTOR_BYTES
    )
    if not is_aligned or any(pick.indices.expand(table.sizes).strides[-1] for pick in picks):
        return dense, table, picks

    def widened(tensor: Tensor) -> Tensor:
        sizes, strides = (
            (*tensor.sizes[:-1], tensor.sizes[-1] // width),
            (*(s // width for s in tensor.strides[:-1]), 1),
        )
        return tensor.restrided(sizes, strides)._replace(dtype=BITS[VECTOR_BYTES])

    narrowed = [
        Pick(p.indices.expand(table.sizes).narrow(-1, 0, 1), p.size, p.stride // width, p.wraps)
        for p in picks
    ]
    return widened(dense), widened(table), narrowed


def atomic_update(dtype: DType, update: str) -> str:
    return f"{arithmetic(dtype)}\n{atomic_function(dtype, update)}"


def atomic_function(dtype: DType, update: str) -> str:
    """An element of under 4 bytes is swapped as a part of its word."""
    require(dtype.kind != "complex", "complex elements would need an atomic update")
    word = BITS[max(dtype.size, 4)]
    swap = f"""const int skipped = (u64)at % {word.size};
TP_GLOBAL {word.value}* whole = (TP_GLOBAL {word.value}*)((TP_GLOBAL char*)at - skipped);
union {{ {word.value} bits; {dtype.stored} at[{word.size // dtype.size}]; }} wanted;
for ({word.value} seen = *whole, found;; seen = found) {{
wanted.bits = seen;
const T a = {dtype.load(f"wanted.at[skipped / {dtype.size}]")};
wanted.at[skipped / {dtype.size}] = {dtype.store(f"(T)({update})")};
if ((found = atomic_cas_{8 * word.size}(whole, seen, wanted.bits)) == seen) return;
}}"""
    if update == "a + b" and dtype.size >= 4:
        added = dtype if dtype.kind == "real" else word
        macro = "TP_ADD_FLOAT" if dtype.value == "float" else "TP_ADD_OTHERS"
        swap = (
            f"#ifdef {macro}\n{macro}((TP_GLOBAL {added.value}*)at, ({added.value})b);\n#else\n{swap}\n#endif"
        )
    return f"TP_FUNCTION void update(TP_GLOBAL {dtype.stored}* at, T b) {{\n{swap}\n}}"


def _make_rows(table: Tensor, picks: Sequence[Pick], first: int) -> bool:
    """Whether the axes from `first` on can be one, along which no index varies."""
    rows = table.merged(first, table.rank)
    varies = table.sizes[first] > 1 and any(pick.indices.strides[first] for pick in picks)
    return bool(rows and rows.strides[-1] and not varies)


def scatter_in_order(
    plan: Plan, table: Tensor, picks: Sequence[Pick], values: Tensor | Value, update: str
) -> None:
    """Sorts the values by their places, so that one thread applies all of a place's, first to last.

    Where no index varies along the last axes, whole rows have one place.
    """
    require(table.dtype.kind != "complex", "complex elements would need an ordered update")
    if not table.numel:
        return
    picks = [pick._replace(indices=pick.indices.expand(table.sizes)) for pick in picks]
    first = table.rank
    while first and _make_rows(table, picks, first - 1):
        first -= 1
    across = range(first, table.rank)
    firsts, whole_rows = table.without(*across), table.merged(first, table.rank)
    assert whole_rows
    columns, reach = (
        whole_rows.sizes[-1],
        max(0, firsts.span + sum((pick.size - 1) * pick.stride for pick in picks)),
    )
    places = plan.empty(firsts.sizes, INT if reach < 2**31 else LONG)
    writer = Writer(plan, "scatter_places")
    writer.pointer("places", places, written=True)
    by_row = [pick._replace(indices=pick.indices.without(*across)) for pick in picks]
    _launch(
        plan, writer, firsts, {"places": places}, by_row, "places_data[places_at] = is_inside ? place : -1;"
    )
    if isinstance(values, Tensor):
        given = values.expand(table.sizes)
        if not given.is_contiguous:
            values = plan.empty(table.sizes, table.dtype)
            elementwise(plan, "copy", "out = a;", {"a": given.as_bits()}, {"out": values.as_bits()})
        values = values.view(places.numel, columns)
    rows = table.restrided((reach, columns), (1, whole_rows.strides[-1]))
    fold_by_key(plan, rows, places.view(places.numel), values, update, in_sequence=True)


def fold_by_key(
    plan: Plan,
    table: Tensor,
    keys: Tensor,
    values: Tensor | Value,
    update: str,
    finish: str = "a",
    in_sequence: bool = False,
) -> None:
    """Updates row `keys[i]` of a matrix with row i of `values`, in a fixed order. Negative keys are skipped.

    `finish` may use `run`, the number of values that the row got. One key may have most of them, as a
    padding token does, so stretches of sorted values that share a key are folded first, level by level.
    `in_sequence` forbids that, and so rounds as the CPU does.
    """
    count, columns = keys.numel, table.sizes[1]
    if not count:
        return
    inputs = {"keys": keys, "order": sorted_places(plan, keys.unsqueeze(0)).without(0), "values": values}
    declarations = arithmetic(table.dtype)
    value = "values(order(at), column)" if isinstance(values, Tensor) else "values"
    take, span = f"{{ b = {value}; at++; }}", 1
    while not in_sequence and count >= 2 * span * _BRANCHES:
        span, name = span * _BRANCHES, f"stretches{span}"
        code = f"""Index at = i * {span};
if (keys(order(at)) < 0 || keys(order(at)) != keys(order(at + {span - 1}))) return;
T a = {value};
TP_UNROLL_BY_4 for (int part = 1; part < {_BRANCHES}; part++) {{
at += {span // _BRANCHES};
const T b = {value};
a = {update};
}}
set_out(a, i, column);"""
        folded, grid = (
            plan.empty((count // span, columns), table.dtype.unrounded),
            {"column": columns, "i": count // span},
        )
        for_each(plan, "fold_stretches", grid, code, inputs, {"out": folded}, None, declarations)
        inputs, value = {**inputs, name: folded}, f"{name}(at / {span}, column)"
        is_whole = f"at % {span} == 0 && count - at >= {span} && keys(order(at + {span - 1})) == key"
        take = f"if ({is_whole}) {{ b = {value}; at += {span}; }}\nelse {take}"
    code = f"""const i64 key = keys(order(i));
if (key < 0 || (i > 0 && keys(order(i - 1)) == key)) return;
T a = table((Index)key, column), b;
Index at = i;
while (at < count && keys(order(at)) == key) {{
{take}
a = {update};
}}
const Index run = at - i;
set_table({finish}, (Index)key, column);"""
    grid = {"column": columns, "i": count}
    for_each(plan, "fold_by_key", grid, code, inputs, {"table": table}, {"count": count}, declarations)
