"""The drivers declare what they call themselves. This holds them to the vendors' real headers."""

import re
import sys
from pathlib import Path

import pytest
from drivers import numerics
from drivers.declarations import SAME_SHAPE

import torchport
from torchport.toolchain.cxx import run_compiler

DRIVERS = Path(torchport.__file__).parent / "drivers"
CUDA_STRUCTS = """
template <> constexpr size_t shape<CUdeviceptr> = shape<void*>;
static_assert(sizeof(tp::cuda::LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(tp::cuda::LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(offsetof(tp::cuda::LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(tp::cuda::LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
"""
BLAS_STRUCTS = "static_assert(sizeof(tp::cuda::Heuristic) == sizeof(cublasLtMatmulHeuristicResult_t));"
OURS = {
    "cuda.h": "api.h",
    "cublas_v2.h": "blas_api.h",
    "cudnn_graph.h": "dnn_api.h",
    "cudnn_adv.h": "recurrent_api.h",
}


def header_folder(name):
    roots = [*(Path(entry, "nvidia") for entry in sys.path), Path("/usr/local/cuda"), Path("/usr")]
    found = [
        folder
        for root in roots
        for folder in (root / "include", *root.glob("*/include"))
        if (folder / name).exists()
    ]
    return found[0] if found else pytest.skip(f"{name} is not installed")


@pytest.mark.parametrize(
    ("driver", "header", "prefix", "more"),
    [
        ("cuda", "cuda.h", r"CU_|CUDA_[SE]|cu[A-Z]", CUDA_STRUCTS),
        ("cuda", "cublas_v2.h", r"CUBLAS(?:LT)?_|CUDA_[RC]_|cublas", BLAS_STRUCTS),
        ("cuda", "cudnn_graph.h", r"CUDNN_|cudnn", ""),
        ("cuda", "cudnn_adv.h", r"CUDNN_|cudnn", ""),
    ],
)
def test_declarations_match(driver, header, prefix, more):
    ours = (DRIVERS / driver / OURS[header]).read_text()
    constants = re.findall(rf"^  ((?:{prefix})\w+) = (\S+),", ours, re.MULTILINE)
    functions = re.findall(rf"^\S.* ((?:{prefix})\w+)\(", ours, re.MULTILINE)
    assert len(constants) > 5 and len(functions) > 5
    checks = [f"static_assert({name} == {value});" for name, value in constants]
    for name in functions:
        checks.append(f"static_assert(same_shape(tp::{driver}::ours_{name}, ::{name}));")
    renamed = re.sub(rf"\b({'|'.join([*functions, *dict(constants)])})\b", r"ours_\1", ours)
    text = (header_folder(header) / header).read_text()
    if header == "cublas_v2.h":  # its C++ overloads for old programs would make the names ambiguous
        text = (
            (header_folder(header) / "cublas_api.h")
            .read_text()
            .replace("#if defined(__cplusplus)\n}", "}\n#if 0")
        )
        text = f"#define CUBLASAPI\n{text}\n#include <cublasLt.h>"
    folders = {header_folder(header), *([header_folder("crt/host_defines.h")] if driver == "cuda" else [])}
    source = "\n".join([renamed, text, SAME_SHAPE, more, *checks])
    run_compiler(
        ["-std=c++20", "-w", "-fsyntax-only", *(f"-I{folder}" for folder in folders), "-x", "c++", "-"],
        source,
    )


def test_the_numerical_calls_match():
    theirs = "cublas_v2.h", "cufftXt.h", "cusolverDn.h", "cusparse.h"
    folders = {header_folder(name) for name in (*theirs, "crt/host_defines.h")}
    ours = ((DRIVERS / f"cuda/numerics_{name}.h").read_text() for name in ("api", "constants"))
    source = "".join(f"#include <{name}>\n" for name in theirs) + numerics.comparison(*ours)
    run_compiler(
        ["-std=c++20", "-w", "-fsyntax-only", *(f"-I{folder}" for folder in folders), "-x", "c++", "-"],
        source,
    )
