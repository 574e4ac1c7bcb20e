"""A mock of an XPU build of PyTorch: the installed one, seen through links, with a backend for "xpu"."""

import shutil
from pathlib import Path

from drivers.rocm_build import link_all

from torchport.toolchain import cache, cxx
from torchport.toolchain.packages import package_folder

HERE = Path(__file__).parent
FLAGS = "-std=c++20", "-w", "-shared", "-fPIC", "-DAT_PER_OPERATOR_HEADERS"


def install(site):
    real, torch, source = package_folder("torch"), site / "torch", HERE / "backend.cpp"
    linking = f"-I{real}/include", f"-L{real}/lib", "-lc10", "-ltorch_cpu"
    backend = cache.entry(
        f"mock-torch-xpu-{cache.digest(source.read_bytes(), (real / 'version.py').read_bytes())}.so",
        lambda path: cxx.run_compiler([*FLAGS, source, *linking, "-o", path]),
    )
    link_all(real, torch, ("__init__.py", "__pycache__"))
    shutil.copy(backend, torch / "libmock_xpu.so")
    for path in (HERE / "bindings.py", HERE / "inductor.py"):
        shutil.copy(path, torch / f"_mock_{path.name}")
    (torch / "__init__.py").write_text((real / "__init__.py").read_text() + "\nimport torch._mock_bindings\n")
