"""The skips that are allowed: where, with which reason, and when. Any other fails the run."""

import os
import platform
from dataclasses import dataclass
from fnmatch import fnmatchcase

from conformance.launch import DRIVER, IS_LONG


@dataclass(frozen=True)
class Skip:
    tests: str  # a pattern for the id, from tests/
    reason: str  # a pattern for what the skip says
    when: bool = True

    def covers(self, test: str, reason: str) -> bool:
        return self.when and fnmatchcase(test, f"tests/{self.tests}") and fnmatchcase(reason, self.reason)


# What a run has promised to install may not be missing from it.
OUTSIDE_CI = not os.environ.get("CI")
NO_CUDA_WHEEL = not os.environ.get("TORCHPORT_TEST_CUDA_WHEEL")
NO_TRITON = not os.environ.get("TORCHPORT_TEST_TRITON")
NOT_X86 = platform.machine() != "x86_64"

ALLOWED = [
    # Suites that run under several drivers or faces. Each of these runs under another.
    Skip("compiling/*", "PyTorch captures compiled code only on cuda"),
    Skip("drivers/xpu/test_face.py::test_devices", "needs two devices"),
    Skip("on_device/*", "needs two devices"),
    Skip("on_device/*", "this driver runs the CPU's kernels"),
    Skip("on_device/*", "operators without a kernel cannot be captured"),
    Skip("on_device/test_kernels.py::test_matrix_products*", "this driver has no BLAS"),
    Skip("on_device/test_kernels.py::test_tensors_past_two_to_the_31_elements", "takes 4 GiB in one *"),
    Skip("on_device/test_runtime.py::test_virtual_memory_is_not_*", "real device memory may be handed over"),
    Skip("kernels/test_kernels.py::test_seeded_*", "other cards have other grids", DRIVER != "host"),
    Skip(
        "models/suite.py::test_peak_memory_*", "the claim is about what the virtual GPU *", DRIVER != "host"
    ),
    Skip("planted/*", "only host can add a second GPU", DRIVER != "host"),
    # Another of CI's steps runs these.
    Skip("test_compile.py::test_triton*", "`make triton-tests` installs Triton", NO_TRITON),
    Skip("test_vendor_headers.py::*", "*.h is not installed", NO_CUDA_WHEEL),
    Skip("watching/*", "needs a CUDA build of PyTorch", NO_CUDA_WHEEL),
    Skip("borrowing/test_mirror.py::*", "needs a CUDA build of PyTorch", NO_CUDA_WHEEL),
    Skip("borrowing/test_mock.py::*", "the mock is made of a CPU build"),
    Skip("workflows/test_torchvision.py", "could not import 'torchvision'*", NO_CUDA_WHEEL),
    Skip("workflows/test_newer_calls.py::*", "came with torch 2.*"),
    Skip("test_routes.py::test_the_list_of_fallbacks_*", "the list is of torch 2.13"),
    # CI installs these tools, and `make test` alone does not.
    Skip("drivers/*", "AMD's headers are missing: *", OUTSIDE_CI),
    Skip("drivers/*", "HIPRTC must name libhiprtc.so: *", OUTSIDE_CI),
    Skip("drivers/test_compilers.py::*", "needs ocloc, *", OUTSIDE_CI),
    Skip("memory/*", "see `make memory-tests`", not IS_LONG),
    Skip("drivers/test_headers.py::*", "needs opencl-c-headers", OUTSIDE_CI),
    Skip("extensions/test_build.py::*", "no ROCm with its compiler and headers *", OUTSIDE_CI),
    Skip("extensions/test_amd.py::*", "AMD's compilers and headers are not installed *", OUTSIDE_CI),
    Skip("extensions/ptx/*", "AMD's compilers and headers are not installed *", OUTSIDE_CI),
    Skip("extensions/ptx/*", "extensions for OpenCL need clang *", OUTSIDE_CI),
    Skip("extensions/test_intel.py::*", "extensions for OpenCL need clang *", OUTSIDE_CI),
    Skip("extensions/test_intel.py::*", "needs ocloc, *", OUTSIDE_CI),
    Skip("kernels/test_fragments.py::*", "AMD's compilers and headers are not installed *", OUTSIDE_CI),
    Skip("simulator/*", "AMD's compilers and headers are not installed *", OUTSIDE_CI),
    Skip("kernels/test_dialect.py::*", "HIPRTC must name libhiprtc.so: *", OUTSIDE_CI),
    Skip("distributed/test_libraries.py::*", "AMD's headers are missing: *", OUTSIDE_CI),
    # Too slow for CI.
    Skip("borrowing/*", "see `make test-borrow`", not IS_LONG),
    Skip("distributed/test_libraries.py::*", "see `make test-collectives`", not IS_LONG),
    Skip("test_compile.py::*", "see `make test-dialect`", not IS_LONG),
    Skip("drivers/*", "see `make test-drivers`", not IS_LONG),
    Skip("kernels/test_dialect.py::*", "see `make test-kernels`", not IS_LONG),
    Skip("extensions/*", "see `make extensions-on-amd`", not IS_LONG),
    Skip("extensions/ptx/*", "see `make ptx`", not IS_LONG),
    Skip("extensions/test_intel.py::*", "see `make extensions-on-intel`", not IS_LONG),
    Skip("drivers/test_headers.py::*", "see `make rocm-declarations`"),
    # What the machine lacks.
    Skip("drivers/test_conformance.py::test_opencl_with_two_devices", "needs two cores", OUTSIDE_CI),
    Skip("drivers/test_intel_gpus.py::test_two_cards_*", "needs two cores", OUTSIDE_CI),
    Skip("extensions/test_build.py::test_nvidia_objects", "needs NVIDIA's nvcc"),
    Skip("kernels/in_process/test_attention.py::*", "needs cuDNN", DRIVER != "cuda"),
    Skip("kernels/in_process/test_models.py::*", "the models are for the virtual GPU"),
    Skip("kernels/test_kernels.py::test_overlay", "needs an NVIDIA GPU and *", DRIVER != "cuda"),
    Skip("borrowing/test_mirror.py::*", "needs an NVIDIA GPU", DRIVER != "cuda"),
    Skip("watching/*::test_real_programs_*", "needs *", DRIVER != "cuda"),
    Skip("*", "* for x86", NOT_X86),
]
