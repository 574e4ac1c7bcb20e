"""Finding oneDNN."""

import ctypes
import functools
from pathlib import Path
from typing import NamedTuple

from torchport.drivers.opencl.loader import in_wheels, load_from_wheels
from torchport.errors import TorchportError

_LIBRARY = "libdnnl.so.3"
_NEEDS = ("libtbb.so.12", "libsycl.so.9")  # the wheel has no rpath
_RUNTIME_OCL = 256


class _Version(ctypes.Structure):
    _fields_ = (
        ("numbers", ctypes.c_int * 3),
        ("hash", ctypes.c_char_p),
        ("cpu_runtime", ctypes.c_uint),
        ("gpu_runtime", ctypes.c_uint),
    )


class OneDnn(NamedTuple):
    path: str
    version: tuple[int, int, int]
    # A build for SYCL has the same functions, but takes an OpenCL engine for one of its own, and crashes.
    is_for_opencl: bool

    def serves(self, kind_of_device: str) -> bool:
        return kind_of_device != "gpu" or self.is_for_opencl


@functools.cache
def load() -> OneDnn | None:
    """None if it is not installed."""
    wheel: Path | None = in_wheels(_LIBRARY)
    try:
        if wheel:
            load_from_wheels(*_NEEDS)
        library = ctypes.CDLL(str(wheel or _LIBRARY))
    except OSError as error:
        if not wheel:
            return None
        raise TorchportError(
            f"cannot load oneDNN ({error}). Run `pip install --force-reinstall onednn`, or uninstall it."
        ) from None
    library.dnnl_version.restype = ctypes.POINTER(_Version)
    found = library.dnnl_version().contents
    major, minor, patch = found.numbers
    return OneDnn(str(wheel or _LIBRARY), (major, minor, patch), found.gpu_runtime == _RUNTIME_OCL)
