"""The planted bugs and their mended versions.

In a script of bugs/, `# bug: RULE` marks the line that must be reported. The mended one is the same
with every line that holds `# mend: CODE` replaced by CODE.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from conformance.launch import run_reported

Place = tuple[str, str, int]  # rule, file, line


@dataclass(frozen=True)
class Bug:
    path: Path

    @property
    def expected(self) -> Place:
        lines = enumerate(self.path.read_text().splitlines(), 1)
        (place,) = [(line.split("# bug: ")[1], str(self.path), n) for n, line in lines if "# bug: " in line]
        return place

    @property
    def devices(self) -> int:
        return 2 if "cuda:1" in self.path.read_text() else 1

    def write_mended(self, folder: Path) -> Path:
        mended = folder / self.path.name
        mended.write_text(re.sub(r"(?m)^( *).*# mend: (.*)$", r"\1\2", self.path.read_text()))
        return mended


EACH = Path(__file__).with_name("each.py")
BUGS = [Bug(path) for path in sorted(Path(__file__).resolve().with_name("bugs").glob("*.py"))]


def check(script: Path, devices: int = 1) -> tuple[int, list[Place]]:
    """The exit status under --check, and where the findings are."""
    status, report = run_reported("--check", *(["--devices", devices] if devices > 1 else []), script)
    return status, [(finding["rule"], finding["file"], finding["line"]) for finding in report["findings"]]
