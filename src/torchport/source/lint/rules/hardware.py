"""`hardware-limit`: what fits NVIDIA's cards and not AMD's."""

import math
import re
from collections.abc import Iterator

from torchport.findings import Finding
from torchport.source.syntax import symbols, types
from torchport.source.syntax.document import Word, words_of
from torchport.source.syntax.launches import hides_commas, launches
from torchport.source.syntax.lexer import Span
from torchport.source.syntax.project import Unit

_SHARED_BYTES = 64 << 10
_THREADS_ALONG_AXIS = 1 << 32
_SHARED_ARRAY = re.compile(
    r"\s*+(?:__align__\s*\(\w*\)\s*|alignas\s*\(\w*\)\s*)?(?:[\w:]+\s+)*?([\w:]+)\s+\w+\s*(?=\[)"
)
_ASKS_THE_CARD = re.compile(r"(?i)shared_?mem\w*(?:optin|perblock|permultiprocessor)|^major$|^gcnArchName$")
_FP8 = frozenset(
    {"__NV_E4M3", "__NV_E5M2"}
    | {f"__nv_fp8{count}_{form}" for count in ("", "x2", "x4") for form in ("e4m3", "e5m2")}
)


def hardware_limit(unit: Unit) -> Iterator[Finding]:
    document = unit.document
    for offset, count in (*_static_shared(unit), *_dynamic_shared(unit)):
        if offset not in document.amd_only:
            message = (
                f"this asks for {count:,} bytes of shared memory, and a block has {_SHARED_BYTES:,} on "
                "gfx90a, gfx942 and gfx1100; use smaller tiles there"
            )
            yield document.finding("hardware-limit", "error", offset, message)
    yield from _long_grids(unit)
    if not unit.project.through_torchport:  # whose types have NVIDIA's formats
        yield from _fp8(unit)


def _static_shared(unit: Unit) -> Iterator[tuple[int, int]]:
    """Where a function's arrays first pass the limit. Those under an `#if` are counted alone."""
    document = unit.document
    totals: dict[Span | None, int] = {}
    for mark in document.find_live({"__shared__"}):
        function, count = unit.scopes.function_at(mark.start), _array_bytes(unit, mark)
        scope = function.body if function else None
        before = totals.get(scope, 0) if function else 0
        if before <= _SHARED_BYTES < before + count:
            yield mark.start, before + count
        head = document.code[function.body.start : mark.start] if function and count else ""
        if (
            function
            and "constexpr (" not in head
            and not document.has_directive_between(function.body.start, mark.start)
        ):
            totals[function.body] = before + count


def _array_bytes(unit: Unit, mark: Word) -> int:
    """0 if it is unknown."""
    document = unit.document
    if not (array := _SHARED_ARRAY.match(document.code, mark.end, mark.end + 200)):
        return 0
    factors, position = [types.bytes_of(types.unaliased(unit, array[1]))], array.end()
    while document.code.startswith("[", position) and (closing := document.brackets.partner.get(position)):
        factors.append(symbols.value(unit, Span(position + 1, closing)))
        position = document.after(closing + 1)
    return math.prod(factor or 0 for factor in factors)


def _dynamic_shared(unit: Unit) -> Iterator[tuple[int, int]]:
    document = unit.document
    sizes = [
        each.configuration[2]
        for each in launches(unit)
        if len(each.configuration) > 2 and not hides_commas(unit, each)
    ]
    for word in document.find({"cudaFuncSetAttribute"}):
        arguments = document.call_arguments(word) or []
        if len(arguments) == 3 and "MaxDynamicSharedMemorySize" in document.spelling(arguments[1]):
            sizes.append(arguments[2])
    for size in sizes:
        count = symbols.value(unit, size) or 0
        if (
            count > _SHARED_BYTES
            and size.start not in document.skipped
            and not _asks_the_card(unit, size.start)
        ):
            yield size.start, count


def _asks_the_card(unit: Unit, offset: int) -> bool:
    function = unit.scopes.function_at(offset)
    words = words_of(unit.document.code[function.body.start : offset]) if function else frozenset()
    return any(map(_ASKS_THE_CARD.search, words))


def _long_grids(unit: Unit) -> Iterator[Finding]:
    document = unit.document
    for launch in launches(unit):
        threads = math.prod(symbols.value(unit, part) or 0 for part in launch.configuration[:2])
        if threads >= _THREADS_ALONG_AXIS and launch.opening.start not in document.skipped:
            message = (
                f"this launches {threads:,} threads along one axis, and HIP takes fewer than 2^32; "
                "launch fewer blocks, and let each loop"
            )
            yield document.finding("hardware-limit", "error", launch.opening.start, message)


def _fp8(unit: Unit) -> Iterator[Finding]:
    """Once for each function."""
    document = unit.document
    words = [word for word in document.find_live(_FP8) if word.start not in document.amd_only]
    if not words or any("fnuz" in word.lower() for each in unit.visible for word in each.document.words):
        return
    for word in {unit.scopes.function_at(word.start): word for word in reversed(words)}.values():
        message = (
            f"gfx942 has only the fnuz forms of 8-bit floats, whose bits mean other numbers than "
            f"{word.text}'s; use HIP's _fnuz types there"
        )
        yield document.finding("hardware-limit", "warning", word.start, message)
