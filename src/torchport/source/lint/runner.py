"""Running every static rule over a project."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from torchport.findings import Finding
from torchport.source.lint import embedded
from torchport.source.lint.rules import (
    conditions,
    extensions,
    hardware,
    pasting,
    python,
    vendor,
    warps,
    widths,
)
from torchport.source.lint.suppress import Suppressions
from torchport.source.reading import Encoding, SourceError
from torchport.source.syntax.project import Project, Unit
from torchport.source.tree import is_python

# torchport's own build for AMD has warps of 32 lanes, a constant warpSize and CUDA's 16-bit atomics.
_FOR_PLAIN_HIP = (
    warps.warp_size,
    warps.warp_mask,
    warps.masks_through_macros,
    widths.warp_size_as_constant,
    vendor.narrow_atomics,
)
_RULES = (
    widths.width_of_device_pass,
    warps.launch_bounds,
    vendor.inline_ptx,
    vendor.unsupported_api,
    vendor.vector_atomics,
    hardware.hardware_limit,
    conditions.guards,
    conditions.macros_in_code,
    conditions.capability_tests,
    extensions.default_stream,
    extensions.missing_guard,
)


class Linter:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.files_with_kernels: set[str] = set()

    def lint(self, files: Iterable[str]) -> Iterator[Finding]:
        """The findings of each file in order of line, at most one for a line, rule and message."""
        for path in files:
            try:
                findings = (
                    self._in_python(path)
                    if is_python(path)
                    else self._in_unit(path, self._project.unit(path))
                )
            except SourceError as error:
                findings = [error.seen_from(path).finding]
            yield from sorted(dict.fromkeys(findings), key=lambda finding: finding.line)

    def _in_unit(self, path: str, unit: Unit) -> list[Finding]:
        if "__global__" in unit.document.words:
            self.files_with_kernels.add(path)
        return lint_unit(unit)

    def _in_python(self, path: str) -> list[Finding]:
        if (module := python.read_module(path)) is None:
            return []
        findings = python.check_python(path, module, through_torchport=self._project.through_torchport)
        for text, lines in embedded.sources(module):
            found = self._in_string(path, text)
            findings += (
                replace(each, file=path, line=lines[min(each.line, len(lines)) - 1]) for each in found
            )
        return findings

    def _in_string(self, path: str, text: str) -> list[Finding]:
        name, suppressions = f"{path}.cu", Suppressions()
        try:
            findings = self._in_unit(path, Unit(self._project, name, text, Encoding()))
            silenced = suppressions.in_cuda(name, text)
        except SourceError as error:  # a part that is computed may make it whole
            problem = f"this CUDA is not checked, as {error.finding.message}"
            return [replace(error.finding, severity="warning", message=problem)]
        return [
            each for each in findings if each.rule not in silenced.get(each.line, ())
        ] + suppressions.mistakes


def lint_unit(unit: Unit) -> list[Finding]:
    findings = [finding for rule in _RULES for finding in rule(unit)]
    if not unit.project.through_torchport:
        unread = conditions.passed_over(unit)
        findings[:0] = (
            finding for rule in _FOR_PLAIN_HIP for finding in rule(unit) if finding.line not in unread
        )
    pasted: list[Finding] = []
    try:
        for found in pasting.examine(unit):
            if isinstance(found, Finding) and found.severity == "error":
                pasted.append(found)
    except SourceError as error:
        findings.append(
            Finding("unsupported-api", "error", unit.path, error.finding.line, error.finding.message)
        )
    return findings + pasted
