"""Code that counts on what a warp is: lanes that move in step, and masks as wide as the warp."""

import re

from torchport.extensions.lowering.text import Preprocessed
from torchport.source.syntax.scopes import Function

MASK_CALLS = frozenset({"__ballot_sync", "__ballot", "__activemask", "__match_any_sync", "__match_all_sync"})

FIRST_PLACE = 1 << 24  # after those that are line numbers
_WIDE_TYPE = re.compile(r"\b(?:long|u?int64_t|size_t)\b")
_WIDE_CALL = re.compile(r"\b__(?:popc|ffs|clz|brev)ll\b")
_TYPE = r"(?:[\w\s:]|<[^;{}()=]*?>)*?"
_DECLARATION = re.compile(
    rf"\bvolatile\b(?P<type>{_TYPE})(?P<pointer>[*&][\s*]*(?:(?:const|__restrict(?:__)?)\b\s*)*)?"
    r"\b(?P<name>\w+)\s*(?P<next>[\[=;,)])"
)
_DEDUCED = re.compile(r"\bauto\b[\s*&]*(?:const\s+)?(?P<name>\w+)\s*=[^;{]*\bvolatile\b")
_C_CAST = re.compile(rf"\([\w\s:]*\bvolatile\b{_TYPE}\*\s*\)(?=\s*[\w(&])")
_NAMED_CAST = re.compile(rf"_cast\s*<[\w\s:]*\bvolatile\b{_TYPE}[*&]\s*>\s*\(")


def rewrite(source: Preprocessed) -> None:
    document = source.document
    for word in document.find(MASK_CALLS):
        function = source.scopes.function_at(word.start)
        if (
            function
            and word.start > function.body.start
            and "/torchport/" not in source.place(word.start).file[-30:]
        ):
            body = document.code[function.body.start : function.body.end]
            statement = re.split("[;{}]", document.code[max(word.start - 300, 0) : word.start])[-1]
            if _WIDE_TYPE.search(statement) or _WIDE_CALL.search(body):
                source.insert(word.end, "_wide")
    functions = (source.scopes.function_at(word.start) for word in document.find({"volatile"}))
    everywhere = _names_outside_functions(source)
    for function in source.scopes.functions if everywhere else dict.fromkeys(functions):
        if function and function.is_device:
            _keep_in_step(source, function, everywhere)


def _names_outside_functions(source: Preprocessed) -> set[str]:
    """Volatile variables at file scope, and volatile members."""
    matches = (
        _DECLARATION.match(source.document.code, word.start) for word in source.document.find({"volatile"})
    )
    outside = (match for match in matches if match and not source.scopes.function_at(match.start()))
    return {match["name"] for match in outside if match["next"] in "[;=" and match["type"].strip()}


def _keep_in_step(source: Preprocessed, function: Function, everywhere: set[str]) -> None:
    """Before each access through `volatile`, a lane lets the others of its warp catch up."""
    document = source.document
    code = document.code
    declared: dict[str, int] = {}
    for match in _DECLARATION.finditer(code, function.parameters, function.body.end):
        line = code[max(match.start() - 40, 0) : match.end()].rpartition(
            ";" if match["next"] != ";" else "\0"
        )[2]
        if match["pointer"] or match["next"] == "[" or "__shared__" in line:
            declared.setdefault(match["name"], match.start("name"))
    for match in _DEDUCED.finditer(code, *function.body):
        declared.setdefault(match["name"], match.start("name"))
    for match in re.compile(r"\w+").finditer(code, *function.body):
        name, start = match[0], match.start()
        is_use = start > declared[name] if name in declared else name in everywhere
        before = document.token_before(start).text if is_use else ""
        if is_use and _stands_alone(document.code, before, start) and not document.follows(match.end(), "("):
            source.insert(start, "__tp::in_step(")
            source.insert(match.end(), f", {FIRST_PLACE + start})")
    for match in _C_CAST.finditer(code, *function.body):
        source.insert(match.end(), f"(__tp::InStep<{FIRST_PLACE + match.start()}>)")
    for match in _NAMED_CAST.finditer(code, *function.body):
        source.insert(match.end(), f"__tp::converge({FIRST_PLACE + match.start()}), ")


def _stands_alone(code: str, before: str, start: int) -> bool:
    """Neither a member nor the name in another declaration."""
    if before in (".", "->", "::") or (before.isidentifier() and before not in ("return", "else", "do")):
        return False
    head = re.split(r"[;{}]", code[max(start - 200, 0) : start])[-1]
    return not (before in "*&" and re.fullmatch(r"\s*(?!return\b|else\b)[\w:][\w\s:<>*&]*", head))
