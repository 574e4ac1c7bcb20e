"""Finding NVIDIA's libraries and its nvcc."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from torchport.drivers import asking
from torchport.errors import TorchportError
from torchport.toolchain.packages import package_folder

OLDEST_MAJOR, NEWEST_MAJOR = 12, 13
_CUDNN = "libcudnn.so.9"
_FIRST_CUDNN_WITHOUT_OLD_CARDS = 9, 11
SYSTEM_ROOT = Path("/")


def _toolkits() -> list[Path]:
    """Every folder that may be a CUDA toolkit, the best first."""
    named = (os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH"))
    compilers = (Path(folder, "nvcc") for folder in os.get_exec_path())
    on_path = (nvcc.resolve().parent.parent for nvcc in compilers if os.path.exists(nvcc))
    places = (*named, *on_path, SYSTEM_ROOT / "usr/local/cuda", package_folder("nvidia.cu13"))
    return [Path(place) for place in places if place]


def find_compiler() -> Path:
    """The first toolkit with nvcc and the headers."""
    for folder in _toolkits():
        is_whole = all((folder / part).exists() for part in ("bin/nvcc", "include/cuda.h"))
        if is_whole and not (folder / "overlay").exists():  # that would be our own
            return folder.absolute()
    raise TorchportError(
        "no nvcc was found. Install NVIDIA's CUDA toolkit and name it in CUDA_HOME, or use `--driver host`."
    )


def _copies_of(file: str) -> Iterator[Path]:
    folders = [folder for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/*/lib"))]
    folders += [toolkit / "lib64" for toolkit in _toolkits()]
    return (folder.absolute() / file for folder in folders if (folder / file).exists())


def locate(file: str, major: int | None = None) -> str | None:
    """From NVIDIA's wheels, else a CUDA toolkit, else the loader's path. `major` is that of its CUDA."""
    for path in _copies_of(file):
        if not major or _may_be_of(path.parent, major):
            return str(path)
    try:
        ctypes.CDLL(file)
    except OSError:
        return None
    return file


def _may_be_of(folder: Path, major: int) -> bool:
    """A toolkit and the wheels of CUDA 13 keep their libraries in one folder, with cuBLAS."""
    blas = [path.name for path in folder.glob("libcublas.so.[0-9][0-9]")]
    return f"libcublas.so.{major}" in blas if blas else major == 12


def major_of(cublas: str) -> int:
    return int(cublas.rpartition(".")[2])


def find_numerics(name: str, major: int) -> str | None:
    """cuFFT, cuSOLVER or cuSPARSE, whose files are not numbered as CUDA is."""
    return locate(f"libcu{name}.so.{12 if name == 'sparse' else major - 1}", major)


def find_dnn(newest_major: int, for_old_cards: bool = False) -> str | None:
    """cuDNN's file has the same name for every CUDA, and one for a newer CUDA loads and then fails."""
    if newest_major >= NEWEST_MAJOR:
        return locate(_CUDNN)
    for library in (*map(str, _copies_of(_CUDNN)), _CUDNN):
        built_for = asking.ask_once(library, "cudnnGetCudartVersion", is_returned=True)
        if not built_for or built_for // 1000 > newest_major:
            continue
        number = for_old_cards and asking.ask_once(library, "cudnnGetVersion", is_returned=True)
        if not number or divmod(number // 100, 100) < _FIRST_CUDNN_WITHOUT_OLD_CARDS:
            return library
    return None


def dnn_version(library: str) -> tuple[int, int, int]:
    """From its header or its file's name. Asking the library would load more of it at every start."""
    header = Path(library).parent.parent / "include" / "cudnn_version.h"
    if header.exists():
        numbers = re.findall(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) (\d+)", header.read_text())
    else:
        numbers = os.path.realpath(library).rpartition(".so.")[2].split(".")
    major, minor, patch = (*map(int, numbers), 0, 0, 0)[:3]
    return major, minor, patch


def find_library(name: str, newest_major: int) -> str:
    for major in range(newest_major, OLDEST_MAJOR - 1, -1):
        if found := locate(f"lib{name}.so.{major}"):
            return found
    package = {"nvrtc": "nvidia-cuda-nvrtc", "cublas": "nvidia-cublas"}[name]
    suffix = "-cu12" if newest_major == 12 else ""
    raise TorchportError(f"the `cuda` driver needs lib{name}. Run `pip install {package}{suffix}`.")
