"""What a fused kernel computes, apart from how its work is spread over threads.

Note [Fused programs]
A program has `kept` rows of `folded` elements each. Its values are pure functions of the two positions, and
of reductions over the row. Its effects come after all loads that concern the same element. It is plain data,
so it stands in the code that Inductor generates and caches. The kernels are written only when a call's sizes,
alignments and device are known.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torchport.kernels.dtypes import BOOL, DTYPES, FLOAT, DType, promote
from torchport.kernels.fusion.operations import formula_of

INDEX = DType("Index", "integer", 8, "Index")  # has 32 bits in a kernel whose indices all fit in them
KEPT, FOLDED, PART, TRUE = range(4)  # the first values of every program
WRITES = "store", "add"


class Op(NamedTuple):
    """A value. `args` are the numbers of earlier ones.

    | code                  | args                 | detail                                  |
    | constant              |                      | an int, or the text of a float          |
    | size, number          |                      | the position of the call's argument     |
    | given                 |                      | the name of a variable of the kernel    |
    | + * // % min max      | two indices          |                                         |
    | index                 | an integer, its end  |                                         |
    | load                  | an index, a mask     | the position of the tensor              |
    | cast, round, bitcast  | a value              |                                         |
    | where                 | a mask, two values   |                                         |
    | uniform, normal, bits | a seed, an offset    |                                         |
    | reduce, merge         | an element, or parts | the kind of fold                        |
    | field                 | a reduction          | the name of a field of its fold         |
    | apply                 | operands             | the name of a formula                   |
    """

    code: str
    dtype_name: str
    args: tuple[int, ...] = ()
    detail: Any = 0

    @property
    def dtype(self) -> DType:
        return INDEX if self.dtype_name == INDEX.name else DTYPES[self.dtype_name]


class Effect(NamedTuple):
    """What a program leaves behind.

    | code       | target                                | args                         |
    | store, add | the position of the tensor            | an index, a value and a mask |
    | fault      | the kind of fault                     | an index, a size and a mask  |
    | result     | the function whose result this is     | the value, between two TRUEs |
    """

    code: str
    target: Any
    args: tuple[int, int, int]
    per_element: bool  # else it happens once for each row


class Program(NamedTuple):
    name: str
    kept: int
    folded: int
    ops: Sequence[Op]
    effects: Sequence[Effect]
    partly_touched: Sequence[int] = ()  # the positions of tensors

    def as_literal(self) -> str:
        ops, effects = (tuple(map(tuple, rows)) for rows in (self.ops, self.effects))
        return repr((self.name, self.kept, self.folded, ops, effects, self.partly_touched))

    @classmethod
    def from_literal(cls, literal: Sequence[Any]) -> "Program":
        name, kept, folded, ops, effects, partly_touched = literal
        return cls(name, kept, folded, [*map(Op._make, ops)], [*map(Effect._make, effects)], partly_touched)


def closure(ops: Sequence[Op], roots: Iterable[int], ends: Iterable[str] = ()) -> list[int]:
    """All that `roots` are computed from, in order. It does not look behind the codes `ends`."""
    found, pending = set(), list(roots)
    while pending:
        if (number := pending.pop()) not in found:
            found.add(number)
            if ops[number].code not in ends:
                pending += ops[number].args
    return sorted(found)


class Builder:
    """Equal values get one number."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.effects: list[Effect] = []
        self._numbers: dict[Op, int] = {}
        for code in ("kept", "folded", "part"):
            self.add(code, INDEX)
        self.constant(1, BOOL)

    def add(self, code: str, dtype: DType, *args: int, detail: Any = 0) -> int:
        op = Op(code, dtype.name, args, detail)
        if op not in self._numbers:
            self._numbers[op] = len(self.ops)
            self.ops.append(op)
        return self._numbers[op]

    def dtype(self, value: int) -> DType:
        return self.ops[value].dtype

    def constant(self, value: float, dtype: DType) -> int:
        if dtype.kind == "real":
            return self.add("constant", dtype, detail=repr(float(value)))
        return self.add("constant", dtype, detail=int(bool(value) if dtype is BOOL else value))

    def cast(self, value: int, dtype: DType) -> int:
        """It does not round to 16 bits or fewer."""
        op = self.ops[value]
        if op.dtype is dtype:
            return value
        if op.code == "number" and op.dtype.kind == dtype.kind == "real":  # so it needs no float64
            return self.add("number", dtype, detail=op.detail)
        if op.code == "constant" and dtype.kind == "real":
            return self.constant(float(op.detail), dtype)
        return self.add("cast", dtype, value)

    def common_dtype(self, values: Iterable[int]) -> DType:
        dtypes = [self.dtype(value).unrounded for value in values]
        common = dtypes[0]
        for dtype in dtypes:
            common = promote(common, dtype) or max(common, dtype, key=lambda one: one.size)
        return common

    def apply(self, name: str, *operands: int) -> int:
        formula, common = formula_of(name), self.common_dtype(operands)
        if not getattr(formula, str(common.kind)):
            common = DTYPES["Byte"] if common is BOOL and formula.integer else FLOAT
        operands = tuple(self.cast(operand, common) for operand in operands)
        return self.add("apply", BOOL if formula.to_bool else common, *operands, detail=name)

    def where(self, mask: int, if_true: int, if_false: int) -> int:
        dtype = self.dtype(if_true)
        if dtype is not self.dtype(if_false):
            dtype = self.common_dtype([if_true, if_false])
        return self.add(
            "where", dtype, self.cast(mask, BOOL), *(self.cast(v, dtype) for v in (if_true, if_false))
        )

    def both(self, one: int, other: int) -> int:
        if TRUE in (one, other):
            return other if one == TRUE else one
        return self.apply("bitwise_and", one, other)

    def finish(self, name: str, kept: int, folded: int, partly_touched: Iterable[int] = ()) -> Program:
        """Without the values that no effect needs."""
        roots = [KEPT, FOLDED, PART, TRUE, kept, folded, *(arg for each in self.effects for arg in each.args)]
        new = {old: number for number, old in enumerate(closure(self.ops, roots))}

        def renumbered(row: Any) -> Any:
            return row._replace(args=tuple(new[arg] for arg in row.args))

        ops, effects = [renumbered(self.ops[old]) for old in new], [*map(renumbered, self.effects)]
        return Program(name, new[kept], new[folded], ops, effects, tuple(partly_touched))
