"""The LLVM that compiles extensions to SPIR-V: that of `torchport setup spirv`, or else the system's."""

import platform
import shutil
from pathlib import Path

from torchport.errors import TorchportError
from torchport.toolchain import installing

_MAJOR, _CLANG, _LLVM = "22", "22.1.5", "22.1.6"
_PACKAGES = (f"clang-{_MAJOR}={_CLANG}=default*", f"llvm-tools-{_MAJOR}={_LLVM}", f"libllvm{_MAJOR}={_LLVM}")
_PROGRAMS = tuple(f"{name}-{_MAJOR}" for name in ("clang", "opt", "llc"))


def components() -> list[installing.Component]:
    compilers = installing.Component(
        name="compilers",
        folder=installing.data_folder() / "spirv",
        contents=f"clang {_CLANG} and LLVM {_LLVM}, from conda-forge",
        download_mib=160,
        disk_mib=360,
        make=_make,
        check_tools=_check_tools,
        landmarks=(*(f"bin/{name}" for name in _PROGRAMS), f"lib/clang/{_MAJOR}/include/stddef.h"),
    )
    return [compilers]


def find() -> Path:
    """The folder of its programs."""
    (compilers,) = components()
    if compilers.is_installed():
        return compilers.folder / "bin"
    if (clang := shutil.which(_PROGRAMS[0])) and all(
        Path(clang).with_name(each).exists() for each in _PROGRAMS
    ):
        return Path(clang).parent
    raise TorchportError(
        f"extensions for OpenCL need clang {_MAJOR} and LLVM {_MAJOR}. Run `torchport setup spirv`."
    )


def program(folder: str, name: str) -> str:
    return f"{folder}/{name}-{_MAJOR}"


def _check_tools() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise TorchportError("Intel's OpenCL runs only on Linux on x86-64, and so do these compilers.")
    installing.find_micromamba()


def _make(made: Path, work: Path) -> None:
    whole = installing.create_environment(work / "whole", _PACKAGES)
    headers = f"lib/clang/{_MAJOR}/include"
    for folder in (made / "bin", (made / headers).parent):
        folder.mkdir(parents=True)
    for name in _PROGRAMS:
        (made / "bin" / name).hardlink_to((whole / "bin" / name).resolve())
    for library in whole.glob("lib/*.so*"):
        library.rename(made / "lib" / library.name)
    (whole / headers).rename(made / headers)
