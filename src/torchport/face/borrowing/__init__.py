"""What the face needs under `--driver borrow`: see Note [Borrowing]."""

from typing import Any

import torch

from torchport.dispatch import naming
from torchport.dispatch.borrowed import BorrowedDriver
from torchport.face.borrowing.graphs import graph_class
from torchport.face.patching import wrap

__all__ = ["graph_class", "install"]


def install(driver: BorrowedDriver) -> None:
    driver.part.hide_lender()
    driver.part.claim_attention(driver.facts.flash_head_unit)
    _hide_lender(driver)


def _hide_lender(driver: BorrowedDriver) -> None:
    """Libraries that find both names take the lender's, on which autograd no longer works."""
    is_lending, face = driver.part.is_lending, naming.device_type()
    for name, nothing in (("is_available", False), ("is_initialized", False), ("device_count", 0)):

        @wrap(driver.module, name)
        def of_lender(original: Any, nothing: object = nothing) -> Any:
            return original() if is_lending() else nothing

    @wrap(getattr(torch, face), "is_available")
    def of_face(original: Any) -> bool:
        return not is_lending() and original()

    @wrap(driver.module, "_lazy_init")
    def initialize(original: Any) -> None:
        if not is_lending():
            raise AssertionError(
                f"Torch not compiled with {driver.lender.upper()} enabled: under `--driver borrow` the GPU is "
                f"called `{face}`. For a program that says `{driver.lender}`, use `--as {driver.lender}` and no "
                "--driver."
            )
        original()
