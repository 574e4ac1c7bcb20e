"""The `hip` and `opencl` drivers declare what they call. This holds them to the vendors' own files."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import torchport
from drivers import numerics, standins
from drivers.declarations import SAME_SHAPE
from torchport.drivers import hip, opencl
from torchport.drivers.hip import translation
from torchport.toolchain.cxx import run_compiler

SOURCES = Path(torchport.__file__).parent
NUMERICS_CONSTANTS = SOURCES / "drivers/hip/numerics_constants.h"
LATER_ROCMS = os.environ.get("LATER_ROCMS")  # the folder of the wheels that have their declarations
needs_later_rocms = pytest.mark.skipif(not LATER_ROCMS, reason="see `make rocm-declarations`")
HIP_STRUCTS = f"""
static_assert(sizeof(hipDeviceProp_tR0600) == sizeof(tp::hip::DeviceProperties));
static_assert(sizeof(hipDeviceProp_tR0600) == {hip.PROPERTIES_BYTES});
static_assert(offsetof(hipDeviceProp_tR0600, gcnArchName) ==
              offsetof(tp::hip::DeviceProperties, architecture));
static_assert(offsetof(hipDeviceProp_tR0600, gcnArchName) == {hip.ARCHITECTURE_OFFSET});
"""
MIOPEN_STRUCTS = """
static_assert(sizeof(miopenConvAlgoPerf_t) == sizeof(tp::hip::Algorithm));
static_assert(offsetof(miopenConvAlgoPerf_t, memory) == offsetof(tp::hip::Algorithm, workspace_bytes));
"""
ONEDNN_STRUCTS = "static_assert(offsetof(dnnl_exec_arg_t, memory) == offsetof(tp::opencl::Argument, memory));"


def declared(header):
    text = (SOURCES / "drivers" / header).read_text()
    constants = dict(re.findall(r"^  (\w+) = (\S+),", text, re.MULTILINE))
    return text, constants, re.findall(r"^\w.*?(\w+)\(", re.sub(r"alignas\(\d+\)", "", text), re.MULTILINE)


def compare(header, theirs, flags, more=""):
    text, constants, functions = declared(header)
    assert len(constants) > 10 and len(functions) > 10
    ours = re.sub(rf"\b({'|'.join([*functions, *constants])})\b", r"ours_\1", text)
    namespace = Path(header).parent
    checks = [f"static_assert({name} == {value});" for name, value in constants.items()]
    checks += [f"static_assert(same_shape(tp::{namespace}::ours_{name}, ::{name}));" for name in functions]
    source = "\n".join([ours, *(f"#include <{name}>" for name in theirs), SAME_SHAPE, *checks, more])
    run_compiler([*flags, "-std=c++20", "-w", "-fsyntax-only", "-x", "c++", "-"], source)


def test_hip_is_declared_as_amd_declares_it(amd_headers):
    flags = [*standins.FLAGS, "-D__HIP_DISABLE_CPP_FUNCTIONS__"]
    compare("hip/api.h", ["hip/hip_runtime_api.h"], flags, HIP_STRUCTS)


@needs_later_rocms
def test_hip_is_declared_as_rocm_7_declares_it():
    folder = Path(LATER_ROCMS, "triton/backends/amd/include")
    flags = ["-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__", f"-I{folder}"]
    compare(
        "hip/api.h", ["hip/hip_runtime_api.h"], flags, f"{HIP_STRUCTS}static_assert(HIP_VERSION_MAJOR == 7);"
    )


def of_rocm_10(folder, functions, constants):
    """The flags with which "rocm_10.h" declares these as ROCm 10 does."""
    program = [
        sys.executable,
        Path(__file__).with_name("rocm_bindings.py"),
        LATER_ROCMS,
        *functions,
        "--",
        *constants,
    ]
    (folder / "rocm_10.h").write_bytes(subprocess.run(program, stdout=subprocess.PIPE, check=True).stdout)
    return [f"-I{folder}"]


@needs_later_rocms
def test_hip_is_declared_as_rocm_10_declares_it(tmp_path):
    _, constants, functions = declared("hip/api.h")
    compare("hip/api.h", ["rocm_10.h"], of_rocm_10(tmp_path, functions, constants), HIP_STRUCTS)


@needs_later_rocms
def test_the_libraries_are_declared_as_rocm_10_declares_them(tmp_path):
    """Its bindings have neither MIOpen, rocBLAS nor hipfftXt.h, so those are held to ROCm 6 alone."""
    text, constants, functions = declared("hip/libraries_api.h")
    functions = [name for name in functions if name.startswith("hipblas")]
    constants = {name: value for name, value in constants.items() if name.startswith("HIP")}
    plain = {name: name.removesuffix("_v2") for name in functions}  # as blas.cpp finds them
    checks = [f"static_assert(same_shape(tp::hip::{ours}, ::{theirs}));" for ours, theirs in plain.items()]
    checks += [f"static_assert({name} == {value});" for name, value in constants.items()]
    numerical = re.sub(r"int hipfftXt\w+\(.*?;", "", translated_numerics(), flags=re.DOTALL)
    numerical = numerics.comparison(numerical, NUMERICS_CONSTANTS.read_text())
    names = [*plain.values(), *re.findall(r", ::(\w+)\)", numerical)]
    flags = of_rocm_10(tmp_path, names, [*constants, *re.findall(r"static_assert\((HIP\w+) ==", numerical)])
    source = "\n".join(['#include "rocm_10.h"', text, numerical, *checks])
    assert len(names) > 100
    run_compiler([*flags, "-std=c++20", "-w", "-fsyntax-only", "-x", "c++", "-"], source)


def test_hipblas_and_miopen_are_declared_as_amd_declares_them(amd_headers):
    theirs = ["hipblas/hipblas.h", "rocblas/rocblas.h", "miopen/miopen.h"]
    compare("hip/libraries_api.h", theirs, standins.FLAGS, MIOPEN_STRUCTS)


def translated_numerics():
    translated = translation.translate()
    return translated[translated.index("inline int data_type_of") :]


def test_the_translated_numerical_calls_are_amds(amd_headers):
    theirs = "hipblas/hipblas hipfft/hipfft hipfft/hipfftXt hipsolver/hipsolver hipsparse/hipsparse".split()
    source = "".join(f"#include <{name}.h>\n" for name in theirs)
    source += numerics.comparison(translated_numerics(), NUMERICS_CONSTANTS.read_text())
    run_compiler([*standins.FLAGS, "-fsyntax-only", "-x", "c++", "-"], source)


@pytest.mark.skipif(not Path("/usr/include/CL/cl.h").exists(), reason="needs opencl-c-headers")
def test_opencl_is_declared_as_khronos_declares_it():
    in_python = [
        f"static_assert({name} == {value});"
        for module in (opencl, opencl.devices, opencl.compiler)
        for name, value in vars(module).items()
        if name.startswith("CL_")
    ]
    compare("opencl/api.h", ["CL/cl.h", "CL/cl_ext.h"], [], "\n".join(in_python))


@pytest.mark.skipif(not Path("/usr/include/CL/cl.h").exists(), reason="needs opencl-c-headers")
def test_onednn_is_declared_as_intel_declares_it(x86):
    theirs = ["dnnl.h", "dnnl_debug.h", "dnnl_ocl.h"]
    compare("opencl/dnn_api.h", theirs, [f"-I{sys.prefix}/include"], ONEDNN_STRUCTS)


def test_the_translated_driver_has_nothing_of_cuda_left():
    code = re.sub(r"//.*", "", translation.translate())
    assert "class HipDriver" in code and "architecture_of(device)" in code
    assert re.findall(r"(?i:cuda|nvidia)\w*|\b(?:cu[A-Z]|CU_)\w+", code) == []


def exported(library):
    listing = subprocess.run(
        ["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True
    )
    return set(re.findall(r" T (\w+)", listing.stdout))


def test_amds_libraries_export_every_call(real_rocm):
    in_python = re.findall(r"runtime\.(hip\w+)", Path(hip.__file__).read_text())
    assert {*declared("hip/api.h")[2], *in_python} <= exported(real_rocm / "lib/libamdhip64.so")
    compiling = "Version CreateProgram CompileProgram DestroyProgram GetErrorString".split()
    compiling += [f"Get{what}{size}" for what in ("Code", "ProgramLog") for size in ("", "Size")]
    assert {f"hiprtc{name}" for name in compiling} <= exported(real_rocm / "lib/libhiprtc.so")
