"""Reading the memory in which a process counts and traces: see Note [The ledger]."""

import errno
import fcntl
import os
import struct
from collections import Counter

# As Page in runtime/ledger.cpp.
_WORD = struct.Struct("q")
_COUNTER_BYTES, _TRACE_BYTES = 1 << 19, 1 << 18


def create() -> int:
    file = os.memfd_create("torchport-ledger", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    try:
        os.ftruncate(file, _COUNTER_BYTES + _WORD.size + _TRACE_BYTES)
    except OSError:
        os.close(file)
        raise
    return file


def read_counts(file: int) -> Counter[str]:
    counts, data, offset = Counter[str](), os.pread(file, _COUNTER_BYTES, 0), 0
    while offset + _WORD.size < len(data) and data[offset + _WORD.size]:
        name = data[offset + _WORD.size : data.index(0, offset + _WORD.size)]
        counts[os.fsdecode(name)] = _WORD.unpack_from(data, offset)[0]
        offset += _WORD.size * (len(name) // _WORD.size + 2)
    return +counts


def read_trace(file: int) -> bytes:
    (size,) = _WORD.unpack(os.pread(file, _WORD.size, _COUNTER_BYTES))
    return os.pread(file, size, _COUNTER_BYTES + _WORD.size)


def clear_trace(file: int) -> None:
    """Only while its process waits for that."""
    os.pwrite(file, _WORD.pack(0), _COUNTER_BYTES)


def is_abandoned(file: int) -> bool:
    """Whether its process has ended or called exec. A file cannot be sealed while it is mapped to write."""
    try:
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True
