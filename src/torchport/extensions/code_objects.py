"""What AMD's code objects in a library say of their kernels."""

import functools
import importlib
import re
import struct
from pathlib import Path

from torchport.errors import TorchportError

# The head of an ELF note of the type NT_AMDGPU_METADATA, with the size of its MessagePack.
_METADATA = re.compile(rb"\x07\0\0\0(....)\x20\0\0\0AMDGPU\0\0", re.DOTALL)


@functools.cache
def parameter_sizes(library: str) -> dict[str, list[int]]:
    """By the kernel's mangled name."""
    try:
        msgpack = importlib.import_module("msgpack")
    except ImportError:
        raise TorchportError("extensions' kernels go unchecked. Run `pip install msgpack`.") from None
    data = Path(library).read_bytes()
    sizes: dict[str, list[int]] = {}
    for note in _METADATA.finditer(data):
        metadata = msgpack.unpackb(data[note.end() : note.end() + struct.unpack("<I", note[1])[0]])
        for kernel in metadata.get("amdhsa.kernels", ()):
            arguments = kernel.get(".args", ())
            own = [each[".size"] for each in arguments if not each[".value_kind"].startswith("hidden_")]
            # Two files may each have a static kernel of this name.
            sizes[kernel[".name"]] = list(map(min, own, sizes.get(kernel[".name"], own)))
    return sizes
