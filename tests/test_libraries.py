"""Operators and modules that are loaded after activation."""

import sysconfig
from pathlib import Path

import torch

from torchport.toolchain.cxx import python_headers, run_compiler

TORCH = Path(torch.__file__).parent
PREBUILT = """
#include <Python.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

// The section in which nvcc leaves its kernels.
[[gnu::used, gnu::section(".nv_fatbin")]] static const char kernels[] = "none";

static at::Tensor twice(const at::Tensor& x) { return x.is_cpu() ? x.mul(2) : at::Tensor(); }
static at::Tensor thrice(const at::Tensor& x) { return x.mul(3); }
static at::Tensor crash(const at::Tensor&) { std::abort(); }
TORCH_LIBRARY(prebuilt, library) {
  library.def("both(Tensor x) -> Tensor").def("gpu_only(Tensor x) -> Tensor");
  library.impl("both", c10::kCPU, twice).impl("both", c10::kCUDA, crash).impl("gpu_only", c10::kCUDA, crash);
  library.def("anywhere(Tensor x) -> Tensor").impl("anywhere", c10::kCUDA, crash);
  library.impl("anywhere", c10::DispatchKey::CompositeExplicitAutograd, thrice);
}

static PyObject* launch(PyObject*, PyObject* x) { return Py_NewRef(x); }
static PyMethodDef functions[] = {{"launch", launch, METH_O}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "prebuilt", nullptr, -1, functions};
PyMODINIT_FUNC PyInit_prebuilt() { return PyModule_Create(&module); }
"""


def test_a_prebuilt_cuda_wheel_runs_its_cpu_kernels_or_is_refused(runner):
    target = runner.folder / f"prebuilt{sysconfig.get_config_var('EXT_SUFFIX')}"
    flags = [
        "-std=c++20",
        "-shared",
        "-fPIC",
        "-I",
        TORCH / "include",
        "-I",
        python_headers(),
        "-L",
        TORCH / "lib",
    ]
    run_compiler([*flags, "-x", "c++", "-", "-lc10", "-ltorch_cpu", "-o", target], PREBUILT)
    code = """
        import torch, prebuilt
        x = torch.ones(1, device="cuda")
        print(torch.ops.prebuilt.both(x), prebuilt.launch(x.cpu()))
        assert torch.ops.prebuilt.anywhere(x).item() == 3
        for function in (torch.ops.prebuilt.gpu_only, prebuilt.launch):
            try:
                function(x)
            except RuntimeError as error:
                print("compiled for NVIDIA GPUs" in str(error), "foreign CUDA library" in str(error))
    """
    assert runner.output(code) == "tensor([2.], device='cuda:0') tensor([1.])\nTrue True\nTrue True"


RUNTIME_USER = """
#include <cstdio>
#include <cstdlib>
[[gnu::used, gnu::section(".nv_fatbin")]] static const char kernels[] = "none";
extern "C" int launch(void* data) {
  if (!data) fputs("no driver was found\\n", stderr), exit(0);
  return *static_cast<volatile int*>(data);
}
"""


def test_a_prebuilt_library_never_ends_a_run_unexplained(runner):
    run_compiler(["-shared", "-fPIC", "-x", "c++", "-", "-o", runner.folder / "libprebuilt.so"], RUNTIME_USER)
    tests = """
        import ctypes, os, pytest, torch
        library = ctypes.CDLL("./libprebuilt.so")

        def test_only_the_cpus_memory_is_handed_over():
            x = torch.ones(1, dtype=torch.int)
            assert library.launch(ctypes.c_void_p(x.data_ptr())) == 1
            with pytest.raises(RuntimeError, match="libprebuilt.so, which was compiled for NVIDIA GPUs"):
                library.launch(ctypes.c_void_p(x.cuda().data_ptr()))

        def test_the_end():
            library.launch(ctypes.c_void_p(int(os.environ["ADDRESS"])))
    """
    command = (
        "-m",
        "pytest",
        "-q",
        "--torchport",
        "--torchport-driver=host",
        runner.write("test_it.py", tests),
    )
    for address, words in (
        (0, "no driver was found\n\ntorchport: the program was ended"),
        (8, "crashed inside"),
    ):
        done = runner.python(*command, env={"ADDRESS": address})
        assert done.returncode != 0 and done.stdout == "." and words in done.stderr, done.stdout + done.stderr
        assert (
            "libprebuilt.so, which was compiled" in done.stderr and "line 11 in test_the_end" in done.stderr
        )


def test_a_cuda_kernel_written_in_python_is_kept(runner):
    code = """
        import torch

        @torch.library.custom_op("mine::where_am_i", mutates_args=(), device_types="cpu")
        def where_am_i(x: torch.Tensor) -> torch.Tensor:
            return x * 0

        where_am_i.register_kernel("cuda", lambda x: x * 7)
        torch.ops.load_library(torch._C.__file__)
        print(where_am_i(torch.ones(1, device="cuda")).item())
    """
    assert runner.output(code) == "7.0"
