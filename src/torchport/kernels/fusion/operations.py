"""The arithmetic of fused programs: the eager kernels' formulas and folds, for several types at once."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from torchport.kernels.dtypes import INT, LARGEST, LONG, DType
from torchport.kernels.generators import folds
from torchport.kernels.generators.folds import Fold
from torchport.kernels.generators.indexed import atomic_function
from torchport.kernels.operators.formulas import FORMULAS, Formula
from torchport.kernels.operators.special import EXPRESSIONS
from torchport.kernels.target import source_file
from torchport.kernels.tensors import as_float

ATOMIC_ADD = "update"  # the function of `atomic_function`
_LIBRARIES = "arithmetic.inc", "operators/special.inc"
_TABLE = {
    **{name.removeprefix("special_"): Formula(expression) for name, expression in EXPRESSIONS.items()},
    **{
        name: formula
        for name, (operands, formula) in FORMULAS.items()
        if operands in ("a", "a b") and isinstance(formula, Formula)
    },
    "add": Formula("a + b", "a + b", "a | b"),
    "sub": Formula("a - b", "a - b", "a ^ b"),
    "truediv": Formula("a / b"),
    "truncdiv": Formula("trunc(a / b)", "quotient(a, b)"),
    "pow": Formula("pow(a, b)", "power(a, b)"),
    "fma": Formula("fma(a, b, c)", "a * b + c"),
    "square": Formula("a * a", "a * a", "a"),
    "isinf": Formula("fabs(a) == TP_INFINITY", "0", "0", to_bool=True),
    "ldexp": Formula("a * exp2(trunc(b / 3)) * exp2(trunc(b / 3)) * exp2(b - 2 * trunc(b / 3))"),
    "ndtr": Formula("normal_below(a)"),
}
# Their error is far below a step of a 16-bit float.
_QUICK = {"exp": "fast_exp(a)", "sigmoid": "1 / (1 + fast_exp(-a))"}
_OPERAND = re.compile(r"\b[abc]\b")
_COMBINED = {"sum": ("0", "+"), "prod": ("1", "*"), "any": ("0", "|"), "xor_sum": ("0", "^")}
FOLDS = (*_COMBINED, "max", "min", "fmax", "argmax", "argmin", "welford_reduce")


def has_formula(name: str) -> bool:
    return name in _TABLE


def formula_of(name: str) -> Formula:
    return _TABLE[name]


def literal(value: int | str, dtype: DType) -> str:
    if dtype.kind != "real":
        whole = int(value)
        return f"({dtype.value}){whole if abs(whole) < 2**31 else f'{whole % 2**64:#x}u'}"
    real, is_float = float(value), dtype.value == "float"
    if is_float and abs(real) > LARGEST["Float"] * (1 + 2**-25):
        real *= math.inf
    if not math.isfinite(real):
        return f"({dtype.value})({'TP_NAN' if math.isnan(real) else '-' * (real < 0) + 'TP_INFINITY'})"
    return f"({as_float(real)!r}f)" if is_float else f"({real!r})"


@functools.cache
def _functions_of(library: str) -> frozenset[str]:
    return frozenset(re.findall(r"^(?:TP_FUNCTION T |POLYNOMIAL\()(\w+)", source_file(library), re.MULTILINE))


@functools.cache
def _libraries_for(expression: str) -> int:
    """How many of them it needs. Each builds on those before it."""
    words = set(re.findall(r"\w+", expression))
    return 2 if words & _functions_of(_LIBRARIES[1]) else int(bool(words & _functions_of(_LIBRARIES[0])))


class Functions:
    """Those that one kernel calls. The libraries are for one type T, so each type gets a renamed copy."""

    def __init__(self, is_quick: bool) -> None:
        self._is_quick = is_quick
        self._wanted: dict[DType, dict[str, str]] = {}

    def call(self, name: str, dtype: DType, operands: Sequence[str]) -> str:
        expression = getattr(_TABLE[name], str(dtype.kind))
        if self._is_quick and dtype.value == "float":
            expression = _QUICK.get(name, expression)
        if not _libraries_for(expression) and not re.search(r"\bT\b|TP_PI", expression):
            return _OPERAND.sub(lambda found: operands["abc".index(found[0])], expression)
        parameters = ", ".join(f"T {letter}" for letter in "abc"[: len(operands)])
        function = f"{name}_of_{dtype.name}"
        self._want(dtype, function, f"TP_FUNCTION T {function}({parameters}) {{ return {expression}; }}")
        return f"{function}({', '.join(operands)})"

    def atomic_add(self, dtype: DType, address: str, value: str) -> str:
        self._want(dtype, ATOMIC_ADD, atomic_function(dtype, "a | b" if dtype.kind == "boolean" else "a + b"))
        return f"{ATOMIC_ADD}_{dtype.name}({address}, {value})"

    def declarations(self) -> Iterable[str]:
        return (_for_type(dtype, "\n".join(texts.values())) for dtype, texts in self._wanted.items())

    def _want(self, dtype: DType, name: str, text: str) -> None:
        self._wanted.setdefault(dtype, {})[name] = text


@functools.lru_cache(maxsize=256)
def _for_type(dtype: DType, functions: str) -> str:
    libraries = _LIBRARIES[: max(_libraries_for(functions), "TP_PI" in functions)]
    renamed = sorted({ATOMIC_ADD}.union(*map(_functions_of, libraries)))
    macros: Mapping[str, str] = {
        "T": dtype.value,
        f"TP_{str(dtype.kind).upper()}_KIND": "",
        **{name: f"{name}_{dtype.name}" for name in renamed},
    }
    return "\n".join(
        [
            *(f"#define {name} {meaning}" for name, meaning in macros.items()),
            *map(source_file, libraries),
            functions,
            *(f"#undef {name}" for name in macros),
        ]
    )


@functools.cache
def fold_of(kind: str, dtype: DType) -> Fold:
    """Its step sees the element as `x`, and where it needs that its `position`."""
    held = folds.accumulator(dtype)
    if kind == "welford_reduce":
        return folds.moments(dtype, "x")
    if kind == "exponential_sum":
        return folds.exponential_sum(dtype, "x", "fast_exp" if dtype.value == "float" else "exp")
    if kind in ("argmax", "argmin"):
        return folds.first_extreme(dtype, ">" if kind == "argmax" else "<", LONG)
    if kind in _COMBINED:
        first, sign = _COMBINED[kind]
        step = f"a.value {'|' if dtype.kind == 'boolean' and kind == 'sum' else sign}= {{0}};"
        held = INT if kind == "any" else held
    elif kind == "fmax":
        first, step = (
            "TP_NAN" if dtype.kind == "real" else dtype.limits[0],
            "if ({0} > a.value || a.value != a.value) a.value = {0};",
        )
    else:
        first = dtype.limits[kind == "min"]
        step = f"if ({{0}} {'<' if kind == 'min' else '>'} a.value || {{0}} != {{0}}) a.value = {{0}};"
    return Fold({"value": (held, first)}, step.format("x"), step.format("b.value"))
