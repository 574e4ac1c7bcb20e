"""NVIDIA GPUs, through libcuda, NVRTC and NVIDIA's libraries."""

import contextlib
import ctypes
import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torchport.drivers.base import Driver, Kernel, Properties
from torchport.drivers.capabilities import Capabilities
from torchport.drivers.cuda.matrix_units import tensor_cores
from torchport.drivers.cuda.sdk import (
    OLDEST_MAJOR,
    dnn_version,
    find_dnn,
    find_library,
    find_numerics,
    locate,
    major_of,
)
from torchport.drivers.cuda.tuning import TUNINGS
from torchport.drivers.fragments import Units, defined, matrix_dtype
from torchport.drivers.nccl import Installation
from torchport.drivers.rtc import RuntimeCompiler
from torchport.drivers.tuning import Tuning, look_up
from torchport.errors import TorchportError
from torchport.settings import Settings

_LIBCUDA = "libcuda.so.1"
_OLDEST_CARD_OF_CUDA_13 = 7, 5  # older ones, such as the V100, need CUDA 12's libraries
_CAPABILITY = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


class _Libraries(NamedTuple):
    nvrtc: str
    blas: str
    dnn: str | None
    for_old_cards: bool

    @classmethod
    def find(cls, major: int, for_old_cards: bool = False) -> "_Libraries":
        nvrtc, blas = find_library("nvrtc", major), find_library("cublas", major)
        return cls(nvrtc, blas, find_dnn(major, for_old_cards), for_old_cards)


class CudaDriver(Driver):
    name = "cuda"

    def __init__(self, settings: Settings) -> None:
        major, minor = driver_version()
        self.platform_version = f"{major}.{minor}"
        self._newest = _Libraries.find(major)
        self.dnn_version = dnn_version(self._newest.dnn) if self._newest.dnn else None

    @functools.cached_property
    def _libraries(self) -> _Libraries:
        """Those that suit the cards. Asking for these starts NVIDIA's driver."""
        if any(card < _OLDEST_CARD_OF_CUDA_13 for card in _compute_capabilities()):
            with contextlib.suppress(
                TorchportError
            ):  # newer cards work without; `_check_served` tells the rest
                return _Libraries.find(OLDEST_MAJOR, for_old_cards=True)
        return self._newest

    def _check_served(self, card: tuple[int, int]) -> None:
        majors = major_of(self._libraries.nvrtc), major_of(self._libraries.blas)
        if card < _OLDEST_CARD_OF_CUDA_13 and max(majors) > OLDEST_MAJOR:
            raise TorchportError(
                "CUDA 13 no longer supports a card of compute capability {}.{}. ".format(*card)
                + "Run `pip install nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12`."
            )

    def options(self) -> dict[str, str]:
        return {"library": _LIBCUDA, "blas": self._libraries.blas} | {
            name: path for name, path in self._optional.items() if path
        }

    @functools.cached_property
    def _optional(self) -> dict[str, str | None]:
        """Of the CUDA that cuBLAS is from, as they link to it."""
        major = major_of(self._libraries.blas)
        return {"dnn": self._libraries.dnn} | {
            name: find_numerics(name, major) for name in ("fft", "solver", "sparse")
        }

    def missing_library(self, routine: str) -> str | None:
        name = self.capabilities.libraries.get(routine, "").lower().removeprefix("cu")
        return None if self._optional.get(name, True) else f"Run `pip install {self._package(name)}`"

    def _package(self, name: str) -> str:
        if name == "dnn" and self._libraries.for_old_cards:
            return "'nvidia-cudnn-cu12<9.11'"
        major = major_of(self._libraries.blas)
        return f"nvidia-cu{name}{f'-cu{major}' * (major == 12 or name == 'dnn')}"

    def collectives(self) -> Installation:
        package = "nvidia-nccl-cu12" if self.platform_version.startswith("12.") else "nvidia-nccl-cu13"
        return Installation("NCCL", locate("libnccl.so.2"), f"Run `pip install {package}`.")

    def probe(self) -> None:
        library, count, text = ctypes.CDLL(_LIBCUDA), ctypes.c_int(), ctypes.c_char_p()
        if status := library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
            library.cuGetErrorString(status, ctypes.byref(text))
            reason = (text.value or b"unknown error").decode()
            raise TorchportError(
                f"NVIDIA's driver fails: {reason}. Check `nvidia-smi`, or use `--driver host`."
            )
        self.check_count(count.value)
        self._check_served(max(_compute_capabilities(), default=_OLDEST_CARD_OF_CUDA_13))

    def check_count(self, count: int) -> None:
        if count == 0 and "CUDA_VISIBLE_DEVICES" not in os.environ:
            raise TorchportError("NVIDIA's driver finds no GPU. Check `nvidia-smi`, or use `--driver host`.")

    def summary(self) -> str:
        nvrtc, blas, dnn, _ = self._libraries
        dnn = dnn or f"no cuDNN (`pip install {self._package('dnn')}` makes convolution faster)"
        return f"CUDA {self.platform_version}, {nvrtc}, {blas}, {dnn}"

    def compile(self, kernel: Kernel, device: Properties) -> bytes:
        return compile_for(open_compiler(self._libraries.nvrtc), kernel, _architecture(device))

    def describe(self, index: int, measured: Properties) -> Properties:
        units = describe_units(_architecture(measured), int(measured["shared_memory_per_block_optin"]))
        return {**measured, **units.properties}

    def tuning(self, device: Properties) -> Tuning:
        self._check_served((int(device["major"]), int(device["minor"])))  # before anything is planned for it
        return look_up(TUNINGS, _architecture(device))


