"""AMD GPUs, through the HIP runtime, hipRTC and ROCm's libraries."""

import ctypes
import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from torchport.drivers import platforms
from torchport.drivers.base import Driver, Kernel, Properties
from torchport.drivers.capabilities import Capabilities
from torchport.drivers.hip import gpus, matrix_units, rocm, translation
from torchport.drivers.hip.tuning import TUNINGS
from torchport.drivers.nccl import Installation
from torchport.drivers.rtc import RuntimeCompiler
from torchport.drivers.tuning import Tuning, look_up
from torchport.drivers.writes import Span, Watch
from torchport.errors import TorchportError
from torchport.settings import Settings
from torchport.toolchain import cache

PROPERTIES_BYTES, ARCHITECTURE_OFFSET = 1472, 1160  # DeviceProperties in api.h
_NO_DEVICE = 100  # hipErrorNoDevice
_VISIBILITY = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_LIBRARIES = {"dnn": "MIOpen"} | {name: f"hip{name}" for name in ("blas", "fft", "solver", "sparse")}
_PACKAGES = {
    "MIOpen": ("MIOpen", "miopen-hip")
}  # the others' files and packages are their names in lower case


class HipDriver(Driver):
    name = "hip"
    platform = platforms.HIP

    def __init__(self, settings: Settings, installed: rocm.Rocm) -> None:
        self._rocm = installed
        self._is_overlay = settings.driver == "overlay"
        self.installation = self._rocm.runtime.parents[1]
        self.platform_version = "{}.{}.{}".format(*self._rocm.version)
        self.dnn_version = self._rocm.miopen_version()
        compiler = self._rocm.library("hiprtc")
        if not compiler:
            raise TorchportError(f"the ROCm in {self._rocm.runtime.parent} lacks libhiprtc.so. Repair it.")
        self._hiprtc = compiler

    def generated_source(self) -> str:
        return translation.source()

    def options(self) -> dict[str, str]:
        options = {"library": str(self._rocm.runtime), "blas": "", "dnn": ""}
        for device, name in enumerate(self._architectures()):
            if self._rocm.lacks_blas_kernels(name):
                options[f"unserved {device}"] = name
        if self._is_overlay:  # PyTorch calls the same libraries, with handles of its own
            return options
        if os.environ.get("PYTORCH_MIOPEN_SUGGEST_NHWC") == "1":  # as PyTorch's ROCm build asks
            options["channels_last"] = "1"
        return options | {
            key: str(path) for key, name in _LIBRARIES.items() if (path := self._rocm.library(name))
        }

    def missing_library(self, routine: str) -> str | None:
        library = self.capabilities.libraries.get(routine, "")
        file, package = _PACKAGES.get(library, (library.lower(),) * 2)
        return f"Install ROCm's package `{package}`" if library and not self._rocm.library(file) else None

    def collectives(self) -> Installation | None:
        library = self._rocm.library("rccl")
        return Installation("RCCL", str(library) if library else None, "Install ROCm's package `rccl`.")

    def watch_writes(self, spans: Iterable[Span]) -> Watch | None:
        if not self.capabilities.is_simulated:
            return None
        return Watch(spans, rocm.load(self._rocm.runtime).hipDeviceSynchronize)

    def probe(self) -> None:
        self._architectures()

    def _architectures(self) -> list[str]:
        """Of each card. This starts the runtime."""
        runtime, count = rocm.load(self._rocm.runtime), ctypes.c_int()
        status = runtime.hipGetDeviceCount(ctypes.byref(count))
        if status not in (0, _NO_DEVICE):
            runtime.hipGetErrorString.restype = ctypes.c_char_p
            raise TorchportError(
                f"HIP fails: {runtime.hipGetErrorString(status).decode()}; {gpus.diagnosis()}"
            )
        self.check_count(count.value)
        names, properties = [], ctypes.create_string_buffer(PROPERTIES_BYTES)
        for device in range(count.value):
            if status := runtime.hipGetDevicePropertiesR0600(properties, device):
                raise TorchportError(f"HIP cannot describe GPU {device} (error {status}). Check `rocminfo`.")
            names.append(re.split(b"[:\0]", properties.raw[ARCHITECTURE_OFFSET:])[0].decode())
        return names

    def check_count(self, count: int) -> None:
        if count == 0 and not any(name in os.environ for name in _VISIBILITY):
            raise TorchportError(f"HIP finds no GPU: {gpus.diagnosis()}")

    def describe(self, index: int, measured: Properties) -> Properties:
        # HIP answers 0, as a block has all of the shared memory without asking.
        optin = measured["shared_memory_per_block_optin"] or measured["shared_memory_per_block"]
        units = matrix_units.describe_units(str(measured["gcnArchName"]), int(measured["warp_size"]))
        return {**measured, "shared_memory_per_block_optin": optin, **units.properties}

    def tuning(self, device: Properties) -> Tuning:
        return look_up(TUNINGS, str(device["gcnArchName"]))

    def summary(self) -> str:
        blas = "hipBLAS" if self._rocm.library("hipblas") else "no hipBLAS"
        dnn = "MIOpen {}.{}.{}".format(*self.dnn_version) if self.dnn_version else "no MIOpen"
        return f"HIP {self.platform_version} in {self._rocm.runtime.parent}, {blas}, {dnn}"

    def compile(self, kernel: Kernel, device: Properties) -> bytes:
        architecture = str(device["gcnArchName"])
        check_architecture(self._rocm, architecture)
        rocm.load(self._hiprtc)
        flags = compiler_flags(architecture, int(device["warp_size"]))
        # hiprtcVersion is the same in every release, so this tells their kernels apart in the cache.
        flags.append(f"-DTP_COMPILER={cache.digest(str(self._hiprtc.resolve()))}")
        kernel = matrix_units.with_units(kernel, architecture, int(device["warp_size"]))
        return open_compiler(str(self._hiprtc)).compile(kernel, flags)


