"""Integers that record what a planner computes from them, and what it asks about them.

A symbol is no `int`, so Python cannot look at its value unseen. Any use but arithmetic and comparison, such
as an index or a piece of source, pins it: the record then holds only for that value.
"""

import operator
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1


class Code(IntEnum):
    """As in dispatch/csrc/parts/templates.cpp. An instruction's result is the register of its own number."""

    INPUT = 0
    CONSTANT = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    REMAINDER = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    AND = auto()
    OR = auto()
    BIT_LENGTH = auto()
    # These must hold.
    LESS = auto()
    NOT_LESS = auto()
    EQUAL = auto()
    UNEQUAL = auto()


class Program:
    def __init__(self) -> None:
        self.registers: dict[tuple[Code, int, int], int] = {}

    def add(self, code: Code, first: int, second: int = 0) -> int:
        return self.registers.setdefault((code, first, second), len(self.registers))

    def input(self, position: int, value: int) -> "Symbol":
        return Symbol(self, self.add(Code.INPUT, position), value)

    def register_of(self, number: "Symbol | int") -> int:
        is_ours = isinstance(number, Symbol) and number.program is self
        return number.register if is_ours else self.add(Code.CONSTANT, int(value_of(number)))  # type: ignore[union-attr]


def value_of(number: Any) -> Any:
    """Without pinning it."""
    return number.value if isinstance(number, Symbol) else number


def _is_word(number: object) -> bool:
    return isinstance(number, Symbol) or (isinstance(number, int) and _LOWEST <= number <= _HIGHEST)


def _pinned(number: Any) -> Any:
    return operator.index(number) if isinstance(number, Symbol) else number


def _both_ways(method: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return method, lambda self, other: method(other, self)


def _arithmetic(function: Callable[[Any, Any], Any], code: Code | None = None) -> tuple[Any, Any]:
    neutral = {Code.ADD: 0, Code.MULTIPLY: 1}.get(code)  # type: ignore[arg-type]

    def method(left: Any, right: Any) -> Any:
        for one, other in ((left, right), (right, left)):
            if type(one) is int and one == neutral:
                return other
        if code and _is_word(left) and _is_word(right):
            result, program = (
                function(value_of(left), value_of(right)),
                (left if isinstance(left, Symbol) else right).program,
            )
            if _is_word(result):
                return Symbol(
                    program, program.add(code, program.register_of(left), program.register_of(right)), result
                )
        return function(_pinned(left), _pinned(right))

    return _both_ways(method)


def _comparison(
    function: Callable[[Any, Any], bool], if_true: Code, if_false: Code, swaps: bool = False
) -> Any:
    def method(self: "Symbol", other: Any) -> Any:
        if isinstance(other, float):
            return function(_pinned(self), other)
        if not _is_word(other):  # every word compares alike with a larger integer
            return function(self.value, other) if isinstance(other, int) else NotImplemented
        holds, operands = (
            function(self.value, value_of(other)),
            (self.register, self.program.register_of(other)),
        )
        self.program.add(if_true if holds else if_false, *operands[:: -1 if swaps else 1])
        return holds

    return method


class Symbol:
    __slots__ = ("program", "register", "value")

    def __init__(self, program: Program, register: int, value: int) -> None:
        self.program, self.register, self.value = program, register, value

    __add__, __radd__ = _arithmetic(operator.add, Code.ADD)
    __sub__, __rsub__ = _arithmetic(operator.sub, Code.SUBTRACT)
    __mul__, __rmul__ = _arithmetic(operator.mul, Code.MULTIPLY)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, Code.DIVIDE)
    __mod__, __rmod__ = _arithmetic(operator.mod, Code.REMAINDER)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, Code.SHIFT_LEFT)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, Code.SHIFT_RIGHT)
    __and__, __rand__ = _arithmetic(operator.and_, Code.AND)
    __or__, __ror__ = _arithmetic(operator.or_, Code.OR)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __divmod__, __rdivmod__ = _both_ways(lambda left, right: (left // right, left % right))
    __eq__ = _comparison(operator.eq, Code.EQUAL, Code.UNEQUAL)
    __ne__ = _comparison(operator.ne, Code.UNEQUAL, Code.EQUAL)
    __lt__ = _comparison(operator.lt, Code.LESS, Code.NOT_LESS)
    __ge__ = _comparison(operator.ge, Code.NOT_LESS, Code.LESS)
    __gt__ = _comparison(operator.gt, Code.LESS, Code.NOT_LESS, swaps=True)
    __le__ = _comparison(operator.le, Code.NOT_LESS, Code.LESS, swaps=True)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def bit_length(self) -> "Symbol":
        return Symbol(
            self.program, self.program.add(Code.BIT_LENGTH, abs(self).register), self.value.bit_length()
        )

    def __index__(self) -> int:
        self.program.add(Code.EQUAL, self.register, self.program.register_of(self.value))
        return self.value

    def __hash__(self) -> int:
        return hash(_pinned(self))

    def __format__(self, how: str) -> str:
        return format(_pinned(self), how)

    def __repr__(self) -> str:
        return repr(_pinned(self))
