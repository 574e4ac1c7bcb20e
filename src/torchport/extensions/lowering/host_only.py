"""Device code that uses the host's functions or variables. It runs here, but nvcc refuses it."""

import linecache
import re
from collections import Counter
from collections.abc import Iterator

from torchport.extensions.lowering.text import Preprocessed
from torchport.source.syntax.scopes import Function

Use = tuple[str, int, str]  # a file, a line, and what is wrong there

_VARIABLE = re.compile(r"\s*(?:[\w:]+(?:<[^;=]*>)?[\s*]+)+(\w+)\s*(?:\[[^\]]*\]\s*)*(?:=[^;]*)?")
_NOT_A_HOST_VARIABLE = re.compile(
    r"\b(?:const\w*|typedef|using|template|namespace|struct|class|union|enum|__device__|__shared__)\b"
)
_UNEVALUATED = re.compile(r"\b(?:sizeof|decltype|alignof)\s*\(?\s*$")
_REMEDIES = {"function": "Mark it __device__, or __host__ __device__", "variable": "Pass it as an argument"}


def uses(source: Preprocessed) -> list[Use]:
    """Only the certain ones: a name that could mean anything else is passed over."""
    kinds = dict.fromkeys(_variables(source), "variable") | dict.fromkeys(_functions(source), "function")
    found = []
    for word in source.document.find(kinds.keys()):
        caller, kind = source.scopes.function_at(word.start), kinds[word.text]
        if not (caller and caller.is_device and word.start > caller.body.start):
            continue
        is_call = source.document.follows(word.end, "(")
        if is_call != (kind == "function") or (caller.owner and not is_call):
            continue
        is_certain = _is_device_only(source, caller) and _is_plain_use(source, caller, word.text, word.start)
        if is_certain and not (is_call and source.is_in_other_files(word.text)):
            message = (
                f"device code uses the host's {kind} `{word.text}`, which nvcc refuses. {_REMEDIES[kind]}."
            )
            found.append((*source.place(word.start), message))
    return found


def _functions(source: Preprocessed) -> set[str]:
    scopes, code = source.scopes, source.document.code
    declared = [*scopes.functions, *scopes.prototypes]
    elsewhere = {
        each.name
        for each in declared
        if each.is_device
        or re.search(r"\bconste(?:xpr|val)\b|=", code[each.start : each.parameters])
        or each.owner
        or any(holder.kind == "class" for holder in scopes.holders_at(each.parameters))
    }
    return {each.name for each in declared if each.name.isidentifier()} - elsewhere


def _variables(source: Preprocessed) -> Iterator[str]:
    scopes, code = source.scopes, source.document.statements
    ends = [0, *(each.body.end for each in scopes.functions)]
    starts = [*(each.start for each in scopes.functions), len(code)]
    between = [
        each
        for span in zip(ends, starts, strict=True)
        for each in re.compile("[^;{}]+").finditer(code, *span)
    ]
    outside = [
        each
        for each in between
        if all(holder.kind == "namespace" for holder in scopes.holders_at(each.end() - 1))
    ]
    counts = Counter(word for each in outside for word in re.findall(r"\w+", each[0]))
    for statement in outside:
        if not code.startswith(";", statement.end()) or _NOT_A_HOST_VARIABLE.search(statement[0]):
            continue
        if (variable := _VARIABLE.fullmatch(statement[0])) and counts[variable[1]] == 1:
            yield variable[1]


def _is_device_only(source: Preprocessed, function: Function) -> bool:
    """__host__ has left no trace by now, so the head is read as it was written."""
    if function.is_kernel:
        return True
    (file, first), (_, last) = map(source.place, (source.document.after(function.start), function.parameters))
    head = "".join(linecache.getlines(file)[first - 1 : last]).partition(f"{function.name}(")[0]
    return "__device__" in head and not re.search(r"__host__|\b[A-Z_]*HOST", head)


def _is_plain_use(source: Preprocessed, function: Function, name: str, start: int) -> bool:
    """Not a member's name, nor one that the function may declare for itself."""
    document = source.document
    if document.token_before(start).text in (".", "->", "::"):
        return False
    if _UNEVALUATED.search(document.code, max(start - 20, 0), start):
        return False
    for each in re.compile(rf"\b{name}\b").finditer(document.code, function.start, function.body.end):
        before = document.token_before(each.start()).text
        after_type = (before.isidentifier() and before not in ("return", "else")) or before in "*&>,["
        if after_type and (
            each.start() != start or document.follows(each.end(), "=", ",", ";", "]", "[", "{", ":")
        ):
            return False
        if before.isidentifier() and before not in ("return", "else"):
            return False
    return True
