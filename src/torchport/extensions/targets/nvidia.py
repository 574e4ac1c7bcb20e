"""NVIDIA's GPUs, with NVIDIA's own nvcc and headers."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Self

from torchport.drivers.base import Driver
from torchport.drivers.cuda import sdk
from torchport.extensions.flags import Command
from torchport.extensions.headers import write_blas, write_version
from torchport.extensions.resources import Resources
from torchport.extensions.targets.base import Target, require_32_lanes, staged
from torchport.toolchain import cxx

_REMARK = re.compile(r"ptxas info|\s+\d+ bytes stack frame")
_KERNEL = re.compile(
    r"Compiling entry function '(.*?)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers([^\n]*)",
    re.DOTALL,
)


class Nvidia(Target):
    name = "nvidia"
    driver = "cuda"
    architecture_pattern = r"sm_\d{2,3}[af]?"
    examples = ("sm_90",)
    uses_our_nvcc = False

    @classmethod
    def for_architecture(cls, architecture: str, lanes: int) -> Self:
        require_32_lanes(lanes)
        return cls.for_installed_torch(vendor_folder=str(sdk.find_compiler()), architectures=(architecture,))

    @classmethod
    def for_driver(cls, driver: Driver, cards: Callable[[], list[str]]) -> Self:
        return cls.for_installed_torch(vendor_folder=str(sdk.find_compiler()))

    def include_folders(self, home: Path) -> list[Path]:
        return [home / "overlay"]

    def write_headers(self, overlay: Path, include: Path) -> None:
        """CUDA's own need no help, but a toolkit may come without cuBLAS."""
        if not self._has_cublas():
            write_version(overlay, self.version_number)
            write_blas(overlay)

    def _has_cublas(self) -> bool:
        return Path(self.vendor_folder, "include/cublasLt.h").exists()

    def linker_flags(self) -> list[str]:
        """Extensions count on PyTorch's CUDA library to bring these."""
        names = ("libcublas.so", "libcublasLt.so") if self._has_cublas() else ()
        libraries = [self._vendor_library(name) for name in names]
        needed = ["-Wl,--push-state,--as-needed", *map(str, libraries), "-Wl,--pop-state"]
        return [*needed, f"-Wl,-rpath,{libraries[0].parent}"] if libraries else []

    def vendor_runtime(self) -> Path:
        return self._vendor_library("libcudart.so")

    def compile_object(self, home: Path, command: Command, source: str, output: str) -> list[Resources]:
        """nvcc takes files of every kind. This is for `torchport build`; build scripts call nvcc."""
        return self.compile_kernels(home, command, source, output)

    def compile_kernels(self, home: Path, command: Command, source: str, output: str) -> list[Resources]:
        arguments = [
            *(f"{self.vendor_folder}/bin/nvcc", f"-arch={self.architectures[0]}"),
            *(command.standard, "-O3", "-w"),
            *("--expt-relaxed-constexpr", "--extended-lambda", "-Xcompiler=-fPIC", "-Xptxas=-v"),
            *(f"-I{folder}" for folder in self.include_folders(home)),
            *("-isystem" if flag == "-idirafter" else flag for flag in command.preprocessor),
        ]
        with staged(output) as made:
            said = cxx.compile_for_user(
                [*arguments, "-c", os.path.abspath(source), "-o", str(made)], keep=_REMARK
            )
        return _resources(said)


def _resources(remarks: str) -> list[Resources]:
    return [
        Resources(
            name,
            int(registers),
            0,
            int(spilled) // 4,
            int(stack),
            int((re.findall(r"(\d+) bytes smem", rest) or [0])[0]),
        )
        for name, stack, spilled, registers, rest in _KERNEL.findall(remarks)
    ]
