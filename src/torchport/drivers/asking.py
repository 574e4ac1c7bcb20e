"""Asking a vendor's library for a number, in another process.

In this one the question would start the GPU's runtime, which no fork survives, or load a library that then
turns out to be the wrong one.
"""

import os
import subprocess
import sys
from pathlib import Path

from torchport.toolchain import cache

_SECONDS = 60
_PROGRAM = """
import ctypes, os, sys
path, name, how = sys.argv[1:]
function, number = getattr(ctypes.CDLL(path), name), ctypes.c_int()
if how == "returned":
    number.value = function()
elif function(ctypes.byref(number)):
    os._exit(1)
print(f"\\n{number.value}", flush=True)
os._exit(0)
"""


class _NoAnswer(Exception):
    pass


def ask(library: str | Path, function: str, is_returned: bool = False) -> int | None:
    """`function` fills an int and answers 0, or else returns the number. None if it cannot, or fails."""
    how = "returned" if is_returned else "filled"
    command = [sys.executable, "-I", "-S", "-c", _PROGRAM, os.fspath(library), function, how]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return None
    return None if done.returncode else int(done.stdout.split()[-1])


def ask_once(library: str | Path, function: str, is_returned: bool = False) -> int | None:
    """For a fact of the file itself, which is kept in the cache."""
    if not os.path.isabs(library):  # only the loader knows which file it is
        return ask(library, function, is_returned)

    def make(path: Path) -> None:
        if (number := ask(library, function, is_returned)) is None:
            raise _NoAnswer
        path.write_text(str(number))

    file = os.stat(library)
    key = cache.digest(os.path.realpath(library), f"{file.st_size} {file.st_mtime_ns}", function)
    try:
        return int(cache.content(f"answer-{key}.txt", make))
    except _NoAnswer:
        return None
