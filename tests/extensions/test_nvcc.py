"""The stand-in for nvcc: flags, errors, and files as people save them."""

import json
import re
import subprocess

import pytest

from torchport.errors import TorchportError
from torchport.extensions import flags
from torchport.extensions.toolkit import Toolkit

from .conftest import HERE, nvcc, run

KERNEL = """// Größe
static __global__ void store(int* out) { *out = 42; }
extern "C" int case_NAME() {
  int *out, value;
  cudaMalloc(&out, sizeof value);
  store<<<1, \\
          1>>>(out);
  cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost);
  return value;
}
"""


def test_build_scripts_find_it_before_they_import_torch():
    code = (
        "import os, subprocess; print(subprocess.getoutput('nvcc --version'))\n"
        "import torch; from torch.utils.cpp_extension import CUDA_HOME\n"
        "assert os.environ['CUDA_HOME'] == CUDA_HOME; print('release', torch.version.cuda)"
    )
    done = run("-c", code)
    ours, torchs = re.findall(r"release (\d+\.\d+)", done.stdout)
    assert ours == torchs and "torchport" in done.stdout


def test_a_setup_script_takes_its_cuda_path_under_an_amd_profile(tmp_path):
    for name, expected in [("setup.py", "True"), ("train.py", "False")]:
        (tmp_path / name).write_text(
            "import torch; print(torch.version.hip is None and bool(torch.version.cuda))"
        )
        assert run("--profile", "mi300x", tmp_path / name).stdout.strip() == expected


def test_a_damaged_toolkit_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHPORT_CACHE", str(tmp_path / "cache"))
    toolkit = Toolkit.for_installed_torch("host")
    header = toolkit.home / "include/cuda_fp16.h"
    whole = header.read_text()
    header.write_text("")
    toolkit.mend()
    assert header.read_text() == whole


def test_flags_in_all_their_spellings():
    words = "-gencode arch=compute_80,code=sm_80 -O3 --threads 4 -t4 --fmad false"
    words += " -I a -Ib --include-path=c -DX=1,2 -UY"
    words += (
        " -Xcompiler -fPIC,-fopenmp,-O3 --ptxas-options=-v -std=c++14 --expt-extended-lambda -c a.cu -o a.o"
    )
    command = flags.parse(words.split())
    assert command.preprocessor == ["-I", "a", "-I", "b", "-I", "c", "-DX=1,2", "-U", "Y"]
    assert (command.compiler, command.inputs, command.standard) == (
        ["-fPIC", "-fopenmp"],
        ["a.cu"],
        "-std=c++17",
    )
    assert not command.contracts and not command.unhonoured(can_approximate=False)
    with pytest.raises(TorchportError, match="--no-such-flag"):
        flags.parse(["--no-such-flag"])


def test_a_flag_that_is_not_honoured_is_reported(tmp_path):
    (tmp_path / "a.cu").write_text("")
    done = nvcc("--use_fast_math", "-c", "a.cu", cwd=tmp_path)
    assert done.returncode == 0 and "--use_fast_math is not honoured" in done.stderr


def test_files_as_people_save_them_in_a_folder_that_then_moves(tmp_path):
    folder = tmp_path / 'my "GPU" $ködé'
    folder.mkdir()
    forms = {"bom": "utf-8-sig", "wide": "utf-16", "latin": "latin-1"}
    for name, encoding in forms.items():
        (folder / f"{name}.cu").write_text(KERNEL.replace("NAME", name), encoding, newline="\r\n")
    done = nvcc("-shared", *(f"{name}.cu" for name in forms), "-o", "all.so", cwd=folder)
    assert done.returncode == 0, done.stderr
    moved = folder.rename(tmp_path / "another place") / "all.so"
    assert "[$ORIGIN/all.libs]" in subprocess.getoutput(f"readelf -d '{moved}'")
    assert json.loads(run("--check", HERE / "run_cases.py", moved).stdout) == dict.fromkeys(forms, 42)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("*out = undeclared_name;", "undeclared_name"),
        ('asm volatile("wgmma.fence.sync.aligned;");', r"PTX \(wgmma.*Hopper.*--profile a100"),
        ('asm volatile("mov.u32 %0 %%laneid;" : "=r"(*out));', "inline PTX is malformed"),
        ("*out = tex1Dfetch<int>(0, 0);", "tex1Dfetch"),
        ("cusparseSpMM(0);", "cusparseSpMM"),
        ("__shared__ float huge[20000];", "static shared memory"),
        ("other<<<1, 1(out);", "never closed"),
    ],
)
def test_what_cannot_be_built_is_named_with_its_line(tmp_path, line, named):
    head = "#include <mma.h>\n#define TWO_LINES \\\n  1\n"
    (tmp_path / "bad.cu").write_text(f"{head}__global__ void kernel(int* out) {{\n  {line}\n}}\n")
    done = nvcc("-c", "bad.cu", cwd=tmp_path)
    assert done.returncode == 1 and not (tmp_path / "bad.o").exists()
    assert f"{tmp_path}/bad.cu:5:" in done.stderr and re.search(named, done.stderr), done.stderr
