"""The kernel of a fused program that folds its rows, in a fixed order and without atomics.

It sweeps over a row once for each reduction that needs the result of another, and once more for effects that
need the last. A row that fits in its threads' registers is loaded only once.
"""

import operator
from typing import NamedTuple

from torchport.kernels.fusion.body import ALWAYS, Body, Scope, Text, provided
from torchport.kernels.fusion.facts import Facts
from torchport.kernels.fusion.operations import fold_of
from torchport.kernels.fusion.program import FOLDED, KEPT
from torchport.kernels.fusion.widths import large_accesses, widest_run
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer
from torchport.kernels.tensors import ceiling, power_of_two

_LEAST_STEPS_OF_A_PART = 8  # for each thread; with fewer, the second launch costs more than it gains
_SHORT_ROW = 16
_BUSY_THREADS = 512  # of a compute unit


class Spread(NamedTuple):
    """A group has `along` threads for each of `across` runs of rows."""

    axis: int  # along which runs lie, and neighbouring threads
    width: int
    along: int
    across: int
    rounds: int  # the runs that a thread has in flight
    holds: bool = False  # whether those are all of its runs

    def blocks(self, facts: Facts) -> int:
        return ceiling(facts.kept, self.across * (self.width if self.axis == KEPT else 1))

    def steps(self, facts: Facts) -> int:
        return facts.folded // (self.width if self.axis == FOLDED else 1)


