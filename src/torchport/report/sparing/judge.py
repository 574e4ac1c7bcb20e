"""Which changes of files a dry run may make: see Note [Sparing files]."""

import contextlib
import os
import re
import stat
import struct
from collections.abc import Iterable

from torchport.report.channel import Json
from torchport.toolchain import cache

# Of compilers, and of downloads: none holds what a program computes.
_CACHE_VARIABLES = """TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR TORCH_EXTENSIONS_DIR CUDA_CACHE_PATH
NUMBA_CACHE_DIR PYTHONPYCACHEPREFIX CCACHE_DIR HF_HUB_CACHE HF_MODULES_CACHE HF_XET_CACHE"""
_CACHES = "torch_extensions torch/hub torch/kernels ccache matplotlib"
_CACHE_PATH = re.compile(r"/(__pycache__|\.pytest_cache|torchinductor_[^/]+|\.triton)(/|$)")
_LOG = re.compile(r"(^|[\W_])logs?([\W_]|$)|\.(out|err)$|tfevents", re.IGNORECASE)
_DATA = re.compile(r"\.(npy|npz|pt|pth|ckpt|bin|dat|raw|pkl|pickle|safetensors|h5|hdf5|arrow|parquet)$")
_MOST_SEARCHED_BYTES = 1 << 24


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def _cache_folders() -> list[str]:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    hub = os.environ.get("HF_HOME") or os.path.join(home, "huggingface")
    return [
        str(cache.location()),
        *filter(None, map(os.environ.get, _CACHE_VARIABLES.split())),
        *(os.path.join(home, name) for name in _CACHES.split()),
        *(os.path.join(hub, name) for name in ("hub", "modules", "xet")),
    ]


def _state(path: str) -> tuple[int, ...] | None:
    """None unless it is a plain file."""
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return (found.st_size, found.st_mtime_ns, found.st_ino) if stat.S_ISREG(found.st_mode) else None


