"""OpenCL devices, such as Intel's: clang compiles a .cu file's kernels to SPIR-V, and its host half apart."""

import os
import pickle
import re
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from torchport.drivers.base import Driver
from torchport.drivers.opencl import toolchain
from torchport.extensions.architectures import Architecture, choose_architecture
from torchport.extensions.flags import Command
from torchport.extensions.headers import INCLUDE, LACKING, write_for_cuda
from torchport.extensions.resources import Resources
from torchport.extensions.targets.base import CUDA_NAME, Target, preprocess, require_32_lanes
from torchport.files import write_atomically
from torchport.toolchain import cache, cxx, space

if TYPE_CHECKING:
    from torchport.extensions.lowering.spirv.image import Image

_CUDA_ARCH = 800  # as the driver reports
# Only clang's HIP mode has both halves for SPIR-V. Sources must not notice.
_AS_CUDA = ("-U__HIP__", "-U__HIPCC__", "-U__HIP_DEVICE_COMPILE__", "-D__CUDA__", "-D__TP_SPIRV")
_FLAGS = (
    *("--offload=spirv64", "--target=x86_64-linux-gnu", "-nogpulib", "-nogpuinc", "-fdeclspec", "-O2", "-w"),
    *("-fwrapv", "-fno-strict-aliasing", "-Wno-c++11-narrowing", "-Wno-register", "-fno-caret-diagnostics"),
    "--no-gpu-bundle-output",
    "-fclang-abi-compat=17",  # or some of PyTorch's templates have other names than g++ gave them
)
_THRUST = """
binary_search copy count device_ptr device_vector execution_policy extrema fill for_each functional gather
host_vector pair reduce remove scan scatter sequence sort swap transform transform_reduce tuple unique
iterator/constant_iterator iterator/counting_iterator iterator/reverse_iterator iterator/transform_iterator
iterator/zip_iterator system/cuda/execution_policy
"""
_ALIASES = {**LACKING, "torchport/thrust.h": " ".join(f"thrust/{name}.h" for name in _THRUST.split())}
_PREPROCESSED = ("-undef", "-x", "hip", "-")
_FOR_DEVICE = (
    *(
        "-fno-math-errno",
        "-fno-builtin-printf",
        "-fcx-limited-range",
        "-fno-jump-tables",
        "-Xclang",
        "-debug-info-kind=line-tables-only",
    ),
    *("-Xclang", "-disable-llvm-passes", "-Xclang", "-mno-constructor-aliases", "-emit-llvm", "-S"),
)


