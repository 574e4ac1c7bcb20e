"""cuBLAS, graphs node by node, PyTorch's CUDA helpers, and what nvcc takes or refuses beyond C++."""

import json
import re
import subprocess

import pytest

from torchport.extensions import lowering
from torchport.extensions.lowering import instrumented
from torchport.toolchain.packages import package_folder

from .conftest import HERE, KERNELS, nvcc, run

TORCH = package_folder("torch")
WITH_TORCH = ["-std=c++20", "-isystem", TORCH / "include", f"-L{TORCH / 'lib'}", "-lc10", "-ltorch_cpu"]
COUNTED = """
__constant__ int weights[1] = {2};
__global__ void choose(int* out) {
  const int doubled = 2 * threadIdx.x;
  if (doubled < 6)
    out[threadIdx.x] = weights[0];
  else if (doubled > 100)
    out[threadIdx.x] = 0;
}
extern "C" int case_counted() {
  int *out, first;
  cudaMalloc(&out, 32), choose<<<2, 8>>>(out);
  return cudaMemcpy(&first, out, 4, cudaMemcpyDeviceToHost), first - 2;
}
"""


def all_pass(*names):
    sources = "".join((KERNELS / f"{name}.cu").read_text() for name in names)
    return dict.fromkeys(re.findall(r"^\w*CASE\((\w+)", sources, re.MULTILINE), 0)


def test_libraries_graphs_leniency_and_coverage(tmp_path):
    """In one library and one process, to save time."""
    (tmp_path / "counted.cu").write_text(COUNTED)
    names = "blas", "graphs", "leniency"
    assert nvcc("--coverage", "-c", "counted.cu", cwd=tmp_path).returncode == 0
    sources = [KERNELS / f"{name}.cu" for name in names]
    done = nvcc("-G", "-shared", *sources, "counted.o", "-lgcov", "-o", "all.so", cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    done = run(HERE / "run_cases.py", tmp_path / "all.so")
    assert json.loads(done.stdout or "0") == all_pass(*names) | {"counted": 0}, done.stderr
    assert "returns CUBLAS_STATUS_INVALID_VALUE: a leading dimension is 7" in done.stderr

    listing = subprocess.check_output(
        ["gcov", "-t", "-r", "-s", tmp_path, "counted.o"], cwd=tmp_path, text=True
    )
    counts = {int(line): count for count, line in re.findall(r"(?m)^ *(\S+): *(\d+):", listing)}
    assert [counts[line] for line in (4, 6, 7, 8)] == ["16", "6", "10", "#####"]
    described = subprocess.check_output(
        ["readelf", "--string-dump=.debug_str", tmp_path / "all.so"], text=True
    )
    assert re.search(r"\]\s+squares$", described, re.MULTILINE)  # a variable of a kernel's


REFUSED = """
float total; float shadowed;
const float kLimit = 3;
float helper(float x) { return x; }
constexpr float twice(float x) { return 2 * x; }
float either(float);
__device__ float either(int x) { return x; }
__device__ float inner(float x) { return helper(x); }  // helper
__host__ __device__ float both(float x) { return helper(x); }
struct Member { float total; __device__ float get() { return total; } };
__global__ void kernel(float* y, Member member) {
  float other, shadowed = 1;
  y[0] = total;  // total
  y[1] = shadowed + kLimit + twice(1) + either(1) + member.total + sizeof(total);
  y[2] = 2 * helper(y[0]);  // helper
}
float on_host() { return helper(total); }
"""


def test_device_code_that_uses_the_hosts_names_is_noted(tmp_path):
    (tmp_path / "a.cu").write_text(REFUSED)
    uses = lowering.lower(nvcc("-E", tmp_path / "a.cu").stdout).host_uses
    marked = [
        (number, line.rpartition("// ")[2])
        for number, line in enumerate(REFUSED.split("\n"), 1)
        if "//" in line
    ]
    assert [(line, message.split("`")[1]) for _, line, message in uses] == marked
    assert instrumented.host_uses(instrumented.pack(b"text\n" * 100_000, [], uses)) == uses


@pytest.mark.parametrize(
    ("declaration", "name"),
    [
        ("namespace at::native { void unheard_of(); }", "at::native::unheard_of"),
        ('extern "C" void aoti_torch_cuda_mm_out();', "aoti_torch_cuda_mm_out"),
    ],
)
def test_a_symbol_that_is_lacking_stops_the_build(tmp_path, declaration, name):
    (tmp_path / "a.cpp").write_text(f"{declaration}\nvoid use() {{ {name}(); }}")
    done = nvcc("-shared", "a.cpp", "-o", "a.so", cwd=tmp_path)
    assert done.returncode == 1 and re.search(rf"a.cpp:1: {name}.* torchport lacks", done.stderr), done.stderr
    assert not (tmp_path / "a.so").exists()


USE_STABLE = """
import sys, torch
torch.ops.load_library(sys.argv[1])
with torch.cuda.stream(torch.cuda.Stream()):
    x, graph = torch.arange(3.0, device="cuda"), torch.cuda.CUDAGraph()
    print(torch.ops.stable.affine(x, 3).tolist())
with torch.cuda.graph(graph):
    y = torch.ops.stable.affine(x, 3)
x += 1
graph.replay()
print(y.tolist())
torch.ops.stable.affine(x, 2000)
"""


@pytest.mark.slow
def test_the_stable_abi(tmp_path):
    only_stable = "-DUSE_CUDA", "-DTORCH_TARGET_VERSION=0x020a000000000000"
    done = nvcc(
        "-G", "-shared", KERNELS / "stable.cu", *only_stable, *WITH_TORCH, "-o", tmp_path / "stable.so"
    )
    assert done.returncode == 0, done.stderr
    done = run("-c", USE_STABLE, tmp_path / "stable.so")
    assert done.stdout == "[2.0, 4.0, 6.0]\n[4.0, 6.0, 8.0]\n", done.stderr
    assert "CUDA error: invalid configuration argument: add_one" in done.stderr


@pytest.mark.slow
def test_helpers_of_atens(tmp_path):
    done = nvcc("-G", "-shared", KERNELS / "pytorch_helpers.cu", *WITH_TORCH, "-o", tmp_path / "helpers.so")
    assert done.returncode == 0, done.stderr
    done = run(HERE / "run_cases.py", tmp_path / "helpers.so")
    assert json.loads(done.stdout or "0") == all_pass("pytorch_helpers"), done.stderr


def test_atomics_on_vectors_need_hopper(tmp_path):
    (tmp_path / "a.cu").write_text("__global__ void add(float4* sums) { atomicAdd(sums, sums[1]); }")
    done = nvcc("-arch=sm_80", "-c", "a.cu", cwd=tmp_path)
    assert done.returncode == 1 and re.search("a.cu:1:.*atomicAdd", done.stderr)
