"""Finding the OpenCL loader, and calling it from Python."""

import ctypes
import functools
import os
import site
import sys
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

from torchport.errors import TorchportError

REMEDY = (
    "Install the GPU's OpenCL driver (for Intel, `intel-opencl-icd`), or Intel's CPU runtime with "
    '`pip install "torchport[intel]"`.'
)
_LOADER = "libOpenCL.so.1"
# Intel's wheels hold libraries that need these and have no rpath.
_INTEL_SUPPORT = ("libintlc.so.5", "libsvml.so", "libirng.so", "libimf.so")


def in_wheels(name: str) -> Path | None:
    """A library of Intel's wheels, which pip puts beside the environment's own."""
    paths = (Path(prefix, "lib", name) for prefix in (sys.prefix, site.getuserbase()))
    return next(filter(Path.exists, paths), None)


def load_from_wheels(*names: str) -> None:
    for path in filter(None, map(in_wheels, (*_INTEL_SUPPORT, *names))):
        ctypes.CDLL(str(path))


class OpenCl:
    def __init__(self) -> None:
        self.path = str(in_wheels(_LOADER) or _LOADER)
        try:
            load_from_wheels()
            self._library = ctypes.CDLL(self.path)
        except OSError as error:
            raise TorchportError(f"cannot load OpenCL ({error}). {REMEDY}") from None
        if not hasattr(self._library, "clSVMAlloc"):
            raise TorchportError(f"{self.path} is too old: it predates OpenCL 2.0. {REMEDY}")

    def platforms(self) -> list[c_void_p]:
        # The loader reads this at its first call, and adds it to the drivers that are installed.
        named = list(filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)))
        if (runtime := in_wheels("libintelocl.so")) and str(runtime) not in named:
            os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join([*named, str(runtime)])
        platforms = self.handles("clGetPlatformIDs")
        if names := os.environ.get("OCL_ICD_FILENAMES"):
            os.putenv("OCL_ICD_FILENAMES", names)  # some loaders cut it at its first colon, for children too
        return platforms

    def handles(self, name: str, *arguments: object) -> list[c_void_p]:
        """Empty if the call fails, which is how OpenCL says that there are none."""
        count = ctypes.c_uint()
        if self.attempt(name, *arguments, 0, None, byref(count)) or not count.value:
            return []
        found = (c_void_p * count.value)()
        self.call(name, *arguments, count, found, None)
        return [c_void_p(handle) for handle in found]

    def attempt(self, name: str, *arguments: object) -> int:
        return int(getattr(self._library, name)(*arguments))

    def call(self, name: str, *arguments: object) -> None:
        _check(name, self.attempt(name, *arguments))

    def create(self, name: str, *arguments: object) -> c_void_p:
        function, status = self._library[name], c_int()
        function.restype = c_void_p
        handle = function(*arguments, byref(status))
        _check(name, status.value)
        return c_void_p(handle)

    def info(self, name: str, *subject: object) -> bytes:
        """The answer of a clGet...Info call. Empty if the device does not know the question."""
        size = c_size_t()
        if self.attempt(name, *subject, c_size_t(0), None, byref(size)) or not size.value:
            return b""
        answer = ctypes.create_string_buffer(size.value)
        self.call(name, *subject, size, answer, None)
        return answer.raw


def as_text(answer: bytes) -> str:
    return answer.partition(b"\0")[0].decode(errors="replace").strip()


def _check(name: str, status: int) -> None:
    if status:
        raise TorchportError(f"OpenCL error {status} in {name}. Check `clinfo`, or use `--driver host`.")


open_loader = functools.cache(OpenCl)
