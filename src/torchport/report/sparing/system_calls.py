"""Having the kernel ask the judge, by a seccomp filter whose listener is the supervisor.

See Note [Sparing files]. This keeps a program from accidents. It is no sandbox: a thread could change a path
after it was read.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import re
import select
import socket
import struct
from typing import NamedTuple

from torchport.errors import say
from torchport.report import channel
from torchport.report.sparing.ending import WRITING


class _Call(NamedTuple):
    """Arguments are given by their positions."""

    change: str
    paths: tuple[tuple[int | None, int], ...]  # each one's folder, if it has one, and its name
    flags: int | None = None


_OPENAT, _UNLINKAT = _Call("open", ((0, 1),), 2), _Call("remove", ((0, 1),))
_RENAMEAT, _MKDIRAT = _Call("rename", ((0, 1), (2, 3))), _Call("mkdir", ((0, 1),))
_TRUNCATE, _UNLINK = _Call("open", ((None, 0),)), _Call("remove", ((None, 0),))
# The architecture as seccomp names it, the number of seccomp(), and the calls by their numbers.
_MACHINES = {
    "x86_64": (
        0xC000003E,
        317,
        {2: _Call("open", ((None, 0),), 1), 76: _TRUNCATE, 82: _Call("rename", ((None, 0), (None, 1)))}
        | {83: _Call("mkdir", ((None, 0),)), 84: _UNLINK, 85: _TRUNCATE, 87: _UNLINK, 257: _OPENAT}
        | {258: _MKDIRAT, 263: _UNLINKAT, 264: _RENAMEAT, 316: _RENAMEAT},
    ),
    "aarch64": (
        0xC00000B7,
        277,
        {34: _MKDIRAT, 35: _UNLINKAT, 38: _RENAMEAT, 45: _TRUNCATE, 56: _OPENAT, 276: _RENAMEAT},
    ),
}
# These would go round the filter. Their callers know them to be missing from older kernels.
_IO_URING_SETUP, _OPENAT2 = 425, 437
# From linux/filter.h, seccomp.h and prctl.h.
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE, _CONTINUE, _NO_NEW_PRIVILEGES = 1, 8, 32, 1, 38
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_QUESTION, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_AT_FDCWD, _PATH_MAX = -100, 4096


def submit(supervisor: socket.socket) -> None:
    """In the program's process, before it has threads. Its children inherit the filter."""
    try:
        if supervisor.recv(1) != b"\1":
            raise OSError(0, "its parent may not read its memory")
        listener = _install_filter()
    except OSError as error:
        say(
            f"warning: the kernel cannot watch this dry run's files ({error.strerror}). They are safe from "
            "Python, torch.save and safetensors, but not from other native code or other programs."
        )
    else:
        socket.send_fds(supervisor, [b"\0"], [listener])
        os.close(listener)
    supervisor.close()


def listen(program: socket.socket, process: int, collector: str) -> None:
    """In a thread of the supervisor, which as their ancestor may read the memory of the run's processes."""
    with program:
        try:
            open(f"/proc/{process}/mem", "rb").close()
            program.send(b"\1", socket.MSG_NOSIGNAL)
            listeners = socket.recv_fds(program, 1, 1)[1]
        except OSError:  # the program says so, if it lives
            return
    poll = select.poll()
    for listener in listeners:
        poll.register(listener, select.POLLIN)
        while poll.poll()[0][1] & select.POLLIN:
            question = bytearray(_QUESTION.size)
            with contextlib.suppress(FileNotFoundError, InterruptedError):  # the caller is gone
                fcntl.ioctl(listener, _RECEIVE, question)
                identity, thread, _, number, _, _, *arguments = _QUESTION.unpack(question)
                error = _judged(thread, _MACHINES[platform.machine()][2][number], arguments, collector)
                fcntl.ioctl(listener, _SEND, _ANSWER.pack(identity, 0, -error, 0 if error else _CONTINUE))


def _install_filter() -> int:
    release = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if platform.machine() not in _MACHINES or release < (5, 5):
        raise OSError(0, "that takes Linux 5.5 on x86-64 or Arm")
    architecture, seccomp, calls = _MACHINES[platform.machine()]
    # Each is an operation, how far to jump if it holds and if not, and a number.
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0)]
    for number in (_IO_URING_SETUP, _OPENAT2):
        code += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for number, call in calls.items():
        body = [(_RETURN, 0, 0, _ASK)]
        if call.flags is not None:
            body = [
                (_LOAD, 0, 0, 16 + 8 * call.flags),
                (_IF_ANY_BIT, 0, 1, WRITING),
                *body,
                (_RETURN, 0, 0, _ALLOW),
            ]
        code += [(_IF_EQUAL, 0, len(body), number), *body]
    code.append((_RETURN, 0, 0, _ALLOW))
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong
    libc.prctl(_NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0))
    flags = _NEW_LISTENER | _WAIT_KILLABLE * (release >= (5, 19))
    program = struct.pack("HP", len(code), ctypes.addressof(instructions))
    if (listener := libc.syscall(word(seccomp), word(_SET_FILTER), word(flags), program)) < 0:
        raise OSError(0, os.strerror(ctypes.get_errno()))
    return int(listener)


def _judged(thread: int, call: _Call, arguments: list[int], collector: str) -> int:
    """The error with which the call fails, or 0."""
    flags = os.O_CREAT | os.O_TRUNC if call.flags is None else arguments[call.flags] & 0xFFFFFFFF
    try:
        paths = [
            _path(
                thread,
                _AT_FDCWD if folder is None else ctypes.c_int(arguments[folder]).value,
                arguments[name],
            )
            for folder, name in call.paths
        ]
        objection = channel.ask(collector, {"change": call.change, "paths": paths, "flags": flags})
    except (OSError, OverflowError):  # what cannot be judged does not happen
        return errno.EACCES
    return errno.EROFS if objection else 0


def _path(thread: int, folder: int, address: int) -> str:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        name = os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, address).partition(b"\0")[0])
    if os.path.isabs(name):
        return name
    return os.path.join(
        os.readlink(f"/proc/{thread}/{'cwd' if folder == _AT_FDCWD else f'fd/{folder}'}"), name
    )
