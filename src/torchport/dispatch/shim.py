"""Checking the installed PyTorch, and loading the native shim that is compiled against it."""

import functools
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import torch

from torchport.dispatch import releases
from torchport.dispatch.releases import SUPPORTED
from torchport.drivers.base import Driver
from torchport.errors import TorchportError, say
from torchport.toolchain.native import NativeBuild, TorchBuild

Native = Any  # an extension module: see bindings/ and parts/
_loaded: tuple[NativeBuild, Path]


def vendor_build_works(nvidia_driver_major: int) -> bool:
    """Whether PyTorch has a GPU of its own. Does not initialise it, where that can be helped."""
    if torch.version.hip:
        return torch.cuda.device_count() > 0
    built_for = int(torch.version.cuda.split(".")[0]) if torch.version.cuda else None
    return built_for is not None and built_for <= nvidia_driver_major and torch.cuda.device_count() > 0


def torch_build() -> TorchBuild:
    """Raises TorchportError for a PyTorch that the shim cannot be compiled against."""
    version = str(torch.__version__)
    if not sys.platform.startswith("linux"):
        raise TorchportError("torchport runs on Linux only. Use a Linux container or WSL.")
    if releases.installed() < releases.OLDEST:
        raise TorchportError(
            f"torch {version} is too old: torchport needs {SUPPORTED}. Run `pip install -U torch`."
        )
    if releases.installed() > releases.NEWEST:
        say(f"warning: torch {version} is newer than those tested ({SUPPORTED}); trying it anyway")
    identity = f"{version} {torch.version.git_version} {torch.version.cuda}"
    # In a ROCm build, CUDAHooksInterface has more virtual functions, and the later ones move.
    flags = ("-DUSE_ROCM",) if torch.version.hip else ()
    return TorchBuild(Path(torch.__file__).parent, version, identity, flags)


def load(build: TorchBuild, driver: Driver) -> Native:
    global _loaded
    native_build = NativeBuild(build)
    shim, library = native_build.shim_and_driver(driver.name, driver.generated_source())
    native = _import("native", shim)
    native.set_driver(lambda: (os.fsencode(library), driver.options()))
    _loaded = native_build, shim
    return native


@functools.cache
def part(name: str) -> Native:
    """See Note [Parts]."""
    native_build, shim = _loaded
    return _import(name, native_build.part(name, shim))


def _import(name: str, path: Path) -> Native:
    spec = importlib.util.spec_from_file_location(f"torchport_{name}", path)
    assert spec and spec.loader
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        if "undefined symbol" in str(error):
            raise releases.ChangedError(f"torchport's C++ does not link with it ({error})") from None
        raise TorchportError(
            f"cannot load the compiled runtime: {error}. Run `torchport cache clear` to compile it again, or "
            "set TORCHPORT_CACHE to a folder from which code may be run."
        ) from None
    return module
