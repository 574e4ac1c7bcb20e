"""Writes docs/fallbacks.md from the route table. It refuses to add a name: the list only shrinks."""

import argparse
import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from torchport import drivers, files
from torchport.dispatch import releases, routes
from torchport.settings import Settings

PAGE = Path(__file__).absolute().parents[1] / "docs" / "fallbacks.md"
DRIVERS = [name for name in drivers.AVAILABLE if drivers.capabilities(Settings(name)).runs_kernels]
RELEASE = "{}.{}".format(*releases.installed())
INTRODUCTION = f"""# What falls back to the CPU

These are the ATen operators of PyTorch {RELEASE} that have no library routine, kernel or composite. On a GPU,
each call of one copies its tensors to the CPU and back. Other operators fall back only for the calls that
they decline, and `torchport explain OP` shows which. QR, SVD and `eigh` decline every call where there is
no library, as on `opencl`. On `host` nothing falls back, unless with `--discrete`.

`make fallbacks` writes this page from the route table. A test fails if a name would have to be added.
"""

Listing = set[tuple[str, str, str]]  # driver, layout and overload


def from_the_table() -> Listing:
    return {
        (driver, routes.describe_layout(layout) or "dense", op.removeprefix("aten::"))
        for driver in DRIVERS
        for (op, layout), row in routes.table(drivers.capabilities(Settings(driver)), "cuda", ()).items()
        if op.startswith("aten::") and row.always_takes_the_cpu
    }


def read(page: str) -> Listing:
    sections = re.findall(
        r"^## On (.*): \d+ overloads? of (.*) tensors\n\n```\n([^`]*)```", page, re.MULTILINE
    )
    return {
        (driver, layout, op)
        for names, layout, ops in sections
        for driver in re.findall(r"`(\w+)`", names)
        for op in ops.split()
    }


def write(listing: Listing) -> str:
    sections = defaultdict(list)
    for layout, op in sorted({(layout, op) for _, layout, op in listing}):
        sections[layout, ", ".join(f"`{name}`" for name in DRIVERS if (name, layout, op) in listing)].append(
            op
        )
    return INTRODUCTION + "".join(
        f"\n## On {names}: {len(ops)} overload{'s' * (len(ops) > 1)} of {layout} tensors\n\n"
        f"```\n{textwrap.fill(' '.join(ops), 120)}\n```\n"
        for (layout, names), ops in sections.items()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, default=PAGE)
    page = parser.parse_args().page
    listing = from_the_table()
    before = page.read_text() if page.exists() else write(listing)
    if f"of PyTorch {RELEASE} " not in before:
        sys.exit(
            f"{page.name} is of another release than {RELEASE}. To move it to this one, delete it first."
        )
    if added := sorted(listing - read(before)):
        sys.exit(
            "\n".join(f"{op} of {layout} tensors now falls back on {name}" for name, layout, op in added)
        )
    files.write_atomically(page, write(listing).encode())
    return 0


if __name__ == "__main__":
    sys.exit(main())
