"""What only Intel's GPUs would show, with the CPU's runtime behind a loader that is as strict as theirs."""

import os
import subprocess
import sys

import pytest

from drivers.mocks import mock_library
from torchport.drivers import opencl
from torchport.drivers.opencl import devices, loader, onednn
from torchport.settings import Settings
from torchport.toolchain import cxx
from torchport.toolchain.packages import package_folder

pytestmark = pytest.mark.usefixtures("x86")

# As in Intel's compute runtime: a queue cannot reach another card's memory, and an allocation past the
# device's largest needs a flag, on the host too.
STRICT_LOADER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
int clGetCommandQueueInfo(void*, unsigned, size_t, void*, size_t*);
static void* (*find)(void*, const char*);
static void* platform;
static struct { const char *data; size_t bytes; void* device; } blocks[4096];
static int count;
typedef void* OnDevice(void*, void*, const uint64_t*, size_t, unsigned, int*);
typedef void* OnHost(void*, const uint64_t*, size_t, unsigned, int*);
typedef int Copy(void*, unsigned, void*, const void*, size_t, unsigned, void*, void*);
static void* on_device(void* context, void* device, void* flags, size_t bytes, unsigned to, int* status) {
  void* data = ((OnDevice*)find(platform, "clSharedMemAllocINTEL"))(context, device, 0, bytes, to, status);
  blocks[count].data = data, blocks[count].bytes = bytes, blocks[count++].device = device;
  return data;
}
static void* on_host(void* context, const uint64_t* flags, size_t bytes, unsigned to, int* status) {
  if (bytes > LARGEST && !(flags && flags[1] & 1 << 23)) return *status = -61, (void*)0;
  return ((OnHost*)find(platform, "clHostMemAllocINTEL"))(context, 0, bytes, to, status);
}
static int is_foreign(void* queue, const char* data) {
  void* device;
  clGetCommandQueueInfo(queue, 0x1091, sizeof device, &device, 0);
  for (int index = count; index--;)
    if (data - blocks[index].data < blocks[index].bytes) return blocks[index].device != device;
  return 0;
}
static int copy(void* queue, unsigned waits, void* to, void* from, size_t n, unsigned m, void* a, void* b) {
  if (is_foreign(queue, to) || is_foreign(queue, from)) return -30;
  return ((Copy*)find(platform, "clEnqueueMemcpyINTEL"))(queue, waits, to, from, n, m, a, b);
}
void* clGetExtensionFunctionAddressForPlatform(void* given, const char* name) {
  platform = given, find = dlsym(dlopen(REAL, RTLD_NOW), "clGetExtensionFunctionAddressForPlatform");
  if (!strcmp(name, "clDeviceMemAllocINTEL")) return on_device;
  if (!strcmp(name, "clHostMemAllocINTEL")) return on_host;
  return strcmp(name, "clEnqueueMemcpyINTEL") ? find(platform, name) : copy;
}
"""
LARGEST = 32 << 20
ON_TWO_CARDS = f"""
import ctypes, sys, torch
from torchport.drivers import opencl
from torchport.drivers.opencl import devices

def halves(opencl, whole=devices.list_devices):
    (cpu,) = (device for device in whole(opencl) if device.kind == "cpu")
    parts = opencl.handles("clCreateSubDevices", cpu.handle, (ctypes.c_ssize_t * 3)(0x1086, 1, 0))
    return [devices.Device(opencl, cpu.platform, part) for part in parts[:2]]

def as_gpus(self, options=opencl.OpenClDriver.options):
    largest = {{f"number {{index}} largest_allocation": "{LARGEST}" for index in range(2)}}
    return options(self) | largest | {{"library": sys.argv[1], "is_gpu": "1", "dnn": ""}}

def between_cards():
    start = torch.arange(5_000_000, dtype=torch.int32)
    return start.to("cuda:0").to("cuda:1").to("cuda:0").cpu().equal(start)

devices.list_devices, opencl.OpenClDriver.options = halves, as_gpus
for check in (
    between_cards,
    lambda: not torch.cuda.can_device_access_peer(0, 1),
    lambda: torch.empty({LARGEST}, dtype=torch.int16, pin_memory=True).is_pinned(),
):
    try:
        print(check())
    except RuntimeError as error:
        print(str(error).splitlines()[0])
"""


def test_two_cards_exchange_tensors_and_much_memory_is_pinned(runner, tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    real = loader.open_loader().path
    flags = f'-DREAL="{real}"', f"-DLARGEST={LARGEST}", "-w", real if os.sep in real else f"-l:{real}"
    strict = mock_library(tmp_path / "libstrict.so", STRICT_LOADER, "-Wl,--no-as-needed", *flags, "-lc")
    done = runner.run("--driver", "opencl", runner.write("program.py", ON_TWO_CARDS), strict)
    assert done.stdout.splitlines() == ["True"] * 3, done.stderr


@pytest.mark.parametrize(("gpu_runtime", "serves"), [(512, False), (256, True)], ids=["SYCL", "OpenCL"])
def test_only_a_onednn_that_was_built_for_opencl_serves_a_gpu(tmp_path, monkeypatch, gpu_runtime, serves):
    source = f"""
        static struct {{ int numbers[3]; const char* hash; unsigned cpu, gpu; }}
            version = {{{{3, 9, 1}}, "", 4, {gpu_runtime}}};
        void* dnnl_version() {{ return &version; }}
        void dnnl_ocl_interop_engine_create() {{}}
    """
    library = mock_library(tmp_path / "libdnnl.so.3", source)
    monkeypatch.setattr(onednn, "in_wheels", lambda name: library)
    monkeypatch.setattr(onednn, "load", onednn.load.__wrapped__)
    driver = opencl.OpenClDriver(Settings("opencl"))
    monkeypatch.setenv(devices.CHOICE, "cpu")
    assert driver.options()["dnn"] == str(library)
    driver._devices[0].kind = "gpu"
    assert driver.options()["dnn"] == (str(library) if serves else "")
    assert ("oneDNN 3.9.1, which was not built for OpenCL" in driver.summary()) != serves


# What an XPU build of PyTorch puts in the place of the CPU build's hooks.
XPU_HOOKS = """
#include <ATen/detail/XPUHooksInterface.h>
struct Built : at::XPUHooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasXPU() const override { return true; }
};
extern "C" void install() { new ((void*)&at::detail::getXPUHooks()) Built; }
"""
BESIDE_XPU = """
import ctypes, sys, torch, torchport
ctypes.CDLL(sys.argv[1]).install()
assert torch._C._accelerator_getAccelerator().type == "xpu"
torchport.activate("host")
x = torch.ones(2, device="cuda", requires_grad=True)
(x * 3).sum().backward()
print(x.grad.tolist(), torch.accelerator.current_accelerator())
"""


@pytest.mark.slow
def test_backward_runs_beside_an_xpu_build(tmp_path):
    folder = package_folder("torch")
    flags = "-std=c++20", "-shared", "-fPIC", "-w", f"-I{folder}/include", "-x", "c++", "-", "-x", "none"
    libraries = f"-L{folder}/lib", "-ltorch_cpu", "-lc10"
    cxx.run_compiler([*flags, *libraries, "-o", tmp_path / "hooks.so"], XPU_HOOKS)
    done = subprocess.run(
        [sys.executable, "-c", BESIDE_XPU, tmp_path / "hooks.so"], capture_output=True, text=True
    )
    assert done.stdout == "[3.0, 3.0] cuda\n", done.stderr
