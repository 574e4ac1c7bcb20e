"""The OpenCL devices of this machine: what each can do, and which of them are used."""

import os
import sys
import uuid
from ctypes import c_uint64, c_void_p

from torchport.drivers import hardware, visibility
from torchport.drivers.base import Properties
from torchport.drivers.opencl import matrix_units
from torchport.drivers.opencl.loader import REMEDY, OpenCl, as_text
from torchport.errors import TorchportError

CHOICE, WITHOUT = "TORCHPORT_OPENCL_DEVICE", "TORCHPORT_OPENCL_WITHOUT"
INTEL, NVIDIA = 0x8086, 0x10DE

CL_DEVICE_TYPE_CPU = 2
CL_DEVICE_TYPE_GPU = 4
CL_DEVICE_TYPE_ALL = 0xFFFFFFFF
CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 128
CL_PLATFORM_NAME = 0x0902
CL_DEVICE_TYPE = 0x1000
CL_DEVICE_VENDOR_ID = 0x1001
CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002
CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004
CL_DEVICE_MAX_CLOCK_FREQUENCY = 0x100C
CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010
CL_DEVICE_SINGLE_FP_CONFIG = 0x101B
CL_DEVICE_GLOBAL_MEM_CACHE_SIZE = 0x101E
CL_DEVICE_GLOBAL_MEM_SIZE = 0x101F
CL_DEVICE_LOCAL_MEM_SIZE = 0x1023
CL_DEVICE_NAME = 0x102B
CL_DEVICE_VENDOR = 0x102C
CL_DRIVER_VERSION = 0x102D
CL_DEVICE_VERSION = 0x102F
CL_DEVICE_EXTENSIONS = 0x1030
CL_DEVICE_HOST_UNIFIED_MEMORY = 0x1035
CL_DEVICE_SVM_CAPABILITIES = 0x1053
CL_DEVICE_UUID_KHR = 0x106A
CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV = 0x4000
CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV = 0x4001
CL_DEVICE_SUB_GROUP_SIZES_INTEL = 0x4108
CL_DEVICE_NUM_SLICES_INTEL = 0x4252
CL_DEVICE_NUM_SUB_SLICES_PER_SLICE_INTEL = 0x4253

# What can be switched off, to work round a fault of a vendor's driver.
_OPTIONAL = {
    "subgroups": "cl_intel_subgroups",
    "dpas": matrix_units.EXTENSION,
    "fp16": "cl_khr_fp16",
    "fp64": "cl_khr_fp64",
    "usm": "cl_intel_unified_shared_memory",
}
_INTEL_LANES = 16  # every Intel GPU has this width, which leaves a lane twice the registers of 32
_BY_ENGINES_OF_A_CORE = {8: "xe-hpc", 16: "xe-hpg"}  # each stands for all of Intel's that have as many


