"""PyTorch's dtypes in the kernel dialect: how each is stored, computed on and converted."""

from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal["boolean", "integer", "real", "complex"]


@dataclass(frozen=True)
class DType:
    name: str  # that of its c10::ScalarType
    kind: Kind | None  # None if its bits can only be copied
    size: int
    stored: str
    computed: str = ""  # the type of arithmetic, where it differs
    codec: str = ""  # the stem of the dialect's functions between the two

    @property
    def value(self) -> str:
        return self.computed or self.stored

    @property
    def part(self) -> "DType":
        """The dtype of a complex value's parts; for other kinds, itself."""
        return DTYPES[self.name.removeprefix("Complex")] if self.kind == "complex" else self

    @property
    def unrounded(self) -> "DType":
        """The dtype that is stored as this one is computed."""
        if not self.codec:
            return self
        return DTYPES["ComplexFloat"] if self.kind == "complex" else FLOAT

    @property
    def bits(self) -> "DType":
        """For moving values without looking at them."""
        return BITS[self.size]

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("real", "complex")

    @property
    def is_float8(self) -> bool:
        """A GPU converts, moves and compares these, but has no arithmetic for them."""
        return self.kind == "real" and self.size == 1

    @property
    def is_signed(self) -> bool:
        return not self.value.startswith("u")

    @property
    def limits(self) -> tuple[str, str]:
        """The lowest and the highest value, as source."""
        if self.kind == "real":
            return "-TP_INFINITY", "TP_INFINITY"
        if self.kind == "boolean":
            return "0", "1"
        if not self.is_signed:
            return "0", f"({self.value})-1"
        highest = f"(i64){2 ** (8 * self.size - 1) - 1}"
        return f"(-{highest} - 1)", highest

    def load(self, bits: str) -> str:
        if self.kind == "boolean":
            return f"(u8)({bits} != 0)"
        return f"{self.codec}_to_float({bits})" if self.codec else bits

    def store(self, value: str) -> str:
        return f"float_to_{self.codec}({value})" if self.codec else value

    def rounded(self, value: str) -> str:
        return self.load(self.store(value)) if self.codec else value


DTYPES = {
    dtype.name: dtype
    for dtype in [
        DType("Bool", "boolean", 1, "u8"),
        DType("Byte", "integer", 1, "u8"),
        DType("Char", "integer", 1, "i8"),
        DType("Short", "integer", 2, "i16"),
        DType("Int", "integer", 4, "i32"),
        DType("Long", "integer", 8, "i64"),
        DType("UInt16", "integer", 2, "u16"),
        DType("UInt32", "integer", 4, "u32"),
        DType("UInt64", "integer", 8, "u64"),
        *(
            DType(f"Float8_{codec}", "real", 1, "u8", "float", codec)
            for codec in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
        ),
        DType("Half", "real", 2, "u16", "float", "half"),
        DType("BFloat16", "real", 2, "u16", "float", "bfloat16"),
        DType("Float", "real", 4, "float"),
        DType("Double", "real", 8, "double"),
        DType("ComplexHalf", "complex", 4, "complex_half", "complex_float", "complex_half"),
        DType("ComplexFloat", "complex", 8, "complex_float"),
        DType("ComplexDouble", "complex", 16, "complex_double"),
    ]
}
BOOL, BYTE, INT, LONG = DTYPES["Bool"], DTYPES["Byte"], DTYPES["Int"], DTYPES["Long"]
HALF, BFLOAT16, FLOAT, DOUBLE = DTYPES["Half"], DTYPES["BFloat16"], DTYPES["Float"], DTYPES["Double"]
BITS = {
    1: BYTE,
    2: DTYPES["UInt16"],
    4: DTYPES["UInt32"],
    8: DTYPES["UInt64"],
    16: DType("Bits128", None, 16, "bits128"),
}
LARGEST = {
    "Float8_e4m3fn": 448.0,
    "Float8_e4m3fnuz": 240.0,
    "Float8_e5m2": 57344.0,
    "Float8_e5m2fnuz": 57344.0,
    "Float8_e8m0fnu": 2.0**127,
    "Half": 65504.0,
    "BFloat16": 3.3895313892515355e38,
    "Float": 3.4028234663852886e38,
    "Double": 1.7976931348623157e308,
}
RANKS = {"boolean": 0, "integer": 1, "real": 2, "complex": 3, None: -1}


def dtype_named(name: str, size: int) -> DType:
    return DTYPES.get(name) or DType(name, None, size, f"u{8 * size}")


def use_codec(name: str, codec: str) -> None:
    """For a release of PyTorch that rounds to this dtype in another way."""
    DTYPES[name] = replace(DTYPES[name], codec=codec)


def complex_of(part: DType) -> DType | None:
    return DTYPES.get(f"Complex{part.name}")


def promote(one: DType, other: DType) -> DType | None:
    """torch.promote_types, with None where that raises."""
    if one is other:
        return one
    if one.is_float8 or other.is_float8:
        return None
    low, high = sorted((one, other), key=lambda dtype: (RANKS[dtype.kind], dtype.size, dtype.is_signed))
    if low.kind is None or (high.kind != "real" and any(t.name.startswith("UInt") for t in (low, high))):
        return None
    if high.kind == "complex" and low.is_inexact:
        part = promote(low.part, high.part)
        return part and complex_of(part)
    if low.kind == high.kind and low.size == high.size:  # the two 16-bit floats, or the two bytes
        return FLOAT if low.kind == "real" else DTYPES["Short"]
    return high


def cast(value: str, source: DType, target: DType) -> str:
    """A value of `source` as one of `target`, not yet rounded to its stored precision."""
    real, imaginary = (f"{value}.re", f"{value}.im") if source.kind == "complex" else (value, "0")
    if source.value == target.value and source.kind == target.kind:
        return value
    if target.kind == "boolean":
        return f"(u8)({real} != 0 || {imaginary} != 0)"
    if target.kind == "complex":
        return f"make_{target.value}({real}, {imaginary})"
    if target.kind == "integer" and target.size < 8 and target.value != "i32":
        return f"({target.value})(i64){real}"  # wraps, where a direct cast would saturate
    return f"({target.value}){real}"
