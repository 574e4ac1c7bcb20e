"""A virtual GPU in the CPU's memory."""

import os
from pathlib import Path

from torchport import profiles
from torchport.drivers import platforms
from torchport.drivers.base import Driver, Kernel, Properties
from torchport.drivers.capabilities import Capabilities
from torchport.drivers.host import usage
from torchport.drivers.host.tuning import for_profile
from torchport.drivers.tuning import Tuning
from torchport.drivers.visibility import select
from torchport.settings import Settings
from torchport.toolchain import cache, cxx

_PRELUDE = Path(__file__).with_name("prelude.inc")
_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-w", "-x", "c++", "-")


class HostDriver(Driver):
    name = "host"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._profile = profiles.load(settings.profile or profiles.DEFAULT)
        self._opened: list[int] | None = None
        self.platform = platforms.BY_NAME[self._profile.platform]
        self.platform_version = self._profile.version
        self.dnn_version = self._profile.dnn_version

    def generated_source(self) -> str:
        return Path(__file__).with_name("blas.inc").read_text() if self._settings.discrete else ""

    def options(self) -> dict[str, str]:
        self._opened = self._visible()
        return {
            "devices": str(len(self._opened)),
            "memory": str(self._settings.memory or self._profile.properties["total_memory"]),
            "discrete": str(int(self._settings.discrete)),
        }

    def publish_usage(self) -> int:
        return usage.publish(self._visible())

    def count_devices(self) -> int:
        return len(self._visible())

    def describe(self, index: int, measured: Properties) -> Properties:
        number = self._visible()[index]
        lanes = {"warp_size": self._settings.warp} if self._settings.warp else {}
        return {
            **self._profile.properties,
            **measured,
            **lanes,
            "uuid": f"{number + 1:032x}",
            "pci_bus_id": number,
        }

    def tuning(self, device: Properties) -> Tuning:
        return for_profile(self._profile)

    def summary(self) -> str:
        return f"a virtual GPU; profiles: {', '.join(profiles.names())}"

    def compile(self, kernel: Kernel, device: Properties) -> bytes:
        pointers = "".join(f"(char*)pointers[{index}], " for index in range(kernel.pointers))
        threads, _, body = kernel.source.partition("\n")  # its first line defines TP_THREADS
        lanes = f"#define TP_LANES {device['warp_size'] if kernel.cooperates else 32}"
        source = "\n".join(
            [
                threads,
                f"{lanes}\n#define TP_COOPERATES {int(kernel.cooperates)}",
                _PRELUDE.read_text(),
                body,
                f"TP_FOR_EACH({kernel.name}, {pointers}*parameters)\n",
            ]
        )
        name = f"kernel-host-{cache.digest(source, *_FLAGS)}.so"
        return os.fsencode(cache.entry(name, lambda path: cxx.run_compiler([*_FLAGS, "-o", path], source)))

    def _visible(self) -> list[int]:
        """As on hardware, the variables count until the first use of a device."""
        if self._opened is not None:
            return self._opened
        cards = list(range(self._settings.devices or 1))
        if self._settings.face == "xpu":
            return select(cards, os.environ.get("ZE_AFFINITY_MASK") or None)
        return self.platform.visible(cards)


def capabilities(settings: Settings) -> Capabilities:
    return Capabilities(
        runs_kernels=settings.discrete,
        libraries={"gemm": "the CPU's BLAS"} if settings.discrete else {},
        is_virtual=True,
    )


open_driver = HostDriver
