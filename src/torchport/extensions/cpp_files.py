"""Compiling .cpp files with Note [Trimmed headers]. A build runs this in front of the compiler."""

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


def main(*command: str) -> int:
    return 0 if compile_trimmed(command) else subprocess.run(command).returncode


def compile_trimmed(command: Sequence[str]) -> bool:
    """Takes `COMPILER ... -c SOURCE -o OUTPUT ...`. If this says False, that is still to be run."""
    at = command.index("-c")
    source, _, output = command[at + 1 : at + 4]
    rest = [*command[:at], *command[at + 4 :]]
    if not source.endswith((".cpp", ".cc", ".cxx")) or any(map(_NEEDS_SOURCE.fullmatch, rest)):
        return False
    target = ["-MQ", output] if "-MF" in rest and "-MQ" not in rest else []
    read = subprocess.run([*rest, *target, "-E", source], capture_output=True)
    whole = os.fsdecode(read.stdout)
    if read.returncode or (text := trim(whole)) is whole:
        return False
    with tempfile.TemporaryDirectory() as work:
        trimmed = Path(work, f"{Path(source).stem}.ii")
        trimmed.write_bytes(os.fsencode(text))
        arguments = [*_without_dependencies(rest), cxx.LATE_GARBAGE_COLLECTION, "-Wfatal-errors"]
        quiet = "-Wno-unused-command-line-argument"  # clang's, of the preprocessor's flags
        done = subprocess.run(
            [*arguments, *[quiet] * cxx.is_clang(), "-c", trimmed, "-o", output], stderr=subprocess.PIPE
        )
    if not done.returncode:
        sys.stderr.buffer.write(read.stderr + done.stderr)
    return not done.returncode


def _without_dependencies(arguments: list[str]) -> list[str]:
    with_value = ("-MF", "-MQ", "-MT")
    pairs = zip(["", *arguments], arguments, strict=False)
    return [each for before, each in pairs if before not in with_value and not each.startswith("-M")]
