"""The `hip` driver, with the simulator for its ROCm."""

import ctypes
import functools
import importlib.metadata
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torchport.drivers.hip import HipDriver, rocm, toolchain
from torchport.drivers.hip.simulator import library, tables
from torchport.drivers.hip.simulator.architectures import ARCHITECTURES
from torchport.errors import TorchportError, say
from torchport.settings import Settings
from torchport.toolchain import cache, cxx

if TYPE_CHECKING:
    from torchport.drivers.hip.simulator.loader import Loader

_RUNTIME, _VERSION = "libamdhip64.so.6", (6, 0, 0)  # as the toolchain's headers
_INSTALL = 'Run `pip install ".[amd]"` in torchport\'s folder, and then `torchport setup amd`.'


@dataclass(frozen=True)
class _SimulatedRocm(rocm.Rocm):
    """It has a compiler and no other library, so the shared kernels do all the work."""

    hiprtc: Path

    def library(self, name: str) -> Path | None:
        return self.hiprtc if name == "hiprtc" else None


class SimulatedDriver(HipDriver):
    def __init__(self, settings: Settings) -> None:
        assert settings.simulate
        self._architecture, self._devices = ARCHITECTURES[settings.simulate], settings.devices or 1
        _check_packages()
        compilers = toolchain.installed(settings.simulate)
        runtime = _runtime(compilers.home)
        super().__init__(settings, _SimulatedRocm(runtime, _VERSION, compilers.hiprtc))
        self._loader = _loader(runtime, settings.simulate)
        self._loader.show_devices(self._devices)

    def options(self) -> dict[str, str]:
        self._loader.show_devices(len(self.platform.visible(list(range(self._devices)))))
        return super().options()

    def collectives(self) -> None:
        return None

    def summary(self) -> str:
        return f"{self._architecture.name}, simulated"


def _check_packages() -> None:
    for name in ("tinygrad", "pyelftools", "msgpack"):
        try:
            version = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            raise TorchportError(f"--simulate needs the package {name}. {_INSTALL}") from None
        if name == "tinygrad" and version != tables.TINYGRAD:
            raise TorchportError(
                f"--simulate reads AMD's tables from tinygrad {tables.TINYGRAD}, and {version} is installed. "
                f"Run `pip install tinygrad=={tables.TINYGRAD}`."
            )


@functools.cache
def _loader(runtime: Path, architecture: str) -> "Loader":
    from torchport.drivers.hip.simulator.loader import Loader  # it imports the packages that were checked

    return Loader(ctypes.CDLL(str(runtime)), ARCHITECTURES[architecture])


def _runtime(compilers: Path) -> Path:
    """In a folder that is shaped like a ROCm, with the compilers beside it."""
    sources = sorted(library.HERE.glob("runtime/*.cpp"))
    headers = [*sorted(library.HERE.glob("runtime/*.h")), library.HERE / "native/machine.h"]
    key = cache.digest(str(compilers), *(path.read_bytes() for path in (*sources, *headers)))

    def compile_runtime(path: Path) -> None:
        say("compiling the simulator's HIP runtime. This happens once, in a few seconds.")
        flags = (
            "-std=c++20",
            "-O1",
            "-w",
            "-shared",
            "-fPIC",
            "-pthread",
            f"-Wl,-soname,{_RUNTIME}",
            "-Wl,-Bsymbolic",
        )
        includes = "-D__HIP_PLATFORM_AMD__", f"-I{compilers / 'include'}", f"-I{library.ROOT}"
        text = "".join(f'#include "{each.relative_to(library.ROOT)}"\n' for each in sources)
        cxx.run_compiler([*flags, *includes, "-x", "c++", "-", "-ldl", "-o", path], text)

    built = cache.entry(f"amd-runtime-{key}.so", compile_runtime)

    def link(home: Path) -> None:
        (home / "lib").mkdir()
        (home / "lib" / _RUNTIME).symlink_to(Path("../..", built.name))
        for name in ("include", "llvm", "amdgcn", "bin"):
            (home / name).symlink_to(compilers / name)

    return cache.tree(f"rocm-{key}", link) / "lib" / _RUNTIME
