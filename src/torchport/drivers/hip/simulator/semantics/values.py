"""The pseudocode's typed values, as C++ expressions over native/arithmetic.h.

An integer of any width is held in the next C++ type, extended by its sign. A narrow float is held in a float.
"""

import operator
import re
from dataclasses import dataclass

from torchport.drivers.hip.simulator.semantics.pseudocode import NotUnderstoodError

_FOLDED = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Type:
    kind: str  # u or i, or the start of a float format's name: f, bf or fp
    bits: int

    @classmethod
    def named(cls, name: str) -> "Type":
        """From a view's name, such as u32, or a cast's, such as 32'U."""
        found = re.fullmatch(r"(bf|fp|[bfiu])(\d+)", re.sub(r"(\d+)'(\w+)", r"\2\1", name).lower())
        if not found or int(found[2]) > 128:
            raise NotUnderstoodError(f"no type is named {name}")
        return cls("u" if found[1] == "b" else found[1], int(found[2]))

    def __str__(self) -> str:
        return f"{self.kind}{self.bits}"

    @property
    def is_float(self) -> bool:
        return self.kind not in ("u", "i")

    @property
    def held_bits(self) -> int:
        return next(bits for bits in (32, 64, 128) if bits >= self.bits)

    @property
    def cxx(self) -> str:
        if self.is_float:
            return "double" if self.bits == 64 else "float"
        return f"{self.kind}{self.held_bits}"


BIT, I32, U32, I64, U64 = Type("u", 1), Type("i", 32), Type("u", 32), Type("i", 64), Type("u", 64)
F16, F32, F64 = Type("f", 16), Type("f", 32), Type("f", 64)


@dataclass(frozen=True)
class Value:
    code: str
    type: Type
    constant: int | None = None


def integer(number: int, type_: Type = I32) -> Value:
    return Value(f"{type_.cxx}({number}{'ull' if number >= 0 else 'll'})", type_, number)


def literal(text: str) -> Value:
    width, _, rest = text.rpartition("'")
    if "." in rest:
        type_ = Type("f", int(width or (32 if rest.endswith("F") else 64)))
        return Value(f"{type_.cxx}({rest.removesuffix('F')})", type_)
    digits = rest.rstrip("UL")
    is_unsigned = "U" in rest or (digits.startswith("0x") and "LL" not in rest)
    return integer(
        int(digits, 0), Type("u" if is_unsigned else "i", int(width or (64 if "LL" in rest else 32)))
    )


def bits_of(value: Value) -> Value:
    unsigned = Type("u", value.type.bits)
    if value.type.is_float:
        return Value(f"bits_of_{value.type}(w, {value.code})", unsigned)
    return convert(value, unsigned)


def convert(value: Value, to: Type) -> Value:
    """Among integers or among floats it keeps the number, and between them the bits."""
    if value.type == to:
        return value
    if to.is_float:
        if not value.type.is_float:
            return Value(f"{to}_from_bits(w, {convert(value, Type('u', to.bits)).code})", to)
        return rounded(value.code, to)
    if value.type.is_float:
        return convert(bits_of(value), to)
    fits = value.type.bits < to.bits and (value.type.kind == "u" or to.kind == "i")
    if value.constant is not None and 0 <= value.constant < 1 << (to.bits - (to.kind == "i")):
        return integer(value.constant, to)
    code, spare = f"{to.cxx}({value.code})", to.held_bits - to.bits
    return Value(code if fits or not spare else f"({to.cxx}({code} << {spare}) >> {spare})", to)


def saturate(value: Value, to: Type) -> Value:
    lowest = -(1 << to.bits - 1) if to.kind == "i" else 0
    highest = (1 << to.bits - (to.kind == "i")) - 1
    return Value(f"{to.cxx}(within<i64>({value.code}, {lowest}ll, {highest}ll))", to)


def rounded(code: str, to: Type) -> Value:
    if to.bits >= 32:
        return Value(f"{to.cxx}({code})", to)
    return Value(f"{to}_from_bits(w, bits_of_{to}(w, {code}))", to)


def field(value: Value, low: Value, width: int) -> Value:
    whole = bits_of(value)
    shifted = whole.code if low.constant == 0 else f"shift_right({whole.code}, {low.code})"
    return convert(Value(shifted, whole.type), Type("u", width))


def with_field(value: Value, low: Value, new: Value) -> Value:
    whole = bits_of(value)
    code = f"insert<{whole.type.cxx}>({whole.code}, {low.code}, {new.type.bits}, {new.code})"
    return Value(code, whole.type)


def join(parts: list[Value]) -> Value:
    """The most significant first."""
    type_, low, terms = Type("u", sum(part.type.bits for part in parts)), 0, []
    if type_.bits > 128:
        raise NotUnderstoodError("a value has over 128 bits")
    for part in reversed(parts):
        terms.append(f"{type_.cxx}({bits_of(part).code}) << {low}")
        low += part.type.bits
    return Value(f"({' | '.join(terms)})", type_)


def common(first: Type, second: Type) -> Type:
    if first.is_float or second.is_float:
        return max(first, second, key=lambda each: (each.is_float, each.bits))
    return max(first, second, key=lambda each: (each.bits, each.kind == "u"))


def _promoted(type_: Type) -> Type:
    return type_ if type_.is_float or type_.bits >= 32 else I32


def _as_number(value: Value, to: Type) -> str:
    return f"{to.cxx}({value.code})"


def binary(symbol: str, left: Value, right: Value, is_exact: bool = False) -> Value:
    """With `is_exact`, integers do not wrap."""
    if symbol in ("&&", "||"):
        return Value(f"u32(bool({left.code}) {symbol[0]} bool({right.code}))", BIT)
    type_ = common(left.type, right.type)
    if symbol in ("&", "|", "^"):
        return Value(f"({convert(left, type_).code} {symbol} {convert(right, type_).code})", type_)
    if symbol in ("<<", ">>"):
        type_, function = _promoted(left.type), "shift_left" if symbol == "<<" else "shift_right"
        return Value(f"{function}({_as_number(left, type_)}, {right.code})", type_)
    type_ = I64 if is_exact and not type_.is_float else _promoted(type_)
    first, second = _as_number(left, type_), _as_number(right, type_)
    if symbol == "<>":
        return Value(f"u32(({first} < {second}) | ({first} > {second}))", BIT)
    if symbol in _COMPARISONS:
        return Value(f"u32({first} {symbol} {second})", BIT)
    if symbol == "**":
        raise NotUnderstoodError("a power is taken")
    if type_.is_float:
        return rounded(f"{first} {symbol} {second}", type_)
    if left.constant is not None and right.constant is not None and symbol in _FOLDED:
        return integer(_FOLDED[symbol](left.constant, right.constant), type_)
    return Value(f"({first} {symbol} {second})", type_)


def unary(symbol: str, value: Value) -> Value:
    if symbol == "!":
        return Value(f"u32(!{value.code})", BIT)
    if value.type.is_float:
        return Value(f"({symbol}{value.code})", value.type)
    return convert(Value(f"({symbol}{value.code})", Type(value.type.kind, value.type.held_bits)), value.type)
