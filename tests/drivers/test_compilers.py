"""The shared kernels compile with AMD's and Intel's real compilers. TORCHPORT_TEST_LONG tries them all."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

IS_LONG = bool(os.environ.get("TORCHPORT_TEST_LONG"))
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


# tests/kernels/test_dialect.py has gfx942 in every run.
@pytest.mark.parametrize(
    "target", [pytest.param(name, marks=long) for name in ("gfx90a", "gfx942", "gfx1100")]
)
@pytest.mark.slow
def test_hiprtc_compiles_every_family(real_rocm, target):
    assert cross_compile(target, "family")["compiled"] > 30


@pytest.mark.skipif(not shutil.which("ocloc"), reason="needs ocloc, from intel-opencl-icd")
@pytest.mark.parametrize("target", ["pvc", pytest.param("dg2", marks=long)])
@pytest.mark.slow
def test_ocloc_compiles_every_family(target):
    assert cross_compile(target, "family", *["bandwidth"] * IS_LONG)["compiled"] > 30
