"""The CPU time that a typical binding file takes to build, beside the same command without torchport."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

BINDINGS = """
#include <torch/extension.h>
#include <vector>

std::vector<torch::Tensor> forward_cuda(torch::Tensor x, torch::Tensor weight, double epsilon);

std::vector<torch::Tensor> forward(torch::Tensor x, torch::Tensor weight, double epsilon) {
  TORCH_CHECK(x.is_cuda() && weight.is_cuda(), "the tensors must be on a GPU");
  return forward_cuda(x.contiguous(), weight, epsilon);
}
torch::Tensor backward(torch::Tensor grad, std::optional<torch::Tensor> bias, int64_t rows) {
  const auto result = torch::zeros({rows, 3}, grad.options());
  return bias ? result + *bias : result;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("forward", &forward, "Forward");
  m.def("backward", &backward, "Backward");
}
"""
# Each stops once it has written its ninja file.
_STOP = (
    "import torch.utils.cpp_extension as b; b._run_ninja_build = lambda *_, **__: __import__('os')._exit(0)\n"
)
BUILDS = {
    "load": "b.load('a', ['bindings.cpp'], with_cuda=CUDA, build_directory='.')",
    "setup.py": "__import__('setuptools').setup(script_args=['build_ext'], cmdclass={'build_ext': "
    "b.BuildExtension}, ext_modules=[(b.CUDAExtension if CUDA else b.CppExtension)('a', ['bindings.cpp'])])",
}


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(build: str, is_ours: bool) -> float:
    with tempfile.TemporaryDirectory() as work:
        Path(work, "bindings.cpp").write_text(BINDINGS)
        launcher = ["-m", "torchport", "run", "--driver", "host"] * is_ours
        code = f"CUDA = {is_ours}\n{_STOP}{build}"
        path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        quietly = {"check": True, "env": os.environ | path, "stdout": subprocess.DEVNULL}
        subprocess.run([sys.executable, *launcher, "-c", code], cwd=work, **quietly)
        (ninja_file,) = Path(work).rglob("build.ninja")
        start = children_seconds()
        subprocess.run(["ninja", f"{work}/bindings.cpp^"], cwd=ninja_file.parent, **quietly)
        return children_seconds() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BUILDS)
    only = parser.parse_args().only
    for name in [only] if only else BUILDS:
        ours, plain = measure(BUILDS[name], True), measure(BUILDS[name], False)
        print(f"{name}: {ours:.1f} CPU-seconds, and {plain:.1f} without torchport ({ours / plain:.0%})")


if __name__ == "__main__":
    main()
