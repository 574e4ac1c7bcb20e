"""Which lane and register hold each element of a matrix instruction's operands.

The layouts are those of AMD's matrix instruction calculator.
"""

import itertools
import re
from dataclasses import dataclass

HIGH_HALVES = "+high"  # follows the name of RDNA 3's variant that keeps 16-bit sums in the upper halves
_NAME = re.compile(
    r"V_(?:MFMA|WMMA)_([A-Z]+\d+)_(\d+)X(\d+)X(\d+)(?:_(\d+)B)?_([A-Z]+\d+)(?:_([A-Z]+8))?(\+high)?"
)
ELEMENT_BITS = {
    "F64": 64,
    "F32": 32,
    "XF32": 32,
    "I32": 32,
    "F16": 16,
    "BF16": 16,
    "FP8": 8,
    "BF8": 8,
    "I8": 8,
    "I4": 4,
}

Place = tuple[int, int]  # a lane, and a number among the items that it holds


@dataclass(frozen=True)
class Product:
    family: str
    lanes: int
    blocks: int
    m: int
    n: int
    k: int
    a: str
    b: str
    d: str
    is_high: bool

    @classmethod
    def named(cls, name: str, family: str, lanes: int) -> "Product | None":
        if not (found := _NAME.fullmatch(name.replace("_IU", "_I"))):
            return None
        d, m, n, k, blocks, a, b, high = found.groups()
        # In RDNA 3, each 16 lanes hold all of A and B, and compute their own rows from their own copy.
        copies = lanes // 16 if family == "rdna3" else 1
        return cls(
            family, lanes, int(blocks or copies), int(m) // copies, int(n), int(k), a, b or a, d, bool(high)
        )

    @property
    def result_words(self) -> int:
        bits = 32 if self.family == "rdna3" else ELEMENT_BITS[self.d]
        return self.blocks * self.m * self.n * bits // (32 * self.lanes)

    def places(self) -> tuple[list[Place], list[Place], list[Place]]:
        """Of A, B and D, each by block, row and column."""
        blocks, rows, columns, inner = (range(each) for each in (self.blocks, self.m, self.n, self.k))
        return (
            [self._of_a(block, row, k) for block, row, k in itertools.product(blocks, rows, inner)],
            [self._of_b(block, column, k) for block, k, column in itertools.product(blocks, inner, columns)],
            [self._of_d(*index) for index in itertools.product(blocks, rows, columns)],
        )

    def _of_a(self, block: int, row: int, k: int) -> Place:
        return self._of_b(block, row * self.blocks + block if self.family == "rdna3" else row, k)

    def _of_b(self, block: int, column: int, k: int) -> Place:
        """The order of k among lanes and items is the same in A and B, so it changes no product."""
        holders = self.n * self.blocks
        items = max(self.k * holders // self.lanes, 32 // ELEMENT_BITS[self.a] if self.a == "I4" else 1)
        return k // items * holders + block * self.n + column, k % items

    def _of_d(self, block: int, row: int, column: int) -> Place:
        if self.family == "rdna3":
            return 16 * block + column, 2 * row + self.is_high if ELEMENT_BITS[self.d] == 16 else row
        if self.family == "rdna4":
            items = 256 // self.lanes
            return 16 * (row // 8) + 32 * (row % 8 // items) + column, row % items
        height, groups = 1 if self.d == "F64" else 4, 64 // self.n
        side_by_side = -(-64 * height // (self.m * self.n))
        lane = (block % side_by_side + row // height % groups * side_by_side) * self.n + column
        return lane, block * (self.m * self.n // 64) + row // (height * groups) * height + row % height
