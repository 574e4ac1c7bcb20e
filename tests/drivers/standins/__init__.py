"""Stand-ins for ROCm's libraries, to be placed beneath the unmodified `hip` driver.

    ROCM_PATH=$(python tests/drivers/standins) torchport run --driver hip train.py

`cpu` computes on the CPU; `nvidia` forwards to CUDA. Both are compiled against AMD's headers.
"""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torchport.drivers import cuda
from torchport.drivers.hip import toolchain
from torchport.toolchain import cache, cxx

HERE = Path(__file__).parent
AMD_HEADERS = Path(os.environ.get("AMD_HEADERS") or toolchain.folder() / "include")  # `make amd-headers`
FLAGS = ["-std=c++20", "-w", "-D__HIP_PLATFORM_AMD__", f"-I{AMD_HEADERS}"]
_ROOT = Path(cuda.__file__).parents[2]
_SHIPPED = _ROOT / "drivers/hip/simulator/runtime"
_RUNTIME = "libamdhip64.so.6.0.0"
_LIBRARIES = {"hiprtc": "libhiprtc.so.6", "hipblas": "libhipblas.so.2", "miopen": "libMIOpen.so.1"}
_LIBRARIES |= {name: f"lib{name}.so.0" for name in ("hipfft", "hipsolver", "hipsparse")}
_LIBRARIES["rccl"] = "librccl.so.1"


def _nvidia_flags():
    """It needs CUDA 13's headers, NVRTC and cuBLAS, from NVIDIA's wheels or a toolkit."""
    folders = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/cu13/include")]
    nvrtc = Path(cuda.find_library("nvrtc", 13))
    files = {
        "NVRTC_LIBRARY": nvrtc,
        "NVRTC_BUILTINS": next(nvrtc.parent.glob("libnvrtc-builtins.so.*"), ""),
        "CUBLAS_LIBRARY": os.environ.get("CUBLAS_LIBRARY") or cuda.find_library("cublas", 13),
    }
    includes = [*folders, "/usr/local/cuda/include"]
    return [*(f"-I{folder}" for folder in includes), *(f'-D{name}="{file}"' for name, file in files.items())]


def build(kind="cpu"):
    """The folder to name in ROCM_PATH. It is kept in torchport's cache."""
    sources, more_flags = HERE / kind, _nvidia_flags() if kind == "nvidia" else []
    files = [Path(__file__), *sorted(sources.iterdir()), *sorted(_SHIPPED.iterdir())]
    key = cache.digest(*more_flags, *(path.read_bytes() for path in files))
    home = cache.writable_folder() / f"rocm-standin-{kind}-{key}"

    def make(stamp):
        with tempfile.TemporaryDirectory(dir=home.parent) as work:
            made = Path(work, "lib")
            made.mkdir()
            shutil.copy(sources / "kernel.h", made)
            header = f'-DKERNEL_HEADER="{home / "lib/kernel.h"}"'

            def link(source, name, *inputs):
                flags = [
                    *FLAGS,
                    *more_flags,
                    header,
                    f"-I{_ROOT}",
                    "-O2",
                    "-shared",
                    "-fPIC",
                    "-pthread",
                    f"-Wl,-soname,{name}",
                ]
                cxx.run_compiler([*flags, sources / f"{source}.cpp", *inputs, "-ldl", "-o", made / name])

            link("runtime", _RUNTIME)
            others = [pair for pair in _LIBRARIES.items() if (sources / f"{pair[0]}.cpp").exists()]
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                list(pool.map(lambda pair: link(*pair, made / _RUNTIME, "-Wl,-rpath,$ORIGIN"), others))
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir()
            made.rename(home / "lib")
        stamp.touch()

    cache.entry(f"{home.name}.built", make)
    return home