def spread_of(plan: Plan, facts: Facts, is_final: bool = False) -> Spread:
    """`is_final` if the rows will not be split."""
    accesses = [access for access in large_accesses(facts) if FOLDED in facts.axes[access.index_value]]
    by_row, by_element = facts.strides(KEPT), facts.strides(FOLDED)
    votes = sum(
        access.tensor.dtype.size * (1 if 0 < abs(by_row[at]) < abs(by_element[at]) else -1)
        for access in accesses
        if by_element[at := access.index_value]
    )
    threads = min(plan.tuning.threads, plan.target.most_threads)
    rounds = plan.tuning.vectors_held
    if votes > 0 and facts.kept > 1:
        width = 1 if is_final else widest_run(facts, KEPT, accesses)
        kinds = {(facts.ops[number].detail, facts.ops[number].dtype) for number in facts.reductions}
        shared = sum(fold_of(*kind).size for kind in kinds)
        while width > 1 and width * threads * shared > min(plan.target.shared_bytes, 32 << 10):
            width //= 2
        runs, rounds = facts.kept // width, rounds if len(accesses) <= 2 or is_final else rounds // 2
        if facts.folded <= _SHORT_ROW or runs >= plan.target.units * plan.target.threads_per_unit // 2:
            return Spread(KEPT, width, 1, threads, rounds)
        # Narrow groups make more blocks, so fewer parts have to be merged.
        is_narrow = runs < plan.target.units * 64 if is_final else width >= 4 and runs < 512
        across = min(8 if is_narrow else 32, threads)
        across = operator.index(power_of_two(runs)) if runs < across else across
        return Spread(KEPT, width, threads // across, across, rounds)

    width, most = widest_run(facts, FOLDED, accesses), plan.target.most_threads
    runs, rounds = facts.folded // width, rounds * (2 if width == 1 else 1)
    limit = max(threads, most // power_of_two(ceiling(len(accesses), 3))) if facts.sweeps > 1 else threads
    if not 0 < runs <= limit * rounds:
        return Spread(FOLDED, width, limit, 1, rounds if len(accesses) <= 2 else rounds // 2)
    along = max(power_of_two(ceiling(runs, rounds)), min(power_of_two(runs), 8))
    if facts.kept * along < plan.target.units * _BUSY_THREADS:
        along = max(along, min(power_of_two(runs), threads))
    along = operator.index(along)
    needed = ceiling(runs, along)
    rounds = operator.index(needed if facts.is_constant(facts.program.folded) else power_of_two(needed))
    return Spread(FOLDED, width, along, max(1, threads // along), rounds, holds=True)


def useful_parts(plan: Plan, facts: Facts, spread: Spread) -> int:
    """Into how many each row should be split, for groups of their own."""
    blocks, units = spread.blocks(facts), plan.target.units
    if spread.holds or (facts.sweeps > 1 and spread.axis == FOLDED and 2 * blocks > units):
        return 1
    # Folds of columns take more registers, and leave more to merge.
    wanted = units * plan.tuning.groups_per_unit // (2 if spread.axis == KEPT else 1) // blocks
    return max(1, min(wanted, spread.steps(facts) // (spread.along * _LEAST_STEPS_OF_A_PART)))


class Rows:
    def __init__(self, plan: Plan, facts: Facts, spread: Spread) -> None:
        self._facts, self._spread = facts, spread
        writer = Writer(plan, facts.program.name, threads=spread.along * spread.across)
        self._body = Body(plan, facts, spread.axis, spread.width, writer)
        self._own = spread.width if spread.axis == KEPT else 1  # the rows of a thread
        self._step = spread.width if spread.axis == FOLDED else 1
        self._shared: list[str] = []  # the folds whose arrays are in use

    def launch(self, parts: int | None = None) -> None:
        facts, body, spread = self._facts, self._body, self._spread
        program, along, across = facts.program, spread.along, spread.across
        lane, column = (
            (f"% {along}", f"/ {along}") if spread.axis == FOLDED else (f"/ {across}", f"% {across}")
        )
        blocks, kept = spread.blocks(facts), body.extent(program.kept)
        body.lines += [
            f"const int lane = (Count)TP_THREAD {lane}, column = (Count)TP_THREAD {column};",
            f"const Index steps = {body.extent(program.folded)} / {self._step};",
        ]
        if parts is None:
            body.lines.append("const Index block = (Index)TP_GROUP, start = 0, end = steps;")
        else:
            body.writer.divisor("blocks", blocks)
            body.writer.size("steps_of_a_part", ceiling(spread.steps(facts), parts))
            body.lines += [
                "const Index part = DIVIDE((Index)TP_GROUP, blocks);",
                "const Index block = (Index)TP_GROUP - part * blocks;",
                "const Index start = part * steps_of_a_part, end = TP_MIN(steps, start + steps_of_a_part);",
            ]
        body.lines.append(f"const Index wanted = (block * {across} + column) * {self._own};")
        is_exact = facts.is_constant(program.kept) and not facts.kept % (across * self._own)
        first, is_live = (
            ("wanted", ALWAYS) if is_exact else (f"TP_MIN(wanted, {kept} - {self._own})", f"wanted < {kept}")
        )
        row = body.scope(KEPT, first, is_live, body.lines, body.top)
        held = self._runs(row, "lane", body.lines) if spread.holds else None
        for sweep in range(facts.sweeps):
            self._sweep(sweep, row, held)
        last = [effect for effect in program.effects if not effect.per_element]
        body.compute((arg for effect in last for arg in effect.args), [row])
        if along > 1 and any(effect.target in facts.rewritten for effect in last):
            body.lines.append("TP_BARRIER;")  # other threads may still read what is overwritten
        for effect in last:
            body.perform(effect, row, "lane == 0")
        body.launch(blocks if parts is None else blocks * parts, cooperates=along > 1)

    def _runs(self, row: Scope, first: str, lines: list[str]) -> list[Scope]:
        facts, spread, scopes = self._facts, self._spread, []
        for turn in range(spread.rounds):
            step = f"{first} + {turn * spread.along}"
            if spread.holds:
                is_inside = facts.is_constant(facts.program.folded) and (
                    turn + 1
                ) * spread.along <= spread.steps(facts)
            else:
                is_inside = turn == 0
            position, is_live = (step, ALWAYS) if is_inside else (f"TP_MIN({step}, end - 1)", f"{step} < end")
            scopes.append(self._body.scope(FOLDED, f"({position}) * {self._step}", is_live, lines, row))
        return scopes

    def _sweep(self, sweep: int, row: Scope, held: list[Scope] | None) -> None:
        facts, body, spread = self._facts, self._body, self._spread
        reductions = {n: body.name("sums") for n in facts.reductions if facts.levels[n] == sweep + 1}
        effects = [
            each for each in facts.program.effects if each.per_element and facts.sweep_of(each) == sweep
        ]
        for number, sums in reductions.items():
            kind = self._declare(number)
            body.lines.append(f"{kind} {sums}[{self._own}]; RUN_OF({self._own}) {sums}[i] = {kind}_start();")
        loop: list[str] = []
        scopes = held or self._runs(row, "turn", loop)
        roots = [arg for effect in effects for arg in effect.args]
        roots += [arg for number in reductions for arg in facts.ops[number].args]
        body.compute(roots, scopes)
        for scope in scopes:
            for number, sums in reductions.items():
                scope.lines.append(provided(scope.is_live, body.each(self._take_in(number, sums, scope))))
            for effect in effects:
                body.perform(effect, scope, row.is_live)
        if not held:
            header = f"for (Index turn = start + lane; turn < end; turn += {spread.along * spread.rounds})"
            body.lines += [f"TP_NO_UNROLL {header} {{", *loop, "}"]
        for number, sums in reductions.items():
            self._finish(number, sums)
            row.values[number] = Text(f"{sums}[{'i' if self._own > 1 else 0}]")

    def _kind(self, number: int) -> str:
        op = self._facts.ops[number]
        return f"{op.dtype.name}_{op.detail}"

    def _declare(self, number: int) -> str:
        op, spread = self._facts.ops[number], self._spread
        span = spread.along if spread.axis == FOLDED else 1
        fold_of(op.detail, op.dtype).declare(self._body.writer, self._kind(number), span)
        return self._kind(number)

    def _take_in(self, number: int, sums: str, scope: Scope) -> str:
        op, kind = self._facts.ops[number], self._kind(number)
        fold, given = fold_of(op.detail, op.dtype), [scope.values[arg].each for arg in op.args]
        own = f"{sums}[{'i' if self._own > 1 else 0}]"
        if op.code == "merge":
            fields = " ".join(f"b.{field} = {text};" for field, text in zip(fold.fields, given, strict=True))
            return f"{kind} b; {fields} {own} = {kind}_combine({own}, b);"
        position = f"const i64 position = {given[1]};" if len(given) > 1 else ""
        return f"const {op.dtype.value} x = {given[0]}; {position} {kind} a = {own}; {fold.step} {own} = a;"

    def _finish(self, number: int, sums: str) -> None:
        """Gives every thread of a row the whole row's result."""
        op, kind, spread, lines = self._facts.ops[number], self._kind(number), self._spread, self._body.lines
        own, shared = self._own, f"shared_{kind}"
        if op.code == "reduce" and (seal := fold_of(op.detail, op.dtype).seal):
            lines.append(f"RUN_OF({own}) {{ {kind} a = {sums}[i]; {seal} {sums}[i] = a; }}")
        if spread.along == 1:
            return
        if kind in self._shared:
            lines.append("TP_BARRIER;" if spread.axis == KEPT else f"BEFORE_REUSE({spread.along});")
        else:
            self._shared.append(kind)
            count = "TP_SHARED_FOLDS" if spread.axis == FOLDED else f"TP_THREADS * {own}"
            lines.append(f"TP_SHARED {kind} {shared}[{count}];")
        if spread.axis == FOLDED:
            lines.append(f"{sums}[0] = {kind}_across({sums}[0], {shared});")
            return
        results = spread.across * own
        lines.append(f"""RUN_OF({own}) {shared}[(lane * {own} + i) * {spread.across} + column] = {sums}[i];
TP_BARRIER;
for (int result = TP_THREAD; result < {results}; result += TP_THREADS) {{
{kind} a = {shared}[result];
for (int i = 1; i < {spread.along}; i++) a = {kind}_combine(a, {shared}[i * {results} + result]);
{shared}[result] = a;
}}
TP_BARRIER;
RUN_OF({own}) {sums}[i] = {shared}[i * {spread.across} + column];""")
