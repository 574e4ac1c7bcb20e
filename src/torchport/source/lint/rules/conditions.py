"""`arch-guard` and `version-guard`; see Note [Guards]."""

import re
from collections.abc import Iterator

from torchport.findings import Finding
from torchport.source.syntax.guards import Guard, guard_macros
from torchport.source.syntax.platforms import VERSION_MACROS
from torchport.source.syntax.preprocessor import ALTERNATIVE, OPENING
from torchport.source.syntax.project import Unit

_COMPARISON = re.compile("[<>=]")
_CAPABILITY_TEST = re.compile(
    r"(?i:prop\w*)(?:\(\))?\s*(?:\.|->)\s*major\s*(?:[<>]=?|[=!]=)\s*(?:[7-9]|1\d)\b"
)


def guards(unit: Unit) -> Iterator[Finding]:
    for guard in unit.guards:
        if guard.rewritten and unit.project.through_torchport:
            continue
        outcome = {0: "is always false", None: "reads it as 0"}.get(guard.value_in_hip, "is always true")
        for macro in guard.macros:
            is_arch = macro not in VERSION_MACROS
            asks_for_device = is_arch and not _COMPARISON.search(guard.condition)
            in_hip = "__HIP_DEVICE_COMPILE__" if asks_for_device else "__HIP_PLATFORM_AMD__"
            message = (
                f"HIP does not define {macro}, so `{guard.condition}` {outcome} there; "
                f"say what AMD should do by testing defined({in_hip}) too"
            )
            drops_code = guard.value_in_hip == 0 and not guard.has_alternative and not guard.agrees
            yield Finding(
                _rule(macro), "error" if is_arch and drops_code else "warning", unit.path, guard.line, message
            )


def passed_over(unit: Unit) -> set[int]:
    """The lines that HIP leaves for another arm of a test of the architecture, until it is translated."""
    document = unit.document
    values = {
        guard.line: guard.value_in_hip
        for guard in unit.guards
        if guard.rewritten and guard.has_alternative and _COMPARISON.search(guard.condition)
    }
    lines: set[int] = set()
    for branch in (branch for chain in document.chains for branch in chain) if values else ():
        if (value := values.get(document.line_of(branch.directive.rest))) is not None:
            start, end = (branch.end, branch.chain[-1].end) if value else branch.body
            lines.update(range(document.line_of(start) + 1, document.line_of(end)))
    return lines


def guard_notes(unit: Unit) -> Iterator[Finding]:
    """What translation decided, or could not, for each guard that matters."""
    for guard in unit.guards:
        if message := _note(guard):
            yield Finding(_rule(guard.macros[0]), "warning", unit.path, guard.line, message)


def _note(guard: Guard) -> str:
    if guard.obstacle:
        return (
            f"`{guard.condition}` is left as it is, since the branch that CUDA takes needs {guard.obstacle}; "
            "HIP takes the other one, so see that it does the work"
        )
    if guard.agrees or (guard.rewritten and not _COMPARISON.search(guard.condition)):
        return ""
    if guard.rewritten:
        return (
            f"`{guard.condition}` now reads in HIP as it does in CUDA 12.0 on sm_80; see that this suits AMD"
        )
    return f"`{guard.condition}` is unchanged, and HIP reads {guard.macros[0]} as 0; see that this suits AMD"


def macros_in_code(unit: Unit) -> Iterator[Finding]:
    document = unit.document
    for word in document.find_live(guard_macros(document.code, document.words)):
        directive = document.directive_at(word.start)
        if (directive and directive.keyword in OPENING + ALTERNATIVE) or unit.macros(word.text):
            continue
        if word.start not in document.amd_only and not document.is_member_access(word.start):
            in_hip = (
                "HIP_VERSION, which is on another scale"
                if word.text in VERSION_MACROS
                else "__gfx90a__ and its like"
            )
            message = f"HIP does not define {word.text}; under #ifdef __HIP_PLATFORM_AMD__ use {in_hip}"
            yield document.finding(_rule(word.text), "warning" if directive else "error", word.start, message)


def capability_tests(unit: Unit) -> Iterator[Finding]:
    document = unit.document
    if "major" not in document.words or document.amd_chains:
        return
    for match in _CAPABILITY_TEST.finditer(document.code):
        if match.start() not in document.skipped:
            message = (
                "on AMD `major` comes from the gfx number (9 for gfx90a and gfx942, 11 for gfx1100), so this "
                "test mistakes the GPU for an NVIDIA generation; on AMD test gcnArchName"
            )
            yield document.finding("arch-guard", "warning", match.start(), message)


def _rule(macro: str) -> str:
    return "version-guard" if macro in VERSION_MACROS else "arch-guard"
