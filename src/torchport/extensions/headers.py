"""The headers that targets share: copies of those in include/, and the many small ones that only forward."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

INCLUDE = Path(__file__).with_name("include")
_CUB_HEADERS = {
    "": "config version util_allocator util_arch util_debug util_device util_macro util_math "
    "util_namespace util_ptx util_type",
    "block/block_": "adjacent_difference discontinuity exchange histogram load "
    "merge_sort radix_sort raking_layout reduce scan store",
    "warp/warp_": "load merge_sort reduce scan store",
    "thread/thread_": "operators",
    "iterator/": "constant_input_iterator counting_input_iterator discard_output_iterator "
    "transform_input_iterator",
    "device/device_": "histogram merge_sort partition radix_sort reduce run_length_encode scan "
    "segmented_radix_sort segmented_reduce segmented_sort select",
}
# Where CUDA's runtime is our own.
LACKING = {"torchport/lacking.h": "cusparse.h"}
BLAS_HEADERS = {
    "cublas.h": "blas.h",
    "cublas_api.h": "blas.h",
    "cublas_v2.h": "blas.h",
    "cublasLt.h": "blas_lt.h",
}
_CUDA_STD = "array cassert cfloat climits cmath cstddef cstdint limits tuple type_traits utility".split()
_EVERYWHERE = {
    "cuda_runtime.h": "builtin_types.h cuda_device_runtime_api.h cuda_profiler_api.h "
    "device_atomic_functions.h "
    "device_functions.h device_launch_parameters.h device_types.h math_functions.h vector_functions.h "
    "sm_20_atomic_functions.h sm_30_intrinsics.h sm_32_atomic_functions.h sm_60_atomic_functions.h",
    "cooperative_groups.h": "cooperative_groups/memcpy_async.h cooperative_groups/reduce.h "
    "cooperative_groups/scan.h",
    "curand_kernel.h": "curand.h curand_normal.h curand_philox4x32_x.h curand_uniform.h",
    "nvToolsExt.h": "nvtx3/nvToolsExt.h",
    "cuda_pipeline.h": "cuda_pipeline_primitives.h",
    "torchport/staging.h": "cuda/barrier cuda/pipeline",
    "cuda.h": "cudaTypedefs.h",
    "cuda_fp16.h": "cuda_fp16.hpp",
    "cuda_fp8.h": "cuda_fp8.hpp",
    "cuda_bf16.h": "cuda_bf16.hpp",
    "cub/cub.cuh": "cccl/cub/cub.cuh "
    + " ".join(f"cub/{stem}{name}.cuh" for stem, row in _CUB_HEADERS.items() for name in row.split()),
}


def write_for_torch(overlay: Path) -> None:
    """What a CUDA build of PyTorch would have."""
    _copy(INCLUDE / "torch", overlay)
    put(overlay / "c10/cuda/impl/cuda_cmake_macros.h", "")
    switches = ("CUDNN", "CUSPARSELT", "HIPSPARSELT", "ROCM", "MAGMA")
    put(overlay / "ATen/cuda/CUDAConfig.h", "".join(f"#define AT_{name}_ENABLED() 0\n" for name in switches))


def write_for_cuda(
    include: Path, own: Sequence[str], aliases: Mapping[str, str], version_number: int
) -> None:
    """What NVIDIA's toolkit would have: a target's `own` folders, each over the last, and the shared ones."""
    for name in (*own, "portable"):
        _copy(INCLUDE / name, include)
    write_version(include, version_number)
    write_blas(include)
    for header, others in [*_EVERYWHERE.items(), *aliases.items()]:
        for alias in others.split():
            put(include / alias, f"#include <{header}>\n")


def write_blas(include: Path) -> None:
    """See Note [cuBLAS]."""
    _copy(INCLUDE / "blas", include)
    for name, ours in BLAS_HEADERS.items():
        put(include / name, f"#include <torchport/{ours}>\n")


def complete_cuda_std(include: Path) -> None:
    """After libcu++'s own headers, if the target has them. CUDA 13 also has those under cccl/."""
    for name in _CUDA_STD:
        put(include / "cuda/std" / name, "#include <torchport/cuda_std.h>\n")
    for path in (include / "cuda/std").iterdir():
        put(include / "cccl/cuda/std" / path.name, f"#include <cuda/std/{path.name}>\n")


def write_version(include: Path, version_number: int) -> None:
    put(include / "torchport/version.h", f"#define __TP_CUDA_VERSION {version_number}\n")


def torch_headers(torch_folder: str) -> Iterator[tuple[str, str]]:
    root = Path(torch_folder, "include")
    for folder in ("ATen", "c10", "torch/headeronly") if torch_folder else ():
        for part in (each for each in (root / folder).iterdir() if each.name != "ops"):
            for path in part.rglob("*.*h") if part.is_dir() else [part]:
                yield str(path.relative_to(root)), path.read_text("latin-1")


def _copy(source: Path, target: Path) -> None:
    """Not copytree, whose error has no errno to tell a full disk by."""
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        (_copy if path.is_dir() else shutil.copy2)(path, target / path.name)


def put(path: Path, text: str) -> None:
    """A header of our own goes first."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "latin-1")
