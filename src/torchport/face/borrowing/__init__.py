"""What the face needs under `--driver borrow`: see Note [Borrowing]."""

from typing import Any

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
    absent: dict[str, object] = {"_is_compiled": False, "is_available": False}

    def show_only_if(lending: bool, module: object, answers: dict[str, object]) -> None:
        for name, answer in answers.items():

            @wrap(module, name)
            def ask(original: Any, answer: object = answer) -> Any:
                return original() if is_lending() == lending else answer

    show_only_if(True, driver.module, absent | {"is_initialized": False, "device_count": 0})
    show_only_if(False, naming.device_module(), absent)

    @wrap(driver.module, "_lazy_init")
    def initialize(original: Any) -> None:
        if not is_lending():
            raise AssertionError(
                f"Torch not compiled with {driver.lender.upper()} enabled: under `--driver borrow` the GPU "
                f"is called `{face}`. For a program that says `{driver.lender}`, use `--as {driver.lender}` "
                "and no --driver."
            )
        original()
