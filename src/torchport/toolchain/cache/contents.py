"""Telling what torchport made from whatever else shares the cache's folder."""

import os
import re
import stat
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from torchport.toolchain.cache import seals

_BLOCK = 4096


class Kind(Enum):
    RUNTIME = "runtime"
    KERNEL = "kernels"
    EXTENSION = "extensions"
    TOOLKIT = "toolkits"
    LEFTOVER = "unfinished"
    PACK = "operator packs"


class Item(NamedTuple):
    path: Path
    kind: Kind
    size: int
    used: int  # the time, in nanoseconds
    entry: str  # its name, or that of the entry which it was left over from


_DIGEST = "[0-9a-f]{24}"
_FILES = {
    Kind.KERNEL: re.compile(rf"kernel-\w+-{_DIGEST}\.(?:so|bin)"),
    # Earlier releases left instrumented builds under the name "twin".
    Kind.EXTENSION: re.compile(
        rf"cu-{_DIGEST}\.(?:o|bin)|(?:instrumented|twin|libtorchport-\w+)-{_DIGEST}\.so"
    ),
    Kind.RUNTIME: re.compile(rf"(?:shim|tie)-{_DIGEST}\.so"),
}
# Each with something that such a folder always has.
_FOLDERS = {
    Kind.TOOLKIT: (re.compile(rf"(?:toolkit|smi)-{_DIGEST}"), "seal"),
    Kind.RUNTIME: (re.compile(rf"rocm-{_DIGEST}"), "lib"),
    Kind.PACK: (re.compile(r"pack-(?:[0-9a-f]{40}|[0-9a-f]{64})"), ".git"),
}
# The runtime's parts have names of all sorts, which prove little. Their checksums do.
_ANY_FILE = re.compile(rf"[\w.-]+-{_DIGEST}\.\w+")
_ANY = "|".join([_ANY_FILE.pattern, *(pattern.pattern for pattern, _ in _FOLDERS.values())])
_LOCK = re.compile(rf"({_ANY})\.lock")
_PARTIAL = re.compile(rf"({_ANY})\.partial-\w{{8}}")


def survey(folder: Path) -> list[Item]:
    """What was used longest ago comes first."""
    return sorted(_items(folder), key=lambda item: item.used)


def counted_size(items: list[Item]) -> int:
    """What the limit applies to."""
    return sum(item.size for item in items if item.kind is not Kind.PACK)


def size_of(path: Path) -> int:
    """In whole blocks, as most kernels are smaller than one. What vanishes meanwhile has none."""
    try:
        status = path.lstat()
        inside = sum(map(size_of, path.iterdir())) if stat.S_ISDIR(status.st_mode) else 0
    except FileNotFoundError:
        return 0
    return inside + -(-status.st_size // _BLOCK) * _BLOCK


def _items(folder: Path) -> Iterator[Item]:
    for path in folder.iterdir():
        try:
            status = path.lstat()
        except FileNotFoundError:  # a build has just ended
            continue
        if entry := _left_over_from(path.name, status):
            yield Item(path, Kind.LEFTOVER, size_of(path), status.st_mtime_ns, entry)
        elif kind := _kind(path, status):
            yield Item(path, kind, size_of(path), status.st_mtime_ns, path.name)


def _left_over_from(name: str, status: os.stat_result) -> str | None:
    is_empty_file = stat.S_ISREG(status.st_mode) and not status.st_size
    pattern = _PARTIAL if stat.S_ISDIR(status.st_mode) else _LOCK if is_empty_file else None
    match = pattern.fullmatch(name) if pattern else None
    return match[1] if match else None


def _kind(path: Path, status: os.stat_result) -> Kind | None:
    if stat.S_ISDIR(status.st_mode):
        for kind, (pattern, sign) in _FOLDERS.items():
            if pattern.fullmatch(path.name) and (path / sign).exists():
                return kind
    elif stat.S_ISREG(status.st_mode):
        for kind, pattern in _FILES.items():
            if pattern.fullmatch(path.name):
                return kind
        if _ANY_FILE.fullmatch(path.name) and seals.verified(path) is not None:
            return Kind.RUNTIME
    return None
