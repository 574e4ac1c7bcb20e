"""`--check` under `overlay`, on a GPU or over a stand-in for NVIDIA's runtime."""

from pathlib import Path

from torchport.toolchain import cxx
from torchport.toolchain.packages import package_folder


def stand_in(folder):
    """Builds runtime.cpp, and answers the variables that put it beneath a CUDA build of PyTorch."""
    library, headers = folder / "libcuda.so.1", package_folder("torch").parent / "nvidia/cu13/include"
    flags = ["-std=c++20", "-w", "-shared", "-fPIC", f"-I{headers}", f"-Wl,-soname,{library.name}"]
    cxx.run_compiler([*flags, Path(__file__).with_name("runtime.cpp"), "-o", library])
    return {"LD_PRELOAD": str(library), "DISABLE_ADDMM_CUDA_LT": "1", "TRITON_LIBCUDA_PATH": str(folder)}
