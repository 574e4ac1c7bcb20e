"""Loading extensions' kernels, which come as SPIR-V. The device's binaries are cached on disk."""

from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path

from torchport.drivers.opencl.compiler import CL_PROGRAM_BUILD_LOG, Compiler
from torchport.drivers.opencl.devices import Device
from torchport.drivers.opencl.loader import OpenCl
from torchport.errors import TorchportError
from torchport.toolchain import cache

_EXTENSIONS = {"float64": "fp64", "float16": "fp16", "grid barriers": "cl_intel_concurrent_dispatch"}


@dataclass(frozen=True)
class Loader:
    opencl: OpenCl
    context: c_void_p
    device: Device
    compiler: Compiler
    table: int

    def has(self, feature: str) -> bool:
        if feature == "grid barriers" and self.device.kind == "cpu":
            return self.device.has("cl_intel_exec_by_local_thread")
        return self.device.has_warps if feature == "warps" else self.device.has(_EXTENSIONS[feature])

    def load(self, name: str, module: bytes, constant: int | None) -> int:
        opencl, device = self.opencl, self.device
        if not (device.has("cl_khr_il_program") and device.has("usm")):
            raise TorchportError(
                f"extensions need SPIR-V and unified shared memory, and the OpenCL of {device.name} does not "
                "have both. Use an Intel device, or another driver."
            )

        def build(path: Path) -> None:
            program = opencl.create("clCreateProgramWithIL", self.context, module, c_size_t(len(module)))
            if constant:
                value = c_size_t(4), byref(c_int(constant))
                opencl.call("clSetProgramSpecializationConstant", program, 0, *value)
            opencl.call("clRetainProgram", program)
            try:
                binary = self.compiler.binary_of(name, program)
                log = opencl.info("clGetProgramBuildInfo", program, device.handle, CL_PROGRAM_BUILD_LOG)
            finally:
                opencl.call("clReleaseProgram", program)
            # The runtime would emulate sub-groups, and has given wrong answers so.
            if constant is not None and b"was not vectorized" in log:
                raise TorchportError(
                    "it uses warps, and Intel's runtime for CPUs cannot vectorise it. Use `--driver host`."
                )
            path.write_bytes(binary)

        identity = device.platform_name, device.name, device.driver_version, *self.compiler.flags
        binary = cache.content(f"kernel-spirv-{cache.digest(module, str(constant), *identity)}.bin", build)
        given = byref(device.handle), byref(c_size_t(len(binary))), byref(c_char_p(binary))
        program = opencl.create("clCreateProgramWithBinary", self.context, 1, *given, None)
        flags = " ".join(["-cl-std=CL2.0", *self.compiler.flags]).encode()
        opencl.call("clBuildProgram", program, 1, byref(device.handle), flags, None, None)
        return program.value or 0
