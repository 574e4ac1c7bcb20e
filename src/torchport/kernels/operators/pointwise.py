"""Plans each row of formulas.py, with PyTorch's rules for the dtype and the strides of the result."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torchport.kernels.declines import Decline, require
from torchport.kernels.dtypes import BOOL, RANKS, DType, cast, complex_of, promote
from torchport.kernels.generators.elementwise import elementwise
from torchport.kernels.operators.copies import apart_from_outputs
from torchport.kernels.operators.formulas import FORMULAS, Formula
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.source import arithmetic
from torchport.kernels.tensors import Number, Tensor, Value, broadcast_shape, result_strides


def common_dtype(operands: Iterable[Tensor | Number], default: DType) -> DType:
    """torch.result_type: tensors with dimensions outrank those without, and those Python's numbers."""
    tiers: list[DType | None] = [None, None, None]
    for operand in operands:
        dtype: DType | None = operand.dtype
        tier = 0 if isinstance(operand, Tensor) and operand.sizes else 1
        if isinstance(operand, Number) and operand.wrapped:
            tier = 2
            if operand.dtype.is_inexact:
                dtype = default if operand.dtype.kind == "real" else complex_of(default)
        if dtype and (earlier := tiers[tier]):
            dtype = promote(earlier, dtype)
        require(dtype, "the inputs have no common dtype")
        tiers[tier] = dtype
    lower, *highers = (dtype for dtype in reversed(tiers) if dtype)
    for higher in highers:
        if RANKS[lower.kind] <= RANKS[higher.kind]:
            lower = higher
        elif higher.kind == "real":
            if not (widened := complex_of(higher)):
                raise Decline("no complex dtype has the input's precision")
            lower = widened
    return lower


@dataclass(frozen=True)
class Computation:
    """A formula, applied to the arguments of one call."""

    formula: Formula
    common: DType
    result: DType
    expression: str
    arguments: Mapping[str, Tensor | Number]

    @staticmethod
    def of(plan: Plan, formula: Formula, given: Mapping[str, Any]) -> "Computation":
        arguments = {name: value for name, value in given.items() if isinstance(value, Tensor | Number)}
        operands = [value for name, value in arguments.items() if len(name) == 1]
        common = common_dtype(operands, plan.switches.default_dtype)
        if formula.to_float and not common.is_inexact:
            common = plan.switches.default_dtype
        expression = getattr(formula, str(common.kind))
        require(expression or common.kind != "complex", "the input is complex")
        require(expression or common.kind != "boolean", "the input is boolean")
        require(expression or common.kind != "real", "the input is floating-point")
        require(expression, "the input is of an integer dtype")
        require(
            not (formula.refuses_bools and any(value.dtype is BOOL for value in operands)),
            "an operand is boolean",
        )
        if formula.one_dtype:
            require(
                all(
                    value.dtype is common
                    for value in operands
                    if not (isinstance(value, Number) and value.wrapped)
                ),
                "the inputs differ in dtype",
            )
        for name, value in arguments.items():
            if name == "mask":
                require(value.dtype is BOOL, "the mask is not boolean")
            elif len(name) > 1:
                require(isinstance(value, Number), "a parameter is a device tensor")
                require(
                    value.dtype is not BOOL or common is BOOL, "a parameter is boolean, and the input is not"
                )
                require(
                    RANKS[value.dtype.kind] <= max(RANKS[common.kind], RANKS["integer"]),
                    "a parameter is of a higher kind than the input",
                )
                if isinstance(value, Number) and common.kind == "integer":
                    plan.check_fits(value, common)
        result = BOOL if formula.to_bool else common.part if formula.to_real else common
        return Computation(formula, common, result, expression, arguments)

    def number_dtype(self, name: str) -> DType:
        return BOOL if name == "mask" else self.common.unrounded

    def code(self, output: DType) -> str:
        """Sees each argument as `{name}_in`, and assigns `out`."""
        common, lines = self.common, []
        for name, argument in self.arguments.items():
            value = f"{name}_in"
            if name == "mask":
                lines.append(f"const u8 mask = {value};")
                continue
            if isinstance(argument, Tensor) and argument.dtype is not common:
                value = common.rounded(cast(value, argument.dtype, common))
            elif isinstance(argument, Number) and self.formula.rounds_numbers and len(name) == 1:
                value = common.rounded(value)
            lines.append(f"const T {name} = {value};")
        value = f"({self.expression})"
        lines.append(
            f"const {self.result.value} result = "
            f"{value if output is self.result else self.result.rounded(value)};"
        )
        return "\n".join([*lines, f"out = {cast('result', self.result, output)};"])


def named_arguments(name: str, arguments: Iterable[Any]) -> tuple[Formula, dict[str, Any]]:
    names, row = FORMULAS[name]
    values = list(arguments)
    require(len(values) <= len(names.split()), "the overload has more arguments than the formula")
    given = dict(zip(names.split(), values, strict=False))
    return row if isinstance(row, Formula) else row(**given), given


def _plan_formula(name: str, plan: Plan, *arguments: Any) -> Tensor:
    return plan_computation(plan, name, Computation.of(plan, *named_arguments(name, arguments)))


def plan_computation(plan: Plan, name: str, computation: Computation, functions: str = "") -> Tensor:
    """`functions` are what the formula calls beyond arithmetic.inc."""
    given = computation.arguments
    tensors = [value for value in given.values() if isinstance(value, Tensor)]
    require(tensors, "no operand is on the device")
    sizes = broadcast_shape(*(tensor.sizes for tensor in tensors))
    has_numbers = any(isinstance(value, Number) and value.is_tensor for value in given.values())
    casts = name != "where" and (
        not computation.formula.one_dtype or (computation.common.kind == "complex" and name == "abs")
    )
    out = plan.destination(sizes, computation.result, result_strides(sizes, tensors, has_numbers), casts)
    inputs = {
        f"{name}_in": apart_from_outputs(plan, value, out)
        if isinstance(value, Tensor)
        else Value(value, computation.number_dtype(name))
        for name, value in given.items()
    }
    declarations = arithmetic(computation.common) + functions
    elementwise(plan, name, computation.code(out.dtype), inputs, {"out": out}, declarations)
    return out


def _complex_numbers(code: str, plan: Plan, a: Tensor, b: Tensor) -> Tensor:
    dtype = complex_of(a.dtype)
    if dtype is None or a.dtype is not b.dtype or (a.dtype.codec and "cos" in code):
        raise Decline("the parts differ in dtype, or have one that the operator does not take")
    sizes = broadcast_shape(a.sizes, b.sizes)
    out = plan.empty(sizes, dtype, result_strides(sizes, [a, b]))
    elementwise(plan, "complex", code, {"a": a, "b": b}, {"out": out})
    return out


serves("complex")(functools.partial(_complex_numbers, "out.re = a; out.im = b;"))
serves("polar")(functools.partial(_complex_numbers, "out.re = a * cos(b); out.im = a * sin(b);"))
for _name in FORMULAS:
    serves(f"{_name}.*", takes_cpu_scalars=True, takes_float8=_name in ("eq", "ne", "isnan", "where"))(
        functools.partial(_plan_formula, _name)
    )
