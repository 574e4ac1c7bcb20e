"""Running the bodies of Inductor's loops, with a handler that writes them down as a fused program."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._inductor.virtualized import OpsValue, V

from torchport.dispatch import naming
from torchport.face.compile.dialect.indices import Expr, Indices, UnsupportedError, are_equal
from torchport.kernels.dtypes import BOOL, DOUBLE, DTYPES, FLOAT, LONG, DType
from torchport.kernels.fusion.operations import FOLDS, has_formula
from torchport.kernels.fusion.program import FOLDED, INDEX, TRUE, Builder, Effect

_DTYPE_NAMES = {
    **{f"float{8 * DTYPES[name].size}": name for name in ("Half", "Float", "Double")},
    **{f"int{8 * DTYPES[name].size}": name for name in ("Char", "Short", "Int", "Long")},
    **{name.lower(): name for name in DTYPES if name.startswith(("Float8", "UInt", "BFloat", "Bool"))},
    "uint8": "Byte",
}
_FORMULAS = {
    "and_": "bitwise_and",
    "or_": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
    "floordiv": "floor_divide",
    "mod": "fmod",
    "mul_rn": "mul",
    "div_rn": "truediv",
    "fmaximum": "fmax",
    "fminimum": "fmin",
    "gammainc": "igamma",
    "gammaincc": "igammac",
}


def dtype_of(dtype: torch.dtype) -> DType:
    if (name := str(dtype).removeprefix("torch.")) not in _DTYPE_NAMES:
        raise UnsupportedError(f"fused kernels do not compute on {dtype}")
    return DTYPES[_DTYPE_NAMES[name]]


def is_on_cpu(name: str) -> bool:
    buffer: Any = V.graph.try_get_buffer(name)
    if buffer is None or buffer.get_device().type == naming.device_type():
        return False
    if buffer.get_size():
        raise UnsupportedError("a fused kernel would read a tensor that is on the CPU")
    return True


@dataclass(frozen=True)
class _Value:
    number: int


class Recorder:
    """Its public methods are those of Inductor's OpsHandler. A tensor goes by the name of its buffer."""

    def __init__(self, kernel: Any, kept: Expr, folded: Expr) -> None:
        self.builder = Builder()
        self.scalars: dict[Expr, str] = {}  # the name that stands for the position of each
        self.indices = Indices(self.builder, self._scalar, kept, folded)
        self.whole: set[tuple[str, bool]] = set()  # buffers of which all is read (False) or written (True)
        self.pointers: dict[str, str] = {}  # the name that Inductor's KernelArgs has for each buffer
        self._kernel = kernel
        self._stored: dict[str, int] = {}
        self._guards: dict[Expr, int] = {}  # for a loaded index, whether it is inside
        self._mask = self._checked = TRUE
        self._per_element = False
        self._simplify: Callable[[Expr], Expr] = lambda expr: expr

    def run(self, node: Any, variables: Any, per_element: bool, is_split: bool = False) -> None:
        """`is_split` if a variable is made of two, which may make an index simpler."""
        ranges, sizevars = self.indices.ranges, V.graph.sizevars
        self._simplify = (
            (lambda e: sizevars.simplify_with_ranges(e, ranges)) if is_split else sizevars.simplify
        )
        self._per_element, self._checked = per_element, TRUE
        with V.set_ops_handler(self):  # type: ignore[arg-type]
            node._body(*variables)

    def __getattr__(self, name: str) -> Callable[..., _Value]:
        if name.startswith("_"):
            raise AttributeError(name)
        if not has_formula(formula := _FORMULAS.get(name, name)):
            raise UnsupportedError(f"the dialect has no {name}")
        return lambda *operands: _Value(self.builder.apply(formula, *self._operands(*operands)))

    def constant(self, value: float, dtype: torch.dtype) -> _Value:
        return _Value(self.builder.constant(value, dtype_of(dtype)))

    def index_expr(self, expr: Expr, dtype: torch.dtype) -> _Value:
        return _Value(self.indices.value(self._simplified(expr), dtype_of(dtype)))

    value_expr = index_expr

    def identity(self, x: _Value) -> _Value:
        return x

    def where(self, condition: _Value, if_true: _Value, if_false: _Value) -> _Value:
        return _Value(self.builder.where(*self._operands(condition), *self._operands(if_true, if_false)))

    def to_dtype(
        self, x: _Value, dtype: torch.dtype, src_dtype: object = None, use_compute_types: bool = True
    ) -> _Value:
        """As in Inductor's Triton kernels, 16-bit values keep the precision of float32 unless it asks."""
        target = dtype_of(dtype)
        value = self._cast(x, target)
        rounds = target.codec and (target.is_float8 or not use_compute_types)
        return _Value(self.builder.add("round", target, value) if rounds else value)

    def to_dtype_bitcast(self, x: _Value, dtype: torch.dtype, src_dtype: torch.dtype) -> _Value:
        return _Value(
            self.builder.add("bitcast", dtype_of(dtype), self.builder.cast(x.number, dtype_of(src_dtype)))
        )

    def _to_int(self, rounding: str, x: _Value, dtype: torch.dtype) -> _Value:
        return self.to_dtype(getattr(self, rounding)(x), dtype)

    trunc_to_int = functools.partialmethod(_to_int, "trunc")
    floor_to_int = functools.partialmethod(_to_int, "floor")
    ceil_to_int = functools.partialmethod(_to_int, "ceil")
    round_to_int = functools.partialmethod(_to_int, "round")

    def int_truediv(self, a: _Value, b: _Value) -> _Value:
        return _Value(
            self.builder.apply("truediv", *(self.builder.cast(x, DOUBLE) for x in self._operands(a, b)))
        )

    def masked(self, mask: _Value, body: Callable[[], _Value | None], other: float) -> _Value | None:
        builder, outer = self.builder, self._mask
        condition = self._cast(mask, BOOL)
        self._mask = builder.both(outer, condition)
        result = body()
        self._mask = outer
        return None if result is None else _Value(builder.where(condition, *self._operands(result, other)))

    def indirect_indexing(self, x: _Value, size: Expr, check: bool = True, wrap_neg: bool = True) -> Expr:
        builder, size = self.builder, self._simplified(size)
        given = index = self._cast(x, LONG)
        if wrap_neg:
            is_negative = builder.apply("lt", given, builder.constant(0, LONG))
            index = builder.where(
                is_negative, builder.apply("add", given, self.indices.value(size, LONG)), given
            )
        symbol = self.indices.symbol_for(builder.add("index", INDEX, index, self.indices.index(size)))
        if check:
            self._guards[symbol] = self._check(index, given, size)
        return symbol

    def check_bounds(self, expr: Expr, size: Expr, lower: bool, upper: bool) -> None:
        """Of an index that Inductor has worked into the expressions of the loads that follow."""
        if lower or upper:
            builder, index = self.builder, self.indices.value(self._simplified(expr), LONG)
            is_inside = self._check(index, index, self._simplified(size))
            self._checked = builder.both(self._checked, builder.where(self._mask, is_inside, TRUE))

    def device_assert_async(self, cond: _Value, msg: str) -> None:
        self._fault("FAILED_ASSERTION", TRUE, TRUE, self._cast(cond, BOOL))

    def load(self, name: str, index: Expr) -> _Value:
        dtype, index = dtype_of(V.graph.get_dtype(name)), self._simplified(index)
        if (real_name := self._real(name)) in self._stored:  # Inductor fuses only what reads the same element
            return _Value(self._stored[real_name])
        self.pointers[name] = self._kernel.args.input(name)
        if is_on_cpu(name):
            return _Value(self.builder.add("number", dtype, detail=name))
        mask = self._mask_for(name, index, writes=False)
        return _Value(self.builder.add("load", dtype, self.indices.index(index), mask, detail=name))

    def load_seed(self, name: str, offset: int) -> _Value:
        """The offset is an argument, so that the kernels of a model's layers are one."""
        self.pointers[name] = self._kernel.args.input(name)
        index = self.builder.add("size", INDEX, detail=self._scalar(sympy.Integer(offset)))
        return _Value(self.builder.add("load", LONG, index, TRUE, detail=name))

    def store(self, name: str, index: Expr, value: _Value, mode: str | None = None) -> None:
        if mode not in (None, "atomic_add"):
            raise UnsupportedError(f"the dialect has no {mode}")
        self._store("add" if mode else "store", name, index, value, self._per_element)

    def store_reduction(self, name: str, index: Expr, value: _Value) -> None:
        self._checked = TRUE
        self._store("store", name, index, value, per_element=False)

    def reduction(self, dtype: torch.dtype, src_dtype: torch.dtype, reduction_type: str, value: Any) -> Any:
        builder, result = self.builder, dtype_of(dtype)
        if reduction_type not in FOLDS:
            raise UnsupportedError(f"the dialect has no reduction {reduction_type}")
        element, *position = self._operands(*value) if isinstance(value, tuple) else self._operands(value)
        source = BOOL if reduction_type == "any" else dtype_of(src_dtype).unrounded
        fields = ["mean", "spread", "count"] if reduction_type == "welford_reduce" else ["value"]
        if reduction_type.startswith("arg"):
            fields, position = ["place"], position or [FOLDED]
        elif reduction_type != "any":
            source = builder.common_dtype([builder.cast(element, source), builder.constant(0, result)])
        whole = builder.add("reduce", source, builder.cast(element, source), *position, detail=reduction_type)
        held = LONG if position else source
        values = [_Value(builder.cast(builder.add("field", held, whole, detail=f), result)) for f in fields]
        return tuple(values) if len(values) > 1 else values[0]

    def rand(self, seed: _Value, offset: _Value) -> _Value:
        return _Value(self.builder.add("uniform", FLOAT, *self._operands(seed, offset)))

    def randn(self, seed: _Value, offset: _Value) -> _Value:
        return _Value(self.builder.add("normal", FLOAT, *self._operands(seed, offset)))

    def randint64(self, seed: _Value, offset: _Value, low: _Value, high: _Value) -> _Value:
        builder, unsigned = self.builder, DTYPES["UInt64"]
        first, end = (builder.cast(bound, unsigned) for bound in self._operands(low, high))
        bits = builder.add("bits", unsigned, *self._operands(seed, offset))
        drawn = builder.apply("fmod", bits, builder.apply("sub", end, first))
        return _Value(builder.cast(builder.apply("add", first, drawn), LONG))

    def _cast(self, value: Any, dtype: DType) -> int:
        return self.builder.cast(self._operands(value)[0], dtype)

    def _operands(self, *operands: Any) -> list[int]:
        """A Python number takes the dtype of the values beside it, if that is of its kind or above."""
        operands = tuple(each.value if isinstance(each, OpsValue) else each for each in operands)
        beside = [operand.number for operand in operands if isinstance(operand, _Value)]

        def number(given: Any) -> int:
            dtype = self.builder.dtype(beside[0]) if beside else BOOL if isinstance(given, bool) else LONG
            if isinstance(given, sympy.Expr):
                return self.indices.value(given, dtype)
            is_whole = isinstance(given, int) or float(given).is_integer()
            return self.builder.constant(given, dtype if dtype.kind == "real" or is_whole else FLOAT)

        return [operand.number if isinstance(operand, _Value) else number(operand) for operand in operands]

    def _simplified(self, expr: Expr) -> Expr:
        return self._simplify(expr) if isinstance(expr, sympy.Expr) else sympy.sympify(expr)

    def _scalar(self, expr: Expr) -> Any:
        return self.scalars.setdefault(expr, f"scalar {len(self.scalars)}")

    @staticmethod
    def _real(name: str) -> str:
        return str(V.graph.scheduler.mutation_real_name.get(name, name))

    def _guard(self, index: Expr) -> int:
        mask = self.builder.both(self._mask, self._checked)
        for symbol, is_inside in self._guards.items():
            if symbol in index.free_symbols:
                mask = self.builder.both(mask, is_inside)
        return mask

    def _mask_for(self, name: str, index: Expr, writes: bool) -> int:
        mask = self._guard(index)
        count, buffer = self.indices.count_of(index), V.graph.try_get_buffer(self._real(name))
        if mask == TRUE and count is not None and buffer is not None and are_equal(count, buffer.get_numel()):
            self.whole.add((name, writes))
        return mask

    def _store(self, code: str, name: str, index: Expr, value: _Value, per_element: bool) -> None:
        index, stored = (
            self._simplified(index),
            self._cast(value, dtype_of(V.graph.get_dtype(name))),
        )
        self._kernel.store_buffer_names.add(name)
        if code == "store":
            self._stored[self._real(name)] = stored
        if name not in V.graph.removed_buffers:
            self.pointers[name] = self._kernel.args.output(name)
            args = self.indices.index(index), stored, self._mask_for(name, index, writes=True)
            self.builder.effects.append(Effect(code, name, args, per_element))

    def _check(self, index: int, given: int, size: Expr) -> int:
        builder, end = self.builder, self.indices.value(size, LONG)
        is_inside = builder.both(
            builder.apply("ge", index, builder.constant(0, LONG)), builder.apply("lt", index, end)
        )
        self._fault("BAD_INDEX", given, end, is_inside)
        return is_inside

    def _fault(self, kind: str, index: int, size: int, holds: int) -> None:
        fails = self.builder.both(self._mask, self.builder.apply("logical_not", holds))
        if (
            effect := Effect("fault", kind, (index, size, fails), self._per_element)
        ) not in self.builder.effects:
            self.builder.effects.append(effect)


