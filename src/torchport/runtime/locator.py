"""Telling the user's files from libraries', so that a finding names the user's own line."""

import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from typing import Any

from torchport.findings import path_in_library

# As site_from_python_stack in dispatch/csrc/bindings/observers.cpp ranks frames.
FRAMEWORK, LIBRARY, USER = range(3)
UNKNOWN_FILE = "<unknown>"
_GENERATED = re.compile(r"/c[a-z2-7]{51}\.py$")  # as Inductor names its files, wherever its cache is


def _cell_name(file: str) -> str | None:
    """As a notebook's tracebacks name the cell that was compiled under this temporary name."""
    shell: Any = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    # IPython before 8.7 names no cell.
    label = shell and getattr(shell.compile, "format_code_name", lambda file: None)(file)
    if not label:
        return None
    name, lines = " ".join(label), linecache.getlines(file)
    linecache.cache[name] = sum(map(len, lines)), None, lines, name  # for its comments
    return name


class Locator:
    def __init__(self, framework_folders: Iterable[str]) -> None:
        self._framework = tuple(os.path.join(folder, "") for folder in framework_folders)
        self._standard_library = os.path.join(sysconfig.get_path("stdlib"), "")
        self._files: list[str] = []
        self._indices: dict[str, int] = {}

    def classify(self, file: str) -> tuple[int, int]:
        """The index by which native code will name the file, and its rank."""
        name = _cell_name(file) or file
        if name not in self._indices:
            self._indices[name] = len(self._files)
            self._files.append(name if name != file or file.startswith("<") else os.path.abspath(file))
        return self._indices[name], self._rank(name)

    def forget_files(self) -> None:
        """Files get new indices from now on. The old ones still name them."""
        self._indices.clear()

    def file(self, index: int) -> str:
        return self._files[index] if index >= 0 else UNKNOWN_FILE

    def describe(self, index: int, line: int) -> str:
        return f"{self.file(index)}:{line}"

    def _rank(self, file: str) -> int:
        if file.startswith((*self._framework, "<frozen ", "<eval_with_key>")) or _GENERATED.search(file):
            return FRAMEWORK
        if file == "<string>" and "--multiprocessing-fork" in sys.orig_argv:  # what starts a spawned process
            return FRAMEWORK
        if path_in_library(file):
            return LIBRARY
        return FRAMEWORK if file.startswith(self._standard_library) else USER
