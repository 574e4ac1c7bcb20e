"""Each vendor's runtime and compiler are looked for in one list of places."""

import sys

import pytest

from torchport.drivers.cuda import sdk
from torchport.drivers.hip import rocm
from torchport.errors import TorchportError

ROCM = (
    "lib/libamdhip64.so.6.4.1",
    "lib64/libamdhip64.so.6.4.1",
    "include/hip/hip_runtime.h",
    "llvm/bin/clang++",
)
CUDA = ("bin/nvcc", "include/cuda.h", "lib64/libnvrtc.so.99")
ROCM_PLACES = [
    *("ROCM_PATH", "ROCM_HOME", "HIP_PATH", "prefix", "loader", "tools"),
    *("opt/rocm", "opt/rocm-6.4.1", "data/torchport/amd", "data/torchport/rocm", "usr"),
]
CUDA_PLACES = ["CUDA_HOME", "CUDA_PATH", "tools", "usr/local/cuda", "site/nvidia/cu13"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts files on a machine that has nothing. A place in capitals is also named by that variable."""
    for variable in filter(str.isupper, ROCM_PLACES + CUDA_PLACES):
        monkeypatch.delenv(variable, raising=False)
    for variable, folder in {
        "PATH": "tools/bin",
        "LD_LIBRARY_PATH": "loader/lib",
        "XDG_DATA_HOME": "data",
    }.items():
        monkeypatch.setenv(variable, str(tmp_path / folder))
    for module in (rocm, sdk):
        monkeypatch.setattr(module, "SYSTEM_ROOT", tmp_path)
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "prefix"))
    monkeypatch.setattr(sdk, "package_folder", lambda name: tmp_path.joinpath("site", *name.split(".")))
    monkeypatch.syspath_prepend(tmp_path / "site")

    def install(place, *files):
        for file in files:
            (tmp_path / place / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / place / file).touch(0o700)
        if place.isupper():
            monkeypatch.setenv(place, str(tmp_path / place))
        return tmp_path / place

    return install


def test_rocms_runtime_and_compiler_are_found_together(install):
    with pytest.raises(TorchportError, match="no ROCm with its compiler"):
        rocm.find_compiler()
    for place in reversed(ROCM_PLACES):
        home = install(place, *ROCM, "bin/hipcc")
        assert rocm.find().runtime.parents[1] == rocm.find_compiler() == home


def test_amds_wheels_compile_with_the_one_that_has_thrust(install):
    core = install("site/_rocm_sdk_core", *ROCM)
    with pytest.raises(TorchportError, match=r"rocm\[devel\].*rocm-sdk init"):
        rocm.find_compiler(core)
    install("opt/rocm", *ROCM)
    devel = install("site/_rocm_sdk_devel", *ROCM, "include/thrust/complex.h")
    assert rocm.find().runtime.parents[1] == core
    assert rocm.find_compiler() == rocm.find_compiler(core) == devel


def test_the_newest_of_several_compilers(install):
    homes = [install(f"opt/rocm-{version}", *ROCM[2:]) for version in ("6.4.1", "6.10.0", "5.7.0")]
    assert rocm.find_compiler() == homes[1]
    assert rocm.find_compiler(preferred=homes[0]) == homes[0]


def test_a_rocm_with_only_one_half_serves_for_that_half(install):
    runtime, compiler = install("ROCM_HOME", ROCM[0]), install("opt/rocm", *ROCM[2:])
    assert rocm.find().runtime.parents[1] == runtime and rocm.find_compiler(runtime) == compiler


def test_nvcc_and_nvidias_libraries_are_found_together(install):
    with pytest.raises(TorchportError, match="no nvcc was found"):
        sdk.find_compiler()
    for place in reversed(CUDA_PLACES):
        home = install(place, *CUDA)
        assert sdk.find_compiler() == home and sdk.find_library("nvrtc", 99) == str(home / CUDA[2])


def test_our_own_toolkit_is_not_taken_for_nvidias(install):
    install("CUDA_HOME", *CUDA, "overlay/header.h")
    assert install("usr/local/cuda", *CUDA) == sdk.find_compiler()
