"""Calls that take or give a lane mask, and how wide their masks are."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from torchport.source.syntax import symbols
from torchport.source.syntax.document import Word
from torchport.source.syntax.expressions import Node, integer, parse
from torchport.source.syntax.lexer import Span
from torchport.source.syntax.project import Unit
from torchport.source.syntax.uses import is_declarator

_OLD_SHUFFLES = {"__shfl", "__shfl_up", "__shfl_down", "__shfl_xor"}
SHUFFLES = frozenset(_OLD_SHUFFLES | {f"{name}_sync" for name in _OLD_SHUFFLES})
GIVE_MASKS = frozenset({"__ballot", "__ballot_sync", "__activemask", "__match_any_sync", "__match_all_sync"})
_REDUCTIONS = {f"__reduce_{operation}_sync" for operation in ("add", "min", "max", "and", "or", "xor")}
LANE_CALLS = (
    SHUFFLES | GIVE_MASKS | _REDUCTIONS | {"__any_sync", "__all_sync", "__any", "__all", "__syncwarp"}
)
FULL_MASK = 0xFFFFFFFF
# The first lane of the half of a wavefront that a thread is in.
HALF = "(__lane_id() & 32)"

_SIGNS_OF_DEVICE_CODE = LANE_CALLS | {"__device__", "__global__", "threadIdx"}
_NARROW_BIT_FUNCTIONS = ("__popc", "__ffs", "__clz", "__brev")
_CAST = re.compile(
    rf"\(\s*({symbols.SCALAR_TYPE})\s*\)(?=\s*[-~]?\w+\s*$|\s*\()"
    rf"|static_cast\s*<\s*({symbols.SCALAR_TYPE})\s*>(?=\s*\()|({symbols.SCALAR_TYPE})(?=\s*\()"
)
_MAX_DEPTH = 6


class Mask(NamedTuple):
    span: Span
    # 32 or 64, or None if the text does not show it.
    bits: int | None
    is_full: bool


class LaneCall(NamedTuple):
    """`intrinsic` differs from the name where a macro is an alias of it."""

    intrinsic: str
    name: Word
    arguments: list[Span]
    closing: int
    mask: Mask | None
    # Where the mask that it gives is cut to 32 bits.
    narrowed_at: int | None
    # It is the `__activemask()` that another call takes as it is.
    is_mask_of_other: bool

    @property
    def has_narrow_mask(self) -> bool:
        return self.mask is not None and self.mask.bits == 32

    @property
    def width(self) -> Span | None:
        """A shuffle's width argument."""
        count = 4 if self.mask else 3
        return self.arguments[-1] if self.intrinsic in SHUFFLES and len(self.arguments) == count else None


def lane_calls(unit: Unit) -> list[LaneCall]:
    """Those in device code and macros, but for what was written for AMD."""
    return unit.remembered(_lane_calls)


def masks_given_to_macros(unit: Unit) -> Iterator[tuple[str, Mask]]:
    """The arguments that a macro passes on as a mask, each with the intrinsic that gets it."""
    takers: dict[str, tuple[int, str]] = {}
    for owner in reversed(unit.visible):
        takers |= owner.remembered(_mask_takers)
    for word, span, intrinsic in _calls_of(unit, takers):
        if word.start not in unit.document.amd_only and unit.scopes.may_be_on_device(word.start):
            yield intrinsic, _mask(unit, span)


def _calls_of(unit: Unit, takers: dict[str, tuple[int, str]]) -> Iterator[tuple[Word, Span, str]]:
    document = unit.document
    for word in document.find_live(takers.keys()):
        arguments, (index, intrinsic) = document.call_arguments(word) or [], takers[word.text]
        if index < len(arguments) and document.token_before(word.start).text:
            yield word, arguments[index], intrinsic


def _mask_takers(unit: Unit) -> dict[str, tuple[int, str]]:
    """For each macro of the file that takes a mask, its place among the parameters and the intrinsic."""
    document = unit.document
    macros = {
        macro.body.end: macro
        for macro, *others in document.macros.values()
        if macro.parameters and not others
    }
    masks = [(call.mask.span, call.intrinsic) for call in lane_calls(unit) if call.mask] if macros else []
    takers: dict[str, tuple[int, str]] = {}
    for _ in range(_MAX_DEPTH if masks else 0):
        for span, intrinsic in masks:
            directive = document.directive_at(span.start)
            name = document.spelling(span).strip("() ").replace("__VA_ARGS__", "...")
            if (
                directive
                and (macro := macros.get(directive.end))
                and macro.parameters
                and name in macro.parameters
            ):
                takers[macro.name] = macro.parameters.index(name), intrinsic
        masks = [(span, intrinsic) for _, span, intrinsic in _calls_of(unit, takers)]
    return takers


def is_ported(unit: Unit, call: LaneCall) -> bool:
    """Whether its mask or its result is already tied to one half of a wavefront."""
    code = unit.document.code
    return code.startswith(f" >> {HALF}", call.closing + 1) or bool(
        call.mask and HALF in code[slice(*call.mask.span)]
    )


