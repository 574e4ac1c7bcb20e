"""The sizes of LLVM's types, and the bytes of its constants."""

import re
import struct
from typing import NamedTuple

from torchport.extensions.lowering.spirv import ir

_SCALAR = re.compile(r"ptr(?: addrspace\(\d\))?|half|float|double|i\d+")
_REALS = {"half": "<e", "float": "<f", "double": "<d"}


class Type(NamedTuple):
    size: int
    alignment: int
    scalar: str = ""
    members: tuple[tuple[int, "Type"], ...] = ()  # of a struct, with their offsets
    element: "Type | None" = None


class NotBytesError(Exception):
    """A constant that only the device's linker knows, such as an address."""


def rounded_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def read_type(module: ir.Module, text: str) -> tuple[Type, str]:
    """The one at the start of `text`, and what follows it."""
    if found := ir.LOCAL.match(text):
        return read_type(module, module.types[found[0]])[0], text[found.end() :].lstrip()
    if found := re.match(r"([\[<])(\d+) x ", text):
        element, rest = read_type(module, text[found.end() :])
        size = int(found[2]) * element.size
        if found[1] == "<":
            size = 1 << (size - 1).bit_length()
        return Type(size, size if found[1] == "<" else element.alignment, element=element), rest[1:].lstrip()
    if found := re.match(r"<?\{", text):
        parts, end = ir.split(text, found.end())
        is_packed, members, size, alignment = text[0] == "<", [], 0, 1
        for part in parts:
            member = read_type(module, part)[0]
            if not is_packed:
                size, alignment = rounded_up(size, member.alignment), max(alignment, member.alignment)
            members.append((size, member))
            size += member.size
        return Type(rounded_up(size, alignment), alignment, "", tuple(members)), text[
            end + is_packed :
        ].lstrip()
    name = ir.first(_SCALAR, text)[0]
    size = (
        struct.calcsize(_REALS[name]) if name in _REALS else 8 if name[0] == "p" else -(-int(name[1:]) // 8)
    )
    return Type(size, size, name), text[len(name) :].lstrip()


def bytes_of(module: ir.Module, constant: str) -> bytes:
    """`constant` begins with its type."""
    kind, value = read_type(module, constant)
    if value.startswith(("zeroinitializer", "undef", "poison", "null", "false")):
        return bytes(kind.size)
    if value.startswith('c"'):
        return ir.unescaped(value.split('"')[1])
    if opening := re.match(r"<?\{|[\[<]", value):
        parts = [bytes_of(module, part) for part in ir.split(value, opening.end())[0]]
        data = b"".join(parts) if kind.element else b""
        for (offset, _), part in zip(kind.members, parts, strict=False):
            data = data.ljust(offset, b"\0") + part
        return data.ljust(kind.size, b"\0")
    word = re.split(r"[ ,]", value)[0].replace("true", "1")
    if word.startswith("0xH"):
        return int(word[3:], 16).to_bytes(2, "little")
    if kind.scalar in _REALS:
        number = struct.unpack(">d", int(word, 16).to_bytes(8))[0] if word.startswith("0x") else float(word)
        return struct.pack(_REALS[kind.scalar], number)
    if not re.fullmatch(r"-?\d+", word):
        raise NotBytesError
    return (int(word) % (1 << 8 * kind.size)).to_bytes(kind.size, "little")
