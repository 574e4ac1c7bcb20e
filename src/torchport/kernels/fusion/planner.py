"""From a fused program and a call's arguments to its launches. See Note [Fused programs]."""

from collections.abc import Callable, Sequence
from typing import Any

from torchport.kernels.fusion.facts import Facts
from torchport.kernels.fusion.operations import fold_of
from torchport.kernels.fusion.pointwise import pointwise
from torchport.kernels.fusion.program import (
    FOLDED,
    INDEX,
    KEPT,
    PART,
    TRUE,
    Builder,
    Effect,
    Op,
    Program,
    closure,
)
from torchport.kernels.fusion.rows import Rows, Spread, spread_of, useful_parts
from torchport.kernels.plan import Plan

_FEW_ROWS = 32  # with fewer, the parts of one row lie together


def plan_program(program: Program, plan: Plan, *arguments: Any) -> None:
    for position in program.partly_touched:
        plan.touches_part_of(arguments[position])
    facts = Facts(program, arguments)
    if not facts.kept:
        return
    if facts.is_constant(program.folded) and facts.folded == 1 and not facts.reductions:
        return pointwise(plan, facts)
    spread = spread_of(plan, facts)
    if not spread.holds and (shorter := _with_one_sweep_for_softmax(program)):
        facts = Facts(shorter, arguments)
    parts = useful_parts(plan, facts, spread)
    if parts > 1 and _can_split(facts):
        _Split(plan, facts, parts).launch(spread)
    else:
        Rows(plan, facts, spread).launch()


class _Copy(Builder):
    """Of a program's values, with those that `replace` answers for put in their places."""

    def __init__(self, program: Program, replace: Callable[["_Copy", int, Op], int | None]) -> None:
        super().__init__()
        self.new: list[int] = []
        for number, op in enumerate(program.ops):
            op = op._replace(args=tuple(self.new[arg] for arg in op.args))
            other = replace(self, number, op)
            self.new.append(
                self.add(op.code, op.dtype, *op.args, detail=op.detail) if other is None else other
            )

    def take(self, effects: Sequence[Effect]) -> None:
        for effect in effects:
            index, value, mask = (self.new[arg] for arg in effect.args)
            self.effects.append(effect._replace(args=(index, value, mask)))


def _with_one_sweep_for_softmax(program: Program) -> Program | None:
    """The sum of exp(x - max(x)) need not wait for the maximum."""
    found = []

    def replace(copy: _Copy, number: int, op: Op) -> int | None:
        def operands(value: int, code: str, detail: str) -> tuple[int, ...]:
            seen = copy.ops[value]
            return seen.args if (seen.code, seen.detail) == (code, detail) else (KEPT, KEPT)

        if op.code != "field":
            return None
        x, top = operands(
            operands(operands(op.args[0], "reduce", "sum")[0], "apply", "exp")[0], "apply", "sub"
        )
        if x == KEPT or operands(operands(top, "field", "value")[0], "reduce", "max")[0] != x:
            return None
        found.append(number)
        whole = copy.add("reduce", op.dtype, x, detail="exponential_sum")
        # The difference is NaN where the maximum is not finite, and so is the sum that this stands for.
        return copy.apply(
            "add", copy.add("field", op.dtype, whole, detail="total"), copy.apply("sub", top, top)
        )

    copy = _Copy(program, replace)
    if not found:
        return None
    copy.take(program.effects)
    return copy.finish(program.name, copy.new[program.kept], copy.new[program.folded])


def _can_split(facts: Facts) -> bool:
    """A row's own effects come with the last merge, so a sweep after that must not read what they write."""
    effects = facts.program.effects
    written = {effect.target for effect in effects if not effect.per_element}
    later = [each for each in effects if each.per_element and facts.sweep_of(each) == facts.sweeps - 1]
    needed = [facts.ops[n] for n in closure(facts.ops, (arg for each in later for arg in each.args))]
    ends_with_merge = any(facts.levels[number] == facts.sweeps for number in facts.reductions)
    return bool(facts.reductions) and (
        ends_with_merge or not any(op.code == "load" and op.detail in written for op in needed)
    )


