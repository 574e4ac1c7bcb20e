"""Inductor's index expressions, which are SymPy's, as values of a fused program."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sympy
from torch._inductor.utils import sympy_index_symbol, sympy_product
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import FloorDiv, Identity

from torchport.kernels.dtypes import BOOL, DOUBLE, LONG, DType
from torchport.kernels.fusion.operations import has_formula
from torchport.kernels.fusion.program import FOLDED, INDEX, KEPT, Builder

Expr = Any
_ON_INDICES = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "//"),
    **dict.fromkeys(("Mod", "PythonMod"), "%"),
    "Mul": "*",
    "Min": "min",
    "Max": "max",
}
_ON_VALUES = {
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), "truediv"),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "pow"),
    **dict.fromkeys(("Mod", "PythonMod"), "remainder"),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), "trunc"),
    **dict.fromkeys(("floor", "FloorToInt"), "floor"),
    **dict.fromkeys(("ceiling", "CeilToInt"), "ceil"),
    "RoundToInt": "round",
    "FloorDiv": "floor_divide",
    "Add": "add",
    "Mul": "mul",
    "Abs": "abs",
    "Min": "minimum",
    "Max": "maximum",
    "Equality": "eq",
    "Unequality": "ne",
    "StrictLessThan": "lt",
    "LessThan": "le",
    "StrictGreaterThan": "gt",
    "GreaterThan": "ge",
    "And": "logical_and",
    "Or": "logical_or",
    "Not": "logical_not",
}


class UnsupportedError(Exception):
    """The dialect has no code for something in the graph. The message says what."""


class _Coordinate(NamedTuple):
    axis: int
    stride: Expr
    size: Expr


def are_equal(one: Expr, other: Expr) -> bool:
    return bool(one == other or V.graph.sizevars.simplify(sympy.expand(one - other)) == 0)


def split_sizes(sizes: Sequence[Expr], folded: Expr) -> list[tuple[Expr, Expr]] | None:
    """Each size as a factor of the rows and one of their `folded` elements, if the last sizes allow it."""
    left, factors = folded, []
    for size in reversed(sizes):
        if are_equal(left, 1):
            inner = sympy.S.One
        elif are_equal(size, left) or V.graph.sizevars.statically_known_multiple_of(size, left):
            inner = left
        elif V.graph.sizevars.statically_known_multiple_of(left, size):
            inner = size
        else:
            return None
        factors.append((FloorDiv(size, inner), inner))
        left = FloorDiv(left, inner)
    return factors[::-1] if are_equal(left, 1) else None


class Indices:
    def __init__(self, builder: Builder, argument: Callable[[Expr], int], kept: Expr, folded: Expr) -> None:
        """`argument` gives the position of the call's argument that is an expression of the graph's sizes."""
        self._builder, self._argument = builder, argument
        self._extents = {KEPT: kept, FOLDED: folded}
        self._coordinates: dict[Expr, _Coordinate] = {}
        self._loaded: dict[Expr, int] = {}

    @property
    def ranges(self) -> dict[Expr, Expr]:
        return {symbol: coordinate.size for symbol, coordinate in self._coordinates.items()}

    def variables(self, axis: int, sizes: Sequence[Expr]) -> list[Expr]:
        """For loops of these sizes, the last of them the fastest, which together cover the axis."""
        found: list[Expr] = []
        for position, size in enumerate(sizes):
            if size == 1:
                found.append(sympy.S.Zero)
                continue
            found.append(sympy_index_symbol(f"x{len(self._coordinates)}"))
            self._coordinates[found[-1]] = _Coordinate(axis, sympy_product(sizes[position + 1 :]), size)
        return found

    def symbol_for(self, index: int) -> Expr:
        symbol = sympy_index_symbol(f"tmp{len(self._loaded)}")
        self._loaded[symbol] = index
        return symbol

    def count_of(self, expr: Expr) -> Expr | None:
        """How many different values it takes, if that is plain."""
        symbols = self._varying(expr)
        if not symbols.isdisjoint(self._loaded) or expr.atoms(sympy.Function):
            return None
        return sympy_product(self._coordinates[symbol].size for symbol in symbols)

    def index(self, expr: Expr) -> int:
        return self._index(sympy.sympify(expr).replace(Identity, lambda inner: inner))

    def value(self, expr: Expr, dtype: DType) -> int:
        expr = sympy.sympify(expr).replace(Identity, lambda inner: inner)
        if dtype.kind == "real" and not self._varying(expr) and not expr.is_number and not expr.is_integer:
            return self._builder.add("number", dtype, detail=self._argument(expr))
        return self._builder.cast(self._value(expr), dtype)

    def _varying(self, expr: Expr) -> set[Expr]:
        return {s for s in expr.free_symbols if s in self._coordinates or s in self._loaded}

    def _index(self, expr: Expr) -> int:
        builder, head = self._builder, type(expr).__name__
        if expr.is_Integer:
            return builder.constant(int(expr), INDEX)
        if not self._varying(expr):
            return builder.add("size", INDEX, detail=self._argument(expr))
        if expr in self._loaded:
            return self._loaded[expr]
        if expr in self._coordinates:
            return self._coordinate(self._coordinates[expr])
        if all(getattr(arg, "is_integer", False) for arg in expr.args):
            if head == "Add" or (head == "Mul" and len([a for a in expr.args if self._varying(a)]) == 1):
                return self._sum(expr)
            if head == "ModularIndexing":
                return self._digit(self._index(expr.args[0]), *expr.args[1:])
            if head in _ON_INDICES:
                return self._fold(_ON_INDICES[head], [self._index(arg) for arg in expr.args])
        return builder.cast(self._computed(expr), INDEX)

    def _fold(self, code: str, operands: Sequence[int]) -> int:
        return functools.reduce(lambda a, b: self._builder.add(code, INDEX, a, b), operands)

    def _digit(self, whole: int, stride: Expr, size: Expr | None) -> int:
        whole = whole if stride == 1 else self._fold("//", [whole, self._index(stride)])
        return whole if size is None else self._fold("%", [whole, self._index(size)])

    def _coordinate(self, coordinate: _Coordinate) -> int:
        axis, stride, size = coordinate
        return self._digit(axis, stride, None if are_equal(stride * size, self._extents[axis]) else size)

    def _sum(self, expr: Expr) -> int:
        """Coordinates that follow one another in memory too become one, which often needs no division."""
        factors: dict[Expr, Expr] = defaultdict(lambda: sympy.S.Zero)
        for term in sympy.Add.make_args(expr):
            factor, rest = term.as_independent(*self._varying(expr), as_Add=False)
            factors[rest] += factor
        runs: list[tuple[_Coordinate, Expr]] = []
        for symbol in reversed(self._coordinates):  # so that each follows the next faster one
            if symbol not in factors:
                continue
            coordinate, factor = self._coordinates[symbol], factors.pop(symbol)
            if runs:
                (axis, stride, size), step = runs[-1]
                follows = axis == coordinate.axis and are_equal(stride * size, coordinate.stride)
                if follows and are_equal(step * size, factor):
                    runs[-1] = _Coordinate(axis, stride, size * coordinate.size), step
                    continue
            runs.append((coordinate, factor))
        start = factors.pop(sympy.S.One, 0)
        terms = [(self._coordinate(coordinate), factor) for coordinate, factor in runs]
        terms += [(self._index(rest), factor) for rest, factor in factors.items()]
        scaled = [self._scaled(*term) for term in sorted(terms, key=lambda term: term[0])]
        return self._fold("+", scaled + ([self._index(start)] if start != 0 else []))

    def _scaled(self, index: int, factor: Expr) -> int:
        """The constant stays apart, as it tells the alignment."""
        constant, rest = factor.as_content_primitive()
        return self._fold("*", [index, *(self._index(part) for part in (rest, constant) if part != 1)])

    def _value(self, expr: Expr) -> int:
        builder = self._builder
        if expr in (sympy.true, sympy.false):
            return builder.constant(bool(expr), BOOL)
        if getattr(expr, "is_integer", False):
            return builder.cast(self._index(expr), LONG)
        if getattr(expr, "is_number", False):
            return builder.constant(float(expr) if expr is not sympy.nan else math.nan, DOUBLE)
        if not self._varying(expr):
            return builder.add("number", DOUBLE, detail=self._argument(expr))
        return self._computed(expr)

    def _computed(self, expr: Expr) -> int:
        builder, head = self._builder, type(expr).__name__
        operands = [self._value(arg) for arg in expr.args]
        if head == "Where":
            return builder.where(*operands)
        if head == "ToFloat" or head.endswith("TrueDiv") or (head == "Pow" and not expr.is_integer):
            operands = [builder.cast(operand, DOUBLE) for operand in operands]
        if head == "ToFloat":
            return operands[0]
        if head == "ModularIndexing":
            return builder.apply("remainder", builder.apply("floor_divide", *operands[:2]), operands[2])
        name = _ON_VALUES.get(head, head.removeprefix("OpaqueUnaryFn_").removeprefix("BitwiseFn_"))
        if not has_formula(name):
            raise UnsupportedError(f"the dialect has no {head} for indices")
        if len(operands) == 1:
            return builder.apply(name, *operands)
        return functools.reduce(functools.partial(builder.apply, name), operands)
