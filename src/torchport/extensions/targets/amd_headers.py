"""The headers of an AMD build. PyTorch's and ours are not translated: macros give them HIP's names."""

import re
from pathlib import Path

from torchport.extensions.headers import BLAS_HEADERS, put, torch_headers, write_for_cuda
from torchport.source.tables import names

_ALIASES = {"cuda_runtime.h": "cuda_runtime_api.h driver_types.h host_defines.h vector_types.h"}
# Those that an AMD build does not translate, as our own headers serve them.
_SERVED_BY_US = re.compile(
    r"cub|curand|cooperative_groups|cuda_(?:runtime|fp16|bf16|pipeline)|cuda\.h$|math_constants|thrust"
)
_HIP_NAMESPACES = "".join(
    f"namespace {outer}::cuda {{}}\nnamespace {outer}::hip {{ using namespace {outer}::cuda; }}\n"
    for outer in ("c10", "at")
)
_OF_BLAS = re.compile(r"#define (?:cublas|CUBLAS)")
_OF_COMPLEX = re.compile(r"(?:make_)?cu(?:C|FloatComplex|DoubleComplex)")
_EITHER_BLAS = """#include <cuda_runtime.h>
#ifdef TORCHPORT_HIPBLAS
#include <{}>
#include <torchport/hipblas_names.h>
#else
#include <torchport/{}>
#endif
"""
_VECTOR_TYPES = "hip/amd_detail/amd_hip_vector_types.h"
_COMPLEX = "hip/amd_detail/amd_hip_complex.h"
_VECTOR_CLASS = re.compile(r"struct HIP_vector_type\s*:[^{;]*\{")
_OPERATOR = re.compile(r"\boperator\s*(?!=\s*\()([-+*/%^|&~<>=!]+)(?=\s*\()")
# PyTorch's headers are those of a CUDA build, whatever a script defines.
_MACROS = """#undef USE_ROCM
#include_next <{}>
#ifdef __TP_USE_ROCM
#undef C10_WARP_SIZE
#define C10_WARP_SIZE TORCHPORT_LOGICAL_LANES
#endif
"""


def write_for_hip(include: Path, rocm_include: Path, version_number: int, lanes: int) -> None:
    table = names.Names((*names.RUNTIME_SETS, "blas", "headers"))
    for name, ours in BLAS_HEADERS.items():
        put(include / name, _EITHER_BLAS.format(table.headers[name], ours))
    write_for_cuda(include, ["amd"], _ALIASES, version_number)
    put(include / "torchport/lanes.h", f"#define TORCHPORT_LOGICAL_LANES {lanes}\n")
    numbers = {
        name: in_hip for name, in_hip in names.Names(("device",)).words.items() if _OF_COMPLEX.match(name)
    }
    macros = [
        f"#define {name} {in_hip}\n"
        for name, in_hip in (table.words | numbers).items()
        if in_hip and in_hip != name and re.match("(?:make_)?cu|CU(?!DART_)", name)
    ]
    for header, is_blas in [("hip_names.h", False), ("hipblas_names.h", True)]:
        put(
            include / "torchport" / header,
            "".join(each for each in macros if bool(_OF_BLAS.match(each)) == is_blas),
        )
    for name, in_hip in table.headers.items():
        is_forwarded = in_hip and not name.endswith("/") and not _SERVED_BY_US.match(name)
        if is_forwarded and (rocm_include / in_hip).exists():
            put(include / name, f"#include <cuda_runtime.h>\n#include <{in_hip}>\n")
    if (vectors := rocm_include / _VECTOR_TYPES).exists():
        put(include / _VECTOR_TYPES, _with_our_operators(vectors.read_text("latin-1")))
    if (complex_header := rocm_include / _COMPLEX).exists():
        # ROCm 6.0 makes every float2 and double2 a complex number. Only HIP sources may count on that.
        plain = _without_operators(complex_header.read_text("latin-1"))
        put(include / _COMPLEX, f"#ifdef __TP_USE_ROCM\n#include_next <{_COMPLEX}>\n#else\n{plain}\n#endif\n")


def _with_our_operators(vector_types: str) -> str:
    """See torchport/vector_operators.h."""
    if not (opening := _VECTOR_CLASS.search(vector_types)):
        return vector_types
    ours = "#ifdef __cplusplus\n#include <torchport/vector_operators.h>\n#endif\n#line 1\n"
    before, rest = vector_types[: opening.end()], vector_types[opening.end() :]
    return f"{ours}{before} __TP_VECTOR_OPERATORS{_without_operators(rest)}"


def _without_operators(header: str) -> str:
    """They become plain functions that nothing calls."""
    return _OPERATOR.sub(lambda found: f"__tp_unused_{found[1].encode().hex()}", header)


def write_for_torch(overlay: Path, torch_folder: str) -> None:
    header = "torch/headeronly/util/BFloat16.h"  # under nvcc it brings CUDA's 16-bit types
    put(overlay / header, f"#include <cuda_bf16.h>\n#include_next <{header}>\n")
    header = "torch/headeronly/macros/Macros.h"
    put(overlay / header, _MACROS.format(header))
    # HIP sources, and under AMD's compiler some of PyTorch's headers, use a ROCm build's names.
    spelled = {}
    for name, text in torch_headers(torch_folder):
        if "/cuda/" in name:
            spelled[names.hip_spelling(name)] = name
            if (logical := re.sub(r"(?<![.>\w])warpSize\b", "TORCHPORT_LOGICAL_LANES", text)) != text:
                put(overlay / name, logical)
    older = names.Names(("masquerading",))
    for in_hip, name in (spelled | {in_hip: name for name, in_hip in older.headers.items()}).items():
        put(overlay / in_hip, f"#include <{name}>\n#include <torchport/rocm_build.h>\n")
    put(overlay / "torchport/rocm_build.h", f"#pragma once\n{_HIP_NAMESPACES}{_rocm_names(older)}")


def _rocm_names(older: names.Names) -> str:
    """PyTorch's classes and functions, with and without "MasqueradingAsCUDA"."""
    in_cuda = {
        spelling: name
        for name, in_hip in older.words.items()
        for spelling in (in_hip, in_hip.removesuffix("MasqueradingAsCUDA"))
    }
    in_cuda |= {"HIPCachingAllocatorMasqueradingAsCUDA": "CUDACachingAllocator"}
    in_cuda |= {"recordStreamMasqueradingAsCUDA": "recordStream"}
    return "".join(f"#define {in_hip} {name}\n" for in_hip, name in in_cuda.items() if in_hip != name)
