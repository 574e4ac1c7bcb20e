"""The shared kernels compile with NVIDIA's and AMD's run-time compilers, neither of which needs a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conformance.launch import IS_LONG

from kernels.catalogue import (
    bandwidth_calls,
    family_calls,
    formula_calls,
    kernels_of,
    low_precision_calls,
    number,
    tensor,
)
from torchport.drivers import cuda, hip
from torchport.errors import TorchportError
from torchport.kernels.dtypes import BFLOAT16, FLOAT


def compile_all(compiler, flags, profile):
    formulas = kernels_of(formula_calls(), profile, may_decline=True)
    kernels = kernels_of([*bandwidth_calls(), *family_calls()], profile) + formulas[:: 1 if IS_LONG else 9]
    assert len(kernels) > 80
    assert all(compiler.compile(kernel, flags).startswith(b"\x7fELF") for kernel in kernels)


@pytest.fixture(autouse=True)
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHPORT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def nvrtc():
    return cuda.open_compiler(cuda.find_library("nvrtc", 13))


@pytest.mark.slow
def test_nvrtc_compiles_every_family(nvrtc):
    compile_all(nvrtc, cuda.compiler_flags("sm_90"), "h100")


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", *["sm_89", "sm_100", "sm_120"] * IS_LONG])
def test_nvrtc_compiles_for_tensor_cores(nvrtc, architecture):
    kernels = kernels_of(low_precision_calls(), units=cuda.describe_units(architecture, 99 << 10))
    kernels = [kernel for kernel in kernels if "#define TP_MATRIX_DTYPE" in kernel.source]
    assert len(kernels) == 5
    assert all(cuda.compile_for(nvrtc, kernel, architecture).startswith(b"\x7fELF") for kernel in kernels)


def test_a_failed_compile_shows_the_compilers_words(nvrtc):
    with pytest.raises(TorchportError, match=r"(?s)nvrtcCompileProgram failed.*gpu-architecture"):
        nvrtc.compile(kernels_of(bandwidth_calls())[0], cuda.compiler_flags("sm_1"))


def test_the_cache_on_disk_tells_devices_apart(nvrtc, tmp_path):
    kernel = kernels_of(bandwidth_calls())[0]
    images = [nvrtc.compile(kernel, cuda.compiler_flags(target)) for target in ("sm_80", "sm_90", "sm_80")]
    assert images[0] == images[2] != images[1]
    assert len(list(tmp_path.glob("cache/kernel-*.bin"))) == 2


def test_other_sizes_need_no_other_kernels():
    def calls(rows, columns):
        x = tensor(BFLOAT16, rows, columns)
        yield from (
            ("add.*", x, tensor(FLOAT, columns), number(1)),
            ("clone", x.transposed, 0),
            ("_softmax", x, 1, False),
        )

    sizes = [(rows, columns) for rows in (64, 200, 4096) for columns in (776, 896, 1024)]
    assert len(kernels_of(call for size in sizes for call in calls(*size))) == 3


@pytest.mark.skipif(not os.environ.get("HIPRTC"), reason="HIPRTC must name libhiprtc.so: see mk/drivers.mk")
@pytest.mark.parametrize("architecture", ["gfx942"])
@pytest.mark.skipif(not IS_LONG, reason="see `make test-kernels`")
def test_hiprtc_compiles_every_family(architecture):
    # In a process of its own, as hipRTC needs a newer C++ library than this one may have loaded.
    subprocess.run(
        [sys.executable, "-m", "kernels.test_dialect", architecture],
        cwd=Path(__file__).parents[1],
        check=True,
    )


if __name__ == "__main__":
    compile_all(hip.open_compiler(os.environ["HIPRTC"]), hip.compiler_flags(sys.argv[1]), "mi300x")
