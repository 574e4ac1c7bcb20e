"""Numbers as PTX's manual describes them, in exact arithmetic."""

import math
from fractions import Fraction
from typing import NamedTuple

# Bits of the exponent and of the fraction.
REALS = {"e4m3": (4, 3), "e5m2": (5, 2), "f16": (5, 10), "bf16": (8, 7), "tf32": (8, 10), "f32": (8, 23)}
REALS["f64"] = (11, 52)


class Near(NamedTuple):
    """A result for which PTX allows an error."""

    value: float
    error: float


def width(kind):
    if kind.endswith("x2"):
        return 2 * width(kind[:-2])
    return 32 if kind == "tf32" else 1 + sum(REALS[kind]) if kind in REALS else int(kind[1:])


def integer(kind, bits):
    bits &= (1 << width(kind)) - 1
    return bits - (bits >> width(kind) - 1 << width(kind)) if kind[0] == "s" else bits


def limits(kind):
    size = 1 << width(kind)
    return (-size // 2, size // 2 - 1) if kind[0] == "s" else (0, size - 1)


def clamp(kind, value):
    least, most = limits(kind)
    return min(max(value, least), most)


def split(kind, bits, count):
    return [bits >> index * width(kind) & (1 << width(kind)) - 1 for index in range(count)]


def join(kind, parts):
    return sum((part & (1 << width(kind)) - 1) << index * width(kind) for index, part in enumerate(parts))


def least_normal(kind):
    return 2.0 ** (2 - 2 ** (REALS[kind][0] - 1))


def largest(kind):
    exponent, fraction = REALS[kind]
    return 448.0 if kind == "e4m3" else math.ldexp(2 - 2.0**-fraction, 2 ** (exponent - 1) - 1)


def flushed(kind, value, ftz=True):
    return math.copysign(0, value) if ftz and abs(value) < least_normal(kind) else value


def decode(kind, bits, ftz=False):
    """A Python float holds each exactly."""
    exponent, fraction = REALS[kind]
    bits >>= 13 * (kind == "tf32")
    field, digits = bits >> fraction & 2**exponent - 1, bits % 2**fraction
    if field == 2**exponent - 1 and (kind != "e4m3" or digits == 7):
        size = math.nan if digits else math.inf
    else:
        size = math.ldexp(
            digits + (2**fraction if field else 0), max(field, 1) + 1 - 2 ** (exponent - 1) - fraction
        )
    return flushed(kind, -size if bits >> exponent + fraction & 1 else size, ftz)


def to_whole(value, mode):
    away = math.floor(abs(value) + Fraction(1, 2)) * (-1 if value < 0 else 1)
    return (
        away
        if mode == "rna"
        else {"n": round, "z": math.trunc, "m": math.floor, "p": math.ceil}[mode[1]](value)
    )


def rounded(kind, value, mode="rn"):
    """The nearest float in that direction that the format holds."""
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    value, sign = Fraction(value), -1.0 if value < 0 else 1.0
    top = value.numerator.bit_length() - value.denominator.bit_length()
    top -= abs(value) < Fraction(2) ** top
    step = max(Fraction(2) ** top, Fraction(least_normal(kind))) / 2 ** REALS[kind][1]
    result = to_whole(value / step, mode) * step
    if abs(result) <= largest(kind):
        return math.copysign(result, sign)
    return sign * (largest(kind) if mode in ("rz", "rp" if sign < 0 else "rm") else math.inf)


def encode(kind, value):
    """Of a float that the format holds."""
    exponent, fraction = REALS[kind]
    size = abs(value)
    if math.isnan(value):
        bits = 2 ** (exponent + fraction) - 1
    elif math.isinf(value):
        bits = 2**exponent - 1 << fraction
    elif size < least_normal(kind):
        bits = int(size / least_normal(kind) * 2**fraction)
    else:
        digits, power = math.frexp(size)
        bits = (power + 2 ** (exponent - 1) - 3 << fraction) + int(digits * 2 ** (fraction + 1))
    return (bits | (math.copysign(1, value) < 0) << exponent + fraction) << 13 * (kind == "tf32")


def sample(kind, random):
    """The bits of an edge case, of an everyday number, or any at all. `a..b` is a range of either kind."""
    kind, _, span = kind.partition(" ")
    if kind.endswith("x2"):
        return join(kind[:-2], [sample(f"{kind[:-2]} {span}", random) for _ in range(2)])
    size, choice = width(kind), random.random()
    if span:
        low, high = map(float, span.split(".."))
        if kind in REALS:
            kind = kind.replace("tf32", "f32")  # whose last bits must be ignored
            return encode(kind, rounded(kind, random.uniform(low, high)))
        return random.randint(int(low), int(high)) % 2**size
    if choice > 0.75:
        return random.getrandbits(size)
    if kind not in REALS:
        edge = random.choice([0, 0, 1, -1, 2 ** (size - 1), 2 ** random.randrange(size), 0x80, 0x8000])
        return (edge + random.randint(-1, 1) if choice < 0.45 else random.randint(-70, 70)) % 2**size
    if choice < 0.3:
        edges = [0.0, 0.0, 1.0, 0.5, 1.5, 2.5, math.inf, math.nan, largest(kind), least_normal(kind)]
        edges += [
            448,
            464,
            57344,
            65504,
            65520,
            2.0 ** random.choice([-24, -14, -9, 7, 8, 15, 16, 31, 32, 63, 64]),
        ]
        bits = encode(
            kind, min(rounded(kind, float(random.choice(edges))), 448.0 if kind == "e4m3" else math.inf)
        )
        return (bits + random.choice([0, 0, 0, 1, -1]) ^ random.getrandbits(1) << size - 1) % 2**size
    bits = encode(kind, rounded(kind, random.gauss(0, 1) * 2 ** random.randint(-6, 5)))
    cut = random.randrange(REALS[kind][1]) if choice < 0.5 else 0  # which makes ties
    return bits >> cut << cut


def agrees(kind, got, expected):
    """PTX does not say which NaN. None stands for any result."""
    if expected is None:
        return True
    if kind.endswith("x2"):
        parts = expected if isinstance(expected, list) else split(kind[:-2], expected, 2)
        return all(agrees(kind[:-2], *pair) for pair in zip(split(kind[:-2], got, 2), parts, strict=True))
    if isinstance(expected, Near):
        return abs(decode(kind, got) - expected.value) <= expected.error
    if kind in REALS and math.isnan(decode(kind, expected)):
        return math.isnan(decode(kind, got))
    return got == expected % 2 ** width(kind)