def _lane_calls(unit: Unit) -> list[LaneCall]:
    document = unit.document
    intrinsics = {name: name for name in LANE_CALLS}
    if document.words.isdisjoint(_SIGNS_OF_DEVICE_CODE):
        return []
    for owner in unit.visible:
        intrinsics |= owner.remembered(_aliases)
    calls = []
    passed_on: set[int] = set()
    for word in document.find(set(intrinsics)):
        arguments = document.call_arguments(word)
        if (
            arguments is None
            or word.start in document.amd_only
            or not unit.scopes.may_be_on_device(word.start)
        ):
            continue
        if not document.token_before(word.start).text or document.is_member_access(word.start):
            continue
        if is_declarator(document, word) or _is_shimmed(unit, word.text):
            continue
        intrinsic = intrinsics[word.text]
        takes_mask = arguments and intrinsic.endswith(("_sync", "__syncwarp"))
        mask = _mask(unit, arguments[0]) if takes_mask else None
        closing = document.brackets.partner[document.after(word.end)]
        narrowed_at = _narrowed_at(unit, word, closing) if intrinsic in GIVE_MASKS else None
        calls.append(
            LaneCall(intrinsic, word, arguments, closing, mask, narrowed_at, word.start in passed_on)
        )
        if mask and ((spelling := document.spelling(mask.span)) == "__activemask()" or HALF in spelling):
            passed_on.add(mask.span.start)
    return calls


def _is_shimmed(unit: Unit, name: str) -> bool:
    """Whether the project defines the intrinsic as a macro, with a meaning of its own."""
    if name not in LANE_CALLS:
        return False
    sources = [user for user in unit.users if not user.users]
    return bool(unit.macros(name)) or (bool(sources) and all(source.macros(name) for source in sources))


def _aliases(unit: Unit) -> dict[str, str]:
    document = unit.document
    if LANE_CALLS.isdisjoint(document.words):
        return {}
    bodies = {
        name: document.spelling(macros[0].body)
        for name, macros in document.macros.items()
        if len(macros) == 1
    }
    return {name: body for name, body in bodies.items() if body in LANE_CALLS}


def _mask(unit: Unit, span: Span) -> Mask:
    bits, value = _measure(unit, span, 0)
    # However it is typed, this value leaves out the upper lanes.
    bits = 32 if value == FULL_MASK else bits
    return Mask(span, bits, value is not None and value & FULL_MASK == FULL_MASK)


def _measure(unit: Unit, span: Span, depth: int) -> tuple[int | None, int | None]:
    """The width and the value of an integer expression."""
    code = unit.document.code
    span = unit.document.brackets.trim(*span)
    if depth == _MAX_DEPTH:
        return None, None
    if unit.document.brackets.partner.get(span.start) == span.end - 1:
        return _measure(unit, Span(span.start + 1, span.end - 1), depth + 1)
    if cast := _CAST.match(code, *span):
        operand = unit.document.brackets.trim(cast.end(), span.end)
        if code[operand.start] != "(" or unit.document.brackets.partner.get(operand.start) == span.end - 1:
            bits = symbols.integer_bits(cast[cast.lastindex or 0])
            return bits, _measure(unit, operand, depth + 1)[1]
    node = parse(code, *span)
    if node is None:
        return None, None
    if node.kind == "name" and unit.macros(node.text):
        defined = symbols.definition(unit, node.text, node.start)
        return _measure(*defined, depth + 1) if defined else (None, None)
    return _bits(unit, node, depth), symbols.value(unit, span)


def _bits(unit: Unit, node: Node, depth: int) -> int | None:
    if node.kind == "number":
        return 64 if "l" in node.text.lower() or (integer(node.text) or 0) > FULL_MASK else 32
    if node.kind == "call":
        if node.text not in GIVE_MASKS:
            return None
        # A vote is as wide as the mask that it was taken under.
        arguments = unit.document.call_arguments(Word(node.text, node.start, node.start + len(node.text)))
        return _measure(unit, arguments[0], depth + 1)[0] if arguments and node.text.endswith("_sync") else 64
    if node.kind == "name":
        if unit.macros(node.text):
            return _measure(unit, Span(node.start, node.end), depth + 1)[0]
        declared = symbols.declaration(unit, node.text, node.start)
        if declared and declared.type == "auto" and declared.initializer:
            return _measure(declared.unit, declared.initializer, depth + 1)[0]
        return symbols.integer_bits(declared.type) if declared else None
    operands = node.operands[:1] if node.kind in ("<<", ">>") else node.operands
    widths = {_bits(unit, operand, depth) for operand in operands}
    return 64 if 64 in widths else 32 if widths == {32} else None


def _narrowed_at(unit: Unit, call: Word, closing: int) -> int | None:
    document = unit.document
    before = document.token_before(call.start)
    if before.text == "(":
        is_counted = document.token_before(before.start).text in _NARROW_BIT_FUNCTIONS
        return call.start if is_counted and not document.follows(closing + 1, ">>") else None
    function = unit.scopes.function_at(call.start)
    if function is None or document.follows(closing + 1, ">>", "=", "!", "?", ">", "&&", "||"):
        return None
    if before.text == "return":
        head = document.spelling(Span(function.start, function.parameters))
        result = re.search(rf"\b({symbols.SCALAR_TYPE})(?: [\w:]+)+ ?$", head)
        return call.start if result and symbols.integer_bits(result[1]) == 32 else None
    if before.text != "=":
        return None
    variable = document.token_before(before.start).text
    declared = symbols.declaration(unit, variable, call.start) if variable.isidentifier() else None
    if declared and symbols.integer_bits(declared.type) == 32:
        return call.start
    counts = unit.remembered(_narrow_counts).get((function.start, variable), [])
    index = bisect_right(counts, closing)
    return counts[index] if index < len(counts) else None


def _narrow_counts(unit: Unit) -> dict[tuple[int, str], list[int]]:
    """Where a variable, bare or and-ed with something, is handed to a 32-bit bit function."""
    places: dict[tuple[int, str], list[int]] = {}
    operand = re.compile(r"\s*\(\s*(\w+)\s*[)&]")
    for word in unit.document.find(set(_NARROW_BIT_FUNCTIONS)):
        function = unit.scopes.function_at(word.start)
        if function and (match := operand.match(unit.document.code, word.end)):
            places.setdefault((function.start, match[1]), []).append(word.start)
    return places
