"""Compiling .cpp files with Note [Trimmed headers]."""

import itertools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchport.extensions.trimming import trim
from torchport.toolchain import cxx

# These need the file as it was written.
_NEEDS_SOURCE = re.compile(r"-x.*|-Werror.*|-g(?:gdb)?3|-save-temps.*|-include-pch|-fmodules.*|-Wp,.*|@.*")


def compile_trimmed(command: Sequence[str]) -> bool:
    """Takes a command with `-c SOURCE` and `-o OUTPUT`. If this says False, that is still to be run."""
    following = dict(itertools.pairwise(command))
    source, output = following.get("-c", ""), following.get("-o", "")
    rest = _without(command, "-c", "-o")
    if not output or not source.endswith((".cpp", ".cc", ".cxx")) or any(map(_NEEDS_SOURCE.fullmatch, rest)):
        return False
    target = ["-MQ", output] if "-MF" in rest and {"-MQ", "-MT"}.isdisjoint(rest) else []
    read = subprocess.run([*rest, *target, "-E", source], capture_output=True)
    whole = os.fsdecode(read.stdout)
    if read.returncode or (text := trim(whole)) is whole:
        return False
    with tempfile.TemporaryDirectory() as work:
        trimmed = Path(work, f"{Path(source).stem}.ii")
        trimmed.write_bytes(os.fsencode(text))
        kept = (each for each in _without(rest, "-MF", "-MQ", "-MT") if not each.startswith("-M"))
        arguments = [*kept, cxx.LATE_GARBAGE_COLLECTION, "-Wfatal-errors"]
        quiet = "-Wno-unused-command-line-argument"  # clang's, of the preprocessor's flags
        done = subprocess.run(
            [*arguments, *[quiet] * cxx.is_clang(), "-c", trimmed, "-o", output], stderr=subprocess.PIPE
        )
    if not done.returncode:
        sys.stderr.buffer.write(read.stderr + done.stderr)
    return not done.returncode


def _without(arguments: Sequence[str], *flags: str) -> list[str]:
    """Each of the flags has a value after it."""
    pairs = itertools.pairwise(["", *arguments])
    return [each for before, each in pairs if before not in flags and each not in flags]
