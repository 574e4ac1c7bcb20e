"""Kernels' heads and ends, and the few names that a header cannot define."""

import re

from torchport.extensions.lowering.text import Preprocessed
from torchport.source.syntax.document import Word
from torchport.source.syntax.lexer import Span

_RENAMED = {"__assert_fail": "__tp::__tp_assert_fail", "fmaxf": "__tp::fmaxf", "fminf": "__tp::fminf"}
_INSTANTIATION = re.compile(r"\btemplate\s+(?:void\s+)?(?:__attribute__\s*\([^;]*\)\s*)?$")
_PRAGMA_FROM_MACRO = re.compile(r"#(?<!\n#) *pragma +(?:no)?unroll\b *(?:\d+|\([^()\n]*\))?")
_BOUNDS = re.compile(r"__tp_bounds__\s*\(")


def rewrite(source: Preprocessed) -> None:
    document = source.document
    for mark, body, bounds in _kernels(source):
        _rewrite_kernel(source, mark, body, bounds)
    for word in document.find(_RENAMED.keys()):
        is_plain = document.token_before(word.start).text not in ("::", ".", "->")
        if is_plain and source.scopes.on_device(word.start) and document.follows(word.end, "("):
            source.replace(word, _RENAMED[word.text])
    for word in document.find({"__noinline__"}):  # not a macro, as the C++ library has it in attributes
        if document.token_before(word.start).text not in ("(", ",", "::"):
            source.replace(word, "")


def rewrite_for_clang(source: Preprocessed) -> None:
    # Anywhere else the attribute would be part of the kernel's type, which no plain pointer could then hold.
    for mark in source.document.find({"__global__"}):
        before = source.document.statements[max(mark.start - 100, 0) : mark.start]
        if not _INSTANTIATION.search(before) and (end := _end_of_head(source, mark.end)):
            source.replace(mark, "")
            source.insert(end.start(), " __attribute__((global))")
    for _, body, bounds in _kernels(source):
        if bounds:
            source.insert(body + 1, f"__tp::enforce_bounds({bounds});")


def drop_expanded_pragmas(source: Preprocessed) -> None:
    """A macro may expand to one, as nvcc reads its own output again. Unrolling changes no result."""
    for match in _PRAGMA_FROM_MACRO.finditer(source.text):
        if source.document.directive_at(match.end() - 1) or source.document.code[match.start()] == "#":
            source.replace(Span(*match.span()), "")


def _kernels(source: Preprocessed) -> list[tuple[Word, int, str | None]]:
    """Each with its body and its __launch_bounds__, which are taken out of the text."""
    document = source.document
    bounds: dict[int | None, str] = {}
    for match in _BOUNDS.finditer(source.text):
        closing = document.brackets.partner.get(match.end() - 1)
        if closing is not None:
            bounds[_body_after(source, closing + 1)] = source.one_line(Span(match.end(), closing))
            source.replace(Span(match.start(), closing + 1), "")
    bodies = ((mark, _body_after(source, mark.end)) for mark in document.find({"__global__"}))
    return [(mark, body, bounds.get(body)) for mark, body in bodies if body is not None]


def _end_of_head(source: Preprocessed, position: int) -> re.Match[str] | None:
    document = source.document
    while (match := re.compile(r"[;({]").search(document.statements, position)) and match[0] == "(":
        position = document.brackets.partner.get(match.start(), match.start()) + 1
    return match


def _body_after(source: Preprocessed, position: int) -> int | None:
    """None for a prototype."""
    end = _end_of_head(source, position)
    return end.start() if end and end[0] == "{" and end.start() in source.document.brackets.partner else None


def _rewrite_kernel(source: Preprocessed, mark: Word, body: int, bounds: str | None) -> None:
    source.replace(mark, "__attribute__((flatten))")
    check = f"__tp::enforce_bounds({bounds});" if bounds else ""
    source.replace(Span(body, body + 1), f'{{ if (__tp::kChecked) asm("# torchport kernel"); {check}')
    source.insert(source.document.brackets.partner[body], "if (__tp::kChecked) __tp::note_end_of_kernel();")