class Intel(Target):
    name = "intel"
    driver = "opencl"
    architecture_pattern = "pvc|bmg|dg2"
    examples = ("pvc", "bmg", "dg2")
    can_approximate = False
    cudart_folders = ("own", "opencl")

    @classmethod
    def for_architecture(cls, architecture: str, lanes: int) -> Self:
        require_32_lanes(lanes)
        return cls.for_installed_torch(vendor_folder=str(toolchain.find()), architectures=(architecture,))

    @classmethod
    def for_driver(cls, driver: Driver, cards: Callable[[], list[str]]) -> Self:
        return cls.for_installed_torch(vendor_folder=str(toolchain.find()))

    def include_folders(self, home: Path) -> list[Path]:
        return [home / "overlay", home / "include", INCLUDE / "without_thrust"]

    def write_headers(self, overlay: Path, include: Path) -> None:
        write_for_cuda(include, ["host", "spirv"], _ALIASES, self.version_number)

    def cudart_includes(self, home: Path) -> list[Path]:
        return [INCLUDE / "spirv", INCLUDE / "host"]

    def vendor_runtime(self) -> None:
        return None

    def cuda_architecture(self, command: Command) -> Architecture:
        return min(
            choose_architecture(command.architectures, _CUDA_ARCH, _CUDA_ARCH), Architecture(_CUDA_ARCH)
        )

    def compile_kernels(self, home: Path, command: Command, source: str, output: str) -> list[Resources]:
        from torchport.extensions.targets import intel_machine_code

        image = self._device_half(self._read(home, command, source, [], is_host_pass=False), command)
        resources = [
            each
            for device in self.architectures
            for each in intel_machine_code.measure(image.kernels, device)
        ]
        text = self._read(home, command, source, command.dependency_flags(output), is_host_pass=True)
        write_atomically(Path(output), self._host_half(text, command, image.pack()), 0o644)
        return resources

    def _host_half(self, text: str, command: Command, image: bytes) -> bytes:
        flags = [*_FLAGS, command.standard, "--offload-host-only", "-fPIC", *_host_flags(command)]
        key = cache.digest(_anywhere(text), *flags, self._clang(["--version"]), image)

        def make(path: Path) -> None:
            path.with_name("image").write_bytes(image)
            embedded = ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", str(path.with_name("image"))]
            self._clang([*flags, f"-cuid={key}", *embedded, "-c", *_PREPROCESSED, "-o", str(path)], text)

        return cache.content(f"cu-{key}.o", make)

    def _read(self, home: Path, command: Command, source: str, more: list[str], is_host_pass: bool) -> str:
        from torchport.extensions import lowering

        flags = [
            *(*_FLAGS, command.standard, f"--offload-{'host' if is_host_pass else 'device'}-only", *_AS_CUDA),
            *(*self.preprocessor_flags(home, command, is_host_pass), *_host_flags(command), *more),
        ]
        return lowering.lower_for_clang(preprocess([*flags, "-x", "hip"], source, self._clang))

    def _device_half(self, text: str, command: Command) -> "Image":
        from torchport.extensions.lowering import spirv

        contraction = f"-ffp-contract={'on' if command.contracts else 'off'}"
        flags = [*_FLAGS, command.standard, "--offload-device-only", contraction, *_FOR_DEVICE]
        passes = (path.read_bytes() for path in sorted(Path(spirv.__file__).parent.glob("*.py")))
        key = cache.digest(_anywhere(text), *flags, self._clang(["--version"]), *passes)

        def make(path: Path) -> None:
            code = self._clang([*flags, *_PREPROCESSED, "-o", "-"], text)
            image = spirv.lower(code, partial(self._llvm, "opt"), partial(self._llvm, "llc"))
            path.write_bytes(pickle.dumps(image))

        image: Image = pickle.loads(cache.content(f"cu-{key}.bin", make))
        return image

    def _clang(self, arguments: list[str], source: str = "") -> str:
        return cxx.compile_for_user(
            [toolchain.program(self.vendor_folder, "clang"), *arguments], source, _hint
        )

    def _llvm(self, tool: str, module: str, *flags: str) -> bytes:
        command = [toolchain.program(self.vendor_folder, tool), *flags, "-o", "-"]
        done = subprocess.run(command, input=module.encode(), capture_output=True, env=space.in_english())
        if done.returncode:
            said = "\n".join(done.stderr.decode(errors="replace").splitlines()[:3])
            raise cxx.CompileError(
                f"LLVM's {tool} failed. Use `--driver host`, and report this.\n{said}", said
            )
        return done.stdout


def _anywhere(preprocessed: str) -> bytes:
    """Without the toolkit's name in its line markers, so that builds for several cards share their work."""
    return os.fsencode(re.sub(r'(?m)^(# \d+ ".*/toolkit-)[0-9a-f]{24}/', r"\1/", preprocessed))


def _host_flags(command: Command) -> list[str]:
    """Those that were meant for g++ may be unknown to clang."""
    return [
        each for each in command.compiler if re.match(r"-[DUI]|-fvisibility|-fno-rtti|-pthread|-g\d?$", each)
    ]


def _hint(diagnostics: str) -> str:
    errors = "\n".join(line for line in diagnostics.splitlines() if "error" in line)
    if re.search(r"\bthrust\b|\bDevice[A-Z]\w+' in namespace 'cub'", errors):
        return (
            "on OpenCL, there are no algorithms of Thrust's or of CUB's Device classes. Use `--driver host`."
        )
    if lacking := CUDA_NAME.search(errors):
        return f"if {lacking[1]} is CUDA's, torchport lacks it. Do without it under #ifdef __TORCHPORT__."
    return ""
