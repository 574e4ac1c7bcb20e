"""One `asm` statement, with what PTX's manual says that it gives."""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    """Outputs and inputs are types, as `formats.sample` takes them.

    After them come two more operands, which point to 16 bytes of the thread's own: a shared address, then a
    global one. `%S` and `%G` stand for these.
    """

    template: str
    outputs: list[str]
    inputs: list[str]
    reference: Callable  # takes each input's bits, or for a warp the list of its lanes' inputs
    is_of_warp: bool = False


def plain(mnemonic, output, inputs, reference):
    operands = ", ".join(f"%{index}" for index in range(1 + len(inputs)))
    return Case(f"{mnemonic} {operands};", [output], inputs, lambda *bits: [reference(*bits)])
