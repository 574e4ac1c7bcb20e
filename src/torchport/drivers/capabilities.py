"""What other code may ask of a driver. It is known without the hardware."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Capabilities:
    runs_kernels: bool = True  # the shared ones
    lender: str = ""  # the device type whose kernels, PyTorch's own, run in its memory
    runs_nvidia_binaries: bool = False  # libraries that were compiled for NVIDIA GPUs work on its memory
    runs_amd_binaries: bool = False  # and those for AMD's
    # By routine, the library that is tried before the shared kernels, if it is installed.
    libraries: Mapping[str, str] = field(default_factory=dict)
    is_virtual: bool = False  # it stands for the card of a profile
    is_simulated: bool = False  # its machine code runs on the CPU, so its times say nothing
    runs_triton: bool = False  # Triton compiles for it and launches on it by itself
    seen_by_nvidia_tools: bool = False  # NVML counts its cards; CUPTI and cudart know its kernels and graphs
    has_peer_access: bool = True  # a kernel on one of its cards may use the memory of another
    can_overlay: bool = False  # its kernels can run inside a vendor's build of PyTorch

    @property
    def shares_memory(self) -> bool:
        """Whether PyTorch's CPU kernels run in its memory."""
        return not (self.runs_kernels or self.lender)