@functools.cache
def check_architecture(installed: rocm.Rocm, architecture: str) -> None:
    """hipRTC may crash on one that it does not know."""
    name, known = architecture.partition(":")[0], installed.architectures()
    if known is not None and name not in known:
        raise TorchportError(
            "ROCm {}.{}".format(*installed.version) + f" does not know the architecture {name}. Update ROCm, "
            "or let the card pass for a close relative with HSA_OVERRIDE_GFX_VERSION, such as 11.0.0."
        )


@functools.cache
def open_compiler(library: str = "libhiprtc.so") -> RuntimeCompiler:
    return RuntimeCompiler(library, "hiprtc", "Code", Path(__file__).with_name("prelude.inc"))


def wavefront_lanes(architecture: str) -> int:
    return 64 if architecture.startswith(("gfx8", "gfx9")) else 32


def compiler_flags(architecture: str, lanes: int | None = None) -> list[str]:
    lanes = lanes or wavefront_lanes(architecture)
    return [f"--offload-arch={architecture}", "-std=c++17", "-O3", f"-DTP_LANES={lanes}"]


def capabilities(settings: Settings) -> Capabilities:
    if settings.simulate:
        return Capabilities(runs_amd_binaries=True, runs_triton=True, is_simulated=True)
    libraries = {"gemm": "hipBLAS", "convolution": "MIOpen", "batch_norm": "MIOpen"}
    libraries |= {"fft": "hipFFT", "sparse": "hipSPARSE", "triangular_solve": "hipBLAS"}
    libraries |= dict.fromkeys(("factoring", "spectrum"), "hipSOLVER")
    return Capabilities(libraries=libraries, runs_amd_binaries=True, runs_triton=True, can_overlay=True)


def open_driver(settings: Settings) -> HipDriver:
    if not settings.simulate:
        return HipDriver(settings, rocm.find())
    from torchport.drivers.hip.simulator.driver import SimulatedDriver

    return SimulatedDriver(settings)