def _compute_capabilities() -> list[tuple[int, int]]:
    """Of each card. A driver that fails here fails again where its error is reported."""
    library, count = ctypes.CDLL(_LIBCUDA), ctypes.c_int()
    if library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for ordinal in range(count.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        if not (
            library.cuDeviceGet(ctypes.byref(device), ordinal)
            or library.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY[0], device)
            or library.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY[1], device)
        ):
            found.append((major.value, minor.value))
    return found


def _architecture(device: Properties) -> str:
    return f"sm_{device['major']}{device['minor']}"


@functools.cache
def open_compiler(library: str) -> RuntimeCompiler:
    # NVRTC opens its builtins by bare name, which fails outside the loader's path.
    for builtins in sorted(Path(library).parent.glob("libnvrtc-builtins.so.*"))[:1]:
        ctypes.CDLL(str(builtins))
    return RuntimeCompiler(library, "nvrtc", "CUBIN", Path(__file__).with_name("prelude.inc"))


def describe_units(architecture: str, tile_bytes: int) -> Units:
    cores = tensor_cores(architecture)
    return cores.units(tile_bytes) if cores else Units()


def compile_for(compiler: RuntimeCompiler, kernel: Kernel, architecture: str) -> bytes:
    ending = b""
    if (dtype := matrix_dtype(kernel)) and (cores := tensor_cores(architecture)):
        if tile_bytes := defined("TP_TILE_BYTES", kernel.source):
            ending = int(tile_bytes).to_bytes(4, "little") + b" bytes of dynamic shared memory"
        kernel = replace(kernel, source=cores.source(dtype) + kernel.source)
        architecture += "a" * cores.has_warpgroups
    return compiler.compile(kernel, compiler_flags(architecture)) + ending


def compiler_flags(architecture: str) -> list[str]:
    return [f"--gpu-architecture={architecture}", "--std=c++17"]


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs. Asking does not initialise it, so forking stays safe."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL(_LIBCUDA).cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError) as error:
        raise TorchportError(
            f"cannot load NVIDIA's driver ({error}). Install or repair it, or use `--driver host`."
        ) from None
    if version.value < OLDEST_MAJOR * 1000:
        raise TorchportError(
            f"NVIDIA's driver is broken or predates CUDA {OLDEST_MAJOR}. Update it, or use `--driver host`."
        )
    return version.value // 1000, version.value % 1000 // 10


def has_hardware() -> bool:
    """Whether there is an NVIDIA card, with or without a working driver."""
    if Path("/dev/nvidiactl").exists() or Path("/usr/lib/wsl/lib", _LIBCUDA).exists():
        return True
    for device in Path("/sys/bus/pci/devices").glob("*"):
        try:
            vendor, kind = ((device / file).read_text().strip() for file in ("vendor", "class"))
        except OSError:
            continue
        if vendor == _NVIDIA_VENDOR and kind.startswith(_DISPLAY_CLASS):
            return True
    return False


def capabilities(settings: Settings) -> Capabilities:
    libraries = {"gemm": "cuBLAS", "convolution": "cuDNN", "attention": "cuDNN"}
    libraries |= {"recurrent": "cuDNN", "fft": "cuFFT", "sparse": "cuSPARSE", "triangular_solve": "cuBLAS"}
    libraries |= dict.fromkeys(("factoring", "spectrum"), "cuSOLVER")
    return Capabilities(
        runs_nvidia_binaries=True,
        libraries=libraries,
        runs_triton=True,
        seen_by_nvidia_tools=True,
        can_overlay=True,
    )


open_driver = CudaDriver
