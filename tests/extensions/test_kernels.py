"""Kernels on the virtual GPU, in libraries without PyTorch's headers, which compile in seconds."""

import json
import re
import subprocess
import sys

import pytest

from .conftest import HERE, KERNELS, nvcc, run

SUITES = ("language", "warps", "libraries", "runtime", "idioms", "portability")
PLANTED = {
    match[3]: (match[2], number, "error" if match[1] == "finds" else "warning")
    for number, line in enumerate((KERNELS / "planted.cu").read_text().splitlines(), 1)
    if (match := re.search(r"// (finds|warns): ([\w-]+) (\w+)", line))
}


@pytest.mark.parametrize(
    ("flags", "suites"),
    [
        ([], SUITES),
        (["--profile", "mi300x"], SUITES[:3]),
        (["--check"], SUITES),
        (["--warp", "64"], SUITES[:3:2]),
    ],
    ids=["h100", "logical warps", "checked", "64 lanes"],
)
def test_cuda_behaves_as_on_a_gpu(library, tmp_path, flags, suites):
    done, report = run(*flags, HERE / "run_cases.py", *map(library, suites), report=tmp_path / "report.json")
    assert done.returncode == 0, done.stderr
    sources = "".join((KERNELS / f"{name}.cu").read_text() for name in suites)
    assert json.loads(done.stdout) == dict.fromkeys(re.findall(r"^\w*CASE\((\w+)", sources, re.MULTILINE), 0)
    assert report["ops"]["extension"] > len(json.loads(done.stdout)) and "unchecked" not in done.stderr
    assert not [each for each in report["findings"] if each["file"].endswith("idioms.cu")]


# 128 floats fill a block of the allocator, so that the next tensor might follow at once.
@pytest.mark.parametrize("count", [100, 128])
def test_planted_bugs_are_found_at_their_lines(library, tmp_path, count):
    names = [f"bug_{name}" for name in PLANTED]
    program = [HERE / "run_planted.py", library("planted"), count, *names]
    done, report = run("--check", "--devices", 2, *program, report=tmp_path / "report.json")
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert {(each["rule"], each["line"], each["severity"]) for each in report["findings"]} == set(
        PLANTED.values()
    )
    assert {each["file"] for each in report["findings"]} == {str(KERNELS / "planted.cu")}
    stopped = re.findall(r"^bug_(\w+)\s+misaligned address", done.stdout, re.MULTILINE)
    assert stopped == [name for name, (rule, _, _) in PLANTED.items() if rule == "misaligned"]


def test_sound_kernels_have_no_finding(library):
    names = [f"sound_{name}" for name in PLANTED]
    done = run("--check", "--devices", 2, HERE / "run_planted.py", library("planted"), 100, *names)
    assert done.returncode == 0 and "--check found nothing" in done.stderr, done.stderr


TRIED = """
#include <cstdio>
__global__ void count_launches(int* launches) {
  __shared__ int unwritten[2];
  const int value = ((volatile int*)unwritten)[0];
  ++*launches;
  printf("launch %d\\n", *launches > 9 ? value : *launches);
}
extern "C" void launch(int* launches) { count_launches<<<1, 1>>>(launches); }
"""


def test_a_kernel_that_is_run_again_takes_effect_once(tmp_path):
    (tmp_path / "a.cu").write_text(TRIED)
    assert nvcc("-shared", "a.cu", "-o", "a.so", cwd=tmp_path).returncode == 0
    code = """import ctypes, sys, torch
x = torch.zeros(1, dtype=torch.int32, device="cuda")
ctypes.CDLL(sys.argv[1]).launch(ctypes.c_void_p(x.data_ptr()))
print(x.item())"""
    done = run("--check", "-c", code, tmp_path / "a.so")
    assert done.stdout == "launch 1\n1\n" and "--check found nothing" in done.stderr, done.stderr


THROUGH_A_POINTER = """
static __global__ void store(int* out, const char* text) { out[threadIdx.x] = !text; }
extern "C" void launch(int* out) {
  auto* volatile kernel = store;
  kernel<<<1, 2>>>(out, "an address in the library that is no function's");
}
"""


@pytest.mark.parametrize("strip", ["--strip-debug", "--discard-all", "--strip-all"])
def test_only_a_stripped_library_is_called_so(tmp_path, strip):
    (tmp_path / "a.cu").write_text(THROUGH_A_POINTER)
    assert nvcc("-shared", "a.cu", "-o", "a.so", cwd=tmp_path).returncode == 0
    subprocess.run(["strip", strip, tmp_path / "a.so"], check=True)
    code = """import ctypes, sys, torch
x = torch.zeros(1, device="cuda")
ctypes.CDLL(sys.argv[1]).launch(ctypes.c_void_p(x.data_ptr()))"""
    said, has_names = run("--check", "-c", code, tmp_path / "a.so").stderr, strip == "--strip-debug"
    assert ("[out-of-bounds]" in said, "is stripped" in said) == (has_names, not has_names), said


