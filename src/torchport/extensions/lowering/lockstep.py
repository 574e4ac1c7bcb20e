"""Races on shared memory inside a warp, which a GPU wins because its lanes move in step.

Here each lane runs alone from barrier to barrier. So where one access to a shared array may meet another
lane's with no barrier between, the lanes of a warp first catch up with each other. Under --check they do not,
and the race is reported.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from torchport.extensions.lowering.text import Preprocessed
from torchport.extensions.lowering.warps import FIRST_PLACE
from torchport.source.syntax.document import Document
from torchport.source.syntax.lexer import Span
from torchport.source.syntax.scopes import Function

_BARRIER = r"\b\w*(?:sync|barrier|SYNC)\w*\s*\("
_ASSIGNMENT = re.compile(r"\s*(?:\.\s*\w+\s*)?(?:(?:[-+*/%|&^]|<<|>>)?=(?!=)|\+\+|--)")
_LOOP = re.compile(r"\b(?:for|while)\s*\(|\bdo\s*\{")
_MOST_EVENTS = 2000  # in a function. Past that it is generated code, which has its barriers


class _Event(NamedTuple):
    """An access, or with no name a barrier. A store takes effect at the end of its statement."""

    when: int
    name: str = ""
    start: int = 0
    subscript: str = ""
    writes: bool = False


def rewrite(source: Preprocessed) -> None:
    document = source.document
    functions = (source.scopes.function_at(word.start) for word in document.find({"__shared__"}))
    for function in filter(None, dict.fromkeys(functions)):
        events = sorted(_events(document, function))
        for event in set(_hazards(document, function, events)) if len(events) <= _MOST_EVENTS else ():
            source.insert(event.start, "__tp::as_in_step(")
            source.insert(event.start + len(event.name), f", {FIRST_PLACE + event.when})")


def _arrays(document: Document, body: Span) -> dict[str, int]:
    """With where each is declared. A pointer into one counts as another, and a volatile one not at all."""
    arrays: dict[str, int] = {}
    for statement in re.compile(r"[^;{}]+").finditer(document.statements, *body):
        text = statement[0]
        if "volatile" in text:
            continue
        if "__shared__" in text:
            arrays |= dict.fromkeys(
                re.findall(r"(\w+)\s*\[", re.sub(r"(?<=\[)[^\]]*", "", text)), statement.end()
            )
        elif (pointer := re.search(r"\w\s*\*\s*(?:\w+\s+)?(\w+)\s*=(.*)", text, re.DOTALL)) and (
            not arrays.keys().isdisjoint(re.findall(r"\w+", re.sub(r"\[.*\]", "", pointer[2])))
        ):
            arrays[pointer[1]] = statement.end()
    return arrays


def _events(document: Document, function: Function) -> Iterator[_Event]:
    code, arrays = document.statements, _arrays(document, function.body)
    for match in re.compile(rf"{_BARRIER}|\b(\w+)\s*\[").finditer(code, *function.body):
        name, start, end = match[1], match.start(), match.end() - 1
        if not name:
            yield _Event(start)
            continue
        if start < arrays.get(name, len(code)):
            continue
        before = document.token_before(start).text
        if before in (".", "->", "::", "&") or (
            before.isidentifier() and before not in ("else", "return", "do")
        ):
            continue
        while code[end] == "[" and end in document.brackets.partner:
            end = document.after(document.brackets.partner[end] + 1)
        index, writes = "".join(code[match.end() : end].split()), bool(_ASSIGNMENT.match(code, end))
        yield _Event(max(code.find(";", end), end) if writes else start, name, start, index, writes)


def _loops(document: Document, body: Span) -> Iterator[Span]:
    code, partner = document.statements, document.brackets.partner
    for loop in _LOOP.finditer(code, *body):
        position = loop.end() - 1
        while (next_sign := re.compile(r"[({;]").search(code, position)) and next_sign[0] == "(":
            position = partner.get(next_sign.start(), next_sign.start()) + 1
        if next_sign:
            yield Span(loop.start(), partner.get(next_sign.start(), next_sign.start()) + 1)


def _hazards(document: Document, function: Function, events: list[_Event]) -> Iterator[_Event]:
    """The later of each two accesses that may meet. A loop's first accesses come after its last ones."""
    entering: dict[int, list[_Event]] = {}
    for loop in _loops(document, function.body):
        inside = [each for each in events if loop.start <= each.when < loop.end]
        tail = max((at + 1 for at, each in enumerate(inside) if not each.name), default=0)
        if inside:
            entering.setdefault(inside[0].when, []).extend(inside[tail:])
    earlier: set[_Event] = set()
    for event in events:
        earlier.update(entering.get(event.when, ()))
        if not event.name:
            earlier.clear()
        elif any(_may_meet(other, event) for other in earlier):
            yield event
            # g++ works out a right side first only if that has a call in it.
            yield from (each for each in earlier if event.start < each.start < event.when and not each.writes)
        earlier.add(event)


def _may_meet(earlier: _Event, later: _Event) -> bool:
    if (
        earlier.name != later.name
        or earlier.subscript == later.subscript
        or not (earlier.writes or later.writes)
    ):
        return False
    if later.start < earlier.start < later.when:  # it is read for this very store
        return bool(re.search(r"[-^%]", earlier.subscript))  # from a lower lane, which has had its turn
    return True
