"""Compiling the shim, its parts and a driver against the installed PyTorch, once for each version of both.

Note [Parts]
Every first run waits for the shim, so it holds only what all programs need. Anything else is a part: one
file of dispatch/csrc/parts, with the .cpp files that it includes. It is compiled when it is first used, and
can fail alone. A part calls the shim's functions and shares its variables. So a header declares a variable
`extern`, and never `inline`: of that, each part would get a copy of its own. A larger part keeps its other
files in a folder of its name, whose headers hide PyTorch's.
"""

import os
import re
import sysconfig
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from torchport.errors import say
from torchport.toolchain import cache, cxx

_ROOT = Path(__file__).parent.parent
_PARTS = "dispatch/csrc/parts"
_SHIM_FOLDERS = ("runtime", "dispatch/csrc", "dispatch/csrc/bindings")
# Only these are worth the time that -O2 takes.
_ON_EVERY_CALL = {
    "runtime": "allocator device launch region stream",
    "dispatch/csrc": "copy guard memory operator plan planned proxies",
}
_HOT_PARTS = "templates", "fused", "generated", "checker", "overlay", "watcher", "borrow"
FLAGS = (
    *("-std=c++20", "-fPIC", "-fno-plt", "-fvisibility-inlines-hidden", "-DNDEBUG", "-w", "-pipe"),
    *("-include", "runtime/prelude.h"),
    "-DAT_PER_OPERATOR_HEADERS",  # or some of ATen's headers declare all of its operators
    cxx.LATE_GARBAGE_COLLECTION,
)
_EXPORTING = ("-fno-semantic-interposition",)
_HIDING = ("-fvisibility=hidden",)


@dataclass(frozen=True)
class TorchBuild:
    folder: Path
    version: str
    identity: str  # tells apart builds with the same version
    flags: tuple[str, ...] = ()  # with which its headers describe its classes


@dataclass(frozen=True)
class _Unit:
    """Files that are compiled together, because PyTorch's headers take much of the time."""

    name: str
    files: Sequence[Path]
    flags: Sequence[str]
    generated: str = ""
    own_folder: Path | None = None


def part_names() -> list[str]:
    return [path.stem for path in _files("*.cpp", _PARTS)]


def shim_sources() -> list[Path]:
    in_parts = {path for part in _files("*.cpp", _PARTS) for path in _included_sources(part)}
    return [path for path in _files("*.cpp", *_SHIM_FOLDERS) if path not in in_parts]


class NativeBuild:
    def __init__(self, torch: TorchBuild) -> None:
        self._torch = torch
        headers = (path.read_bytes() for path in _files("*.h", *_SHIM_FOLDERS, "drivers"))
        self._key = cache.digest(
            torch.identity, sysconfig.get_config_var("SOABI"), *FLAGS, *torch.flags, *headers
        )
        hot = [
            _ROOT / folder / f"{name}.cpp"
            for folder, names in _ON_EVERY_CALL.items()
            for name in names.split()
        ]
        self._shim_units = [
            _Unit("hot", hot, ("-O2", "-fno-inline-functions", *_EXPORTING)),
            _Unit("rest", [path for path in shim_sources() if path not in hot], ("-Og", *_EXPORTING)),
        ]
        self._shim = f"shim-{cache.digest(*map(self._digest, self._shim_units))}.so"

    def shim_and_driver(self, driver: str, generated: str = "") -> tuple[Path, Path]:
        """The shim is a Python extension module."""
        unit = _Unit(driver, _files("*.cpp", f"drivers/{driver}"), ("-O2", *_HIDING), generated)
        waiting = "waiting for another process that is compiling the runtime"
        shim = cache.entry(self._shim, lambda path: self._make_shim(path, unit), waiting)
        name = f"{driver}-{self._digest(unit)}.so"
        return shim, cache.entry(name, lambda path: self._link([self._compile(unit)], path))

    def part(self, name: str, shim: Path) -> Path:
        """A Python extension module too: see Note [Parts]."""
        flags, folder = ("-O2" if name in _HOT_PARTS else "-Og",), _ROOT / _PARTS / name
        unit = _Unit(name, [folder.with_suffix(".cpp")], flags, own_folder=folder)

        def make(path: Path) -> None:
            say(f"compiling the runtime's part `{name}`. This happens once, in a few seconds.")
            self._link([self._compile(unit), shim], path, "-ltorch_python")

        return cache.entry(f"part-{name}-{cache.digest(self._shim, self._digest(unit))}.so", make)

    def _make_shim(self, path: Path, driver: _Unit) -> None:
        cxx.find_compiler()
        cxx.python_headers()
        say(f"compiling the runtime for torch {self._torch.version}. This happens once, in under a minute.")
        start = time.monotonic()
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            jobs = [pool.submit(self._compile, unit) for unit in (*self._shim_units, driver)]
            for done, job in enumerate(as_completed(jobs), 1):
                if job.exception():
                    pool.shutdown(cancel_futures=True)
                job.result()
                say(f"compiled {done} of {len(jobs)} ({time.monotonic() - start:.0f} s)")
        # By this name a part finds the shim that is loaded, wherever the cache has moved.
        linking = "-ltorch_python", f"-Wl,-soname,{self._shim}", "-Wl,-Bsymbolic-functions"
        self._link([job.result() for job in jobs[:-1]], path, *linking)

    def _digest(self, unit: _Unit) -> str:
        beside = sorted({header for path in unit.files for header in path.parent.glob("*.h")})
        included = (other for path in unit.files for other in _included_sources(path))
        own = sorted(unit.own_folder.rglob("*.h")) if unit.own_folder else []
        texts = (path.read_bytes() for path in (*unit.files, *included, *beside, *own))
        return cache.digest(self._key, *unit.flags, unit.generated, *texts)

    def _compile(self, unit: _Unit) -> Path:
        source = "".join(f'#include "{path.relative_to(_ROOT)}"\n' for path in unit.files) + unit.generated

        def make(path: Path) -> None:
            includes = (_ROOT, unit.own_folder, self._torch.folder / "include", cxx.python_headers())
            flags = *FLAGS, *self._torch.flags, *unit.flags, *(f"-I{folder}" for folder in includes if folder)
            cxx.run_compiler([*flags, "-x", "c++", "-c", "-", "-o", path], source)

        return cache.entry(f"{unit.name}-{self._digest(unit)}.o", make)

    def _link(self, inputs: list[Path], path: Path, *more: str) -> None:
        # No rpath: torch has loaded these libraries by then, so environments can share the result.
        libraries = f"-L{self._torch.folder / 'lib'}", "-lc10", "-ltorch_cpu", *more, "-ldl"
        cxx.run_compiler(["-shared", "-pthread", *inputs, *libraries, "-o", path])


def _included_sources(path: Path) -> list[Path]:
    return [_ROOT / name for name in re.findall(r'^#include "(.*\.cpp)"', path.read_text(), re.MULTILINE)]


def _files(pattern: str, *folders: str) -> list[Path]:
    return [path for folder in folders for path in sorted((_ROOT / folder).glob(pattern))]
