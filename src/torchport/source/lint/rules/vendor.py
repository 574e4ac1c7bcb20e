"""`inline-ptx` and `unsupported-api`: what only NVIDIA's toolchain has."""

import re
from collections.abc import Iterator
from functools import cache

from torchport.findings import Finding, Severity
from torchport.source.reading import has_suffix
from torchport.source.syntax import symbols, types
from torchport.source.syntax.assembly import foreign_assembly, obstacles
from torchport.source.syntax.document import Word, words_of
from torchport.source.syntax.expressions import parse
from torchport.source.syntax.launches import launches
from torchport.source.syntax.lexer import Span
from torchport.source.syntax.project import Unit
from torchport.source.syntax.uses import (
    api_uses,
    foreign_header,
    is_declarator,
    is_own,
    lacking_uses,
    surroundings,
)
from torchport.source.tables.names import table

OTHER_WAY = "give AMD builds another way under #ifdef __HIP_PLATFORM_AMD__"
_ADVICE = {
    r"nvcuda|mma\.h": "port it to rocWMMA",
    r"cutlass/.*|cute/.*": "port it to Composable Kernel or hipBLASLt",
    r"atomic\w+_block": "drop the suffix: the atomic for the whole device is as strong",
    r"__nanosleep": "use __builtin_amdgcn_s_sleep",
    r"cooperative_groups/(reduce|scan)\.h": "write it with the tile's shuffles, or use hipcub",
    r"__cluster_dims__|this_cluster|cluster_group": "AMD has no clusters, so exchange through global memory",
    r"cudaGridDependencySynchronize|cudaTriggerProgrammatic\w+": "leave it out on AMD",
    r"nvml\.h": "use AMD SMI",
}
_ARITIES = {"hipGraphExecUpdate": 4, "hipModuleOccupancyMaxPotentialBlockSize": 5}
# These take as many arguments as cuDNN's, in another order.
_REORDERED = {"miopenConvolutionForward", "miopenConvolutionBackwardData", "miopenConvolutionBackwardWeights"}
_WIDE_VALUE = re.compile(r"\w+(?:\.|->)(?:numel|nbytes)\(\)")
_FLOATING_LITERAL = re.compile(r"-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?[fF]?")


def inline_ptx(unit: Unit) -> Iterator[Finding]:
    document = unit.document
    found = [each for each in foreign_assembly(document) if each.offset not in document.skipped]
    refused = obstacles(document) if found else {}
    for assembly in found:
        in_cuda = has_suffix(unit.path, ".cu", ".cuh") or "__device__" in document.words
        if not (unit.scopes.on_device(assembly.offset) or (assembly.looks_like_ptx and in_cuda)):
            continue
        if not unit.project.serves_ptx:
            what = f"the PTX instruction {assembly.instruction}" if assembly.instruction else "this PTX"
            message = (
                f"only NVIDIA's compiler can assemble {what}; use an intrinsic or plain C++, or {OTHER_WAY}"
            )
            served = "" if assembly.offset in refused else ". torchport's own builds serve it as it is"
            yield document.finding("inline-ptx", "error", assembly.offset, message + served)
        elif assembly.offset in refused:
            yield document.finding("inline-ptx", "error", *refused[assembly.offset])


def unsupported_api(unit: Unit) -> Iterator[Finding]:
    document = unit.document
    libraries = set()
    for include in document.includes:
        library = (
            include.name.partition("/")[0] if include.name.startswith(("cutlass/", "cute/")) else include
        )
        is_lacking = foreign_header(unit, include) == "" and include.start not in document.skipped
        # One finding stands for all the headers of a template library.
        if is_lacking and library not in libraries:
            libraries.add(library)
            yield _lacking(unit, include.start, include.name, f"the header {include.name}")
    for word in lacking_uses(unit):
        yield _lacking(unit, word.start, word.text, word.text)
    yield from _other_signatures(unit)
    for launch in launches(unit):
        function = unit.scopes.function_at(launch.opening.start)
        is_nested = function and function.is_kernel and not document.directive_at(launch.opening.start)
        if is_nested and launch.opening.start not in document.skipped:
            message = "HIP can't launch a kernel from device code; launch it from the host"
            yield document.finding("unsupported-api", "error", launch.opening.start, message)
    yield from _host_min_and_max(unit)


def _lacking(unit: Unit, offset: int, name: str, subject: str) -> Finding:
    if re.fullmatch(r"cuda/(std/.*|atomic|functional)", name):
        message = (
            f"{subject} is part of libcu++, not of HIP; build with AMD's libhipcxx, or use the C++ library"
        )
        return unit.document.finding("unsupported-api", "warning", offset, message)
    advice = next((text for pattern, text in _ADVICE.items() if re.fullmatch(pattern, name)), OTHER_WAY)
    return unit.document.finding(
        "unsupported-api", "error", offset, f"{subject} has no equivalent in HIP; {advice}"
    )


