"""Finding ROCm. Nothing here starts its runtime, so forking stays safe."""

import ctypes
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torchport.drivers import asking
from torchport.drivers.hip import toolchain, torch_build
from torchport.errors import TorchportError

OLDEST_MAJOR = 6
INSTALL = "Install ROCm 6 or newer, or name its folder in ROCM_PATH."
SYSTEM_ROOT = Path("/")
_VARIABLES = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")
_COMPILERS = ("llvm/bin/clang++", "lib/llvm/bin/clang++", "bin/amdclang++", "bin/clang++")
# Where rocBLAS looks for its kernels, from its own folder. Debian puts a version in between.
_BLAS_KERNELS = ("rocblas/library", "rocblas/*/library", "library", "../rocblas/library")

Version = tuple[int, int, int]


@dataclass(frozen=True)
class Rocm:
    runtime: Path
    version: Version

    @property
    def is_in_wheels(self) -> bool:
        """AMD's wheels split one installation into several."""
        return self.runtime.parents[1].name.startswith("_rocm_sdk")

    def library(self, name: str) -> Path | None:
        """From this installation alone, as releases do not mix."""
        siblings = self.runtime.parents[2].glob("_rocm_sdk_libraries*/lib") if self.is_in_wheels else ()
        folders = self.runtime.parent, *sorted(siblings)
        return next(filter(None, (_library_in(folder, name) for folder in folders)), None)

    def miopen_version(self) -> Version | None:
        if not (library := self.library("MIOpen")):
            return None
        header = library.parent.parent / "include/miopen/version.h"
        if header.exists():  # the library itself is large, and slow to load
            numbers = re.findall(r"MIOPEN_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)", header.read_text())
            if len(numbers) == 3:
                return int(numbers[0]), int(numbers[1]), int(numbers[2])
        major, minor, patch = (ctypes.c_size_t() for _ in range(3))
        load(library).miopenGetVersion(*map(ctypes.byref, (major, minor, patch)))
        return major.value, minor.value, patch.value

    def lacks_blas_kernels(self, architecture: str) -> bool:
        """rocBLAS ends the process when it finds no catalogue of kernels for the card."""
        if not (library := self.library("rocblas")):
            return False
        named = os.environ.get("ROCBLAS_TENSILE_LIBPATH")
        beside = (folder for pattern in _BLAS_KERNELS for folder in library.parent.glob(pattern))
        if not (folders := [Path(named)] if named else list(beside)):
            return self.is_in_wheels  # which have the kernels apart; a distribution may keep them elsewhere
        family = f"{architecture[:-2]}(-{architecture[-2]})?-generic"
        catalogue = re.compile(rf"TensileLibrary((_lazy)?_({architecture}|{family}))?\.(dat|yaml).*")
        places = (place for folder in folders for place in (folder, *folder.glob(f"{architecture}*")))
        return not any(catalogue.fullmatch(file.name) for place in places for file in place.glob("TensileL*"))

    def architectures(self) -> set[str] | None:
        """Those that its compiler knows, if it says."""
        if not (library := self.library("amd_comgr")):
            return None
        comgr, count, name = load(library), ctypes.c_size_t(), ctypes.c_char_p()
        if comgr.amd_comgr_get_isa_count(ctypes.byref(count)):
            return None
        known = set()
        for index in range(count.value):
            comgr.amd_comgr_get_isa_name(ctypes.c_size_t(index), ctypes.byref(name))
            known.add((name.value or b"").decode().rpartition("--")[2])
        return known


