"""`torchport build`. The AMD tests need `torchport setup amd`."""

import json
import re
import shutil
import subprocess

import pytest
from conformance.launch import IS_LONG
from drivers import standins

from torchport import TorchportError
from torchport.drivers.hip.rocm import find_compiler

from .conftest import HERE, KERNELS

HUNGRY = """
#include "detail/count.cuh"
__global__ void __launch_bounds__(1024) hungry(float* data) {
  float held[kCount];
#pragma unroll
  for (int i = 0; i < kCount; i++) held[i] = ((volatile float*)data)[i + threadIdx.x];
#pragma unroll
  for (int i = 0; i < kCount; i++) ((volatile float*)data)[i + threadIdx.x] = held[kCount - 1 - i];
}
__global__ void modest(int* data) {
  __shared__ int tile[100];
  tile[threadIdx.x] = __shfl_down(*data, 1);
  __syncthreads();
  static_assert(warpSize == LANES);
  data[threadIdx.x] = tile[0];
}
"""


@pytest.fixture
def rocm():
    try:
        return find_compiler()
    except TorchportError as error:
        pytest.skip(str(error))


def build(runner, *arguments):
    return runner.python("-m", "torchport", "build", *arguments)


@pytest.mark.parametrize(("target", "lanes"), [("gfx90a", 32), ("gfx942", 64), ("gfx1100", 32)])
@pytest.mark.slow
def test_amd_objects_and_their_resources(runner, rocm, target, lanes):
    runner.write("src/a/kernels.cu", HUNGRY)
    runner.write("src/include/detail/count.cuh", "constexpr int kCount = 400;")
    done = build(runner, "--target", target, "--warp", lanes, f"-DLANES={lanes}", "src", "-o", "out")
    assert done.returncode == 0, done.stderr
    rows = {row[-1]: list(map(int, row[:-1])) for row in map(str.split, done.stdout.splitlines()[2:])}
    assert rows["hungry"][2] > 0 and rows["modest"][2:] == [0, 0, 400]
    data = (runner.folder / "out/a/kernels.o").read_bytes()
    assert data.startswith(b"\x7fELF") and f"amdgcn-amd-amdhsa--{target}".encode() in data


@pytest.mark.skipif(not IS_LONG, reason="see `make extensions-on-amd`")
def test_the_api_and_a_pytorch_extension_compile_for_amd(runner, rocm):
    plain = runner.write("host_code.cpp", "#include <cublasLt.h>\n__nv_bfloat16 value;")
    for source in (
        plain,
        KERNELS / "language.cu",
        KERNELS / "warps.cu",
        KERNELS / "libraries.cu",
        HERE / "project",
    ):
        done = build(runner, "--target", "gfx90a", source, "-o", "out")
        assert done.returncode == 0, done.stderr
    assert "add_row_sums<c10::BFloat16>" in done.stdout


@pytest.mark.slow
def test_cubs_iterators_need_none_of_hipcubs(runner, rocm):
    """hipCUB 5 has dropped them, so they are hidden here."""
    names = (
        "ConstantInputIterator",
        "CountingInputIterator",
        "DiscardOutputIterator",
        "TransformInputIterator",
    )
    hide, show = (
        "".join(line.format(name) for name in names) for line in ("#define {0} Gone{0}\n", "#undef {0}\n")
    )
    runner.write("hipcub5/hipcub/hipcub.hpp", f"{hide}#include_next <hipcub/hipcub.hpp>\n{show}")
    source = """
        #include <cub/cub.cuh>
        struct Half { __host__ __device__ float operator()(int x) const { return x / 2.f; } };
        void use(void* storage, size_t bytes, float* sum, int* count) {
          using Counting = cub::CountingInputIterator<int>;
          cub::TransformInputIterator<float, Half, Counting> halves(Counting(0), Half());
          cub::DeviceReduce::Sum(storage, bytes, halves, sum, 8);
          cub::DeviceSelect::Flagged(storage, bytes, halves, cub::ConstantInputIterator<bool>(true),
                                     cub::DiscardOutputIterator<>(), count, 8);
        }
        __global__ void kernel(int* x) {  // hipCUB's would have 64 lanes
          __shared__ cub::WarpReduce<int, 32>::TempStorage storage;
          static_assert(std::is_same_v<cub::WarpReduce<int>, cub::WarpReduce<int, 32>>);
          *x = cub::WarpReduce<int>(storage).Reduce(*x, cub::Max());
        }
    """
    done = build(runner, "--target", "gfx90a", "-Ihipcub5", runner.write("iterators.cu", source), "-o", "out")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("target", ["gfx90a", "host"])
