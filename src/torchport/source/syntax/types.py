"""What a pointer points to and how large a type is, where the text alone shows it."""

import re

from torchport.source.syntax.lexer import Span
from torchport.source.syntax.project import Unit

_QUALIFIER = r"(?:const|volatile|__restrict__|__restrict|restrict)\b"
_CAST = re.compile(
    rf"(?:\(|\w+_cast\s*<)\s*(?:{_QUALIFIER}\s*)*([\w:]+)\s*(?:{_QUALIFIER}\s*)*\*\s*(?:{_QUALIFIER}\s*)*[)>]"
)
_ADDRESS = re.compile(r"[\s(]*+(?:&[\s(]*+(\w++)\s*+(?:\[[^.>]*\])?[\s)]*$|(\w++)[\s)]*+(?:$|\+|-(?!>)))")
_DECLARED = re.compile(
    rf"\b([\w:]++)(?:\s++{_QUALIFIER})*+(\s*+\*\s*+(?:{_QUALIFIER}\s*+)*+|\s++)(\w++)\s*+(?=([=;,)\[]))"
)
_ALIAS = re.compile(r"\busing\s+(\w+)\s*=\s*([\w:]+)\s*;|\btypedef\s+([\w:]+)\s+(\w+)\s*;")
_NOT_TYPES = {"return", "else", "case", "goto"}
_MAX_ALIASES = 4

_SCALAR_BYTES = {
    **dict.fromkeys(("char", "uchar", "bool", "int8_t", "uint8_t"), 1),
    **dict.fromkeys(("short", "ushort", "int16_t", "uint16_t", "half", "Half", "bfloat16", "BFloat16"), 2),
    **dict.fromkeys(("int", "uint", "unsigned", "float", "int32_t", "uint32_t"), 4),
    **dict.fromkeys(("long", "ulong", "longlong", "ulonglong", "double", "int64_t", "uint64_t", "size_t"), 8),
}


def plain_name(type_name: str) -> str:
    """`half2` for `__half2` and `nv_half2`, and `Half` for `at::Half`."""
    return re.sub(r"^(?:.*::)?_*(?:nv_)?", "", type_name)


def bytes_of(type_name: str) -> int | None:
    name = plain_name(type_name)
    if name in _SCALAR_BYTES:
        return _SCALAR_BYTES[name]
    is_vector = name[:-1] in _SCALAR_BYTES and name[-1] in "1234"
    return _SCALAR_BYTES[name[:-1]] * int(name[-1]) if is_vector else None


def unaliased(unit: Unit, name: str) -> str:
    for _ in range(_MAX_ALIASES):
        meanings = {owner.document.spelling(macro.body) for owner, macro in unit.macros(name)}
        meanings = meanings.union(*(owner.remembered(_aliases).get(name, ()) for owner in unit.visible))
        if len(meanings) != 1:
            break
        (name,) = meanings
    return name


def pointee(unit: Unit, address: Span, depth: int = 0) -> str:
    """The type at an address such as `p + i`, `&p[i]` or `(T*)p`. Empty if that is in any doubt."""
    code = unit.document.code
    start = address.start
    while code[start] in "(& " and not _CAST.match(code, start, address.end) and start + 1 < address.end:
        start += 1
    if cast := _CAST.match(code, start, address.end):
        return unaliased(unit, cast[1])
    match, function = _ADDRESS.match(code, *address), unit.scopes.function_at(address.start)
    if not match or not function or depth == _MAX_ALIASES:
        return ""
    declared = unit.remembered(_declared).get((function.start, match[1] or match[2]), {})
    if len(declared) != 1:
        return ""
    ((type_name, after),) = declared.items()
    if type_name == "auto" and code[after] == "=" and (end := code.find(";", after)) > 0:
        return pointee(unit, unit.document.brackets.trim(after + 1, end), depth + 1)
    return unaliased(unit, type_name)


def _aliases(unit: Unit) -> dict[str, set[str]]:
    aliases: dict[str, set[str]] = {}
    for match in _ALIAS.finditer(unit.document.code):
        if match.start() not in unit.document.skipped:
            aliases.setdefault(match[1] or match[4], set()).add(match[2] or match[3])
    return aliases


def _declared(unit: Unit) -> dict[tuple[int, str], dict[str, int]]:
    """By function and name, each type that it is declared with, and the offset after the name."""
    declared: dict[tuple[int, str], dict[str, int]] = {}
    document = unit.document
    for match in _DECLARED.finditer(document.statements):
        function = unit.scopes.function_at(match.start())
        if function and match[1] not in _NOT_TYPES and match.start() not in document.skipped:
            declared.setdefault((function.start, match[3]), {})[match[1]] = match.end()
    return declared
