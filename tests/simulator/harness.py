"""Compiles and launches kernels on the simulator through HIP's calls alone, with no PyTorch."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from torchport import drivers
from torchport.drivers.hip import toolchain
from torchport.settings import Settings


class HipError(Exception):
    pass


def tool(name):
    return toolchain.folder() / "llvm/bin" / name


def compile_image(source, architecture, *flags, language="hip"):
    """A code object. The language c++ has no headers and no device libraries, and compiles much faster."""
    if language == "hip":
        target = (
            f"--offload-arch={architecture}",
            f"--rocm-path={toolchain.folder()}",
            "--offload-device-only",
        )
    else:
        target = "--target=amdgcn-amd-amdhsa", f"-mcpu={architecture}", "-nogpulib", "-nostdlib"
    with tempfile.TemporaryDirectory() as work:
        Path(work, "source").write_text(source)
        command = [tool("clang++"), "-x", language, *target, "-O3", "-w", *flags, "source", "-o", "image"]
        subprocess.run(command, cwd=work, check=True)
        return Path(work, "image").read_bytes()


class Card:
    """A process has one at a time."""

    def __init__(self, architecture):
        self.architecture = architecture
        self.hip = ctypes.CDLL(drivers.open_driver(Settings(simulate=architecture)).options()["library"])
        self.hip.hipGetErrorString.restype = ctypes.c_char_p

    def call(self, name, *arguments):
        if status := getattr(self.hip, name)(*arguments):
            raise HipError(self.hip.hipGetErrorString(status).decode())

    def load(self, image):
        self.call("hipModuleLoadData", ctypes.byref(module := ctypes.c_void_p()), image)
        return module

    def array(self, values):
        """A copy in the device's memory, which the CPU may read."""
        values, data = np.asarray(values), ctypes.c_void_p()
        self.call("hipMalloc", ctypes.byref(data), ctypes.c_size_t(values.nbytes))
        memory = (ctypes.c_char * values.nbytes).from_address(data.value)
        copy = np.frombuffer(memory, values.dtype).reshape(values.shape)
        copy[...] = values
        return copy

    def launch(self, module, name, grid, block, *arguments, lds=0, cooperative=False):
        """And waits. An argument is an array on the device, or a NumPy scalar."""
        self.call("hipModuleGetFunction", ctypes.byref(function := ctypes.c_void_p()), module, name.encode())
        values = [np.array(each if np.isscalar(each) else np.uint64(each.ctypes.data)) for each in arguments]
        pointers = (ctypes.c_void_p * len(values))(*(each.ctypes.data for each in values))
        sizes = [size for shape in (grid, block) for size in (*np.atleast_1d(shape).tolist(), 1, 1)[:3]]
        call = "hipModuleLaunchCooperativeKernel" if cooperative else "hipModuleLaunchKernel"
        self.call(call, function, *sizes, lds, None, pointers, None)
        self.call("hipDeviceSynchronize")
