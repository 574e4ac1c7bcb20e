"""The one finding type, and its text, JSON and SARIF forms."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from torchport import __version__

Severity = Literal["error", "warning"]

RULES = {
    "warp-size": "Lane arithmetic that takes a warp to be 32 threads",
    "warp-mask": "A lane mask or vote held in 32 bits",
    "inline-ptx": "Inline PTX, which only NVIDIA's compiler can assemble",
    "arch-guard": "A test of the NVIDIA architecture that misfires on other GPUs",
    "version-guard": "A test of the CUDA version that misfires without CUDA",
    "unsupported-api": "A name, header or compiler flag that has no HIP equivalent",
    "default-stream": "Work in a PyTorch extension that ignores the current stream",
    "missing-guard": "A launch in a PyTorch extension that ignores the tensor's device",
    "launch-bounds": "A second argument of __launch_bounds__, which means something else in HIP",
    "nvidia-only": "A Python package, tool or instruction that exists only for NVIDIA's GPUs",
    "hardware-limit": "More memory than AMD's GPUs have, or a format that they read otherwise",
    "bad-input": "A file that can't be read as source",
    "stream-race": "Two streams touch the same memory in no fixed order",
    "use-after-free": "Memory is used after it was given back",
    "wrong-device": "Work is given memory or a stream of another device",
    "launch-outside-capture": "Work that belongs in a graph runs on a stream that is not captured",
    "out-of-bounds": "A kernel reads or writes outside an allocation",
    "uninitialized": "A result depends on memory that nothing has written",
    "shared-race": "Threads of a block touch shared memory with no barrier between them",
    "global-race": "Threads of one kernel touch the same global memory in no fixed order",
    "misaligned": "A kernel uses a value at an address that is not a multiple of its alignment",
    "shuffle-mask": "A warp function's mask disagrees with the lanes that make the call",
    "divergent-barrier": "Only some threads of a block reach a barrier",
    "host-only": "Device code uses a function or variable of the host, which nvcc refuses",
}


_PACKAGE_FOLDERS = "/site-packages/", "/dist-packages/"


def path_in_library(file: str) -> str:
    """From the folder of installed packages down. Empty for a file that is not in one."""
    ends = (file.rfind(folder) + len(folder) for folder in _PACKAGE_FOLDERS if folder in file)
    return file[max(ends, default=len(file)) :]


@dataclass(frozen=True)
class Frame:
    """The innermost line of an access, outside PyTorch."""

    file: str
    line: int
    operator: str = ""

    @property
    def package(self) -> str:
        """Empty for the user's own code."""
        return path_in_library(self.file).partition("/")[0].removesuffix(".py")

    def as_json(self) -> dict[str, Any]:
        return {"file": self.file, "line": self.line, "operator": self.operator, "package": self.package}

    @classmethod
    def from_json(cls, fields: dict[str, Any] | None) -> "Frame | None":
        return cls(fields["file"], fields["line"], fields["operator"]) if fields else None


@dataclass(frozen=True)
class Finding:
    """Something that will go wrong at a line of the user's code, and how to mend it."""

    rule: str
    severity: Severity
    file: str
    line: int
    message: str
    library: Frame | None = None  # where that line's call makes the access, if it is in a library
    origin: Frame | None = None  # where the fault starts, if that is another place than the line

    @property
    def place(self) -> tuple[object, ...]:
        """Findings with the same are one: those of several ranks, or of one origin in a library."""
        if self.origin and self.origin.package:
            return self.rule, self.severity, self.origin
        inside = self.library and (self.library.file, self.library.line)
        return self.rule, self.severity, self.file, self.line, inside

    def as_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("rule", "severity", "file", "line", "message")}
        frames = {"library": self.library, "origin": self.origin}
        return fields | {name: frame.as_json() for name, frame in frames.items() if frame and frame.package}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Finding":
        library, origin = (Frame.from_json(fields.get(name)) for name in ("library", "origin"))
        return cls(
            fields["rule"],
            fields["severity"],
            fields["file"],
            fields["line"],
            fields["message"],
            library,
            origin,
        )

    def as_text(self) -> str:
        return f"{self.file}:{self.line}: {self.severity}: {self.message} [{self.rule}]"


def as_sarif(findings: Iterable[Finding]) -> dict[str, Any]:
    """A SARIF 2.1.0 log of one run."""
    rules = [{"id": rule, "shortDescription": {"text": text}} for rule, text in RULES.items()]
    driver = {"name": "torchport", "version": __version__, "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": [_sarif_result(each) for each in findings]}],
    }


def _sarif_result(finding: Finding) -> dict[str, Any]:
    path = Path(finding.file)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path))
    place = {"artifactLocation": {"uri": uri}, "region": {"startLine": max(finding.line, 1)}}
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": {"text": finding.message},
        "locations": [{"physicalLocation": place}],
    }
