"""What is left of PyTorch's headers. The extensions of the other tests are all built from trimmed text."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from torchport.extensions import cpp_files
from torchport.extensions.toolkit import Toolkit
from torchport.extensions.trimming import trim
from torchport.toolchain import cxx
from torchport.toolchain.packages import package_folder


@pytest.fixture(scope="module")
def headers():
    include = package_folder("torch") / "include"
    folders = include, include / "torch/csrc/api/include", sysconfig.get_path("include")
    flags = ["-std=c++20", *(f"-I{each}" for each in folders), "-E", "-x", "c++", "-"]
    return cxx.run_compiler(flags, "#include <torch/extension.h>\n")


def test_only_what_a_file_names_is_kept(headers):
    signs = {
        "x.kthvalue(1)": r"Tensor::kthvalue\(",
        "at::embedding_bag(x)": r"inline .* embedding_bag\(",
        "torch::nn::functional::pad(x)": r"class .*LinearImpl",
        "using namespace torch::autograd;": r"struct .*AutogradContext \{",
    }
    plain = trim(f"{headers}void f(torch::Tensor x) {{ x.contiguous(); }}")
    named = trim(headers + " ".join(signs))
    for sign in signs.values():
        assert re.search(sign, named) and not re.search(sign, plain), sign
    assert "Tensor::contiguous" in plain or "Tensor contiguous(" in plain
    assert re.findall(r"(?m)^# \d.*", plain) == re.findall(r"(?m)^# \d.*", headers)


def test_a_file_that_needs_more_is_compiled_whole(tmp_path):
    """A small PyTorch stands for the real one, whose nn::Module this file reaches by a word of PyTorch's."""
    files = {
        "ATen/core/TensorBody.h": "",
        "torch/csrc/api/include/torch/nn.h": "namespace nn { inline int answer() { return 42; } }",
        "torch/new.h": "inline int ask() { return nn::answer(); }",
    }
    for name, text in files.items():
        (tmp_path / "torch/include" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "torch/include" / name).write_text(text)
    source, made, needs = (str(tmp_path / name) for name in ("a.cpp", "a.o", "a.d"))
    command = [*cxx.find_compiler(), "-MMD", "-MF", needs, f"-I{tmp_path}/torch/include"]
    command += ["-c", source, "-o", made]
    for names, is_enough in [(list(files)[:2], True), (files, False)]:
        Path(source).write_text(
            "".join(f"#include <{name}>\n" for name in names) + "int here() { return 1; }"
        )
        assert cpp_files.compile_trimmed(command) == is_enough
        subprocess.run([Toolkit.for_installed_torch("host").launcher, *command], check=True)
        assert b"here" in subprocess.check_output(["nm", made])
        assert Path(needs).read_text().startswith(f"{made}:") and "nn.h" in Path(needs).read_text()
