"""What `check` and `hipify` say of PTX, and which architecture a build stands for."""

import json

import pytest

from torchport.errors import TorchportError
from torchport.extensions import flags
from torchport.extensions.toolkit import Toolkit
from torchport.source.hipify.translate import translate_text

SOURCE = r"""#include <cuda_fp8.h>
#include <mma.h>
#define HINT ".L2::128B"
__global__ void k(int* p, __nv_fp8_e4m3 f) {
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sums;
  asm("lop3.b32 %0, %0, 1, 2, 0xea;" : "+r"(*p));
  asm("cp.async.cg.shared.global" HINT " [%0], [%1], 16;" ::"r"((int)__cvta_generic_to_shared(p)), "l"(p));
  asm("membar.gl;\n"
      "wgmma.fence.sync.aligned;");
  asm("cp.async.bulk.prefetch" HINT " [%0];" ::"l"(p));
  asm("add.u32 %0, 1;" : "=r"(*p));
#if __CUDA_ARCH__ >= 800
  asm("cp.async.wait_all;");
#endif
}
"""


def test_check_names_only_what_is_not_served(runner):
    runner.write("k.cu", SOURCE)
    done = runner.python("-m", "torchport", "check", "--through-torchport", "--format", "json", "k.cu")
    found = json.loads(done.stdout)["findings"]
    assert [(each["rule"], each["line"]) for each in found] == [("inline-ptx", line) for line in (9, 10, 11)]
    assert ["--profile a100" in each["message"] for each in found] == [True, True, False]


def test_hipify_says_which_lines_are_served():
    found = [each for each in translate_text(SOURCE).findings if each.rule == "inline-ptx"]
    served = {each.line: "torchport's own builds serve it" in each.message for each in found}
    assert served == {6: True, 7: True, 8: False, 10: False, 11: False}


@pytest.mark.parametrize(
    ("given", "macros"),
    [
        ("", "900"),
        ("--torchport-card=80", "900"),
        ("-arch=sm_80", "800"),
        ("-arch native --torchport-card=86", "860"),
        ("-gencode=arch=compute_75,code=sm_75 -gencode arch=compute_90,code=[sm_90,compute_90]", "900"),
        ("-gencode=arch=compute_75,code=sm_75 -arch=sm_80 -arch=sm_86 --torchport-card=80", "800"),
        ("--gpu-architecture=sm_100 -arch=sm_120", "1000"),
        ("-arch=sm_52", "700"),
        ("-arch=sm_90 -arch=sm_90a", "900 specific"),
    ],
)
def test_the_newest_architecture_that_the_card_runs_is_taken(given, macros):
    toolkit = Toolkit.for_installed_torch("host")
    found = toolkit.target.preprocessor_flags(toolkit.home, flags.parse(given.split()))
    assert f"-D__CUDA_ARCH__={macros.split()[0]}" in found
    assert ("-D__CUDA_ARCH_FEAT_SM90_ALL" in found) == ("specific" in macros)


def test_a_misspelt_architecture_is_an_error():
    with pytest.raises(TorchportError, match="'ampere' names no architecture"):
        Toolkit.for_installed_torch("host").target.cuda_architecture(flags.parse(["-arch=ampere"]))


SETUP = """
import os, subprocess, torch, torch.utils.cpp_extension as building
def architecture(*own):
    command = ["nvcc", "-E", "k.cu", *own, *building._get_cuda_arch_flags(list(own))]
    return subprocess.check_output(command, text=True).split()[-1]
print(torch.cuda.get_device_capability(), architecture(), architecture("-arch=sm_75", "-arch=sm_90"))
os.environ["TORCH_CUDA_ARCH_LIST"] = "7.0;8.6+PTX"
print(architecture())
"""


def test_a_build_script_follows_the_profile(runner, monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    runner.write("k.cu", "__CUDA_ARCH__\n")
    done = runner.run("--profile", "a100", runner.write("setup.py", SETUP))
    assert done.stdout == "(8, 0) 800 750\n700\n", done.stderr
