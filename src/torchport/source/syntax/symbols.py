"""The types and constant values of plain variables and macros, where the text alone shows them."""

import re
from typing import NamedTuple

from torchport.source.syntax.document import Document
from torchport.source.syntax.expressions import Node, evaluate, parse
from torchport.source.syntax.lexer import Span
from torchport.source.syntax.project import Unit
from torchport.source.syntax.types import bytes_of, unaliased

_INTEGER_WORDS = r"(?:unsigned|signed|long|short|int|char)\b"
SCALAR_TYPE = (
    rf"(?:{_INTEGER_WORDS}(?:\s+{_INTEGER_WORDS}){{0,3}}"
    r"|(?:std::)?(?:u?int(?:8|16|32|64)_t|size_t|ptrdiff_t)\b|(?:float|double|bool|uint)\b)"
)
_DECLARATION = re.compile(rf"\b({SCALAR_TYPE}|auto)\s++(?:const\s+|constexpr\s+)?+(\w++)\s*+(?=([=;,){{]))")
_CONSTANT = re.compile(r"\b(?:const|constexpr)\b[\w\s:]*$")
_ENUMERATION = re.compile(r"\benum\b[\w\s:]{0,200}\{")
_ENUMERATOR = re.compile(r"(\w+)\s*=")
_LIMITS = {"UINT_MAX": 0xFFFFFFFF, "UINT32_MAX": 0xFFFFFFFF}
_MAX_DEPTH = 12
_MAX_INITIALIZER = 500


class Declaration(NamedTuple):
    unit: Unit
    type: str
    initializer: Span | None
    is_constant: bool


def canonical_type(spelling: str) -> str:
    """One spelling for each scalar type: `unsigned int` and `uint32_t` are both `unsigned`."""
    words = [word for word in spelling.replace("std::", "").split() if word not in ("const", "volatile")]
    if len(words) > 1 and words[-1] == "int":
        words.pop()
    name = " ".join(words)
    return {"uint32_t": "unsigned", "uint": "unsigned", "int32_t": "int", "signed": "int"}.get(name, name)


def integer_bits(type_name: str) -> int | None:
    """32 for an integer type of at most 32 bits, 64 for a wider one."""
    if not re.fullmatch(SCALAR_TYPE, type_name) or type_name in ("float", "double", "bool"):
        return None
    return 64 if re.search("long|64|size_t|ptrdiff", type_name) else 32


def declaration(unit: Unit, name: str, offset: int) -> Declaration | None:
    """How the name that is used at `offset` was declared, if that is beyond doubt."""
    function = unit.scopes.function_at(offset)
    found = unit.remembered(_declarations).get((function.start, name)) if function else None
    for owner in unit.visible:
        if found is None and name in owner.document.words:
            found = owner.remembered(_declarations).get((-1, name))
    return found if found and found.type else None


def definition(unit: Unit, name: str, offset: int) -> tuple[Unit, Span] | None:
    """The expression that a macro or a constant stands for."""
    if macros := unit.macros(name):
        owner, macro = macros[0]
        bodies = {owner.document.spelling(each.body) for _, each in macros}
        return (owner, macro.body) if len(bodies) == 1 and macro.parameters is None else None
    declared = declaration(unit, name, offset)
    if declared and declared.is_constant and declared.initializer:
        return declared.unit, declared.initializer
    return None


def value(unit: Unit, span: Span) -> int | None:
    """The value of an integer constant expression."""
    known: dict[tuple[Unit, Span], int | None] = {}

    def value_of(owner: Unit, place: Span, depth: int) -> int | None:
        def lookup(node: Node) -> int | None:
            if node.kind == "call" and node.text == "sizeof":
                operand = owner.document.code[node.start + len(node.text) : node.end].strip("() ")
                return bytes_of(unaliased(owner, operand))
            if node.kind != "name" or depth == _MAX_DEPTH:
                return None
            defined = definition(owner, node.text, node.start) or definition(unit, node.text, span.start)
            return value_of(*defined, depth + 1) if defined else _LIMITS.get(node.text)

        if (owner, place) not in known:
            known[owner, place] = None
            node = parse(owner.document.code, *place)
            known[owner, place] = evaluate(node, lookup) if node else None
        return known[owner, place]

    try:
        return value_of(unit, span, 0)
    except RecursionError:
        return None


def _declarations(unit: Unit) -> dict[tuple[int, str], Declaration]:
    """Keyed by the start of the enclosing function (-1 outside any) and the name.

    Of a name that is declared twice, only what both declarations say is kept.
    """
    document = unit.document
    code = document.statements
    found: dict[tuple[int, str], Declaration] = {}

    def add(name: str, offset: int, declared: Declaration) -> None:
        function = unit.scopes.function_at(offset)
        if function and offset < function.body.start:
            # A parameter's initializer is only its default.
            declared = declared._replace(initializer=None, is_constant=False)
        if offset in document.skipped:
            return
        key = (function.start if function else -1, name)
        if key in found and not _is_same(document, found[key], declared):
            declared = Declaration(
                unit, declared.type if declared.type == found[key].type else "", None, False
            )
        found[key] = declared

    for match in _DECLARATION.finditer(code):
        if match[3] in ",)" and unit.scopes.function_at(match.start()) is None:
            continue
        initializer = None
        if match[3] == "{" and match.end() in document.brackets.partner:
            initializer = Span(match.end() + 1, document.brackets.partner[match.end()])
        elif match[3] == "=":
            initializer = _initializer(unit, match.end() + 1)
        is_constant = bool(_CONSTANT.search(code, max(match.start() - 40, 0), match.start(2)))
        add(match[2], match.start(), Declaration(unit, canonical_type(match[1]), initializer, is_constant))
    for match in _ENUMERATION.finditer(code):
        for part in document.brackets.arguments(match.end() - 1) or ():
            if named := _ENUMERATOR.match(code, *part):
                add(named[1], part.start, Declaration(unit, "int", Span(named.end(), part.end), True))
    return found


def _is_same(document: Document, one: Declaration, other: Declaration) -> bool:
    values = {each.initializer and document.spelling(each.initializer) for each in (one, other)}
    return (one.type, one.is_constant) == (other.type, other.is_constant) and len(values) == 1


def _initializer(unit: Unit, start: int) -> Span | None:
    end = unit.document.code.find(";", start, start + _MAX_INITIALIZER)
    if end < 0:
        return None
    return Span(start, next(unit.document.brackets.commas(start, end, templates=True), end))