@cache
def _arities() -> dict[str, int]:
    return _ARITIES | {name: int(count) for name, count in table("arity")}


def _other_signatures(unit: Unit) -> Iterator[Finding]:
    document = unit.document
    for word in api_uses(unit):
        equivalent = unit.names.words[word.text]
        if (
            equivalent not in _arities()
            or word.start in document.skipped
            or document.directive_at(word.start)
        ):
            continue
        arguments = document.call_arguments(word)
        if arguments and len(arguments) != _arities()[equivalent]:
            problem = f"takes {_arities()[equivalent]} arguments, not {len(arguments)}"
        elif arguments and equivalent in _REORDERED:
            problem = "takes its arguments in another order"
        else:
            continue
        message = f"{equivalent}, the equivalent of {word.text}, {problem}; {OTHER_WAY}"
        yield document.finding("unsupported-api", "error", word.start, message)


def _host_min_and_max(unit: Unit) -> Iterator[Finding]:
    """CUDA overloads plain `min` and `max` for the host too; HIP's host versions take only int."""
    document = unit.document
    if not has_suffix(unit.path, ".cu", ".cuh"):
        return
    severity: Severity
    for word in document.find_live({"min", "max"}):
        function = unit.scopes.function_at(word.start)
        if function is None or unit.scopes.may_be_on_device(word.start) or not _is_plain_call(unit, word):
            continue
        arguments = document.call_arguments(word) or []
        if len(arguments) != 2 or unit.remembered(_sees_std):
            continue
        if any(_is_floating(unit, argument) for argument in arguments):
            severity, loss, other = "error", "the fractions", f"std::{word.text} or f{word.text}"
        elif any(_is_wide(unit, argument) for argument in arguments):
            severity, loss, other = "warning", "the upper half of a 64-bit number", f"std::{word.text}"
        else:
            continue
        if not is_own(unit, word.text):
            message = (
                f"in host code HIP's {word.text}() takes only int, and would silently cut off "
                f"{loss} here; use {other}"
            )
            yield document.finding("unsupported-api", severity, word.start, message)


def narrow_atomics(unit: Unit) -> Iterator[Finding]:
    """torchport's own build for AMD supplies these."""
    return _lacking_atomics(
        unit, {"half", "half2", "bfloat16", "bfloat162"}, "use a loop of atomicCAS on the word"
    )


def vector_atomics(unit: Unit) -> Iterator[Finding]:
    return _lacking_atomics(unit, {"float2", "float4"}, "add each member by itself")


def _lacking_atomics(unit: Unit, lacking: set[str], advice: str) -> Iterator[Finding]:
    document = unit.document
    for word in document.find_live({"atomicAdd"}):
        arguments = document.call_arguments(word)
        if not arguments or word.start in document.amd_only or is_declarator(document, word):
            continue
        name = types.plain_name(types.pointee(unit, arguments[0]))
        if name in lacking and name not in unit.remembered(_own_atomics) and not unit.macros(word.text):
            message = f"HIP has no atomicAdd for {name} up to ROCm 7.0 at least; {advice}"
            yield document.finding("unsupported-api", "error", word.start, message)


def _own_atomics(unit: Unit) -> set[str]:
    """The types for which the project has an atomicAdd of its own."""
    names = set()
    for each in surroundings(unit):
        document = each.document
        for word in document.find_live({"atomicAdd"}):
            if is_declarator(document, word) and (parameters := document.call_arguments(word)):
                names |= {types.plain_name(name) for name in words_of(document.spelling(parameters[0]))}
    return names


def _is_plain_call(unit: Unit, word: Word) -> bool:
    document = unit.document
    return document.token_before(word.start).text not in ("::", ".", "->") and not is_declarator(
        document, word
    )


def _sees_std(unit: Unit) -> bool:
    using = re.compile(r"\busing\s+(namespace\s+std\b|std::m(in|ax)\b)")
    return any(using.search(each.document.code) for each in unit.visible)


def _is_floating(unit: Unit, argument: Span) -> bool:
    spelling = unit.document.spelling(argument)
    declared = symbols.declaration(unit, spelling, argument.start) if spelling.isidentifier() else None
    return bool(_FLOATING_LITERAL.fullmatch(spelling) or (declared and declared.type in ("float", "double")))


def _is_wide(unit: Unit, argument: Span) -> bool:
    """Whether it is a 64-bit value, or a sum or a product with one."""
    spelling = unit.document.spelling(argument)
    if _WIDE_VALUE.fullmatch(spelling):
        return symbols.value(unit, argument) is None
    pending = [parse(unit.document.code, *argument)]
    while pending:
        if (node := pending.pop()) and node.kind in ("+", "-", "*", "("):
            pending += node.operands
        elif node and node.kind == "name":
            declared = symbols.declaration(unit, node.text, node.start)
            is_constant = symbols.value(unit, Span(node.start, node.end)) is not None
            if declared and symbols.integer_bits(declared.type) == 64 and not is_constant:
                return True
    return False
