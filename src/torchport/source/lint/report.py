"""Findings as text for a terminal: each with its source line and its fix, and a verdict per target."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from torchport.findings import RULES, Finding
from torchport.source.reading import SourceError, read_python, read_text, split_lines
from torchport.source.tree import is_python

_MAX_SHOWN = 200
# Control characters, changes of writing direction, and bytes that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class _Target(NamedTuple):
    name: str
    rules: frozenset[str]
    builds_kernels: bool = True  # without torchport


_TARGETS = (
    _Target("gfx90a, gfx942 (AMD, 64 lanes)", frozenset(RULES)),
    _Target("gfx1100 (AMD, 32 lanes)", frozenset(RULES) - {"warp-size"}),
    _Target(
        "pvc, dg2 (Intel)",
        frozenset({"nvidia-only", "inline-ptx", "arch-guard", "version-guard", "bad-input"}),
        False,
    ),
    _Target("sm_90 (NVIDIA)", frozenset({"default-stream", "missing-guard", "bad-input"})),
)


def printable(text: str) -> str:
    """Text from users' files and file names must not steer the terminal."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def as_text(findings: list[Finding], file_count: int, files_with_kernels: int) -> Iterator[str]:
    file: str | None = None
    lines: list[str] = []
    for finding in findings:
        if finding.file != file:
            file, lines = finding.file, _lines_of(finding.file)
        problem, _, fix = (
            finding.message.rpartition("; ") if "; " in finding.message else (finding.message, "", "")
        )
        yield printable(f"{finding.file}:{finding.line}: {finding.severity}: {problem} [{finding.rule}]")
        if finding.line <= len(lines):
            yield printable(f"{finding.line:>6} | {lines[finding.line - 1].strip()[:_MAX_SHOWN]}")
        if fix:
            yield printable(f"   fix: {fix}")
        yield ""
    yield f"Checked {counted(file_count, 'file')}: {_tally(findings) or 'no findings'}."
    width = max(len(target.name) for target in _TARGETS)
    for target in _TARGETS:
        verdict = _verdict([each for each in findings if each.rule in target.rules])
        if files_with_kernels and not target.builds_kernels:
            verdict = f"will break: CUDA kernels in {counted(files_with_kernels, 'file')}"
        yield f"  {target.name:{width}}  {verdict}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _lines_of(file: str) -> list[str]:
    try:
        return split_lines(read_python(file) if is_python(file) else read_text(file))
    except SourceError:
        return []


def _tally(findings: list[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    return ", ".join(
        counted(counts[severity], severity) for severity in ("error", "warning") if counts[severity]
    )


def _verdict(findings: list[Finding]) -> str:
    if not findings:
        return "nothing found"
    errors = {finding.rule for finding in findings if finding.severity == "error"}
    outcome = "will break" if errors - {"bad-input"} else "not all checked" if errors else "needs a look"
    rules = Counter(finding.rule for finding in findings)
    return f"{outcome}: {', '.join(f'{count} {rule}' for rule, count in rules.most_common())}"
