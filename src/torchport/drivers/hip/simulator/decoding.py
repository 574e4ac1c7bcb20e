"""Machine code as instructions with named fields, by AMD's tables of encodings."""

import functools
import re
from dataclasses import dataclass

from torchport.drivers.hip.simulator import tables
from torchport.drivers.hip.simulator.architectures import Architecture

LITERAL = 255  # as a source, it stands for the word after the instruction
_EXTENSIONS = {249: "SDWA", 250: "DPP16", 233: "DPP8", 234: "DPP8"}  # the same, for other kinds of word
_SOURCES = ("src0", "src1", "src2", "ssrc0", "ssrc1", "srcx0", "srcy0")
_ALWAYS_LITERAL = re.compile(r"(FMA|MAD)[AM]K_|_IMM32_")
_NARROWER = ("VOP3SD", "VOP3PX2")  # told from VOP3 and VOP3P by their opcodes alone


@dataclass(frozen=True)
class Instruction:
    name: str  # empty if the tables lack it
    encoding: str
    fields: dict[str, int]
    extension: str = ""
    literal: int = 0
    second_name: str = ""  # of a VOPD pair

    def __getitem__(self, field: str) -> int:
        """A field that the encoding lacks is zero."""
        return self.fields.get(field, 0)


class Decoder:
    def __init__(self, architecture: Architecture) -> None:
        self._tables = tables.load(architecture.family)
        self._own_opcodes = architecture.opcodes
        plain = (name for name in self._tables.fields if "_" not in name and name not in _NARROWER)
        self._encodings = sorted(plain, key=lambda name: -self._tables.fixed[name][0].bit_count())
        self._extensions = {
            number: name for number, name in _EXTENSIONS.items() if f"VOP1_{name}" in self._tables.fields
        }
        self._sizes = {
            name: (max(low + width for low, width in fields.values()) + 31) // 32 * 4
            for name, fields in self._tables.fields.items()
        }

    def decode(self, code: bytes) -> tuple[Instruction, int]:
        """The first instruction, and its size. `code` holds 16 bytes, or all that is left."""
        bits = int.from_bytes(code, "little")
        for encoding in self._encodings:
            mask, value = self._tables.fixed[encoding]
            if bits & mask == value:
                break
        else:
            return Instruction("", "", {}), 4
        fields = self._fields(encoding, bits)
        name = self._name(encoding, fields.get("op", fields.get("opx", 0)))
        if encoding == "VOP3" and (with_carry := self._name("VOP3SD", fields["op"])):
            encoding, name, fields = "VOP3SD", with_carry, self._fields("VOP3SD", bits)
        if "MFMA" in name:
            fields = self._fields("VOP3P_MFMA", bits)
        second_name = self._name(encoding, fields["opy"]) if encoding == "VOPD" else ""
        size = self._sizes[encoding]
        next_word = bits >> 8 * size & 0xFFFFFFFF
        if extension := self._extensions.get(fields.get("src0", 0)):
            fields = self._extended(encoding, extension, fields, next_word)
            return Instruction(name, encoding, fields, extension), size + 4
        if LITERAL in map(fields.get, _SOURCES) or _ALWAYS_LITERAL.search(name + second_name):
            return Instruction(name, encoding, fields, "", next_word, second_name), size + 4
        return Instruction(name, encoding, fields, second_name=second_name), size

    def _fields(self, encoding: str, bits: int) -> dict[str, int]:
        return {
            name: bits >> low & (1 << width) - 1
            for name, (low, width) in self._tables.fields[encoding].items()
        }

    def _name(self, encoding: str, opcode: int) -> str:
        usual = self._tables.opcodes.get(encoding, {}).get(str(opcode), "")
        return self._own_opcodes.get(encoding, {}).get(opcode, usual)

    def _extended(self, encoding: str, extension: str, fields: dict[str, int], word: int) -> dict[str, int]:
        layout = "VOPC_SDWA_SDST" if (encoding, extension) == ("VOPC", "SDWA") else f"VOP1_{extension}"
        added = {
            name: value
            for name, value in self._fields(layout, word << 32).items()
            if self._tables.fields[layout][name][0] >= 32
        }
        if extension == "DPP8":
            added |= {"choices": word >> 8, "fi": int(fields["src0"] == 234)}
        return fields | added | {"src0": added["vsrc0"] + (0 if added.get("s0") else 256)}


@functools.cache
def decoder(architecture: Architecture) -> Decoder:
    return Decoder(architecture)
