"""The compile cache. Code is loaded from it, so it is private and every entry is verified.

Name a file `WORDS-DIGEST.SUFFIX`: contents.py recognises nothing else, so nothing else is ever pruned.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from torchport.errors import say, say_once
from torchport.toolchain.cache import locks, pruning, seals
from torchport.toolchain.cache.place import folder, location, pass_to_children, writable_folder, writing
from torchport.toolchain.cache.seals import read

__all__ = [
    "content",
    "content_if_any",
    "digest",
    "entry",
    "folder",
    "hold",
    "location",
    "pass_to_children",
    "read",
    "tree",
    "writable_folder",
    "writing",
]

Producer = Callable[[Path], object]


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        data = os.fsencode(part)
        hashed.update(len(data).to_bytes(8, "little") + data)
    return hashed.hexdigest()[:24]


def entry(name: str, produce: Producer, waiting: str | None = None) -> Path:
    """The cached file `name`, which stays for as long as this process lives.

    If it is missing, one process calls `produce(path)` and the rest wait.
    """
    path = folder() / name
    hold(path)
    _get(path, produce, waiting)
    return path


def content(name: str, produce: Producer) -> bytes:
    """As `read(entry(...))`, but leaves the file free to be pruned."""
    return _get(folder() / name, produce, None)


def content_if_any(name: str) -> bytes | None:
    path = folder() / name
    with writing():
        if (data := seals.verified(path)) is not None:
            _mark_used(path)
        return data


def tree(name: str, produce: Producer, is_whole: Callable[[Path], bool] = lambda path: True) -> Path:
    """The cached folder `name`, which appears whole or not at all, and stays as an entry does.

    One that fails `is_whole` goes only when its replacement is ready.
    """
    path = folder() / name
    hold(path)
    with writing():
        if path.is_dir() and is_whole(path):
            _mark_used(path)
            return path
        with _turn_to_make(path, None):
            if path.is_dir() and is_whole(path):
                return path
            with _workplace(path) as made:
                made.mkdir(mode=0o700)
                produce(made)
                if os.path.lexists(path):
                    path.rename(made.with_name("damaged"))
                made.rename(path)
        _mark_used(path)
        pruning.count_in(path)
    return path


def hold(path: Path) -> None:
    """Keeps an entry from being pruned: see Note [Holding entries]."""
    with writing():
        locks.hold(path)


def _get(path: Path, produce: Producer, waiting: str | None) -> bytes:
    with writing():
        if (data := seals.verified(path)) is not None:
            _mark_used(path)
            return data
        with _turn_to_make(path, waiting):
            if (data := seals.verified(path)) is not None:
                return data
            data = _make(path, produce)
        pruning.count_in(path)
    return data


def _make(path: Path, produce: Producer) -> bytes:
    if os.path.lexists(path):
        say_once(f"the cache {path.parent} is damaged; what fails its checksum is being made again")
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
    with _workplace(path) as made:
        produce(made)
        data = seals.seal(made)
        made.chmod(0o600)
        made.replace(path)
    return data


@contextlib.contextmanager
def _turn_to_make(path: Path, waiting: str | None) -> Iterator[None]:
    # A maker that was killed leaves its lock file. Without that sign, no search of the folder is needed.
    had_maker = os.path.lexists(f"{path}.lock")
    with locks.making(path, functools.cache(lambda: say(waiting) if waiting else None)):
        for abandoned in path.parent.glob(f"{path.name}.partial-*") if had_maker else ():
            shutil.rmtree(abandoned, ignore_errors=True)  # its compiler may live on; pruning tries again
        yield


@contextlib.contextmanager
def _workplace(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=f"{path.name}.partial-", dir=path.parent) as work:
        yield Path(work, path.name)


def _mark_used(path: Path) -> None:
    """In its time of change, as many disks keep no time of access and archives drop it."""
    try:
        os.utime(path)
    except OSError as error:
        if error.errno not in locks.CANNOT_MARK and not isinstance(error, FileNotFoundError):
            raise
