"""What a shared library was built against, from its ELF section table."""

import os
import struct
from dataclasses import dataclass
from typing import BinaryIO

_ELF_64_LITTLE = b"\x7fELF\x02\x01"
_SECTION = struct.Struct("<I20xQQ24x")  # name, offset, size
_CUDA_LIBRARIES = (b"libcudart.so", b"libc10_cuda.so", b"libcuda.so")
_HIP_LIBRARIES = (b"libamdhip64.so", b"libc10_hip.so")


@dataclass(frozen=True)
class Library:
    links_torch: bool = False
    uses_cuda: bool = False
    built_by_us: bool = False
    uses_hip: bool = False


def inspect_library(path: str | os.PathLike[str]) -> Library:
    """All false for a file that cannot be read as 64-bit ELF."""
    try:
        with open(path, "rb") as file:
            return _inspect(file)
    except (OSError, ValueError, LookupError, struct.error):
        return Library()


def _inspect(file: BinaryIO) -> Library:
    def read(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(size)

    magic, table, count, names_index = struct.unpack("<6s34xQ12xHH", read(0, 64))
    if magic != _ELF_64_LITTLE:
        return Library()
    sections = list(_SECTION.iter_unpack(read(table, count * _SECTION.size)))
    names = read(*sections[names_index][1:])
    by_name = {names[name : names.index(b"\0", name)]: place for name, *place in sections}
    strings = read(*by_name[b".dynstr"])
    return Library(
        links_torch=b"libtorch" in strings or b"libc10" in strings,
        uses_cuda=b".nv_fatbin" in by_name or any(name in strings for name in _CUDA_LIBRARIES),
        built_by_us=b"libtorchport-" in strings,
        uses_hip=b".hip_fatbin" in by_name or any(name in strings for name in _HIP_LIBRARIES),
    )