MEANS = """
import ctypes, sys, torch
x, means = torch.rand(3, 1000, device="cuda") + 1, torch.empty(3, device="cuda")
pointers = [ctypes.c_void_p(each.data_ptr()) for each in (x, means)]
for portable in (False, True):
    ctypes.CDLL(sys.argv[1]).means(portable, *pointers, 3, 1000)
    print(round((means / x.mean(1)).mean().item(), 4))
"""


@pytest.mark.parametrize(("flags", "ratios"), [([], ["1.0", "1.0"]), (["--warp", "64"], ["2.0", "1.0"])])
def test_a_kernel_for_32_lanes_is_right_on_amd_unless_warps_are_native(library, flags, ratios):
    done = run("--profile", "mi300x", *flags, "-c", MEANS, library("batch_norm"))
    assert done.stdout.split() == ratios, done.stderr


def test_check_flags_that_kernel():
    source = KERNELS / "batch_norm.cu"
    command = [sys.executable, "-m", "torchport", "check", "--format", "json", source]
    findings = json.loads(subprocess.run(command, capture_output=True).stdout)["findings"]
    lines = source.read_text().splitlines()
    assert {lines[each["line"] - 1].rpartition("// ")[2] for each in findings} == {"assumes 32 lanes"}


FAULTS = """
import ctypes, json, sys, torch
errors = {}
for name in sys.argv[2:]:
    values = torch.zeros(1, dtype=torch.int32, device="cuda")
    getattr(ctypes.CDLL(sys.argv[1]), f"run_{name}")(ctypes.c_void_p(values.data_ptr()))
    try:
        errors[name] = (values + 0).item()
    except torch.AcceleratorError as error:
        errors[name] = str(error).partition("\\n")[0]
print(json.dumps(errors))
"""


def test_a_kernel_that_cannot_finish_raises_at_the_next_operator(library):
    expected = {
        "stuck": r"timed out.*stuck, launched at .*faults.cu:19, is deadlocked: thread \(0,0,0\)",
        "waits_for_ever": "is deadlocked: for 10 s",
        "asserts": r"device-side assert triggered.*faults.cu:12 in thread \(1,0,0\).*values\[0\] ==",
        "traps": "trapped at .*faults.cu:13",
        "wild": r"illegal memory access.*Run with --check",
        "misaligned": r"misaligned address.*Run with --check",
        "wild_vector": "illegal memory access",
        "too_wide": r"invalid configuration argument: fine.*blocks of \(2000,1,1\)",
        "fine": "^7$",
    }
    done = run("-c", FAULTS, library("faults"), *expected)
    assert done.returncode == 0, done.stderr
    for name, said in json.loads(done.stdout).items():
        assert re.search(expected[name], str(said)), said


def test_amd_refuses_a_grid_of_too_many_threads(library):
    done = run("--profile", "mi300x", "-c", FAULTS, library("faults"), "too_long")
    assert re.search("invalid configuration.*4294967296 threads along one axis", done.stdout), done.stderr


@pytest.mark.parametrize(
    "launcher", [[], ["-m", "torchport", "run", "--discrete"]], ids=["alone", "elsewhere"]
)
def test_a_library_says_what_it_was_built_for(library, launcher):
    code = f"import ctypes, torch; ctypes.CDLL({library('faults')!r})"
    done = subprocess.run([sys.executable, *launcher, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and re.search(
        "built for the host driver of torchport.*rebuild it", done.stderr
    )


KERNELS_ALONE = """
namespace own { __global__ void fill(int* out, char value) { out[threadIdx.x] = value; } }
__global__ void overloaded(int*) {}
__global__ void overloaded(float*) {}
"""
LAUNCH_IN_CPP = """
#include <cuda_runtime.h>
namespace own { void fill(int*, char); }
extern "C" int launch(int* out) {
  char value = 7;
  void* arguments[] = {&out, &value};
  return cudaLaunchKernel((void*)own::fill, 1, 2, arguments, 0, nullptr);
}
"""


@pytest.mark.slow
def test_a_cpp_file_launches_a_kernel_by_its_address(tmp_path):
    (tmp_path / "a.cu").write_text(KERNELS_ALONE)
    (tmp_path / "b.cpp").write_text(LAUNCH_IN_CPP)
    assert nvcc("-shared", "a.cu", "b.cpp", "-o", "a.so", cwd=tmp_path).returncode == 0
    code = """import ctypes, sys, torch
x = torch.zeros(2, dtype=torch.int, device="cuda")
print(ctypes.CDLL(sys.argv[1]).launch(ctypes.c_void_p(x.data_ptr())), x.tolist())"""
    done = run("-c", code, tmp_path / "a.so")
    assert done.stdout == "0 [7, 7]\n", done.stderr
