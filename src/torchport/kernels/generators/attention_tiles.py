"""The loop that attention's fused kernels share: over the tiles that a group's positions can see."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torchport.kernels.dtypes import FLOAT
from torchport.kernels.generators.attention import DROPOUT, Attention, Kernel
from torchport.kernels.generators.attention_masks import CELL, CHANGED, SEEN
from torchport.kernels.generators.attention_tiling import Tiler, Tiling
from torchport.kernels.generators.tiles import declare_tiles
from torchport.kernels.source import Writer, is_aligned
from torchport.kernels.target import source_file
from torchport.kernels.tensors import Tensor, Value, ceiling

_LEAST_TILES = 4  # of a part
_BITS_OF_E = "1.44269504f"
# What the backward needs of a query. A weight is RAISED_TIMES(score - peak, rest). `key` is for dropout.
NOTE = "typedef struct __attribute__((aligned(16))) { float peak, level, rest; u32 key; } Note;"


class Product(NamedTuple):
    """The sums `name`, of the own positions of one tensor with a tile of another."""

    name: str
    own: str
    other: str


class Total(NamedTuple):
    """The output `name` adds up a tile of `other`, each position by its weight."""

    name: str
    weights: str
    other: str


class _Memory(NamedTuple):
    """Where a group's tiles lie, in elements. Those after `stage` count from the start of a stage."""

    held: dict[str, int]  # of the own positions, if they have tiles
    first_stage: int
    stage: int  # its size
    tiles: dict[str, int]
    bias: int
    notes: int


def per_unit(call: Attention) -> str:
    """What scores are multiplied by. Powers of two are quicker, but a bias may be too large for them."""
    return _BITS_OF_E if call.query.dtype.size == 2 and call.bias is None and not call.functions else "1"