def load(library: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise TorchportError(f"cannot load ROCm's {library.name}: {error}. Repair ROCm.") from None


class _Place(NamedTuple):
    """Where ROCm may be. Several releases can lie side by side in one place."""

    homes: list[Path]  # the newest first
    libraries: list[Path]
    variable: str = ""  # the one that named it


def _place(*homes: Path, variable: str = "") -> _Place:
    return _Place(list(homes), [home / name for home in homes for name in ("lib", "lib64")], variable)


def _places() -> Iterator[_Place]:
    """The best first, for the runtime and the compiler alike."""
    for variable in _VARIABLES:
        if home := os.environ.get(variable):
            yield _place(Path(home), variable=variable)
    # The wheel with the runtime has a compiler too, but not the headers of Thrust and hipCUB.
    cores = [home for entry in sys.path for home in Path(entry).glob("_rocm_sdk_core")]
    yield _Place([core.with_name("_rocm_sdk_devel") for core in cores], [core / "lib" for core in cores])
    yield _place(Path(sys.prefix))
    loaded_from = [Path(each) for each in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if each]
    yield _Place([folder.parent for folder in loaded_from], loaded_from)
    if hipcc := shutil.which("hipcc"):
        yield _place(Path(hipcc).resolve().parent.parent)
    yield _place(SYSTEM_ROOT / "opt/rocm")
    yield _place(*sorted(SYSTEM_ROOT.glob("opt/rocm-*"), key=_numbers_in_name, reverse=True))
    yield _place(toolchain.folder())
    yield _place(toolchain.folder().with_name("rocm"))  # where earlier releases installed
    system = SYSTEM_ROOT / "usr"
    yield _Place([system], [system / "lib" / (sysconfig.get_config_var("MULTIARCH") or ""), system / "lib64"])


def find() -> Rocm:
    """The runtime. One that is too old is passed over, unless a variable names it."""
    if shared := torch_build.runtime():  # two runtimes in one process would not know each other's memory
        return _checked(Rocm(shared, _runtime_version(shared)))
    too_old = None
    for place in _places():
        found = _newest(place.libraries)
        if found and (place.variable or found.version[0] >= OLDEST_MAJOR):
            return _checked(found)
        if place.variable == _VARIABLES[0]:
            raise TorchportError(
                f"{place.variable} names {place.homes[0]}, which has no lib/libamdhip64.so. {INSTALL}"
            )
        too_old = too_old or found
    if not too_old:
        raise TorchportError(f"the `hip` driver finds no ROCm (libamdhip64.so). {INSTALL}")
    return _checked(too_old)


def find_compiler(preferred: Path | None = None) -> Path:
    """A ROCm with clang and the headers. `preferred` is the running one's, as releases should not mix."""
    if preferred and preferred.name == "_rocm_sdk_core":
        preferred = preferred.with_name("_rocm_sdk_devel")  # see `_places`
    for home in (preferred, *(home for place in _places() for home in place.homes)):
        if home and os.path.exists(home / "include/hip/hip_runtime.h") and clang_in(home):
            return home.absolute()
    raise TorchportError(
        "no ROCm with its compiler and headers was found. Install ROCm, name it in ROCM_PATH, or run "
        "`torchport setup amd`. AMD's wheels need `rocm[devel]`, and then `rocm-sdk init`."
    )


def clang_in(home: Path) -> Path | None:
    return next((path for name in _COMPILERS if (path := home / name).exists()), None)


def _numbers_in_name(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", folder.name)]


def _checked(rocm: Rocm) -> Rocm:
    if rocm.version[0] < OLDEST_MAJOR:
        raise TorchportError(
            f"ROCm {rocm.version[0]}.{rocm.version[1]} in {rocm.runtime.parent} is too old. {INSTALL}"
        )
    return rocm


def _newest(folders: list[Path]) -> Rocm | None:
    runtimes = filter(None, (_library_in(folder, "amdhip64") for folder in folders))
    found = (Rocm(path, _runtime_version(path)) for path in runtimes)
    return max(found, key=lambda rocm: rocm.version, default=None)


def _runtime_version(runtime: Path) -> Version:
    """A wheel's file has no version in its name. The name serves only for a library that does not load."""
    number = asking.ask_once(runtime, "hipRuntimeGetVersion")
    return (number // 10**7, number // 10**5 % 100, number % 10**5) if number else _version_of(runtime)


def _library_in(folder: Path, name: str) -> Path | None:
    files = [path.absolute() for path in folder.glob(f"lib{name}.so*") if path.is_file()]
    return max(files, key=_version_of, default=None)


def _version_of(library: Path) -> Version:
    """From a name such as libamdhip64.so.6.3.60303."""
    numbers = [*re.findall(r"\.(\d+)", library.resolve().name.partition(".so")[2]), 0, 0, 0]
    return int(numbers[0]), int(numbers[1]), int(numbers[2])
