"""Matrix instructions as data: which lane holds which element. See Note [Fragments] in fragments.inc."""

import re
from dataclasses import dataclass

from torchport.drivers.base import Kernel

Layout = tuple[str, str]  # two coordinates, in C, of the `item`th element that `lane` holds


@dataclass(frozen=True)
class Fragments:
    """One instruction, with which `lanes` threads compute sums += left @ right.T."""

    lanes: int
    rows: int
    columns: int
    depth: int
    left: Layout  # row and depth
    right: Layout  # column and depth
    sums: Layout  # row and column
    run: int  # so many items of a factor follow each other along the depth
    code: str  # it adds to `sums`, given the factors' items in the words `left` and `right`
    sum_type: str = "float"
    copies: int = 1  # how many lanes hold each element of a factor

    @property
    def items(self) -> tuple[int, int, int]:
        """How many a lane holds of the left factor, the right one and the sums."""
        left, right = (edge * self.depth * self.copies // self.lanes for edge in (self.rows, self.columns))
        return left, right, self.rows * self.columns // self.lanes

    @property
    def layouts(self) -> str:
        """As macros of the dialect."""
        measures = ("lanes", "rows", "columns", "depth", "run")
        lines = [f"#define TP_UNIT_{name.upper()} {getattr(self, name)}" for name in measures]
        parts = ("LEFT", "RIGHT", "SUMS"), (self.left, self.right, self.sums), self.items
        for name, layout, items in zip(*parts, strict=True):
            lines.append(f"#define TP_{name}_ITEMS {items}")
            for axis, place in zip(("ROW", "COLUMN" if name == "SUMS" else "DEPTH"), layout, strict=True):
                guarded = re.sub(r"lane|item", r"(\g<0>)", place)
                lines.append(f"#define TP_{name}_{axis}(lane, item) ({guarded})")
        return "\n".join([*lines, ""])

    @property
    def source(self) -> str:
        parameters = f"{self.sum_type}* sums, const unsigned* left, const unsigned* right"
        return f"{self.layouts}TP_FUNCTION void multiply_fragments({parameters}) {{\n{self.code}\n}}\n"


def matrix_dtype(kernel: Kernel) -> str | None:
    """What it would multiply on matrix units, if it can use them."""
    found = re.search(r"^#define TP_MATRIX_DTYPE (\w+)", kernel.source, re.MULTILINE)
    return found[1] if found else None
