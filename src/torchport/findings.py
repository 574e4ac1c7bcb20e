"""The one finding type, and its text, JSON and SARIF forms."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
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
    "bad-input": "A file that can't be read as source",
    "stream-race": "Two streams touch the same memory in no fixed order",
    "use-after-free": "Memory is used after it was given back",
    "wrong-device": "Work is given memory or a stream of another device",
    "launch-outside-capture": "Work that belongs in a graph runs on a stream that is not captured",
    "out-of-bounds": "A kernel reads or writes outside an allocation",
    "uninitialized": "A result depends on memory that nothing has written",
    "shared-race": "Threads of a block touch shared memory with no barrier between them",
    "divergent-barrier": "Only some threads of a block reach a barrier",
}


@dataclass(frozen=True)
class Finding:
    """Something that will go wrong at a line of the user's code, and how to mend it."""

    rule: str
    severity: Severity
    file: str
    line: int
    message: str

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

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