class Device:
    def __init__(self, opencl: OpenCl, platform: c_void_p, handle: c_void_p) -> None:
        self._opencl, self.platform, self.handle = opencl, platform, handle
        self._switched_off = switched_off()
        self._extensions = self._text(CL_DEVICE_EXTENSIONS).split()
        self.name = self._text(CL_DEVICE_NAME)
        self.platform_name = as_text(opencl.info("clGetPlatformInfo", platform, CL_PLATFORM_NAME))
        self.driver_version = self._text(CL_DRIVER_VERSION)
        self.vendor = self._number(CL_DEVICE_VENDOR_ID)
        kind = self._number(CL_DEVICE_TYPE)
        self.kind = "gpu" if kind & CL_DEVICE_TYPE_GPU else "cpu" if kind & CL_DEVICE_TYPE_CPU else "other"
        self.is_integrated = bool(self._number(CL_DEVICE_HOST_UNIFIED_MEMORY))

    def has(self, feature: str) -> bool:
        return feature not in self._switched_off and _OPTIONAL.get(feature, feature) in self._extensions

    @property
    def has_pointers(self) -> bool:
        """Tensors are addresses, so OpenCL's buffer objects will not do."""
        return self.has("usm") or bool(self._number(CL_DEVICE_SVM_CAPABILITIES))

    @property
    def divides_exactly(self) -> bool:
        return bool(self._number(CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT)

    @property
    def sub_group(self) -> int:
        """The lanes that shuffle by Intel's extension, or 0."""
        sizes = memoryview(self._info(CL_DEVICE_SUB_GROUP_SIZES_INTEL)).cast("P")
        return _INTEL_LANES if self.has("subgroups") and _INTEL_LANES in sizes else 0

    @property
    def has_warps(self) -> bool:
        """Sub-groups of 32, which shuffle and vote."""
        sizes = memoryview(self._info(CL_DEVICE_SUB_GROUP_SIZES_INTEL)).cast("P")
        return self.has("subgroups") and self.has("cl_khr_subgroup_ballot") and 32 in sizes

    @property
    def dpas_lanes(self) -> int:
        """Those of Intel's matrix instruction, or 0."""
        if not (self.has("dpas") and self.sub_group):
            return 0
        lanes = min(memoryview(self._info(CL_DEVICE_SUB_GROUP_SIZES_INTEL)).cast("P"))
        return lanes if lanes in matrix_units.DPAS else 0

    @property
    def ptx_generation(self) -> int:
        """NVIDIA's OpenCL has no sub-groups, but takes the instructions themselves."""
        usable = self.vendor == NVIDIA and "subgroups" not in self._switched_off
        return self._number(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) if usable else 0

    @property
    def architecture(self) -> str:
        """For the table of tunings. OpenCL has no word for it."""
        if self.vendor == NVIDIA:
            major = self._number(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV)
            return f"sm_{major}{self._number(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV)}"
        engines = self._xe_cores and self._number(CL_DEVICE_MAX_COMPUTE_UNITS) // self._xe_cores
        return _BY_ENGINES_OF_A_CORE.get(engines, self.kind)

    @property
    def _xe_cores(self) -> int:
        """Intel's GPUs count each vector engine as a compute unit, but a group runs on a whole core."""
        if self.kind != "gpu":
            return 0
        return self._number(CL_DEVICE_NUM_SLICES_INTEL) * self._number(
            CL_DEVICE_NUM_SUB_SLICES_PER_SLICE_INTEL
        )

    def properties(self, index: int) -> Properties:
        units, local_bytes = self._number(CL_DEVICE_MAX_COMPUTE_UNITS), self._number(CL_DEVICE_LOCAL_MEM_SIZE)
        identity = self._info(CL_DEVICE_UUID_KHR).hex()
        return {
            "opencl_index": index,
            "name": self.name,
            "gcnArchName": self.name,
            "uuid": identity if self.kind == "gpu" and identity else uuid.UUID(int=index + 1).hex,
            "total_memory": self._number(CL_DEVICE_GLOBAL_MEM_SIZE),
            "largest_allocation": self._number(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
            "multi_processor_count": self._xe_cores or units,
            "max_compute_units": units,
            "max_threads_per_block": min(self._number(CL_DEVICE_MAX_WORK_GROUP_SIZE), 1024),
            "shared_memory_per_block": local_bytes,
            "shared_memory_per_block_optin": local_bytes,
            "shared_memory_per_multiprocessor": local_bytes,
            "L2_cache_size": self._number(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE),
            "clock_rate": self._number(CL_DEVICE_MAX_CLOCK_FREQUENCY) * 1000 or 1_000_000,
            "is_integrated": int(self.is_integrated),
            "has_double": int(self.has("fp64")),
            "has_fp64": int(self.has("fp64")),
            "has_fp16": int(self.has("fp16")),
            "has_atomic64": int(self.has("cl_khr_int64_base_atomics")),
            "type": self.kind,
            "vendor": self._text(CL_DEVICE_VENDOR),
            "platform_name": self.platform_name,
            "driver_version": self.driver_version,
            "version": self._text(CL_DEVICE_VERSION),
        }

    def _info(self, what: int) -> bytes:
        return self._opencl.info("clGetDeviceInfo", self.handle, what)

    def _text(self, what: int) -> str:
        return as_text(self._info(what))

    def _number(self, what: int) -> int:
        return int.from_bytes(self._info(what), sys.byteorder)


def switched_off() -> set[str]:
    named = set(os.environ.get(WITHOUT, "").replace(",", " ").split())
    if unknown := named - _OPTIONAL.keys():
        raise TorchportError(f"{WITHOUT} names {min(unknown)!r}. Choose from {', '.join(_OPTIONAL)}.")
    return named


def list_devices(opencl: OpenCl) -> list[Device]:
    return [
        Device(opencl, platform, handle)
        for platform in opencl.platforms()
        for handle in opencl.handles("clGetDeviceIDs", platform, c_uint64(CL_DEVICE_TYPE_ALL))
    ]


def choose(devices: list[Device], face: str = "cuda") -> list[Device]:
    """The best device and the others of its model: a discrete GPU, else an integrated one, else a CPU."""
    if not devices:
        denied = hardware.denied_access(hardware.render_nodes())
        raise TorchportError(f"OpenCL finds no device{f': {denied}' if denied else f'. {REMEDY}'}")
    wanted = os.environ.get(CHOICE, "").strip()
    named = [
        device
        for device in devices
        if (
            device.kind == wanted
            if wanted in ("cpu", "gpu")
            else wanted.lower() in f"{device.name} {device.platform_name}".lower()
        )
    ]
    if not named:
        known = ", ".join(repr(device.name) for device in devices)
        raise TorchportError(f"{CHOICE}={wanted!r} names no device. Give cpu, gpu or part of one of {known}.")
    best = min(
        named, key=lambda device: (device.kind != "gpu", not device.has_pointers, device.is_integrated)
    )
    if not best.has_pointers:
        raise TorchportError(
            f"the OpenCL driver of {best.name} is too old: it has neither unified nor shared virtual memory. "
            f"Update it, or choose another device with {CHOICE}."
        )
    # Shared virtual memory belongs to no device in particular, so it serves only one.
    alike = [each for each in named if (each.platform.value, each.name) == (best.platform.value, best.name)]
    alike = alike if best.has("usm") else [best]
    # NVIDIA's driver reads this variable itself, as Intel's reads ZE_AFFINITY_MASK.
    shown = os.environ.get("CUDA_VISIBLE_DEVICES") if face == "cuda" and best.vendor != NVIDIA else None
    return [alike[index] for index in visibility.select(list(range(len(alike))), shown)]
