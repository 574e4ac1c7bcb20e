"""torch.distributed on the device. "nccl", or "xccl" under that face, is served by a transport."""

from typing import Any

import torch

from torchport.dispatch.borrowed import BorrowedDriver
from torchport.dispatch.router import Kernel
from torchport.drivers.base import Driver
from torchport.face import host_work
from torchport.face.features import Feature
from torchport.face.patching import get, wrap
from torchport.report.recorder import Recorder

_MODULES = "torch.distributed", "torch.distributed.distributed_c10d"


def install(driver: Driver, recorder: Recorder, checks: bool) -> dict[str, Kernel]:
    """Answers the kernels of the collectives."""
    served: dict[str, Kernel] = {}
    if not torch.distributed.is_available():
        return served
    feature = Feature("torch.distributed", *(f"{module}:init_process_group" for module in _MODULES))
    part = feature.part("distributed")

    def install_all() -> None:
        from torchport.face.distributed import collectives, lent, links, nccl, relay, work

        @wrap(get(torch.distributed, "Reducer"), "__init__")
        def make_reducer(original: Any, *arguments: object, **options: object) -> None:
            part()  # for its timer
            original(*arguments, **options)

        chooser = (
            lent.LentLinks(driver, part) if isinstance(driver, BorrowedDriver) else links.Links(driver, part)
        )
        nccl.install(lambda: (part(), host_work.part()), chooser)
        work.install()
        collectives.install_batches(chooser)
        if checks:
            relay.install(recorder)
        served.update(collectives.kernels(part, chooser))

    feature.install(install_all)
    return served