class _Split:
    """Each sweep is a launch over parts of rows, and a small one that merges the parts' folds."""

    def __init__(self, plan: Plan, facts: Facts, parts: int) -> None:
        self._plan, self._facts, self._parts = plan, facts, parts
        self._arguments = [*facts.arguments, parts]
        self._results: dict[int, int] = {}  # for each field that is merged already, its tensor's position
        self._partial: dict[tuple[int, str], int] = {}  # the same for the parts of a reduction's field

    def launch(self, spread: Spread) -> None:
        facts = self._facts
        last = max(facts.levels[number] for number in facts.reductions)
        for sweep in range(facts.sweeps):
            reductions = [number for number in facts.reductions if facts.levels[number] == sweep + 1]
            Rows(self._plan, self._sweep(sweep, reductions), spread).launch(self._parts)
            if reductions:
                merge = self._merge(reductions, is_last=sweep + 1 == last)
                Rows(self._plan, merge, spread_of(self._plan, merge, is_final=True)).launch()

    def _scratch(self, count: int, op: Op) -> int:
        self._arguments.append(self._plan.empty([count], op.dtype.unrounded))
        return len(self._arguments) - 1

    def _count(self, copy: Builder) -> int:
        return copy.add("size", INDEX, detail=len(self._facts.arguments))

    def _place(self, copy: Builder, part: int) -> int:
        """Of a row's part among all."""
        if self._facts.kept < _FEW_ROWS:
            return copy.add("+", INDEX, copy.add("*", INDEX, KEPT, self._count(copy)), part)
        kept = self._facts.ops[self._facts.program.kept]
        return copy.add(
            "+", INDEX, copy.add("*", INDEX, part, copy.add(kept.code, INDEX, detail=kept.detail)), KEPT
        )

    def _merged(self, copy: _Copy, number: int, op: Op) -> int | None:
        if number not in self._results:
            return None
        return copy.cast(
            copy.add("load", op.dtype.unrounded, KEPT, TRUE, detail=self._results[number]), op.dtype
        )

    def _sweep(self, sweep: int, reductions: list[int]) -> Facts:
        facts, program = self._facts, self._facts.program
        copy = _Copy(program, self._merged)
        copy.take([each for each in program.effects if each.per_element and facts.sweep_of(each) == sweep])
        for number in reductions:
            op = facts.ops[number]
            for field, (dtype, _) in fold_of(op.detail, op.dtype).fields.items():
                value = copy.add("field", dtype, copy.new[number], detail=field)
                target = self._partial[number, field] = self._scratch(
                    facts.kept * self._parts, copy.ops[value]
                )
                copy.effects.append(Effect("store", target, (self._place(copy, PART), value, TRUE), False))
        return Facts(
            copy.finish(program.name, copy.new[program.kept], copy.new[program.folded]), self._arguments
        )

    def _merge(self, reductions: list[int], is_last: bool) -> Facts:
        facts, program = self._facts, self._facts.program

        def replace(copy: _Copy, number: int, op: Op) -> int | None:
            if number not in reductions:
                return self._merged(copy, number, op)
            parts = [
                copy.add("load", dtype, self._place(copy, FOLDED), TRUE, detail=self._partial[number, field])
                for field, (dtype, _) in fold_of(op.detail, op.dtype).fields.items()
            ]
            return copy.add("merge", op.dtype, *parts, detail=op.detail)

        copy = _Copy(program, replace)
        if is_last:
            copy.take([effect for effect in program.effects if not effect.per_element])
        for number, op in enumerate(facts.ops):
            if op.code == "field" and op.args[0] in reductions and facts.levels[number] < facts.sweeps:
                self._results[number] = self._scratch(facts.kept, op)
                copy.effects.append(
                    Effect("store", self._results[number], (KEPT, copy.new[number], TRUE), False)
                )
        merge = copy.finish(f"{program.name}_merge", copy.new[program.kept], self._count(copy))
        return Facts(merge, self._arguments)
