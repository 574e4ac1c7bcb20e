"""`kernel<<<shape>>>(arguments)` becomes a call of a closure: see include/host/torchport/launch.h."""

import os
import re
from collections import Counter
from functools import cache

from torchport.extensions.lowering.text import Place, Preprocessed, literal
from torchport.source.reading import SourceError, read_text
from torchport.source.syntax.document import Document, Word
from torchport.source.syntax.launches import Launch, find_launches, kernel_name
from torchport.source.syntax.lexer import Span

_CALLS = {"cudaLaunchKernel", "cudaLaunchCooperativeKernel", "cudaLaunchKernelEx"}
_CAST = re.compile(
    r"\(\s*(?:const\s+)?void\s*(?:const\s*)?\*\s*\)|\w+_cast\s*<\s*(?:const\s+)?void\s*(?:const\s*)?\*\s*>"
)
_OPERAND = re.compile(r"[\s(&]*(?:\w*::)*(\w+)\s*[<),;}]")
_NOT_FOR_OTHER_FILES = re.compile(r"\b(?:template|static|friend)\b")
# These mean something only to the parameter that receives them, so they cannot wait in a variable.
_TYPELESS = re.compile(r"0[lLuU]*$|__null$|\{")


def rewrite(source: Preprocessed) -> int:
    """How many there were."""
    seen: Counter[tuple[Place, str]] = Counter()
    reads_nodes = source.mentions("cudaKernelNodeParams")  # see Note [Nodes]
    for launch in find_launches(source.document):
        if launch.kernel is None or launch.call is None:
            raise source.error(launch.opening.start, "this launch lacks its kernel or its arguments")
        name = kernel_name(source.document, launch.kernel)
        place = source.place(launch.opening.start)
        site = _site(name, _as_written(place, name, seen[place, name]))
        _rewrite_chevrons(source, launch, site, reads_nodes)
        seen[place, name] += 1
    calls = [word for word in source.document.find(_CALLS) if source.scopes.function_at(word.start)]
    for word in calls:
        _rewrite_call(source, word)
    return seen.total() + len(calls) + _rewrite_casts(source) + _list_unnamed_kernels(source)


def _site(name: str, place: Place) -> str:
    return f"__tp::Site{{{literal(name)}, {literal(os.path.abspath(place.file))}, {place.line}, &__tp_unit}}"


def _rewrite_chevrons(source: Preprocessed, launch: Launch, site: str, reads_nodes: bool) -> None:
    assert launch.kernel and launch.call
    document = source.document
    arguments = document.brackets.arguments(launch.call.start) or []
    parameters, passed = "auto&... __tp_arguments", "__tp_arguments..."
    typeless = [each for each in arguments if _TYPELESS.match(document.spelling(each))]
    if typeless and not any(document.spelling(each).endswith("...") for each in arguments):
        names = [f"__tp_{index}" for index in range(len(arguments))]
        parameters = ", ".join(f"auto& {name}" for name in names)
        values = list(names)
        for index, each in enumerate(arguments):
            if each in typeless:
                values[index] = source.one_line(each)
                source.replace(each, "0")
        passed = ", ".join(values)
    address, asked = "nullptr", f"__tp_probe({source.one_line(launch.kernel)})"
    probe = f"[&](auto __tp_probe) -> decltype({asked}) {{ return {asked}; }}"
    # A raised limit on shared memory belongs to one kernel. Taking its address has it compiled twice.
    shared = "".join(map(document.spelling, launch.configuration[2:3]))
    if shared not in ("", "0") and "cudaFuncSetAttribute" in document.words:
        address = f"__tp::address_if_known({probe})"
    before = after = ""
    if reads_nodes:
        told = f"__tp_typed.describe({passed})"
        describe = f"[&](auto __tp_typed, {parameters}) -> decltype({told}) {{ {told}; }}"
        before, after = f"__tp::described({probe}, {describe}, ", ")"
    source.insert(launch.kernel.start, f"{before}__tp::launcher([=]({parameters}) {{ ")
    source.replace(launch.opening, f"({passed}); }}, {address}, {site}, __tp::Shape(")
    source.replace(launch.closing, f")){after}")


def _rewrite_call(source: Preprocessed, word: Word) -> None:
    document = source.document
    arguments = document.call_arguments(word)
    if not arguments or len(arguments) < 2:
        return
    kernel = arguments[word.text.endswith("Ex")]
    if cast := _CAST.match(document.code, kernel.start):
        source.replace(Span(*cast.span()), "")
        kernel = Span(cast.end(), kernel.end)
    source.insert(word.start, "__tp::")
    site = _site(kernel_name(document, kernel), source.place(word.start))
    source.insert(document.after(word.end) + 1, f"{site}, ")


def _rewrite_casts(source: Preprocessed) -> int:
    """Casts of kernels to void*. One that a launch call has dropped stays dropped, as its edit came first."""
    document, scopes = source.document, source.scopes
    kernels = {each.name for each in (*scopes.functions, *scopes.prototypes) if each.is_kernel}
    operands = ((cast, _OPERAND.match(document.code, cast.end())) for cast in _CAST.finditer(document.code))
    casts = [cast for cast, operand in operands if operand and operand[1] in kernels]
    for cast in casts:
        source.replace(Span(*cast.span()), "(void*)(__tp_untyped)")
    return len(casts)


def _list_unnamed_kernels(source: Preprocessed) -> int:
    """A kernel that no function of its file names may be launched from a .cpp file, by its address alone."""
    document, scopes = source.document, source.scopes
    kernels = [
        each
        for each in scopes.functions
        if each.is_kernel and not _NOT_FOR_OTHER_FILES.search(document.code, each.start, each.parameters)
    ]
    uses = ((word, scopes.function_at(word.start)) for word in document.find({each.name for each in kernels}))
    named = {word.text for word, function in uses if function and word.start > function.body.start}
    unnamed = [each for each in kernels if each.name not in named and not each.owner]
    for kernel in unnamed:
        asked = f"__tp_probe({kernel.name})"
        probe = f"[](auto __tp_probe) -> decltype({asked}) {{ return {asked}; }}"
        source.insert(kernel.body.end, f" static bool __tp_listed_{kernel.start} = __tp_list({probe});")
    return len(unnamed)


def _as_written(place: Place, name: str, repeats: int) -> Place:
    """A macro such as AT_DISPATCH_FLOATING_TYPES puts its arguments on one line, and repeats them."""
    lines = _launch_lines(place, name)
    return Place(place.file, lines[repeats % len(lines)]) if lines else place


@cache
def _launch_lines(place: Place, name: str) -> list[int]:
    if not (read := _read(place.file)):
        return []
    document, line_starts, found = read
    if not 0 < place.line < len(line_starts):
        return []
    start, end = line_starts[place.line - 1 : place.line + 1]
    for bracket in re.compile(r"\(").finditer(document.code, start, end):
        end = max(end, document.brackets.partner.get(bracket.start(), 0))
    inside = [each.kernel for each in found if each.kernel and start <= each.opening.start < end]
    return [document.line_of(each.start) for each in inside if kernel_name(document, each) == name]


@cache
def _read(file: str) -> tuple[Document, list[int], list[Launch]] | None:
    try:
        document = Document(file, read_text(file), keeps_all=True)
        found = list(find_launches(document))
    except SourceError:
        return None
    starts = [0]
    for newline in re.finditer(r"\n|\Z", document.code):
        starts += [newline.end()] * (document.line_of(newline.end()) - len(starts) or 1)
    return document, starts, found
