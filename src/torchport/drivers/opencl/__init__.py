"""Intel GPUs and other OpenCL devices. This half finds them, makes their context and compiles."""

import functools
import os
from ctypes import addressof, c_void_p

from torchport.drivers import hardware
from torchport.drivers.base import Driver, Kernel, Properties
from torchport.drivers.capabilities import Capabilities
from torchport.drivers.opencl import devices, loader, onednn, spirv
from torchport.drivers.opencl.compiler import Compiler
from torchport.drivers.opencl.tuning import TUNINGS
from torchport.drivers.tuning import Tuning, look_up
from torchport.errors import TorchportError, say_once
from torchport.settings import Settings

CL_CONTEXT_PLATFORM = 0x1084

_INTEL_VENDOR, _INTEGRATED_SLOT = "0x8086", ":00:02.0"
# CUDA programs ask for these, and OpenCL has no words for them. 8.0 tells them that bfloat16 works.
_AS_CUDA = {
    "major": 8,
    "minor": 0,
    "warp_size": 32,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65536,
    "memory_clock_rate": 0,
    "memory_bus_width": 0,
}


class OpenClDriver(Driver):
    name = "opencl"

    def __init__(self, settings: Settings) -> None:
        self._opencl = loader.open_loader()
        self._face = settings.face
        self._spirv_table = c_void_p()  # the native half fills it in
        devices.switched_off()  # to refuse a wrong word now
        dnn = onednn.load()
        self.dnn_version = dnn.version if dnn else None

    @functools.cached_property
    def _devices(self) -> list[devices.Device]:
        return devices.choose(devices.list_devices(self._opencl), self._face)

    @functools.cached_property
    def _context(self) -> c_void_p:
        handles = (c_void_p * len(self._devices))(*(device.handle for device in self._devices))
        platform = (c_void_p * 3)(CL_CONTEXT_PLATFORM, self._devices[0].platform, 0)
        return self._opencl.create("clCreateContext", platform, len(handles), handles, None, None)

    @functools.cached_property
    def _compilers(self) -> list[Compiler]:
        return [Compiler(self._opencl, self._context, device) for device in self._devices]

    def options(self) -> dict[str, str]:
        options = {"library": self._opencl.path, "devices": str(len(self._devices))}
        options["spirv table"] = str(addressof(self._spirv_table))
        if not self._devices:
            return options
        first, dnn = self._devices[0], onednn.load()
        if first.kind != "gpu" and devices.CHOICE not in os.environ and (trouble := unusable_intel_gpu()):
            say_once(f"warning: running on {first.name}, because {trouble}")
        options |= {
            "platform": str(first.platform.value),
            "context": str(self._context.value),
            "flags": " ".join(self._compilers[0].flags),
            "is_gpu": str(int(first.kind == "gpu")),
            "usm": str(int(first.has("usm"))),
            "priorities": str(int(first.has("cl_khr_priority_hints"))),
            # Its kernels are for Intel's GPUs and for CPUs, and take only unified shared memory.
            "dnn": dnn.path
            if dnn and dnn.serves(first.kind) and first.has("usm") and first.vendor == devices.INTEL
            else "",
        }
        for index, device in enumerate(self._devices):
            options[f"device {index}"] = str(device.handle.value)
            for name, value in {**_AS_CUDA, "pci_bus_id": index, **device.properties(index)}.items():
                options[f"{'text' if isinstance(value, str) else 'number'} {index} {name}"] = str(value)
        return options

    def spirv(self, index: int) -> spirv.Loader:
        device, compiler = self._devices[index], self._compilers[index]
        return spirv.Loader(self._opencl, self._context, device, compiler, self._spirv_table.value or 0)

    def probe(self) -> None:
        self.count_devices()

    def count_devices(self) -> int:
        return len(self._devices)

    def describe(self, index: int, measured: Properties) -> Properties:
        return {**measured, **self._compilers[int(measured["opencl_index"])].units.properties}

    def tuning(self, device: Properties) -> Tuning:
        return look_up(TUNINGS, self._devices[int(device["opencl_index"])].architecture)

    def summary(self) -> str:
        if not self._devices:
            return "CUDA_VISIBLE_DEVICES hides every device"
        first, dnn = self._devices[0], onednn.load()
        features = [feature for feature in ("usm", "subgroups", "dpas", "fp16", "fp64") if first.has(feature)]
        library = "oneDNN {}.{}.{}".format(*dnn.version) if dnn else "no oneDNN"
        if dnn and not dnn.serves(first.kind):
            library += ", which was not built for OpenCL and goes unused"
        return (
            f"{len(self._devices)} x {first.name} ({first.kind}; {', '.join(features)}), "
            f"driver {first.driver_version}, {library}"
        )

    def compile(self, kernel: Kernel, device: Properties) -> bytes:
        return self._compilers[int(device["opencl_index"])].compile(kernel)


def has_gpu() -> bool:
    """Whether `auto` may pick this driver, which it never does for a CPU."""
    if not (hardware.render_nodes() or (hardware.NODES / "dxg").exists()):  # the second is WSL's
        return False
    try:
        opencl = loader.open_loader()
    except TorchportError:
        return False
    if os.environ.get(devices.CHOICE) == "cpu":
        return False
    return any(device.kind == "gpu" and device.has_pointers for device in devices.list_devices(opencl))


def has_discrete_intel_gpu() -> bool:
    return any(not address.endswith(_INTEGRATED_SLOT) for address in hardware.gpu_addresses(_INTEL_VENDOR))


def unusable_intel_gpu() -> str | None:
    """Given that OpenCL shows no GPU: why not, if there is one of Intel's."""
    nodes = hardware.render_nodes()
    if not (hardware.gpu_addresses(_INTEL_VENDOR) and nodes):
        return None
    return hardware.denied_access(nodes) or (
        "the Intel GPU has no working OpenCL driver. Install or update `intel-opencl-icd`."
    )


def capabilities(settings: Settings) -> Capabilities:
    return Capabilities(libraries={"convolution": "oneDNN"}, has_peer_access=False)


open_driver = OpenClDriver