class Judge:
    """Paths are absolute."""

    def __init__(self, words_of_command: Iterable[str] = ()) -> None:
        self._caches = [*map(os.path.realpath, _cache_folders())]
        self._temporary = [os.path.realpath(os.environ.get("TMPDIR") or "/tmp"), "/dev/shm"]
        # A project may lie in a temporary folder.
        named = (word.rpartition("=")[2] for word in words_of_command)
        paths = (os.path.realpath(word) for word in named if word and os.path.exists(word))
        self._users = [
            os.getcwd(),
            *(each if os.path.isdir(each) else os.path.dirname(each) for each in paths),
        ]
        self._made: dict[str, bool] = {}  # by this run; whether it is a log
        self._before_escape: dict[str, object] | None = None  # the states of those when values left tensors
        self._has_arrays = False
        self._numbers: set[float] = set()
        self._unsaved: list[str] = []

    def hear(self, message: Json) -> str | None:
        """Of a change: what it would spoil, if anything."""
        action, paths = message["change"], message.get("paths", [])
        if action in ("lend", "share", "read"):
            self._note_escape(action, message.get("number"))
            return None
        if any(re.match(r"/(dev/(?!shm/)|proc/|sys/)", path) for path in paths):
            return None
        if action == "open":
            return self._open(os.path.realpath(paths[0]), message["flags"])
        # These act on a link itself.
        paths = [
            os.path.join(os.path.realpath(folder), name)
            for folder, name in map(os.path.split, map(os.path.normpath, paths))
        ]
        if action == "save":
            self._unsaved += paths
        elif action == "mkdir" and not os.path.lexists(paths[0]):
            self._made[paths[0]] = False
        elif action == "remove" and self._is_spared(paths[0]):
            return f"deleting {paths[0]}"
        elif action == "rename":
            return self._rename(*paths)
        return None

    def clean_up(self) -> list[str]:
        """Removes the new files that may hold skipped values, and names those outside temporary folders."""
        made = [path for path in self._made if not self._is_a_cache(path)]
        spoilt = [path for path in made if _state(path) and self._is_spoilt(path)]
        for path in spoilt:
            os.unlink(path)
        for path in sorted(made, reverse=True):  # or a later run might resume from an empty checkpoint
            if any(_is_within(each, path) for each in (*spoilt, *self._unsaved)):
                with contextlib.suppress(OSError):  # it is no folder, or holds something
                    os.rmdir(path)
        return [path for path in spoilt if not self._is_temporary(path)]

    def _note_escape(self, action: str, number: float | None) -> None:
        if number is not None:
            self._numbers.add(number)
            return
        self._has_arrays |= action == "share"
        if self._before_escape is None:
            self._before_escape = {path: _state(path) for path in self._made}

    def _open(self, path: str, flags: int) -> str | None:
        appends = bool(flags & os.O_APPEND and not flags & os.O_TRUNC)
        is_a_log = (appends or bool(_LOG.search(os.path.basename(path)))) and not _DATA.search(path)
        exists = os.path.lexists(path)
        if (exists and (not _state(path) or flags & os.O_EXCL)) or not (exists or flags & os.O_CREAT):
            return None  # it is no plain file, or the call will fail
        if self._is_spared(path):
            return None if appends and is_a_log else f"overwriting {path}"
        if self._has_arrays and not (is_a_log or self._is_a_cache(path) or self._is_temporary(path)):
            self._unsaved.append(path)
            return f"writing {path}, which might hold skipped values"
        if not exists or not appends:
            self._made.setdefault(path, is_a_log)
        return None

    def _rename(self, source: str, target: str) -> str | None:
        if not os.path.lexists(source):
            return None
        if self._is_spared(source):
            return f"renaming {source}"
        if self._is_spared(target):
            return f"overwriting {target}"
        for path in [path for path in self._made if _is_within(path, source)]:
            moved = target + path.removeprefix(source)
            self._made[moved] = self._made[path]  # the old name stays, as the call may fail
            if self._before_escape is not None:
                self._before_escape[moved] = self._before_escape.get(path)
        return None

    def _is_spared(self, path: str) -> bool:
        return os.path.lexists(path) and not (
            path in self._made or self._is_a_cache(path) or self._is_temporary(path)
        )

    def _is_a_cache(self, path: str) -> bool:
        is_a_lock = path.endswith(".lock") and not (_state(path) or (0,))[0]  # poetry.lock is none
        return is_a_lock or bool(_CACHE_PATH.search(path)) or self._is_nearest(self._caches, path)

    def _is_temporary(self, path: str) -> bool:
        return self._is_nearest(self._temporary, path)

    def _is_nearest(self, folders: list[str], path: str) -> bool:
        """Whether one of them holds the path, and lies deeper than any folder of the user's that does."""
        theirs, users = (
            max((len(each) for each in own if _is_within(path, each)), default=0)
            for own in (folders, self._users)
        )
        return theirs > users

    def _is_spoilt(self, path: str) -> bool:
        if self._made[path]:
            return False
        folder, size = os.path.dirname(path), os.path.getsize(path)
        # Part of a checkpoint that was never finished.
        if self._unsaved and (
            not size or (folder in self._made and folder in map(os.path.dirname, self._unsaved))
        ):
            return True
        if self._before_escape is not None and self._before_escape.get(path) != _state(path):
            return True
        return bool(self._numbers) and self._holds_a_number(path)

    def _holds_a_number(self, path: str) -> bool:
        """One that was read with `item()`, as text or as a double."""
        with open(path, "rb") as file:
            data = file.read(_MOST_SEARCHED_BYTES)
        if self._numbers.intersection(map(float, re.findall(rb"(?<![\w.])-?\d+\.\d+(?![\w.])", data))):
            return True
        return any(
            struct.pack(order, number) in data for number in self._numbers if number for order in ("<d", ">d")
        )
