"""A ROCm build of PyTorch, and the HIP runtime that it loads. PyTorch need not have been imported."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from torchport.toolchain.packages import package_folder

_RUNTIME = re.compile(rb"/[^\n]*/libamdhip64\.so[^\s/]*")


def c10_library() -> Path | None:
    """Only a ROCm build has it."""
    folder = package_folder("torch")
    return library if folder and (library := folder / "lib/libc10_hip.so").exists() else None


def runtime() -> Path | None:
    """None beside any other build."""
    if not (c10 := c10_library()):
        return None
    # PyTorch's own wheels bundle it. AMD's load that of their ROCm wheels, in _rocm_init.py.
    folders = [c10.parent]
    if (c10.parent.parent / "_rocm_init.py").exists():
        folders += [Path(entry, "_rocm_sdk_core/lib").absolute() for entry in sys.path]
    shipped = [file for folder in folders for file in sorted(folder.glob("libamdhip64.so*"))]
    if "torch._C" in sys.modules and (loaded := _runtimes_in(Path("/proc/self/maps").read_bytes())):
        return next((file for file in shipped if file.resolve() in loaded), loaded[0])
    if shipped or not shutil.which("ldd"):
        return next(iter(shipped), None)
    return next(iter(_runtimes_in(subprocess.run(["ldd", c10], capture_output=True).stdout)), None)


def _runtimes_in(listing: bytes) -> list[Path]:
    return [Path(os.fsdecode(name)) for name in _RUNTIME.findall(listing)]
