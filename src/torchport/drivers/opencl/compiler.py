"""Compiling kernels with the device's own compiler. The binaries are cached on disk."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

from torchport.drivers.base import Kernel
from torchport.drivers.cuda.matrix_units import TensorCores, tensor_cores
from torchport.drivers.fragments import Units, matrix_dtype
from torchport.drivers.opencl import matrix_units, ptx
from torchport.drivers.opencl.devices import INTEL, WITHOUT, Device
from torchport.drivers.opencl.loader import OpenCl, as_text
from torchport.errors import TorchportError, say
from torchport.toolchain import cache, space

CL_PROGRAM_DEVICES = 0x1163
CL_PROGRAM_BINARY_SIZES = 0x1165
CL_PROGRAM_BINARIES = 0x1166
CL_PROGRAM_BUILD_LOG = 0x1183

PRELUDE = Path(__file__).with_name("prelude.inc")
INTEL_GPU_FLAGS = ("-cl-intel-greater-than-4GB-buffer-required",)
_PTX_TRIAL = """
__kernel void trial(__global unsigned* x) {
  x[0] = shuffle_xor(x[1], 1);
#ifdef TP_HAS_BFLOAT16
  x[2] = float_to_bfloat16(float_from_bits(x[3]));
#endif
}
"""


def feature_flags(kernel: Kernel, sub_group: int, fp16: bool, fp64: bool) -> list[str]:
    """The switches of prelude.inc. A fixed width constrains the compiler, so only shufflers get one."""
    switches = {
        f"TP_SUB_GROUP={sub_group}": sub_group and kernel.cooperates,
        "TP_FP16": fp16,
        "TP_FP64": fp64,
    }
    return ["-w", *(f"-D{switch}" for switch, is_on in switches.items() if is_on)]


def source_and_flags(
    kernel: Kernel, dpas_lanes: int, sub_group: int, fp16: bool, fp64: bool
) -> tuple[str, list[str]]:
    """With Intel's matrix instruction, if the kernel asks for one that the device has."""
    if fragments := matrix_units.DPAS.get(dpas_lanes, {}).get(matrix_dtype(kernel) or ""):
        flags = feature_flags(kernel, dpas_lanes, fp16, fp64)
        return fragments.source + kernel.source, [*flags, *matrix_units.FLAGS]
    return kernel.source, feature_flags(kernel, sub_group, fp16, fp64)


