"""`warp-size`, where a port to AMD has made a constant of what is none there."""

import re
from collections.abc import Iterator

from torchport.findings import Finding
from torchport.source.syntax.document import Word, words_of
from torchport.source.syntax.launches import launches
from torchport.source.syntax.project import Unit
from torchport.source.syntax.uses import is_own

_DEVICE_PASS_MACRO = re.compile(r"\b__(?:GFX\d+|gfx[\da-f]+)__\b")
_WIDTH = re.compile(
    r"(?:#\s*define\s+(\w+)\s+\(?|\bconst(?:expr)?\s[\w\s:]{0,60}?\b(\w+)\s*=)\s*(32|64)[uU]?\)?\s*(?:;|$)",
    re.MULTILINE,
)
_CONSTANT = re.compile(r"\bconst(?:expr)?\s[\w\s:]{0,60}?\b(\w+)\s*=([^;{}]{1,200});")
# What stands before a name in its statement, where that must be a constant expression.
_NEEDS_CONSTANT = re.compile(
    r"^\s*+(?!(?:return|else|do|delete|if|while|case|default)\b)"
    r"(?:[\w:]+(?:\(\w*\))?[\s*]+)+\w+\s*(?:\[[^\]]*\]\s*)*\[[^\]]*$"
    r"|\b(?:constexpr\b[^=(]*=|static_assert\s*\(|__launch_bounds__\s*\([^)]*$|if\s+constexpr\s*\([^)]*$)"
)
_OPENS_TEMPLATE = re.compile(r"\w<(?:[\w\s:]+,)*\s*$")
_CLOSES_TEMPLATE = re.compile(r"\s*(?:,[\w\s:,]*)?>\s*(?:[(<;]|::|\w+\s*[;=(\[])")
_MARK = re.compile(r"\b(?:constexpr|[A-Z][A-Z\d_]{3,})\b")  # that may make a function the device's
_MAX_ROUNDS = 6
_REACH = 300


def warp_size_as_constant(unit: Unit) -> Iterator[Finding]:
    document = unit.document
    if not any("warpSize" in each.document.words for each in unit.visible) or is_own(unit, "warpSize"):
        return
    for word in _uses(unit, _with_dependants(unit, {"warpSize"}, through_constants=False)):
        head = re.split(r"[;{}]", document.statements[max(word.start - _REACH, 0) : word.start])[-1]
        in_template = _OPENS_TEMPLATE.search(head) and _CLOSES_TEMPLATE.match(
            document.code, word.end, word.end + _REACH
        )
        if _is_on_host(unit, word) or in_template or _NEEDS_CONSTANT.search(head):
            subject = "warpSize" if word.text == "warpSize" else f"{word.text} is made of warpSize, which"
            message = (
                f"{subject} is no constant from ROCm 7 on, and host code can't read it; size arrays for the "
                "worse of 32 and 64, and on the host ask the device's properties"
            )
            yield document.finding("warp-size", "error", word.start, message)


def width_of_device_pass(unit: Unit) -> Iterator[Finding]:
    names = set().union(*(each.remembered(_widths_by_architecture) for each in unit.visible))
    for word in _uses(unit, _with_dependants(unit, names, through_constants=True)) if names else ():
        if _is_on_host(unit, word):
            message = (
                f"{word.text} depends on a macro such as __GFX9__, which only the device pass defines, so "
                "the host and the kernel can disagree on the width of a warp; on the host ask the device"
            )
            yield unit.document.finding("warp-size", "error", word.start, message)


def _widths_by_architecture(unit: Unit) -> set[str]:
    """The names that are 32 or 64, by a test of AMD's architecture."""
    document = unit.document
    names = set()
    for chain in document.chains:
        arms = [branch for branch in chain if branch.body.start not in document.skipped]
        if any(_DEVICE_PASS_MACRO.search(branch.condition) for branch in arms):
            found = {
                (match[1] or match[2], match[3])
                for arm in arms
                for match in _WIDTH.finditer(document.code, *arm.body)
            }
            names |= {name for name, width in found if width == "64" and (name, "32") in found}
    return names


def _with_dependants(unit: Unit, names: set[str], *, through_constants: bool) -> set[str]:
    """And the macros, and perhaps the constants outside functions, that are always made of them."""
    made_of: dict[str, list[set[str]]] = {}
    for owner in unit.visible:
        document = owner.document
        for name, macros in document.macros.items():
            bodies = (
                _plain_words(document.code[slice(*macro.body)]) - set(macro.parameters or ())
                for macro in macros
            )
            made_of.setdefault(name, []).extend(bodies)
        for match in _CONSTANT.finditer(document.statements) if through_constants else ():
            if match.start() not in document.skipped and not owner.scopes.function_at(match.start()):
                made_of.setdefault(match[1], []).append(_plain_words(match[2]))
    for _ in range(_MAX_ROUNDS):
        names = names | {name for name, bodies in made_of.items() if all(body & names for body in bodies)}
    return names


def _plain_words(expression: str) -> set[str]:
    """Without members, and nothing for what is more than an expression."""
    return (
        set()
        if re.search("[;{]", expression)
        else set(words_of(re.sub(r"(?:\.|->|::)\s*\w+", " ", expression)))
    )


def _uses(unit: Unit, names: set[str]) -> Iterator[Word]:
    document = unit.document
    for word in document.find_live(names):
        if not document.directive_at(word.start) and not document.is_member_access(word.start):
            yield word


def _is_on_host(unit: Unit, word: Word) -> bool:
    function = unit.scopes.function_at(word.start)
    if not function or word.start < function.body.start or unit.scopes.on_device(word.start):
        return False
    head = unit.document.statements[function.start : function.parameters]
    return function.start in unit.remembered(_launchers) or not _MARK.search(head)


def _launchers(unit: Unit) -> set[int]:
    functions = (unit.scopes.function_at(launch.opening.start) for launch in launches(unit))
    return {function.start for function in functions if function}
