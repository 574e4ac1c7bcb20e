"""The Python half of `--driver borrow`: see Note [Borrowing]."""

import functools
import uuid
from typing import Any

import torch

from torchport.dispatch import shim
from torchport.drivers.base import Driver, Kernel, Properties
from torchport.drivers.borrow import LENDERS, capabilities
from torchport.drivers.tuning import Tuning
from torchport.errors import TorchportError
from torchport.settings import Settings

# Each of our properties, the lenders' other name for it, and what stands in where a lender has neither.
_PROPERTIES: tuple[tuple[str, str, int], ...] = (
    ("major", "", 8),
    ("minor", "", 0),
    ("multi_processor_count", "gpu_subslice_count", 1),
    ("warp_size", "", 32),
    ("max_threads_per_block", "max_work_group_size", 1024),
    ("max_threads_per_multi_processor", "", 2048),
    ("regs_per_multiprocessor", "", 65536),
    ("shared_memory_per_block", "local_mem_size", 0),
    ("shared_memory_per_block_optin", "local_mem_size", 0),
    ("shared_memory_per_multiprocessor", "local_mem_size", 0),
    ("L2_cache_size", "last_level_cache_size", 0),
    ("clock_rate", "", 1_000_000),
    ("memory_bus_width", "", 0),
    ("is_integrated", "is_integrated_gpu", 0),
    ("has_double", "has_fp64", 1),
    ("pci_device_id", "device_id", 0),
    ("pci_bus_id", "", 0),
    ("pci_domain_id", "", 0),
)


def is_built(lender: str) -> bool:
    return bool(getattr(torch, lender)._is_compiled())


def works(lender: str) -> bool:
    return is_built(lender) and bool(getattr(torch, lender).is_available())


class BorrowedDriver(Driver):
    name = "borrow"

    def __init__(self, settings: Settings) -> None:
        self.capabilities = capabilities(settings)
        self.lender = self.capabilities.lender
        self.facts = LENDERS[self.lender]
        self.module: Any = getattr(torch, self.lender)
        if is_built(settings.face):
            raise TorchportError(
                f"`--driver borrow` gives PyTorch's own GPU the other name, and torch {torch.__version__} "
                f"calls its own `{settings.face}` already. Add `--as {self.lender}`, or use "
                "`--driver native`."
            )
        if not is_built(self.lender):
            raise TorchportError(
                f"`--driver borrow` answers as `{settings.face}` with the kernels of PyTorch's "
                f"{self.facts.build} build, and torch {torch.__version__} is none. Install that build, or "
                "use another --driver."
            )

    @functools.cached_property
    def part(self) -> shim.Native:
        return shim.part("borrow")

    def begin(self) -> None:
        """Once the shim is loaded."""
        self.part.begin(self.lender, self._describe_cards, self._pause)

    def count_devices(self) -> int:
        return int(self.part.call(self.module.device_count))

    def describe(self, index: int, measured: Properties) -> Properties:
        card = self.part.call(functools.partial(self.module.get_device_properties, index))
        numbers = {
            name: int(getattr(card, name, getattr(card, other, none))) for name, other, none in _PROPERTIES
        }
        return {
            **numbers,
            **measured,
            "name": card.name,
            "gcnArchName": card.name,
            "has_fp64": numbers["has_double"],
            # CUDA gives kilohertz, and XPU megahertz.
            "memory_clock_rate": (rate := getattr(card, "memory_clock_rate", 0))
            * (1000 if rate < 100_000 else 1),
            "uuid": uuid.UUID(str(card.uuid)).hex,
        }

    def probe(self) -> None:
        if not works(self.lender):
            raise TorchportError(
                f"PyTorch's `{self.lender}` finds no GPU. Install the card's driver, or use `--driver host`."
            )

    def summary(self) -> str:
        cards = f"{self.module.device_count()} x {self.module.get_device_name(0)}"
        return f"{cards}, on PyTorch's `{self.lender}` kernels"

    def options(self) -> dict[str, str]:
        return {}

    def tuning(self, device: Properties) -> Tuning:
        return Tuning()

    def compile(self, kernel: Kernel, device: Properties) -> bytes:
        raise TorchportError("`--driver borrow` runs only PyTorch's own kernels. Use another --driver.")

    def _describe_cards(self) -> tuple[list[int], bool]:
        cards = [self.module.get_device_properties(index) for index in range(self.count_devices())]
        try:
            knows_free = bool(cards and self.module.mem_get_info(0))
        except RuntimeError:  # Intel's driver cannot tell on some cards, and under WSL
            knows_free = False
        return [card.total_memory for card in cards], knows_free

    def _pause(self, nanoseconds: int) -> None:
        if not hasattr(self.module, "_sleep"):
            raise NotImplementedError(
                f"torch.{self.lender} of torch {torch.__version__} cannot keep a stream busy. Update PyTorch."
            )
        kilohertz = int(self.describe(self.module.current_device(), {})["clock_rate"])
        self.module._sleep(nanoseconds * kilohertz // 1_000_000)
