import os
import platform
from pathlib import Path

import pytest

from drivers import standins


@pytest.fixture(scope="session")
def amd_headers():
    if not (standins.AMD_HEADERS / "miopen/miopen.h").exists():
        pytest.skip("AMD's headers are missing: run `make amd-headers`")
    return standins.AMD_HEADERS


@pytest.fixture(scope="session")
def x86():
    if platform.machine() != "x86_64":
        pytest.skip("Intel's CPU runtime and the stand-in for HIP are for x86")


@pytest.fixture(scope="session")
def standin(amd_headers, x86):
    """The environment that puts the CPU's stand-ins beneath the `hip` driver."""
    return {"ROCM_PATH": standins.build()}


@pytest.fixture(scope="session")
def real_rocm():
    """The folder of AMD's real runtime and hipRTC."""
    if not os.environ.get("HIPRTC"):
        pytest.skip("HIPRTC must name libhiprtc.so: see mk/drivers.mk")
    return Path(os.environ["HIPRTC"]).parent.parent