def count_parts(call: Attention, tiling: Tiling, owns_keys: bool) -> int:
    """Among how many groups the other positions are shared, where the own ones would not fill the card."""
    owned, others = (call.columns, call.rows) if owns_keys else (call.rows, call.columns)
    groups = call.batches * call.heads * ceiling(owned, tiling.own)
    room = call.plan.target.units * tiling.groups_at_once
    return max(min(room // groups, others // (_LEAST_TILES * tiling.other)), 1)


class Tiles(Kernel):
    """See Note [Attention in tiles]. With `parts`, each output has them as a fifth axis."""

    def __init__(
        self,
        call: Attention,
        name: str,
        tiling: Tiling,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        cells: Tensor | None,
        owns_keys: bool = False,
        parts: int = 1,
    ) -> None:
        self.tiler, self.tiling, self.owns_keys, self.parts = Tiler(call), tiling, owns_keys, parts
        dtype, self._outputs = call.query.dtype, outputs
        exponent = f"(x) * ({_BITS_OF_E} / PER_UNIT)" if dtype.size == 2 else "(x)"
        power, logarithm = ("TP_EXP2", "log2") if dtype.size == 2 else ("exp", "log")
        declarations = f"""{declare_tiles(dtype, self.tiler.unit, tiling.tile_bytes, tiling.groups_at_once)}
#define OWN {tiling.own}
#define OTHER {tiling.other}
#define HOLDS_OWN {int(tiling.holds_own)}
#define PER_UNIT {per_unit(call)}
#define RAISED(x) {power}({exponent})
#define RAISED_TIMES(x, logarithm) {power}({exponent} + (logarithm))
#define LOGARITHM {logarithm}
{NOTE}
{source_file("generators/attention_tiles.inc")}
#ifdef TP_UNIT_LANES
{source_file("generators/fragments.inc")}
{source_file("generators/attention_fragments.inc")}
#else
{source_file("generators/attention_plain.inc")}
#endif"""
        writer = Writer(call.plan, name, declarations, tiling.threads)
        given = {"bias": call.bias, "cells": cells}
        super().__init__(call, writer, {**inputs, **{n: t for n, t in given.items() if t}}, outputs)
        writer.operands(
            {"scale": Value(call.scale, FLOAT), **(call.dropout_values if call.dropout else {})}, {}
        )
        if call.dropout:
            writer.declare(DROPOUT)

    def each_score(self, code: str) -> str:
        """`code` sees `i`, `slot`, and the positions `own` and `other`, which may lie beyond the last."""
        return f"""EACH(OTHER) {{
const int slot = SLOT_OF(i);
const Index own = first_own + OWN_OF(slot), other = first_other + FURTHER(i);
{code}
}}"""

    def launch(
        self,
        products: Sequence[Product],
        totals: Sequence[Total],
        before: str,
        each_tile: str,
        after: str,
        may_leave: str = "",
    ) -> None:
        """`each_tile` makes the weights. The first product is by then the scores, with -inf where hidden.

        `may_leave` comes before anything is copied.
        """
        call, tiler, tiling = self.call, self.tiler, self.tiling
        owned, others = self._counts
        longest, stages = call.columns if self.owns_keys else call.rows, tiling.stages
        memory, own_tiles = self._memory(products, totals), ceiling(longest, tiling.own)
        self.writer.divisor("own_tiles", own_tiles)
        self.writer.divisor("parts", self.parts)
        slices, preparing, along, across = 1, list[str](), [], []
        for name, own, other in products:
            depth = tiler.depth(self._width(own))
            preparing += self._rows(own, owned), f"HOLD({own}, {depth}, memory + {memory.held[own]});"
            along.append(f"float {name}[SUMS(OTHER)];")
            along.append(f"MULTIPLY_ALONG({name}, {own}, (ready + {memory.tiles[other]}), {depth});")
        preparing += (self._rows(name, others) for name in memory.tiles)
        for name, weights, other in totals:
            slices, width = tiler.slices(self._width(other), tiling.most_totals)
            last = max(tiler.stored(self._width(other)) - width, 0)  # no slice may end beyond the tile
            preparing.append(f"""#define {name.upper()}_WIDTH {width}
const Index first_of_{name} = TP_MIN(slice * {width}, {last});
float {name}_total[SUMS({width})];
EACH({width}) {name}_total[i] = 0;""")
            tile = f"(ready + {memory.tiles[other]} + first_of_{name} * OTHER)"
            across.append(f"MULTIPLY_ACROSS({name}_total, {weights}, {tile}, {width});")
        prepared, first_products, second_products = map("\n".join, (preparing, along, across))
        next_stage = self._stage(memory, "next", "turn + 1") if stages > 1 else ""
        # Later queries see more keys, so they start first.
        body = f"""TP_TILE_MEMORY(memory);
DECLARE_SHARING;
const Index slice = TP_GROUP % {slices}, group = TP_GROUP / {slices}, strip = DIVIDE(group, own_tiles);
const Index plane = DIVIDE(strip, parts), part = strip - plane * parts, own_tile = group - strip * own_tiles;
const Index first_own = ({"own_tile" if self.owns_keys else "own_tiles - 1 - own_tile"}) * OWN;
{self.enter("plane", (owned, longest))}
{"".join(f"{name}_data += part * {name}_stride4;" for name in self._outputs if self.parts > 1)}
if (first_own >= {owned}) return;
{may_leave}
{self._ranges(owned, others)}
{prepared}
{before}
SKIP_HIDDEN(tile);
{self._stage(memory, "tile", "0") if stages > 1 else ""}
TP_NO_UNROLL for (int turn = 0; tile < end; turn ^= 1) {{
{"TP_BARRIER;" + self._stage(memory, "tile", "0") if stages == 1 else ""}
const int flags = next_flags;
const Index first_other = tile * OTHER + FIRST_OTHER;
Index next = tile + 1;
SKIP_HIDDEN(next);
TP_AWAIT_COPIES(0);
TP_BARRIER;
TP_LOCAL Stored* ready = memory + {memory.first_stage} + turn % {stages} * {memory.stage};
TP_LOCAL Stored* staged_bias = ready + {memory.bias};
TP_LOCAL Note* notes = (TP_LOCAL Note*)(ready + {memory.notes});
#if !IN_THE_BACKGROUND
{next_stage}
#endif
{first_products}
#if IN_THE_BACKGROUND
{next_stage}
#endif
TP_AWAIT_PRODUCTS(0);
{" ".join(f"TP_TAKE_SUMS({product.name}, SUMS(OTHER));" for product in products)}
{self._scores(products[0].name, owned, others)}
{each_tile}
{second_products}
TP_AWAIT_PRODUCTS(0);
{" ".join(f"TP_TAKE_SUMS({name}_total, SUMS({name.upper()}_WIDTH));" for name, _, _ in totals)}
tile = next;
}}
TP_END_COPIES;
TP_AWAIT_COPIES(0);
{after}"""
        groups = call.batches * call.heads * self.parts * own_tiles * slices
        self.writer.launch(body, groups, cooperates=True, reach=4 * (call.query.sizes[2] + call.key.sizes[2]))

    def write(self, name: str, factor: str) -> str:
        """Stores the totals of an output, times an expression of `slot`."""
        out = self.tensors[name]
        self.writer.size(f"{name}_features", out.sizes[3])
        pair, dtype = self.writer.vector(out.dtype, 2), out.dtype
        others = [stride for axis, stride in enumerate(out.strides) if axis != 3]
        in_pairs = out.strides[3] == 1 and not out.sizes[3] % 2 and is_aligned(out, others, 2)
        first, second = (f"({name}_total[{i}] * ({factor}))" for i in ("i", "i + STEP"))
        return f"""#undef STEP
#define STEP ({int(in_pairs)} * NEXT_FEATURE)
EACH({name.upper()}_WIDTH) {{
const int slot = SLOT_OF(i);
const Index own = first_own + OWN_OF(slot), feature = first_of_{name} + FEATURE_OF(i);
if (STEP && i / TP_MAX(STEP, 1) % 2) continue;
if (own >= {"columns" if self.owns_keys else "rows"} || feature >= {name}_features) continue;
if (feature < slice * {name.upper()}_WIDTH) continue;
const {pair} both = {{{{{dtype.store(first)}, {dtype.store(second)}}}}};
if (STEP) *(TP_GLOBAL {pair}*)&{name}_data[own * {name}_stride2 + feature] = both;
else {self.at(name, "own", "feature")} = both.at[0];
}}"""

    @property
    def _counts(self) -> tuple[str, str]:
        """Of the own positions, and of the others."""
        return ("columns", "rows") if self.owns_keys else ("rows", "columns")

    def _width(self, name: str) -> int:
        return self.tensors[name].sizes[3]

    def _rows(self, name: str, positions: str) -> str:
        """Where the features fill the tile, the compiler may know that."""
        width = self.tiler.stored(self._width(name))
        given = "features" if name in ("query", "key") else "results"
        features = width if self._width(name) == width else given
        return f"const Rows {name} = {{{name}_data, {name}_stride2, {positions}, {features}}};"

    def _memory(self, products: Sequence[Product], totals: Sequence[Total]) -> _Memory:
        tiler, tiling = self.tiler, self.tiling
        held, tiles, first_stage, bias = {}, {}, 0, 0
        for product in products:
            held[product.own] = first_stage
            first_stage += tiling.own * tiler.stored(self._width(product.own)) * tiler.reads_tiles
        for name in dict.fromkeys([each.other for each in products] + [each.other for each in totals]):
            tiles[name] = bias
            bias += tiling.other * tiler.stored(self._width(name))
        stage = (tiling.tile_bytes // self.call.query.dtype.size - first_stage) // tiling.stages
        return _Memory(
            held, first_stage, stage, tiles, bias, bias + tiling.own * tiling.other * tiling.stages_bias
        )

    def _stage(self, memory: _Memory, tile: str, turn: str) -> str:
        """Starts to fill the stage of that turn."""
        first, stages = f"{tile} * OTHER", self.tiling.stages
        lines = [
            f"TP_LOCAL Stored* to = memory + {memory.first_stage} + ({turn}) % {stages} * {memory.stage};"
        ]
        for name, offset in memory.tiles.items():
            lines.append(
                f"stage_rows(to + {offset}, OTHER, {self.tiler.stored(self._width(name))}, {name}, {first});"
            )
        if self.tiling.stages_bias:
            mine, theirs = ("OWN", "first_own"), ("OTHER", first)
            (height, row), (breadth, column) = (theirs, mine) if self.owns_keys else (mine, theirs)
            lines.append(f"""if (next_flags & {CHANGED}) {{
const Rows bias = {{bias_data + {column}, bias_stride2, rows, columns - {column}}};
stage_rows(to + {memory.bias}, {height}, {breadth}, bias, {row});
}}""")
        if self.owns_keys:
            note = self.at("notes", f"TP_MIN({first} + TP_THREAD, rows - 1)")
            lines.append(
                f"if (TP_THREAD < OTHER) TP_COPY_PIECE(to + {memory.notes} + TP_THREAD * PIECE, &{note});"
            )
        return "if ({} < end) {{\n{}\n}}\nTP_END_COPIES;".format(tile, "\n".join(lines))

    def _ranges(self, owned: str, others: str) -> str:
        """A position sees the others from LOW to before HIGH. Declares the first `tile` and the `end`."""
        call = self.call
        everything = call.query.sizes[2] + call.key.sizes[2]
        behind, ahead = (
            everything if reach is None else min(reach, everything) for reach in call.window.limits
        )
        self.writer.sizes(behind=behind, ahead=ahead, aligns_ends=int(call.window.aligns_ends))
        shift = "aligns_ends * (columns - rows)"
        near, far = (
            ("-(ahead + shift)", "behind - shift") if self.owns_keys else ("shift - behind", "shift + ahead")
        )
        skipping = ""
        if "cells" in self.tensors:
            own, other = (
                f"TP_MIN(first_own + cell, {owned} - 1) / {CELL}",
                f"TP_MIN(at * OTHER + beside, {others} - 1) / {CELL}",
            )
            flags = self.at("cells", *((other, own) if self.owns_keys else (own, other)))
            skipping = f"""for (; at < end; at++) {{ next_flags = 0; \\
TP_UNROLL for (int cell = 0; cell < OWN; cell += {CELL}) \\
TP_UNROLL for (int beside = 0; beside < OTHER; beside += {CELL}) next_flags |= {flags}; \\
if (next_flags & {SEEN}) break; }}"""
        return f"""const Index shift = {shift}, near = {near}, far = {far} + 1;
#define LOW(own) TP_MAX((own) + near, 0)
#define HIGH(own) TP_MAX(TP_MIN((own) + far, {others}), 0)
#define SKIP_HIDDEN(at) {skipping}
const Index last_own = TP_MIN(first_own + OWN, {owned}) - 1;
Index tile = LOW(first_own) / OTHER, end = (HIGH(last_own) + OTHER - 1) / OTHER;
const Index of_a_part = DIVIDE(TP_MAX(end - tile, 0) + parts - 1, parts);
tile += part * of_a_part;
end = TP_MIN(end, tile + of_a_part);
int next_flags = {SEEN | CHANGED};"""

    def _scores(self, name: str, owned: str, others: str) -> str:
        hidden = f"if (other < LOW(own) || other >= HIGH(own)) {name}[i] = -TP_INFINITY;"
        biased = f"if (flags & {CHANGED}) {self._biased(name, owned, others)} else " if self.call.bias else ""
        return f"""{biased}EACH(OTHER) {name}[i] *= scale * PER_UNIT;
{self.call.functions.scores(self, name) if self.call.functions else ""}
if (tile * OTHER < LOW(last_own) || (tile + 1) * OTHER > HIGH(first_own)) {self.each_score(hidden)}"""

    def _biased(self, name: str, owned: str, others: str) -> str:
        """Scales the scores and adds the bias. Where a thread has a pair of neighbours, they are one load."""
        bias = self.tensors["bias"]

        def adding(bits: str, first: str = "") -> str:
            return self.each_score(f"{first}{name}[i] = {name}[i] * scale + {bias.dtype.load(f'({bits})')};")

        if self.tiling.stages_bias and self.owns_keys:  # steps of 8 lines keep the order of the pieces
            at = "AT(OTHER, FIRST_OTHER + FURTHER(i) % 8, OWN_OF(slot)) + FURTHER(i) / 8 * 8 * LINE"
            return adding(f"staged_bias[{at}]")
        if self.tiling.stages_bias:
            read = "const Two both = *(TP_LOCAL Two*)(staged_bias + AT(OWN, OWN_OF(slot), OTHER_OF(i) & ~1));"
            return adding("OTHER_OF(i) & 1 ? both.at[1] : both.at[0]", read)
        own_axis, other_axis = (3, 2) if self.owns_keys else (2, 3)
        stride = bias.strides[other_axis]
        line = f"(bias_data + TP_MIN(own, {owned} - 1) * bias_stride{own_axis})"
        step = stride if stride in (0, 1) else f"bias_stride{other_axis}"
        whole = adding(f"{line}[other * {step}]")
        if stride == 1 and is_aligned(bias, [*bias.strides[:2], bias.strides[own_axis]], 2):
            pair = self.writer.vector(bias.dtype, 2)
            read = f"const {pair} both = *(TP_GLOBAL {pair}*)({line} + (other & ~1));"
            whole = adding("other & 1 ? both.at[1] : both.at[0]", read)
        clamped = adding(f"{line}[TP_MIN(other, {others} - 1) * {step}]")
        return f"{{ if ((tile + 1) * OTHER <= {others}) {whole} else {clamped} }}"
