"""NCCL's API, which RCCL has too. tests/distributed/test_libraries.py holds it to both vendors' headers."""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

ID_BYTES = 128
CONSTANTS = {
    "ncclSum": 0,
    "ncclProd": 1,
    "ncclMax": 2,
    "ncclMin": 3,
    "ncclAvg": 4,
    "ncclInt8": 0,
    "ncclUint8": 1,
    "ncclInt32": 2,
    "ncclInt64": 4,
    "ncclFloat16": 6,
    "ncclFloat32": 7,
    "ncclFloat64": 8,
    "ncclBfloat16": 9,
}


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * ID_BYTES),)


_BUFFERS = c_void_p, c_void_p, c_size_t, c_int  # sent, received, count and type
_PLACE = c_void_p, c_void_p  # the communicator and the stream
# The result, and then the parameters.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "ncclGetErrorString": (c_char_p, c_int),
    "ncclGetLastError": (c_char_p, c_void_p),
    "ncclGetUniqueId": (c_int, POINTER(UniqueId)),
    "ncclCommInitRank": (c_int, POINTER(c_void_p), c_int, UniqueId, c_int),
    "ncclCommGetAsyncError": (c_int, c_void_p, POINTER(c_int)),
    "ncclCommDestroy": (c_int, c_void_p),
    "ncclCommAbort": (c_int, c_void_p),
    "ncclGroupStart": (c_int,),
    "ncclGroupEnd": (c_int,),
    "ncclAllReduce": (c_int, *_BUFFERS, c_int, *_PLACE),
    "ncclReduceScatter": (c_int, *_BUFFERS, c_int, *_PLACE),
    "ncclReduce": (c_int, *_BUFFERS, c_int, c_int, *_PLACE),
    "ncclBroadcast": (c_int, *_BUFFERS, c_int, *_PLACE),
    "ncclAllGather": (c_int, *_BUFFERS, *_PLACE),
    "ncclSend": (c_int, *_BUFFERS[1:], c_int, *_PLACE),
    "ncclRecv": (c_int, *_BUFFERS[1:], c_int, *_PLACE),
}


class Installation(NamedTuple):
    """What a driver knows of its vendor's library."""

    name: str
    path: str | None  # None if it is missing
    remedy: str


class NcclError(Exception):
    pass


class Nccl:
    def __init__(self, name: str, path: str) -> None:
        """Raises OSError or AttributeError if the library is broken or too old."""
        self.name = name
        self._library = ctypes.CDLL(path)
        for function, (result, *parameters) in FUNCTIONS.items():
            found = getattr(self._library, function)
            found.restype, found.argtypes = result, parameters

    def call(self, function: str, *arguments: object) -> None:
        self._check(function, getattr(self._library, function)(*arguments))

    def new_id(self) -> bytes:
        self.call("ncclGetUniqueId", byref(made := UniqueId()))
        return bytes(made)

    def connect(self, identity: bytes, rank: int, size: int) -> c_void_p:
        """A communicator on the thread's current device. It returns when all ranks have called it."""
        self.call(
            "ncclCommInitRank", byref(made := c_void_p()), size, UniqueId.from_buffer_copy(identity), rank
        )
        return made

    def check_health(self, communicator: c_void_p) -> None:
        self.call("ncclCommGetAsyncError", communicator, byref(status := c_int()))
        self._check("an earlier call", status.value)

    @contextlib.contextmanager
    def group(self) -> Iterator[None]:
        """Its calls are queued as one, so none of them waits for another."""
        self.call("ncclGroupStart")
        try:
            yield
        finally:
            self.call("ncclGroupEnd")

    def _check(self, function: str, status: int) -> None:
        if status:
            texts = self._library.ncclGetErrorString(status), self._library.ncclGetLastError(None)
            words = ": ".join(text.decode(errors="replace").strip() for text in texts if text)
            raise NcclError(f"{self.name} error in {function}: {words}")