class Compiler:
    def __init__(self, opencl: OpenCl, context: c_void_p, device: Device) -> None:
        self._opencl, self._context, self._device = opencl, context, device
        self._prelude = PRELUDE.read_text()
        self._features = device.dpas_lanes, device.sub_group, device.has("fp16"), device.has("fp64")
        self.flags = ["-cl-fp32-correctly-rounded-divide-sqrt"] if device.divides_exactly else []
        if (device.vendor, device.kind) == (INTEL, "gpu"):
            self.flags += INTEL_GPU_FLAGS

    def compile(self, kernel: Kernel) -> bytes:
        source, flags = source_and_flags(kernel, *self._features)
        flags = [*self.flags, *self._ptx_flags, *flags]
        if (dtype := matrix_dtype(kernel)) and (cores := self.tensor_cores):
            return self._cached(kernel.name, self._prelude + cores.source(dtype) + source, flags, True)
        return self._cached(kernel.name, self._prelude + source, flags)

    @property
    def units(self) -> Units:
        if cores := self.tensor_cores:
            return cores.units(ptx.WARPGROUP_BYTES if cores.has_warpgroups else 0)
        if lanes := self._device.dpas_lanes:
            return Units(" ".join(matrix_units.DPAS[lanes]), lanes, is_proven=False)
        return Units()

    def binary_of(self, name: str, program: c_void_p) -> bytes:
        """Of a program that was made from SPIR-V."""
        return self._build(name, program, ["-cl-std=CL2.0", *self.flags])

    @functools.cached_property
    def tensor_cores(self) -> TensorCores | None:
        """The most that this release of the driver takes."""
        cores = tensor_cores(self._device.architecture) if "-DTP_HAS_BFLOAT16" in self._ptx_flags else None
        if cores and cores.has_warpgroups and self._compiles(ptx.WARPGROUP_TRIAL, [], "wgmma", True):
            return cores
        return TensorCores(False) if cores and self._compiles(ptx.WARP_TRIAL, [], "mma", True) else None

    @functools.cached_property
    def _ptx_flags(self) -> list[str]:
        """Inline PTX is undocumented in OpenCL, so what the compiler takes of it is found by trial."""
        generation = self._device.ptx_generation
        choices = [(8, ["-DTP_PTX", "-DTP_HAS_BFLOAT16"]), (3, ["-DTP_PTX"])]
        for switches in (switches for oldest, switches in choices if generation >= oldest):
            if self._compiles(_PTX_TRIAL, switches, switches[-1]):
                return switches
        return []

    def _compiles(self, trial: str, flags: Sequence[str], feature: str, edits_ptx: bool = False) -> bool:
        try:
            self._cached("trial", self._prelude + trial, flags, edits_ptx)
        except space.DiskFullError:
            raise
        except TorchportError:
            say(f"warning: {self._device.name} refuses {feature}, so some kernels will be slower")
            return False
        return True

    def _cached(self, name: str, source: str, flags: Sequence[str], edits_ptx: bool = False) -> bytes:
        device, opencl = self._device, self._opencl

        def build(path: Path) -> None:
            text = c_char_p(source.encode())
            program = opencl.create("clCreateProgramWithSource", self._context, 1, byref(text), None)
            binary = self._build(name, program, flags)
            path.write_bytes(self._edited(name, binary, source) if edits_ptx else binary)

        key = cache.digest(source, device.platform_name, device.name, device.driver_version, *flags)
        return cache.content(f"kernel-opencl-{key}.bin", build)

    def _edited(self, name: str, binary: bytes, source: str) -> bytes:
        """It is built once here, so that a refusal comes with the assembler's words."""
        if not (text := ptx.edited(binary, source)):
            raise TorchportError(f"the binary of the kernel {name} for {self._device.name} is not PTX.")
        given = byref(self._device.handle), byref(c_size_t(len(text))), byref(c_char_p(text))
        self._build(
            name, self._opencl.create("clCreateProgramWithBinary", self._context, 1, *given, None), self.flags
        )
        return text

    def _build(self, name: str, program: c_void_p, flags: Sequence[str]) -> bytes:
        """Its binary. The program is released."""
        opencl, device = self._opencl, self._device.handle
        try:
            options = " ".join(flags).encode()
            if status := opencl.attempt("clBuildProgram", program, 1, byref(device), options, None, None):
                log = as_text(opencl.info("clGetProgramBuildInfo", program, device, CL_PROGRAM_BUILD_LOG))
                space.raise_if_told_full("OpenCL's compiler", log)
                raise TorchportError(
                    f"OpenCL cannot compile the kernel {name} for {self._device.name} (error {status}). "
                    f"Update its driver, or try {WITHOUT}=subgroups,fp16. If neither helps, report this "
                    f"with the output of `torchport doctor --self-test`.\n{log}"
                )
            return self._binary_of(program)
        finally:
            opencl.call("clReleaseProgram", program)

    def _binary_of(self, program: c_void_p) -> bytes:
        """A program has a place for each device of the context, and ours is the one that is filled."""
        devices, sizes = (
            memoryview(self._opencl.info("clGetProgramInfo", program, what)).cast("P").tolist()
            for what in (CL_PROGRAM_DEVICES, CL_PROGRAM_BINARY_SIZES)
        )
        rooms = [ctypes.create_string_buffer(size) for size in sizes]
        places = (c_void_p * len(rooms))(*map(ctypes.addressof, rooms))
        room = c_size_t(ctypes.sizeof(places))
        self._opencl.call("clGetProgramInfo", program, CL_PROGRAM_BINARIES, room, places, None)
        return rooms[devices.index(self._device.handle.value or 0)].raw
