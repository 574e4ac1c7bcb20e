"""What a kernel wrote, told by comparing memory that the CPU can read before and after it runs."""

import ctypes
import operator
from collections.abc import Callable, Iterable, Iterator

Span = tuple[int, int]  # an address, and a count of bytes
LARGEST = 64 << 20  # larger tensors are not compared
_SAMPLES = 16


class Watch:
    """`finish` waits for all the device's work, so that no other kernel's writes are taken for this one's."""

    def __init__(self, spans: Iterable[Span], finish: Callable[[], object]) -> None:
        self._finish = finish
        finish()
        self._before = {span: ctypes.string_at(*span) for span in spans if 0 < span[1] <= LARGEST}

    def written(self) -> list[Span]:
        """Never all of them, unless a whole tensor has changed."""
        self._finish()
        return [
            (span[0] + offset, size)
            for span, before in self._before.items()
            for offset, size in _changes(before, ctypes.string_at(*span))
        ]


def _changes(before: bytes, after: bytes) -> Iterator[Span]:
    if before == after:
        return
    # A new number often shares a byte with the old one, so this goes by words.
    if len(before) % 4 == 0 and all(
        map(operator.ne, *(memoryview(each).cast("I") for each in (before, after)))
    ):
        yield 0, len(before)
        return
    step = -(-len(before) // _SAMPLES)
    for start in range(0, len(before), step):
        end = start + step
        if before[start:end] != after[start:end]:
            while end - start > 1:
                middle = (start + end) // 2
                start, end = (middle, end) if before[start:middle] == after[start:middle] else (start, middle)
            yield start, 1
