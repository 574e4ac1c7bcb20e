"""Reading AMD's code objects and the bundles that hold them, as LLVM's guide to AMDGPU describes both."""

import ctypes
import io
import struct
import zlib
from dataclasses import dataclass
from typing import Any

import msgpack
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from torchport.drivers.hip.simulator.architectures import Architecture

_ELF, _BUNDLE, _COMPRESSED = b"\x7fELF", b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_METADATA_NOTE, _ABSOLUTE_64, _RELATIVE_64 = 32, 3, 13
_OLDEST_METADATA = [1, 1]  # of code object version 4
MAX_BYTES = 1 << 32


class ImageError(Exception):
    """Its text follows "the kernels' image"."""


class OtherArchitectureError(ImageError):
    pass


@dataclass(frozen=True)
class Symbol:
    offset: int
    size: int


def read_image(address: int, architecture: Architecture) -> bytes:
    """The code object for this architecture. HIP is given an address, and no size."""
    start = ctypes.string_at(address, len(_ELF))
    if start == _ELF:
        sections, entry_bytes, count = struct.unpack("<40xQ10xHH", ctypes.string_at(address, 62))
        return _bytes_at(address, sections + entry_bytes * count)
    if start == _COMPRESSED:
        bundle = ctypes.create_string_buffer(_decompressed(address))
        return read_image(ctypes.addressof(bundle), architecture)
    if start != _BUNDLE[:4] or ctypes.string_at(address, len(_BUNDLE)) != _BUNDLE:
        raise ImageError("is neither a code object nor a bundle of them")
    place, others = address + len(_BUNDLE) + 8, []
    for _ in range(int.from_bytes(ctypes.string_at(place - 8, 8), "little")):
        offset, size, length = struct.unpack("<3Q", ctypes.string_at(place, 24))
        target = _bytes_at(place + 24, length).decode(errors="replace")
        place += 24 + length
        if "amdgcn" in target:
            if _processor(target) == architecture.name:
                return _bytes_at(address + offset, size)
            others.append(_processor(target))
    raise OtherArchitectureError(_other_architecture(others, architecture))


def _bytes_at(address: int, size: int) -> bytes:
    if size > MAX_BYTES:
        raise ImageError("is damaged, or larger than 4 GiB")
    return bytes((ctypes.c_char * size).from_address(address))


def _decompressed(address: int) -> bytes:
    version, method = struct.unpack("<4xHH", ctypes.string_at(address, 8))
    if method or version not in (2, 3):
        raise ImageError(
            "is compressed in a way that the simulator cannot read. Build it without --offload-compress"
        )
    header = struct.Struct("<8xI12x" if version == 2 else "<8xQ16x")
    (size,) = header.unpack(ctypes.string_at(address, header.size))
    return zlib.decompress(_bytes_at(address + header.size, size - header.size))


def _processor(target: str) -> str:
    """The newest LLVM writes out the triple's empty environment."""
    return target.replace("-amdhsa-unknown-", "-amdhsa--").rpartition("--")[2].partition(":")[0]


def _other_architecture(found: list[str], architecture: Architecture) -> str:
    names = ", ".join(found) or "no AMD GPU"
    return f"was built for {names}, not {architecture.name}. Build it again, or change --simulate"


class CodeObject:
    def __init__(self, data: bytes, architecture: Architecture) -> None:
        try:
            self._read(ELFFile(io.BytesIO(data)))
        except (ELFError, ValueError, KeyError, struct.error) as error:
            raise ImageError(f"is damaged: {error}") from None
        if self._processor != architecture.name:
            raise OtherArchitectureError(_other_architecture([self._processor], architecture))

    def _read(self, elf: Any) -> None:
        if elf["e_machine"] != "EM_AMDGPU" or elf["e_type"] != "ET_DYN":
            raise ImageError("is no linked code object for an AMD GPU")
        segments = list(elf.iter_segments("PT_LOAD"))
        size = max(each["p_vaddr"] + each["p_memsz"] for each in segments)
        if size > MAX_BYTES:
            raise ImageError("takes over 4 GiB")
        image = bytearray(size)
        for each in segments:
            image[each["p_vaddr"] : each["p_vaddr"] + each["p_filesz"]] = each.data()
        self.image = bytes(image)
        self.code = [
            (each["p_vaddr"], each["p_vaddr"] + each["p_filesz"]) for each in segments if each["p_flags"] & 1
        ]
        symbols = [each for table in elf.iter_sections("SHT_DYNSYM") for each in table.iter_symbols()]
        self.symbols = {each.name: Symbol(each["st_value"], each["st_size"]) for each in symbols}
        self._pointers: dict[int, int] = {}
        for each in (each for table in elf.iter_sections("SHT_RELA") for each in table.iter_relocations()):
            symbol = symbols[each["r_info_sym"]]
            if each["r_info_type"] not in (_ABSOLUTE_64, _RELATIVE_64):
                raise ImageError(
                    f"has a relocation of the type {each['r_info_type']}, which is not simulated"
                )
            if symbol.name and symbol["st_shndx"] == "SHN_UNDEF":
                raise ImageError(f"lacks the symbol {symbol.name}")
            self._pointers[each["r_offset"]] = symbol["st_value"] + each["r_addend"]
        notes = (note for section in elf.iter_sections("SHT_NOTE") for note in section.iter_notes())
        documents = [
            msgpack.unpackb(note["n_descdata"]) for note in notes if note["n_type"] == _METADATA_NOTE
        ]
        if not documents or documents[0]["amdhsa.version"] < _OLDEST_METADATA:
            raise ImageError("has no metadata of code object version 4 or later")
        self._processor = _processor(documents[0]["amdhsa.target"])
        self.kernels: dict[str, dict[str, Any]] = {
            kernel[".name"]: kernel for document in documents for kernel in document["amdhsa.kernels"]
        }

    def placed_at(self, base: int) -> bytes:
        image = bytearray(self.image)
        for offset, target in self._pointers.items():
            struct.pack_into("<Q", image, offset, base + target)
        return bytes(image)
