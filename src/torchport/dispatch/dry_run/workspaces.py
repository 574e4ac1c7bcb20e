"""The workspaces that PyTorch keeps for each thread and stream that has multiplied matrices."""

import os
import re

from torchport.dispatch import releases
from torchport.dispatch.card.rules import Call
from torchport.profiles import Profile

_KIB, _MIB = 1 << 10, 1 << 20
_PRODUCTS = set(
    """mm addmm addmm_ _addmm_activation bmm baddbmm baddbmm_ addbmm addmv addmv_ dot vdot _int_mm _scaled_mm
    _scaled_mm_v2""".split()
)


def of(name: str, call: Call, profile: Profile) -> list[int]:
    """The bytes of cuBLAS's and of cuBLASLt's, or nothing if the call uses neither."""
    if name not in _PRODUCTS or profile.vendor == "Intel":
        return []
    adds_a_bias = name in ("addmm", "_addmm_activation") and call.self.dim() == 1
    uses_lt = adds_a_bias or name.startswith("_scaled")
    return [_of_blas(profile), _of_blas_lt(profile) if uses_lt else 0]


def _of_blas(profile: Profile) -> int:
    """As parseChosenWorkspaceSize in PyTorch's CublasHandlePool.cpp."""
    if parts := re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG", "")):
        return sum(int(size) * _KIB * int(count) for size, count in parts)
    if profile.vendor == "AMD":
        return (128 if profile.architecture.startswith(("gfx94", "gfx95")) else 32) * _MIB
    return 32 * _MIB if profile.capability[0] in (9, 10, 12) else 8 * _MIB + 128 * _KIB


def _of_blas_lt(profile: Profile) -> int:
    shares = os.environ.get("TORCH_CUBLASLT_UNIFIED_WORKSPACE", str(int(releases.since(2, 12)))) == "1"
    if profile.vendor == "NVIDIA" and shares:
        return 0
    size = os.environ.get("CUBLASLT_WORKSPACE_SIZE", "")
    return int(size) * _KIB if size.isdecimal() else (76 if profile.vendor == "AMD" else 1) * _MIB
