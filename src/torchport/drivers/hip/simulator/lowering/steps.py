"""What one instruction's steps are made with: the places of registers, and the values of constants."""

import enum
import math
import struct
from dataclasses import dataclass
from typing import NamedTuple

from torchport.drivers.hip.simulator import library, tables
from torchport.drivers.hip.simulator.architectures import Architecture
from torchport.drivers.hip.simulator.decoding import LITERAL
from torchport.drivers.hip.simulator.semantics.handlers import Signature

# See Note [Words of a wave] in native/machine.h.
VCC, M0, EXEC, SCC, SINK, ZERO, _FIRST_SPARE, _ROWS_START = 106, 124, 126, 128, 130, 146, 148, 256
ACCUMULATORS, _FIRST_SPARE_ROW = 256, 512
SHARED_APERTURE, PRIVATE_APERTURE = 0x10000, 0x20000
ALL = 0xFFFFFFFF

_FLOATS = dict(enumerate((0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 1 / (2 * math.pi)), 240))
_APERTURES = {
    235: SHARED_APERTURE << 32,
    236: SHARED_APERTURE << 32 | ALL,
    237: PRIVATE_APERTURE << 32,
    238: PRIVATE_APERTURE << 32 | ALL,
}


class Fault(enum.IntEnum):
    TRAP = 5
    UNKNOWN = 6


class NotSimulatedError(Exception):
    """Its text, if any, follows the instruction's name."""


class Relative(NamedTuple):
    """A place in the code, in bytes from the next instruction."""

    bytes: int
    is_jump: bool = True


Step = tuple[str, tuple[int | str | Relative, ...]]


@dataclass(frozen=True)
class Context:
    architecture: Architecture
    lanes: int
    flushes: bool
    indexed: int = 0  # a bit for each of three sources and the result, if M0 is added to its register


def signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)


class Steps:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.architecture, self.lanes = context.architecture, context.lanes
        self.made: list[Step] = []
        self._library = library.load(self.architecture.family, self.lanes)
        self._next_scalar, self._next_row = _FIRST_SPARE, _FIRST_SPARE_ROW

    def add(self, name: str, *words: int | str | Relative) -> None:
        self.made.append((name, words))

    def find(self, name: str) -> tuple[int, Signature]:
        if not (found := self._library.find(name)):
            raise NotSimulatedError
        return found

    def has(self, name: str) -> bool:
        return self._library.find(name) is not None

    def has_short_encoding(self, name: str) -> bool:
        opcodes = tables.load(self.architecture.family).opcodes
        return any(name in opcodes[each].values() for each in ("VOP1", "VOP2"))

    def signature(self, name: str) -> Signature:
        return self.find(name)[1]

    def call(self, name: str, words: dict[str, int]) -> None:
        """Adds an instruction's handler."""
        if missing := [each for each in self.signature(name).parameters if each not in words]:
            raise NotSimulatedError(f"with no {missing[0]}")
        self.add(name, *(words[each] for each in self.signature(name).parameters))

    def formats(self, name: str) -> dict[str, str]:
        known = tables.load(self.architecture.family).formats
        return known.get(name) or known.get(name.replace("MAC", "FMAC").replace("MAD", "FMA"), {})

    def row(self, number: int) -> int:
        return _ROWS_START + number * self.lanes

    def number_of(self, row: int) -> int:
        return (row - _ROWS_START) // self.lanes

    def spare_scalars(self) -> int:
        """Two, for this instruction."""
        self._next_scalar += 2
        return self._next_scalar - 2

    def spare_rows(self, count: int = 1) -> int:
        self._next_row += count
        return self.row(self._next_row - count)

    def is_null(self, code: int) -> bool:
        return code == (125 if self.architecture.is_cdna else 124)

    def scalar_result(self, code: int) -> int:
        return SINK if self.is_null(code) else M0 if code == 125 else code

    def constant(self, code: int, format_: str, literal: int) -> int | None:
        """Its 64 bits, if this source is a constant."""
        element = format_.rpartition("_")[2]
        is_wide = element in ("F64", "B64", "U64", "I64", "M64") and not format_.startswith("PK")
        if code == LITERAL:
            return literal << 32 if element == "F64" else signed(literal, 32) if element == "I64" else literal
        if 128 <= code <= 208:
            return code - 128 if code <= 192 else 192 - code
        if code in _FLOATS:
            kind = "d" if is_wide else "e" if element == "F16" else "f"
            value = int.from_bytes(struct.pack(f"<{kind}", _FLOATS[code]), "little")
            if is_wide and code == 248:
                return value - 1  # the hardware's is rounded down
            return value >> 16 if element == "BF16" else value
        return 0 if self.is_null(code) else _APERTURES.get(code)

    def scalar_constant(self, value: int) -> int:
        if not value:
            return ZERO
        self.add("set_scalar", spare := self.spare_scalars(), value, value >> 32)
        return spare

    def scalar(self, code: int, format_: str = "B32", literal: int = 0) -> int:
        """Where this source is, as a scalar."""
        if (value := self.constant(code, format_, literal)) is not None:
            return self.scalar_constant(value)
        if code < 128:
            return self.scalar_result(code)
        if code in (251, 252):
            self.add("mask_is_zero", spare := self.spare_scalars(), VCC if code == 251 else EXEC)
            return spare
        if code != 253:
            raise NotSimulatedError(f"with the source {code}")
        return SCC

    def filled(self, *values: int) -> int:
        rows = self.spare_rows(len(values))
        for index, value in enumerate(values):
            self.add("fill", rows + index * self.lanes, value)
        return rows

    def vector(self, code: int, words: int = 1, format_: str = "B32", literal: int = 0) -> int:
        """Where this source is, as rows."""
        if code >= 256:
            return self.row(code - 256)
        if (value := self.constant(code, format_, literal)) is not None:
            return self.filled(*(value >> 32 * word for word in range(words)))
        scalar, rows = self.scalar(code), self.spare_rows(words)
        for word in range(words):
            self.add("broadcast", rows + word * self.lanes, scalar + word)
        return rows

    def copied(self, rows: int, count: int = 1) -> int:
        copy = self.spare_rows(count)
        for index in range(count):
            self.add("copy_row", copy + index * self.lanes, rows + index * self.lanes)
        return copy

    def move(self, to: int, from_: int) -> None:
        """In the active lanes."""
        self.call("V_MOV_B32", {"D0": to, "S0": from_})
