"""Finding and running the C++ compiler."""

import functools
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from torchport.errors import TorchportError
from torchport.toolchain import cache, space

_INSTALL = "Install g++ 11 or newer (`apt install g++`, `dnf install gcc-c++`), or name one in CXX."
_SHOWN_LINES = 15
LATE_GARBAGE_COLLECTION = "--param=ggc-min-heapsize=1048576"  # g++ then collects none below 1 GiB


class CompileError(TorchportError):
    def __init__(self, message: str, first_error: str = "") -> None:
        super().__init__(message)
        self.first_error = first_error


def find_compiler() -> list[str]:
    """The command, which CXX may give with a launcher or flags."""
    if chosen := os.environ.get("CXX", "").strip():
        try:
            command = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        except ValueError:
            command = [chosen]
        if not shutil.which(command[0]):
            raise TorchportError(f"no C++ compiler: CXX names {chosen!r}, which is not a program. {_INSTALL}")
        return command
    for name in ("c++", "g++", "clang++"):
        if found := shutil.which(name):
            return [found]
    raise TorchportError(f"no C++ compiler was found, and torchport needs one on first use. {_INSTALL}")


def check_compiler() -> None:
    """Raises TorchportError unless the compiler is new enough."""
    run_compiler(["-std=c++20", "-fsyntax-only", "-x", "c++", "-"], "#include <ranges>\n#include <span>\n")


def python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").exists():
        raise TorchportError(
            f"Python.h is not in {folder}, and torchport needs it on first use. Install Python's "
            "headers (`apt install python3-dev`, `dnf install python3-devel`)."
        )
    return folder


def run_compiler(arguments: Sequence[str | Path], source: str = "") -> str:
    """Its output. The file `-` stands for `source`."""
    command = find_compiler()
    try:
        done = subprocess.run(
            [*command, *arguments],
            input=source,
            capture_output=True,
            text=True,
            errors="replace",
            env=space.in_english(),
        )
    except OSError as error:
        raise TorchportError(
            f"cannot start the C++ compiler {command[0]}: {error.strerror}. {_INSTALL}"
        ) from None
    if done.returncode:
        space.raise_if_told_full("the C++ compiler", done.stderr, _output_folders(arguments))
        lines = done.stderr.splitlines()
        shown = [line for line in lines if "error" in line] or lines
        raise CompileError(
            f"the C++ compiler {command[0]} failed with status {done.returncode}. It must know C++20. "
            + "\n  ".join([_INSTALL, *shown[:_SHOWN_LINES]]),
            shown[0] if shown else "",
        )
    return done.stdout


def compile_for_user(
    command: Sequence[str],
    source: str = "",
    hint: Callable[[str], str] = lambda said: "",
    keep: re.Pattern[str] | None = None,
) -> str:
    """For a user's code, whose errors are shown whole. Remarks to `keep` are returned with stdout."""
    done = subprocess.run(command, input=os.fsencode(source), capture_output=True, env=space.in_english())
    said = os.fsdecode(done.stderr)
    lines = said.splitlines(keepends=True)
    if done.returncode:
        sys.stderr.buffer.write(
            os.fsencode("".join(line for line in lines if not (keep and keep.match(line))))
        )
        sys.stderr.flush()
        space.raise_if_told_full(Path(command[0]).name, said, _output_folders(command))
        raise TorchportError(hint(said) or f"{Path(command[0]).name} failed with status {done.returncode}")
    return said + os.fsdecode(done.stdout) if keep else os.fsdecode(done.stdout)


def _output_folders(arguments: Sequence[str | Path]) -> list[Path]:
    """A partial folder is gone by the time that a user reads of it, so the cache stands for it."""
    folders = [Path(value).absolute().parent for flag, value in itertools.pairwise(arguments) if flag == "-o"]
    return [cache.location() if each.is_relative_to(cache.location()) else each for each in folders]


def run_tool(command: Sequence[str | Path]) -> str:
    """One of the tools that come with a compiler."""
    if not shutil.which(command[0]):
        raise TorchportError(f"{command[0]} was not found. Install binutils.")
    return os.fsdecode(subprocess.run(command, capture_output=True).stdout)


@functools.cache
def compiler_identity() -> str:
    return run_compiler(["--version"]).partition("\n")[0]


def is_clang() -> bool:
    return "clang" in compiler_identity()


@functools.cache
def thin_lto_flags() -> list[str]:
    """Nothing if the compiler lacks ThinLTO. Else the flag that compiles, and then those that link."""
    for flags in (["-flto=thin", "-fuse-ld=lld"], ["-flto=thin"]) if is_clang() else ():
        with tempfile.TemporaryDirectory() as work:
            try:
                run_compiler(
                    [*flags, "-shared", "-x", "c++", "-", "-o", Path(work, "probe.so")],
                    "int f() { return 0; }",
                )
            except space.DiskFullError:
                raise
            except TorchportError:
                continue
        return flags
    return []
