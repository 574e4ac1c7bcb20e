"""The Python half of a driver: finding its libraries, and compiling kernels for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from torchport.drivers.capabilities import Capabilities
from torchport.drivers.nccl import Installation
from torchport.drivers.platforms import CUDA, Platform
from torchport.drivers.tuning import Tuning
from torchport.drivers.writes import Span, Watch

Properties = Mapping[str, int | str]


@dataclass(frozen=True)
class Kernel:
    """Source in the common dialect, which a driver's prelude goes in front of."""

    name: str
    source: str
    pointers: int  # how many it takes before its struct of parameters
    cooperates: bool = False  # whether its threads meet at barriers or shuffles


class SpirvLoader(Protocol):
    """For the extensions' kernels on one device."""

    @property
    def table(self) -> int:
        """The address of the native half's: see opencl/spirv_table.h."""

    def has(self, feature: str) -> bool:
        """One of "float64", "float16", "warps" and "grid barriers"."""

    def load(self, name: str, module: bytes, constant: int | None) -> int:
        """A program's handle. Only a kernel that uses warps has a specialisation `constant`."""


class Driver(ABC):
    name: str
    capabilities: Capabilities
    platform: Platform = CUDA
    platform_version = "13.0"
    dnn_version: tuple[int, int, int] | None = (9, 0, 0)  # None if the library is not installed
    installation: Path | None = None  # of the vendor's runtime, where that may hold its compiler too

    @abstractmethod
    def options(self) -> dict[str, str]:
        """For the native half. Called once, when the program first needs a device."""

    @abstractmethod
    def compile(self, kernel: Kernel, device: Properties) -> bytes:
        """The image that the native half loads."""

    @abstractmethod
    def tuning(self, device: Properties) -> Tuning:
        """That of the device's architecture."""

    @abstractmethod
    def summary(self) -> str:
        """One line for `torchport doctor`."""

    def missing_library(self, routine: str) -> str | None:
        """If the library of a routine is not installed, how to install it."""
        return None

    def generated_source(self) -> str:
        """C++ that is compiled together with the files in the driver's folder."""
        return ""

    def collectives(self) -> Installation | None:
        """Of a library with NCCL's API, if the vendor has one. Such a driver has graphs of its own."""
        return None

    def watch_writes(self, spans: Iterable[Span]) -> Watch | None:
        """For --check, before a kernel that is not ours. None if what it writes cannot be seen."""
        return None

    def spirv(self, index: int) -> SpirvLoader | None:
        """If that device runs SPIR-V."""
        return None

    def publish_usage(self) -> int:
        """An address at which to keep each device's reserved bytes, if anybody reads them."""
        return 0

    def probe(self) -> None:  # noqa: B027
        """Raises TorchportError if no device answers. It may initialise the vendor's library."""

    def count_devices(self) -> int | None:
        """The count, if it is known without opening the native half."""
        return None

    def check_count(self, count: int) -> None:  # noqa: B027
        """Raises TorchportError if it was a fault to find so many devices."""

    def describe(self, index: int, measured: Properties) -> Properties:
        return measured
