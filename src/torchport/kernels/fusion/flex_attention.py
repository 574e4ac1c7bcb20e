"""flex_attention on the kernels of Note [Attention in tiles], which call its functions for each score.

The program has the results "mask", "score" and, for the backward, "slope". Its first arguments are those
of `_call`, and then the tensors that each planner names.
"""

import math
from collections.abc import Sequence
from typing import Any

from torchport.kernels.declines import require
from torchport.kernels.dtypes import BYTE, FLOAT, INT, DType
from torchport.kernels.fusion.body import ALWAYS, Body, Scope
from torchport.kernels.fusion.facts import Facts
from torchport.kernels.fusion.program import KEPT, TRUE, Program
from torchport.kernels.generators.attention import Attention, Draws, Packing, Window
from torchport.kernels.generators.attention_masks import CELL, CHANGED, SEEN
from torchport.kernels.generators.attention_tiles import Tiles
from torchport.kernels.generators.attention_tiling import Tiler
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.generators.fused_attention import Saved
from torchport.kernels.operators import attention_in_tiles as tiles
from torchport.kernels.operators.copies import fill
from torchport.kernels.plan import Plan
from torchport.kernels.structs import NO_SWITCHES
from torchport.kernels.target import Target
from torchport.kernels.tensors import Tensor, ceiling, dense_strides

SCORE, GRAD, POSITIONS = "flex_score", "flex_grad", ("flex_batch", "flex_head", "flex_query", "flex_key")
GIVEN = {SCORE: FLOAT, GRAD: FLOAT, **dict.fromkeys(POSITIONS, INT)}
_SHARED_ARGUMENTS = 11


def why_not(target: Target, dtype: DType, features: int, results: int, edges: Sequence[int]) -> str | None:
    """`edges` are those of the mask's blocks."""
    if dtype.unrounded is not FLOAT or dtype.is_float8:
        return f"is in {dtype.name}"
    if any(edge % CELL for edge in edges):
        return f"has blocks whose edges are no multiples of {CELL}"
    query, value = (
        Tensor(0, dtype, (1, 1, 1, width), dense_strides((1, 1, 1, width))) for width in (features, results)
    )
    plan = Plan(target, NO_SWITCHES, 0)
    fits = Tiler(Attention(plan, query, query, value, None, 0, 1, Window(), Packing())).fits
    return None if fits else "has heads that are too wide for the tiles"


class _Functions:
    """See ScoreFunctions in generators/attention.py."""

    def __init__(self, plan: Plan, program: Program, arguments: Sequence[Any], cells: Tensor) -> None:
        self.cells = cells
        self._plan, self._facts = plan, Facts(program, arguments)
        self._results = {each.target: each.args[1] for each in program.effects if each.code == "result"}
        self._bodies: dict[Tiles, Body] = {}
        for op in program.ops:
            if op.code == "load":
                plan.touches_part_of(arguments[op.detail])

    def scores(self, kernel: Tiles, name: str) -> str:
        """A tile that is seen whole is spared the mask."""
        reports = "slope" not in self._results and any(
            each.code == "fault" for each in self._facts.program.effects
        )
        further = f"(OTHER > {CELL} ? (other - tile * OTHER) / {CELL} : 0)"
        own, other = (
            "TP_MIN(own, OWNED - 1)",
            f"TP_MIN(tile * OTHER / {CELL} + {further}, (OTHERS - 1) / {CELL})",
        )
        cell = kernel.at("cells", *(f"{own} / {CELL}", other)[:: -1 if kernel.owns_keys else 1])
        mask, is_allowed = self._call(kernel, "mask", f"cell == {SEEN | CHANGED}" * reports)
        change, changed = self._call(kernel, "score", "is_seen" * reports)
        start = f"{self._positions(kernel)}\nconst float {SCORE} = plain_scores[i] = {name}[i];"
        masked = f"""{start}
const int cell = {cell};
{mask}
const int is_seen = cell == {SEEN} || (cell == {SEEN | CHANGED} && {is_allowed});
{change}
{name}[i] = is_seen ? {changed} : -TP_INFINITY;"""
        whole = f"{start}\nconst int is_seen = 1;\n{change}\n{name}[i] = {changed};"
        owned, others = ("columns", "rows") if kernel.owns_keys else ("rows", "columns")
        text = f"""#define OWNED {owned}
#define OTHERS {others}
float plain_scores[SUMS(OTHER)];
i64 bad_kind = 0, bad_index = 0, bad_size = 0;
if (flags & {CHANGED}) {kernel.each_score(masked)}
else {kernel.each_score(whole)}
{"if (bad_kind) { REPORT_FAULT((u32)bad_kind, bad_index, bad_size) }" * reports}"""
        self._bodies[kernel].declare_functions()  # the slope, if there is one, is written by now
        return text

    def slope(self, kernel: Tiles, slope: str) -> str:
        """The kernel that owns queries also adds up the gradients of the function's tensors."""
        counts = f"!slice && own < rows && other < columns && {GRAD} != 0"
        lines, value = self._call(kernel, "slope", counts * (not kernel.owns_keys))
        return f"""{{ {self._positions(kernel)}
const float {SCORE} = plain_scores[i], {GRAD} = {slope};
{lines}
{slope} = {GRAD} == 0 ? 0 : {value}; }}"""

    @staticmethod
    def _positions(kernel: Tiles) -> str:
        """One that lies beyond the last is given as the last."""
        query, key = ("other", "own") if kernel.owns_keys else ("own", "other")
        values = "batch", "head", f"TP_MIN({query}, rows - 1)", f"TP_MIN({key}, columns - 1)"
        return " ".join(f"const i32 {name} = {value};" for name, value in zip(POSITIONS, values, strict=True))

    def _call(self, kernel: Tiles, function: str, counts: str = "") -> tuple[str, str]:
        """Statements, and the text of the result. Its effects happen where the condition `counts` holds."""
        if kernel not in self._bodies:
            self._bodies[kernel] = Body(self._plan, self._facts, KEPT, 1, kernel.writer)
        body, scope = self._bodies[kernel], Scope(KEPT, ALWAYS, [])
        scope.values[TRUE] = body.top.values[TRUE]
        effects = self._facts.program.effects if counts else ()
        faults = [each for each in effects if each.code == "fault" and each.target[0] == function]
        additions = [each for each in effects if each.code == "add" and function == "slope"]
        if function == "slope":  # the forward has reported any bad index
            faults.clear()
        needed = [arg for each in faults + additions for arg in each.args]
        body.compute([self._results[function], *needed], [scope])
        for addition in additions:
            body.perform(addition, scope, counts)
        for fault in faults:
            index, size, fails = (scope.values[arg].each for arg in fault.args)
            note = f"bad_kind = {fault.target[1]}; bad_index = {index}; bad_size = {size};"
            scope.lines.append(f"if ({counts} && {fails}) {{ {note} }}")
        return "\n".join(scope.lines), scope.values[self._results[function]].each