Addition = tuple[Any, Sequence[Any], Any]  # a float32 table, the indices of an element, and what that gains


class FunctionRecorder(Recorder):
    """For functions that another kernel calls. The buffers `given` stand for their arguments."""

    def __init__(self, given: Mapping[str, DType]) -> None:
        super().__init__(None, sympy.S.One, sympy.S.One)
        self._given = given

    def record(self, name: str, result: Any, dtype: DType, additions: Sequence[Addition] = ()) -> None:
        """`result` is a tensor of Inductor's, with no dimensions."""
        earlier = len(self.builder.effects)
        with V.set_ops_handler(self):  # type: ignore[arg-type]
            value = self._cast(result.make_loader()([]), dtype)
            added = [self._add(*addition) for addition in additions]
        faults = [each._replace(target=(name, each.target)) for each in self.builder.effects[earlier:]]
        self.builder.effects[earlier:] = [*faults, *added, Effect("result", name, (TRUE, value, TRUE), False)]

    def load(self, name: str, index: Expr) -> _Value:
        if name in self._given:
            return _Value(self.builder.add("given", self._given[name], detail=name))
        dtype, index = dtype_of(V.graph.get_dtype(name)), self._simplified(index)
        if is_on_cpu(name):
            return _Value(self.builder.add("number", dtype, detail=name))
        return _Value(
            self.builder.add("load", dtype, self.indices.index(index), self._guard(index), detail=name)
        )

    def _add(self, table: Any, indices: Sequence[Any], value: Any) -> Effect:
        pairs = zip(indices, table.get_size(), strict=True)
        index = table.make_indexer()(
            [self.indirect_indexing(each.make_loader()([]), size) for each, size in pairs]
        )
        args = self.indices.index(index), self._cast(value.make_loader()([]), FLOAT), self._guard(index)
        return Effect("add", table.get_name(), args, False)
