"""For `make extension-apis`: what needs other drivers, CMake or gdb, and takes too long for every run."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from .conftest import HERE, KERNELS, nvcc, run
from .test_amd import BUILD_AND_RUN
from .test_apis import COUNTED, all_pass

DRIVERS = {"host": ["--driver", "host"], "opencl": ["--driver", "opencl"], "gfx942": ["--simulate", "gfx942"]}
ON_CPU = {"TORCHPORT_OPENCL_DEVICE": "cpu"}


@pytest.mark.parametrize(("driver", "suites"), [("opencl", "blas graphs"), ("gfx942", "blas")])
def test_on_other_drivers(runner, driver, suites):
    done = runner.run(*DRIVERS[driver], "-c", BUILD_AND_RUN, *suites.split(), env=ON_CPU)
    assert json.loads(done.stdout or "0") == all_pass(*suites.split()), done.stderr


OVERRUN = """#include <cublas_v2.h>
extern "C" int case_overrun() {
  cublasHandle_t handle;
  float *values, one = 1;
  cublasCreate(&handle), cudaMalloc(&values, 16), cudaMemset(values, 0, 16);
  return cublasSscal(handle, 3, &one, values, 2);
}
"""


def test_check_finds_only_what_is_planted(tmp_path):
    refused = tmp_path / "refused.cu"
    refused.write_text(f"{OVERRUN}int total;\n{COUNTED.replace('= 0;', '= total;').replace('<<<2', '<<<1')}")
    sources = [KERNELS / f"{name}.cu" for name in ("blas", "graphs", "leniency")]
    assert nvcc("-shared", *sources, refused, "-o", tmp_path / "all.so").returncode == 0
    done, report = run("--check", HERE / "run_cases.py", tmp_path / "all.so", report=tmp_path / "report.json")
    failed = {name for name, line in json.loads(done.stdout).items() if line}
    assert failed <= {"lanes_read_before_one_writes_again", "lanes_scan_in_place"}
    found = {(each["rule"], each["file"].rpartition("/")[2]) for each in report["findings"]}
    assert found == {
        ("shared-race", "leniency.cu"),
        ("host-only", "refused.cu"),
        ("out-of-bounds", "run_cases.py"),
    }, done.stderr


USE_CMAKES = """
import ctypes, torch
mixed, alone = (ctypes.CDLL(f"site/by_cmake/lib{name}.so") for name in ("mixed", "alone"))
x = torch.zeros(8, device="cuda")
for library, size in [(mixed, 4), (alone, 8)]:
    library.fill(ctypes.c_void_p(x.data_ptr()), size)
    print(mixed.total(ctypes.c_void_p(x.data_ptr()), 8))
"""


@pytest.mark.parametrize("driver", DRIVERS)
def test_scikit_build_and_cmakes_cuda_language(runner, driver):
    shutil.copytree(HERE / "cmake_project", runner.folder / "source")
    install = ["-m", "pip", "install", "--no-build-isolation", "--no-deps", "--target", "site", "./source"]
    env = ON_CPU | {"XDG_DATA_HOME": runner.folder / "data"} if driver == "host" else ON_CPU
    done = runner.run(*DRIVERS[driver], *install, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    done = runner.run(*DRIVERS[driver], "-c", USE_CMAKES, env=env)
    assert done.stdout == "6\n28\n", done.stderr


DEBUGGED = """__global__ void reverse(int* out) {
  __shared__ int tile[4];
  const int mine = 10 * threadIdx.x + blockIdx.x;
  tile[threadIdx.x] = mine;
  __syncthreads();
  out[threadIdx.x] = tile[3 - threadIdx.x];
}
extern "C" int case_debugged() {
  int* out;
  return cudaMalloc(&out, 16), reverse<<<1, 4>>>(out), 0;
}
"""


def test_gdb_shows_a_threads_variables(tmp_path):
    (tmp_path / "a.cu").write_text(DEBUGGED)
    assert nvcc("-G", "-g", "-shared", "a.cu", "-o", "a.so", cwd=tmp_path).returncode == 0
    steps = ["set breakpoint pending on", "break a.cu:6 if threadIdx.x == 2", "run"]
    steps += ["print mine", "print tile", "print threadIdx", "print blockIdx.x"]
    program = [sys.executable, "-m", "torchport", "run", "--driver", "host", HERE / "run_cases.py", "./a.so"]
    gdb = ["gdb", "-batch", "-nx", *(f"--eval-command={each}" for each in steps), "--args", *program]
    done = subprocess.run(gdb, cwd=tmp_path, capture_output=True, text=True)
    values = re.findall(r"(?m)^\$\d = (?:.*: )?(.*)", done.stdout)
    assert values == ["20", "{0, 10, 20, 30}", "{x = 2, y = 0, z = 0}", "0"], done.stdout + done.stderr
