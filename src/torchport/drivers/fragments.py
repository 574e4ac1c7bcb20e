"""Matrix instructions as data: which lane holds which element. See Note [Fragments] in fragments.inc."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from torchport.drivers.base import Kernel, Properties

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
    runs: tuple[int, int]  # so many items of each factor follow each other along the depth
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
        measures = ("lanes", "rows", "columns", "depth", "copies")
        lines = [f"#define TP_UNIT_{name.upper()} {getattr(self, name)}" for name in measures]
        lines.append("#define TP_LEFT_RUN {}\n#define TP_RIGHT_RUN {}".format(*self.runs))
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


class Units(NamedTuple):
    """What planners must know of a card's matrix units. A driver's `describe` adds their `properties`."""

    dtypes: str = ""  # the names of those that they multiply, and perhaps "TF32" and "Int4"
    lanes: int = 32
    copies: int = 1  # as in Fragments
    tile_bytes: int = 0  # the local memory that a group may have for tiles, if that is more than for others
    copies_ahead: bool = False  # tiles are filled in the background
    reads_tiles: bool = False  # they take both factors from local memory, for 64 rows at a time
    is_proven: bool = True  # if not, they are first compared with plain arithmetic

    @property
    def properties(self) -> Properties:
        return {f"matrix_{name}": value for name, value in self._asdict().items()}

    @classmethod
    def of(cls, device: Properties) -> "Units":
        given: dict[str, Any] = {
            name: device[key] for name in cls._fields if (key := f"matrix_{name}") in device
        }
        return cls(**given)


def defined(macro: str, source: str) -> str | None:
    found = re.search(rf"^#define {macro} (\w+)", source, re.MULTILINE)
    return found[1] if found else None


def matrix_dtype(kernel: Kernel) -> str | None:
    """What it multiplies on matrix units. "Plain" asks for the driver's ways with tiles alone."""
    return defined("TP_MATRIX_DTYPE", kernel.source)
