"""What follows for a fused program's values from the sizes of one call."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torchport.kernels.fusion.program import FOLDED, INDEX, KEPT, PART, WRITES, Effect, Op, Program
from torchport.kernels.tensors import VECTOR_BYTES, Tensor

REDUCTIONS = "reduce", "merge"
_MOST_ALIGNED = 16
_UNBOUNDED = 1 << 40
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda a, b: a // (b or 1),
    "%": lambda a, b: a % (b or 1),
    "min": min,
    "max": max,
}


class Access(NamedTuple):
    tensor: Tensor
    index_value: int
    mask: int


class Pattern(NamedTuple):
    """Of a value over a run of neighbouring positions."""

    step: int | None  # from each to the next, if that is known
    alignment: int = 1  # a power of two that divides the first


class Facts:
    """Sizes may be symbols: see Note [Templates]."""

    def __init__(self, program: Program, arguments: Sequence[Any]) -> None:
        self.program, self.arguments, self.ops = program, arguments, program.ops
        self.kept: int = self.known(program.kept)
        self.folded: int = self.known(program.folded)
        self.axes: list[frozenset[int]] = []  # on which each value depends
        self.levels: list[int] = []  # how many reductions come one after another before it
        for number, op in enumerate(self.ops):
            is_reduction = op.code in REDUCTIONS
            own = {KEPT} if is_reduction else {number} & {KEPT, FOLDED}
            self.axes.append(frozenset(own).union(*(self.axes[arg] for arg in op.args if not is_reduction)))
            self.levels.append(max((self.levels[arg] for arg in op.args), default=0) + is_reduction)
        self.reductions = [number for number, op in enumerate(self.ops) if op.code in REDUCTIONS]
        loads = [op for op in self.ops if op.code == "load"]
        writes = [effect for effect in program.effects if effect.code in WRITES]
        self.accesses = [Access(arguments[op.detail], *op.args) for op in loads]
        self.accesses += [Access(arguments[each.target], each.args[0], each.args[2]) for each in writes]
        touched = [op.detail for op in loads] + [each.target for each in writes]
        self.rewritten = {each.target for each in writes if touched.count(each.target) > 1}
        self.sweeps = max(
            [self.levels[number] for number in self.reductions]
            + [self._level_of(effect) + 1 for effect in program.effects if effect.per_element],
            default=0,
        )
        self._find_bounds()

    def known(self, number: int) -> Any:
        """The value of a constant or a size."""
        op = self.ops[number]
        return op.detail if op.code == "constant" else self.arguments[op.detail]

    def is_constant(self, number: int) -> bool:
        return self.ops[number].code == "constant"

    def sweep_of(self, effect: Effect) -> int:
        """A later sweep may load again, so what is loaded is overwritten only in the last."""
        return self.sweeps - 1 if effect.target in self.rewritten else self._level_of(effect)

    def strides(self, axis: int, distance: Any = 1) -> list[Any]:
        """How far each index moves from the first position to the one at `distance`."""
        here, there = self._indices_at(axis, 0), self._indices_at(axis, distance)
        return [after - before for before, after in zip(here, there, strict=True)]

    def patterns(self, axis: int, width: int) -> list[Pattern]:
        """For runs that start at a multiple of `width`."""
        found: list[Pattern] = []
        for number, op in enumerate(self.ops):
            if width == 1:
                found.append(Pattern(0))
            elif number == axis:
                found.append(Pattern(1, width))
            elif op.code in REDUCTIONS:
                found.append(Pattern(None if axis == KEPT else 0))
            elif op.code in ("constant", "size") and op.dtype.kind == "integer":
                found.append(Pattern(0, self._alignment(number, width)))
            else:
                found.append(self._pattern(op, [found[arg] for arg in op.args], width))
        return found

    def _level_of(self, effect: Effect) -> int:
        return max(self.levels[arg] for arg in effect.args)

    def _alignment(self, number: int, width: int) -> int:
        value = self.known(number)
        if self.is_constant(number):
            return min(value & -value or _MOST_ALIGNED, _MOST_ALIGNED)
        return 1 if value % width else width  # finer classes would each compile a kernel

    def _pattern(self, op: Op, given: list[Pattern], width: int) -> Pattern:
        steps = [pattern.step for pattern in given]
        if None in steps:
            return Pattern(None)
        least = min((pattern.alignment for pattern in given), default=1)
        if op.code == "+":
            return Pattern(sum(step or 0 for step in steps), least)
        if op.code == "*":
            alignment = min(given[0].alignment * given[1].alignment, _MOST_ALIGNED)
            if steps[0] and not steps[1] and self.is_constant(op.args[1]):
                return Pattern(steps[0] * self.known(op.args[1]), alignment)
            return Pattern(None) if any(steps) else Pattern(0, alignment)
        if op.code == "cast" and all(
            dtype.kind == "integer" and dtype.size >= 4 for dtype in (op.dtype, self.ops[op.args[0]].dtype)
        ):
            return given[0]
        if not any(steps):
            return Pattern(0, least if op.code in ("%", "min", "max") else 1)
        if least >= width:  # then no boundary lies inside a run
            name = op.detail if op.code == "apply" else op.code
            if (steps == [1, 0] and name in ("//", "lt", "ge")) or (steps == [0, 1] and name in ("gt", "le")):
                return Pattern(0)
            if steps == [1, 0] and name == "%":
                return Pattern(1, least)
        return Pattern(None)

    def _indices_at(self, axis: int, position: Any) -> list[Any]:
        """An index that is loaded counts as 0."""
        values: list[Any] = []
        for number, op in enumerate(self.ops):
            if op.code in _ARITHMETIC:
                values.append(_ARITHMETIC[op.code](*(values[arg] for arg in op.args)))
            elif op.dtype is INDEX and op.code in ("constant", "size"):
                values.append(self.known(number))
            else:
                values.append(position if number == axis else 0)
        return values

    def _find_bounds(self) -> None:
        """Of each index's magnitude, and whether it may be negative."""
        self.bounds: dict[int, Any] = {KEPT: self.kept, FOLDED: self.folded, PART: self.folded}
        self.signed: set[int] = set()
        for number, op in enumerate(self.ops):
            if op.dtype is not INDEX or number in self.bounds:
                continue
            is_signed = not self.signed.isdisjoint(op.args)
            given = [self.bounds.get(arg) for arg in op.args]
            if op.code in ("constant", "size"):
                bound, is_signed = abs(self.known(number)), self.known(number) < 0
            elif op.code in ("index", "%"):
                bound, is_signed = given[1], op.args[1] in self.signed
            elif op.code == "//":
                is_exact = self.ops[op.args[1]].code in ("constant", "size")
                bound = _ARITHMETIC["//"](*given) + 1 if is_exact else given[0]
            elif op.code in _ARITHMETIC:
                bound = _ARITHMETIC["*" if op.code == "*" else "+"](*given)
            else:
                bound, is_signed = _UNBOUNDED, True
            self.bounds[number] = bound
            if is_signed:
                self.signed.add(number)


def takes_vectors(access: Access, patterns: Sequence[Pattern], width: int) -> bool:
    (step, alignment), size = patterns[access.index_value], access.tensor.dtype.size
    needed = min(VECTOR_BYTES, size * width)
    is_aligned = not (alignment * size % needed or access.tensor.address % needed)
    return step == 1 and patterns[access.mask].step == 0 and is_aligned