def _cells(plan: Plan, sizes: Sequence[int], lists: Sequence[Tensor], height: int, width: int) -> Tensor:
    """The flags of attention_masks.py. `lists` has counts and places: of partial blocks, then of full."""
    every = *sizes[:2], *(ceiling(size, CELL) for size in sizes[2:])
    planes = [1 if all(each.sizes[axis] == 1 for each in lists) else every[axis] for axis in (0, 1)]
    cells = plan.empty((*planes, *every[2:]), BYTE)
    fill(plan, cells, CHANGED)
    for counts, places, flags in zip(lists[::2], lists[1::2], (SEEN | CHANGED, SEEN), strict=False):
        plan.touches_part_of(counts)
        plan.touches_part_of(places)
        code = f"""const Index own_b = b % batches, own_h = h % heads, block = row / cells_down;
if (block >= blocks || j >= counts(own_b, own_h, block)) return;
const i64 first = (i64)places(own_b, own_h, block, j) * cells_across;
for (i64 column = TP_MAX(first, 0); column < TP_MIN(first + cells_across, across); column++)
set_cells({flags}, b, h, row, (Index)column);"""
        require(
            places.rank == 4 and counts.sizes == places.sizes[:3],
            "the mask's counts do not match its indices",
        )
        grid = {"j": places.sizes[3], "row": every[2], "h": planes[1], "b": planes[0]}
        measures = dict(zip(("batches", "heads", "blocks"), counts.sizes, strict=True))
        measures |= {"cells_down": height // CELL, "cells_across": width // CELL, "across": every[3]}
        for_each(
            plan, "flex_cells", grid, code, {"counts": counts, "places": places}, {"cells": cells}, measures
        )
    return cells.expand(every)


def _call(program: Program, plan: Plan, arguments: Sequence[Any]) -> Attention:
    query, key, value, *lists, has_full, height, width, scale = arguments[:_SHARED_ARGUMENTS]
    key, value = (each.expand((query.sizes[0], *each.sizes[1:])) for each in (key, value))
    require(query.numel and key.numel and value.numel, "the query, the key or the value is empty")
    cells = _cells(plan, (*query.sizes[:3], key.sizes[2]), lists if has_full else lists[:2], height, width)
    functions = _Functions(plan, program, arguments, cells)
    plan.note = "attention torchport"
    return Attention(plan, query, key, value, None, 0, scale.value, Window(), Packing(), functions)


def plan_forward(program: Program, plan: Plan, *arguments: Any) -> None:
    call, (out, log_sums) = _call(program, plan, arguments), arguments[_SHARED_ARGUMENTS:][:2]
    shape = Tiler(call).shapes(call.rows, False)[0]
    tiles.forward(call, shape, Saved(out, log_sums, Draws(out, out)), -math.inf)


def plan_backward(program: Program, plan: Plan, *arguments: Any) -> None:
    out, log_sums, grad_out, grad_log_sums, *grads = arguments[_SHARED_ARGUMENTS:][:7]
    call = _call(program, plan, arguments)
    of_queries, of_keys = (Tiler(call).shapes(owned, True)[0] for owned in (call.rows, call.columns))
    saved = Saved(out, log_sums, Draws(out, out))
    tiles.backward(call, (of_queries, of_keys), saved, grad_out, grad_log_sums, grads, None)
