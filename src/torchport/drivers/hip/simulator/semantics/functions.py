"""The functions and constants that the pseudocode takes for granted."""

import re

from torchport.drivers.hip.simulator.semantics import values
from torchport.drivers.hip.simulator.semantics.pseudocode import NotUnderstoodError
from torchport.drivers.hip.simulator.semantics.values import BIT, F16, F32, F64, I32, I64, Type, Value

CONSTANTS = {
    "INF": Value("__builtin_inf()", F64),
    "MAX_FLOAT_F32": Value("__FLT_MAX__", F32),
    "UNDERFLOW_F32": Value("0.0f", F32),
    "UNDERFLOW_F64": Value("0.0", F64),
    "OVERFLOW_F32": Value("__builtin_inff()", F32),
    "OVERFLOW_F64": Value("__builtin_inf()", F64),
    "WAVE32": Value("u32(kLanes == 32)", BIT),
    "WAVE64": Value("u32(kLanes == 64)", BIT),
}
# Each is the function of that name in native/arithmetic.h. Their results have the first argument's type.
_EXACT = "abs floor trunc rint mantissa cvtToQuietNAN flush"
_ROUNDED = "sqrt log2 exp2 sin_of_turns cos_of_turns fma scaled_fma ldexp segment_of_two_over_pi from_int"
_TYPED = {
    **dict.fromkeys(("isNAN", "isSignalNAN", "isQuietNAN", "sign", "underflows"), BIT),
    **dict.fromkeys(("frexp_exponent", "s_ff1_i32_b32", "s_ff1_i32_b64", "signext_from_bit"), I32),
    "half_toward_zero": F16,
}
_MANTISSA_BITS = {F16: 10, F32: 23, F64: 52}
_CONVERSION = re.compile(r"([a-z]+\d+)_to_([a-z]+\d+|[su]norm)(_scale)?")


def call(name: str, arguments: list[Value]) -> Value:
    first, listed = arguments[0], ", ".join(each.code for each in arguments)
    if name in _EXACT.split():
        return Value(f"tp_{name}({listed})", first.type)
    if name in _ROUNDED.split():
        if first.type == F16:  # in a double, so that only the last rounding counts
            listed = ", ".join(
                f"double({each.code})" if each.type == F16 else each.code for each in arguments
            )
        return values.rounded(f"tp_{name}({listed})", first.type)
    if name in _TYPED:
        type_ = first.type if name == "signext_from_bit" else _TYPED[name]
        return Value(f"{type_.cxx}(tp_{name}({listed}))", type_)
    if name == "signext":
        return values.convert(values.convert(first, Type("i", first.type.bits)), I64)
    if name == "exponent":
        low = _MANTISSA_BITS[first.type]
        return values.convert(values.field(first, values.integer(low), first.type.bits - low - 1), I32)
    if name == "below_one":
        one = values.bits_of(Value(f"{first.type.cxx}(1)", first.type))
        below = values.convert(Value(f"({one.code} - 1)", one.type), first.type)
        return Value(f"({first.code} == 1 ? {below.code} : {first.code})", first.type)
    if found := _CONVERSION.fullmatch(name):
        source = values.convert(first, Type.named(found[1]))
        if found[3]:
            return _scaled(source, Type.named(found[2]), arguments[1])
        return (
            _normalised(source, found[2]) if "norm" in found[2] else _converted(source, Type.named(found[2]))
        )
    raise NotUnderstoodError(f"no function is named {name}")


def _converted(value: Value, to: Type) -> Value:
    """Keeps the number, as nearly as it can."""
    if to.is_float:
        if to.bits == 6:
            raise NotUnderstoodError("floats of 6 bits are not simulated")
        return values.rounded(value.code if to.bits >= 32 else f"{_exact_holder(value)}({value.code})", to)
    if value.type.is_float:
        value = Value(f"truncated<{to.cxx}>({value.code})", Type(to.kind, to.held_bits))
    return values.convert(value, to) if value.type.bits <= to.bits else values.saturate(value, to)


def _exact_holder(value: Value) -> str:
    return value.type.cxx if value.type.is_float else "double"


def _scaled(value: Value, to: Type, exponent: Value) -> Value:
    if value.type.bits == 6:
        raise NotUnderstoodError("floats of 6 bits are not simulated")
    sign = "-" if to.bits < value.type.bits else ""
    return _converted(Value(f"scaled({value.code}, {exponent.code}, {sign}1)", F64), to)


def _normalised(value: Value, kind: str) -> Value:
    lowest, highest, type_ = (-1, 32767, "i16") if kind == "snorm" else (0, 65535, "u16")
    return _converted(
        Value(f"tp_rint(within<double>({value.code}, {lowest}, 1) * {highest})", F64), Type.named(type_)
    )
