"""The shared kernels compile with AMD's and Intel's real compilers. TORCHPORT_TEST_LONG tries them all."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conformance.launch import IS_LONG
from kernels import catalogue

from drivers.cross_compile import spills_on_amd
from torchport.drivers.hip import toolchain
from torchport.drivers.hip.tuning import TUNINGS
from torchport.drivers.tuning import look_up

long = pytest.mark.skipif(not IS_LONG, reason="see `make test-drivers`")


def cross_compile(target, *parts):
    command = [sys.executable, "-m", "drivers.cross_compile", target, *parts]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(target, *parts, done.stdout)
    return json.loads(done.stdout)


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100"])
def test_the_bandwidth_suite_spills_nothing_on_amd(real_rocm, target):
    result = cross_compile(target, "bandwidth")
    assert result["compiled"] >= 15 and result["spill"] == []


def test_gathering_rows_spills_nothing_with_a_newer_llvm(real_rocm, monkeypatch):
    """hipRTC 6.4 acts as the clang 20 that compiles for gfx950 does."""
    monkeypatch.setenv("HIPRTC", str(toolchain.installed("gfx950").hiprtc))
    kernels = catalogue.kernels_of(catalogue.family_calls(), "mi300x", False, look_up(TUNINGS, "gfx950"))
    gathers = [kernel for kernel in kernels if kernel.name == "torchport_gather"]
    assert gathers and not any(spills_on_amd(kernel, "gfx950") for kernel in gathers)


def test_float_math_stays_in_float_on_amd(runner, real_rocm):
    """A function that HIP has only for double would take a float too, at a fraction of the speed."""
    program = """
        import os
        from torchport.drivers import hip
        from torchport.drivers.base import Kernel

        unary = '''exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt sin cos tan asin acos atan
            sinh cosh tanh asinh acosh atanh erf erfc lgamma tgamma fabs floor ceil trunc rint round'''
        binary = "pow fmod hypot atan2 copysign nextafter fmin fmax remainder"
        calls = [*(f"{name}(x)" for name in unary.split()), *(f"{name}(x, x)" for name in binary.split())]
        checks = "".join(f"static_assert(sizeof({call}) == sizeof x);" for call in [*calls, "fma(x, x, x)"])
        source = "".join(f"__device__ void check({real} x) {{ {checks} }}" for real in ("float", "double"))
        hip.open_compiler(os.environ["HIPRTC"]).compile(Kernel("k", source, 0), hip.compiler_flags("gfx1100"))
    """
    done = runner.python(runner.write("program.py", program))
    assert done.returncode == 0, done.stderr


# tests/kernels/test_dialect.py has gfx942 in every run.
@pytest.mark.parametrize(
    "target", [pytest.param(name, marks=long) for name in ("gfx90a", "gfx942", "gfx1100")]
)
@pytest.mark.slow
def test_hiprtc_compiles_every_family(real_rocm, target):
    assert cross_compile(target, "family")["compiled"] > 30


@pytest.mark.skipif(not shutil.which("ocloc"), reason="needs ocloc, from intel-opencl-icd")
@pytest.mark.parametrize("target", ["pvc", "dg2"])
@long
def test_ocloc_compiles_every_family(target):
    assert cross_compile(target, "family", "bandwidth")["compiled"] > 30
