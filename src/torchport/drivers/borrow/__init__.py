"""The installed PyTorch's own GPU backend. That needs torch, so dispatch/borrowed.py opens it."""

from collections.abc import Mapping
from typing import NamedTuple

from torchport.drivers.capabilities import Capabilities
from torchport.settings import Settings


class Lender(NamedTuple):
    """What PyTorch's device-generic interfaces do not say of a backend."""

    build: str
    graph: str  # the class in its module
    capture_options: Mapping[str, str]  # with which it refuses nothing that our runtime allows
    process_group: str  # the class in torch._C._distributed_c10d
    flash_head_unit: int  # its flash attention takes heads whose features are a multiple of this


LENDERS = {
    "cuda": Lender("CUDA or ROCm", "CUDAGraph", {"capture_error_mode": "relaxed"}, "ProcessGroupNCCL", 8),
    "xpu": Lender("XPU", "XPUGraph", {}, "ProcessGroupXCCL", 64),
}


def capabilities(settings: Settings) -> Capabilities:
    (other,) = LENDERS.keys() - {settings.face}
    return Capabilities(runs_kernels=False, lender=other)
