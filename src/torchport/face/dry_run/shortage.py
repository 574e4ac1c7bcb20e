"""When a dry run's card is full.

A program that handles the error gets it, as it may go on with a smaller batch. Any other would only die, so
it goes on past the card's size, and the answer can say how much is missing.
"""

import dis
import re
import sys
from types import FrameType

import torch

from torchport.dispatch.shim import Native
from torchport.face.holdings import Holdings
from torchport.report.channel import Json

_NAMES_THE_ERROR = re.compile(r"out.?of.?memory|(^|_)oom($|_)|reduce_batch_size", re.IGNORECASE)
_MOST_OVERDRAWN = 1 << 43


class Shortage:
    def __init__(self, native: Native, holdings: Holdings, context: int) -> None:
        self._native, self._holdings, self._context = native, holdings, context
        self._overdrawn: dict[int, Json] = {}  # by device, where that began
        self._raised: dict[int, Json] = {}  # and its last error

    def goes_on(self, device: int, wanted: int) -> bool:
        if device not in self._overdrawn:
            reserved = self._native.memory_stats(device)["reserved_bytes"]["all"]["current"]
            is_handled = _is_handled(sys._getframe(), self._holdings.site()["file"])
            is_raised = is_handled or wanted > _MOST_OVERDRAWN
            (self._raised if is_raised else self._overdrawn)[device] = self._holdings.site() | {
                "missing": max(1, reserved + wanted - self._allowed(device)),
                "was_raised": is_raised,
            }
        return device in self._overdrawn and wanted <= _MOST_OVERDRAWN and self._may_grow(device)

    def of_device(self, device: int) -> Json:
        """For the report."""
        shortage = self._overdrawn.get(device)
        if not shortage and isinstance(getattr(sys, "last_value", None), torch.OutOfMemoryError):
            shortage = self._raised.get(device)
        return {
            "context": self._context,
            "allowed": self._allowed(device),
            "expands": self._native.wants_expansion(),
            **({"out_of_memory": shortage} if shortage else {}),
        }

    def _allowed(self, device: int) -> int:
        total = self._native.free_and_total(device)[1]
        return int(min(total * self._native.memory_fraction(device), total - self._context))

    def _may_grow(self, device: int) -> bool:
        """A program that never frees would take all of the machine's addresses."""
        return bool(self._native.memory_stats(device)["reserved_bytes"]["all"]["current"] < _MOST_OVERDRAWN)


def _is_handled(frame: FrameType | None, users_file: str) -> bool:
    """Whether a caller is within a `try` or a `with`, in a function that speaks of this error."""
    while frame:
        code = frame.f_code
        words = [
            *code.co_names,
            *(each for each in code.co_consts if isinstance(each, str) and len(each) < 40),
        ]
        catches_more = code.co_filename == users_file and "RuntimeError" in code.co_names
        if catches_more or any(map(_NAMES_THE_ERROR.search, words)):
            handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
            if any(each.start <= frame.f_lasti < each.end for each in handlers):
                return True
        frame = frame.f_back
    return False