def test_an_error_names_the_original_line_and_the_rest_is_built(runner, request, target):
    if target != "host":
        request.getfixturevalue("rocm")
    runner.write("src/good.cu", "__global__ void good() {}")
    runner.write(
        "src/lane.cuh",
        '\n// PTX\n__device__ void lane(int* x) { asm("mov.u32 %0, %%clusterid.x;" : "=r"(*x)); }',
    )
    runner.write("src/ptx.cu", '#include "lane.cuh"\n__global__ void kernel(int* x) { lane(x); }')
    runner.write("src/typo.cu", "__global__ void kernel(cudaStream_t) {\n  typo();\n}")
    done = build(runner, "--target", target, "src", "-o", "out")
    assert done.returncode == 1 and [path.name for path in (runner.folder / "out").iterdir()] == ["good.o"]
    assert re.search(r"src/lane.cuh:2:.*PTX", done.stderr) and "src/typo.cu:2:" in done.stderr, done.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs NVIDIA's nvcc")
def test_nvidia_objects(runner):
    done = build(runner, "--target", "sm_90", KERNELS / "batch_norm.cu", "-o", "out")
    assert re.search(r"128  channel_means<true>", done.stdout), done.stderr
    assert ".nv_fatbin" in subprocess.getoutput(f"readelf -SW '{runner.folder}/out/batch_norm.o'")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--target vega .", "unknown target"),
        ("--target host empty", "no .cu file"),
        ("--target host gone", "no such file"),
    ],
)
def test_bad_arguments(runner, arguments, complaint):
    runner.write("a.cu", "")
    runner.write("empty/notes.txt", "")
    done = build(runner, *arguments.split())
    assert done.returncode == 2 and complaint in done.stderr


ON_HIP = """
__global__ void nothing() {}
extern "C" int fill_and_launch(void* data, cudaStream_t stream) {
  cudaMemsetAsync(data, 7, 4, stream);
  nothing<<<1, 1, 0, stream>>>();
  return cudaGetLastError();
}
"""
USE_ON_HIP = """
import ctypes, subprocess, torch, torch.utils.cpp_extension as building
subprocess.run([f"{building.CUDA_HOME}/bin/nvcc", "-shared", "kernels.cu", "-o", "kernels.so"], check=True)
x, side = torch.zeros(4, dtype=torch.uint8).cuda(), torch.cuda.Stream()
error = ctypes.CDLL("./kernels.so").fill_and_launch(*map(ctypes.c_void_p, (x.data_ptr(), side.cuda_stream)))
side.synchronize()
print(error, x.tolist())
"""


def test_the_hip_driver_builds_and_loads_an_extension(runner, rocm):
    """Over the stand-in for HIP's runtime, which has no GPU to run AMD's machine code on."""
    runtime_only = standins.build()
    runner.write("kernels.cu", ON_HIP)
    done = runner.run(
        "--driver", "hip", "--report", "report.json", "-c", USE_ON_HIP, env={"ROCM_PATH": runtime_only}
    )
    assert done.stdout == "209 [7, 7, 7, 7]\n", done.stderr
    assert json.loads((runner.folder / "report.json").read_text())["ops"]["extension"] == 1
    assert b"amdgcn-amd-amdhsa--gfx942" in (runner.folder / "kernels.so").read_bytes()
