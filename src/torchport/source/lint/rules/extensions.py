"""`default-stream` and `missing-guard`: what a PyTorch extension owes its caller on any GPU."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from torchport.findings import Finding
from torchport.source.syntax.document import Word, words_of
from torchport.source.syntax.launches import hides_commas, kernel_name, launches
from torchport.source.syntax.lexer import Span
from torchport.source.syntax.project import Project, Unit
from torchport.source.syntax.scopes import Function
from torchport.source.syntax.uses import files_using, is_declarator

_DEFAULT_STREAM = re.compile(
    r"(\((cuda|hip)Stream_t\) ?)?(0|NULL|nullptr)|(cuda|hip)Stream(Default|Legacy|PerThread)"
    r"|[\w:]*getDefault(CUDA|HIP)Stream\w*\(.*\)"
)
_STREAM_ARGUMENT = {"cudaMemcpyAsync": 4, "cudaMemsetAsync": 3, "hipMemcpyAsync": 4, "hipMemsetAsync": 3}
_SETS_DEVICE = re.compile(
    r"\w*(CUDA|HIP|Device|Stream)Guard\w*|\w*DEVICE_GUARD\w*|(cuda|hip)SetDevice|set_device|SetDevice"
    r"|\w*(Set|set)CurrentDevice|ExchangeDevice"
)
_STREAM_VARIABLE = re.compile(r"\b(?:(?:cuda|hip)Stream_t|CUDAStream|auto)\s+(?:const\s+)?(\w+)")
_INITIALIZER = re.compile(r"\s*(?:=\s*([^;{]+?)|=?\s*\{\s*([^;]*?)\s*\}|\(\s*([^;]+?)\s*\))\s*;")
_MAX_CALLERS = 200
_MAX_COPIES = 4
_REACH = 200


class _Work(NamedTuple):
    """A launch or an asynchronous copy. `stream` is None where a macro hides it."""

    offset: int
    name: str
    stream: str | None
    is_launch: bool


class _Place(NamedTuple):
    unit: Unit
    function: Function


def default_stream(unit: Unit) -> Iterator[Finding]:
    for work in _work(unit):
        if (
            work.stream is not None
            and _is_default(unit, work.stream, work.offset)
            and _serves_torch(unit, work.offset)
        ):
            message = (
                f"{work.name or 'this kernel'} runs on the default stream, in no fixed order with "
                "PyTorch's work "
                "on any other, and outside a graph's capture; pass at::cuda::getCurrentCUDAStream()"
            )
            yield unit.document.finding("default-stream", "warning", work.offset, message)


def _is_default(unit: Unit, stream: str, offset: int) -> bool:
    for _ in range(_MAX_COPIES):
        stream = stream.removesuffix(".stream()")
        if not stream.isidentifier() or _DEFAULT_STREAM.fullmatch(stream):
            break
        stream = _only_value(unit, stream, offset)
    return _DEFAULT_STREAM.fullmatch(stream) is not None


def _only_value(unit: Unit, name: str, offset: int) -> str:
    """Of a macro, or of a variable that nothing changes after its declaration. Empty if there is none."""
    document = unit.document
    if macros := unit.macros(name):
        return macros[0][0].document.spelling(macros[0][1].body) if len(macros) == 1 else ""
    function = unit.scopes.function_at(offset)
    uses = unit.remembered(_stream_variables).get(name, [])
    own = [use for use in uses if function and function.start <= use.start < function.body.end]
    is_local = bool(own and is_declarator(document, own[0]))
    if not (uses := own if is_local else uses):
        return ""
    first, *others = uses
    declared = _INITIALIZER.match(document.code, first.end, first.end + _REACH)
    head = re.split("[;{}]", document.code[max(first.start - _REACH, 0) : first.start])[-1]
    if is_local:
        is_private = function is not None and first.start > function.body.start
    else:
        is_private = (
            not unit.scopes.holders_at(first.start)
            and re.search(r"\b(?:static|const|constexpr)\b", head) is not None
        )
    if (
        not declared
        or not is_private
        or not is_declarator(document, first)
        or any(_may_change(unit, use) for use in others)
    ):
        return ""
    return " ".join((declared[1] or declared[2] or declared[3] or "0").split())


def _stream_variables(unit: Unit) -> dict[str, list[Word]]:
    uses: dict[str, list[Word]] = {}
    for word in unit.document.find(set(_STREAM_VARIABLE.findall(unit.document.code))):
        uses.setdefault(word.text, []).append(word)
    return uses


def _may_change(unit: Unit, use: Word) -> bool:
    """A function of the project's may take it by reference."""
    document = unit.document
    if document.token_before(use.start).text == "&" or re.match(
        "=[^=]", document.code[(after := document.after(use.end)) : after + 2]
    ):
        return True
    statement = re.split("[;{}]", document.code[max(use.start - _REACH, 0) : use.start])[-1]
    return document.follows(use.end, ",", ")") and not re.search(r"\b(?:cu|hip|nccl)[\w:]*\s*\(", statement)


def missing_guard(unit: Unit) -> Iterator[Finding]:
    reported = set()
    for offset, name in _launch_places(unit):
        function = unit.scopes.function_at(offset)
        if function is None or function.is_device or function in reported:
            continue
        reported.add(function)
        chain = _with_callers(_Place(unit, function))
        if len(chain) >= _MAX_CALLERS:
            continue
        takes_tensors = any(_summary(place).takes_tensors for place in chain)
        if takes_tensors and not any(_summary(place).sets_device for place in chain):
            message = (
                f"{name or 'this kernel'} is launched on the current GPU, whichever one holds the "
                "tensors; start "
                f"{function.name or 'the function'} with `const c10::cuda::CUDAGuard guard(tensor.device());`"
            )
            yield unit.document.finding("missing-guard", "warning", offset, message)


def _launch_places(unit: Unit) -> list[tuple[int, str]]:
    """The launches in functions, and the uses of the file's own macros that hold one."""
    document = unit.document
    places = [(work.offset, work.name) for work in _work(unit) if work.is_launch]
    macros = set()
    for offset, _ in places:
        if directive := document.directive_at(offset):
            macros.add(re.split(r"\W", document.code[directive.rest : offset].strip())[0])
    places += [(word.start, "") for word in document.find_live(macros)]
    return sorted(place for place in places if not document.directive_at(place[0]))


def _work(unit: Unit) -> list[_Work]:
    document = unit.document

    def stream(arguments: list[Span], index: int) -> str:
        return document.spelling(arguments[index]) if index < len(arguments) else "0"

    found = []
    for launch in launches(unit):
        name = kernel_name(document, launch.kernel) if launch.kernel else ""
        offset = launch.kernel.start if launch.kernel else launch.opening.start
        found.append(
            _Work(offset, name, None if hides_commas(unit, launch) else stream(launch.configuration, 3), True)
        )
    for word in document.find({"hipLaunchKernelGGL", *_STREAM_ARGUMENT}):
        arguments = document.call_arguments(word) or []
        if word.text == "hipLaunchKernelGGL" and len(arguments) > 4:
            found.append(_Work(word.start, kernel_name(document, arguments[0]), stream(arguments, 4), True))
        elif len(arguments) >= _STREAM_ARGUMENT.get(word.text, 5):
            found.append(_Work(word.start, word.text, stream(arguments, _STREAM_ARGUMENT[word.text]), False))
    return [work for work in found if work.offset not in document.skipped]


def _serves_torch(unit: Unit, offset: int) -> bool:
    """Kernels often sit in a file of their own, which only the bindings tie to PyTorch."""
    if unit.scopes.on_device(offset):
        return False
    if unit.uses_torch:
        return True
    function = unit.scopes.function_at(offset)
    return function is not None and any(
        _summary(place).takes_tensors for place in _with_callers(_Place(unit, function))
    )


class _Summary(NamedTuple):
    takes_tensors: bool
    sets_device: bool


def _summaries(project: Project) -> dict[_Place, _Summary]:
    return {}


def _summary(place: _Place) -> _Summary:
    unit, function = place
    known = unit.project.remembered(_summaries)
    if place not in known:
        code = unit.document.code
        has_tensors = not words_of(code[function.parameters : function.body.start]).isdisjoint(
            ("Tensor", "TensorList")
        )
        words = unit.expanded_words(words_of(code[slice(*function.body)]))
        sets_device = any(map(_SETS_DEVICE.fullmatch, words)) or not words.isdisjoint(
            unit.remembered(_device_setters)
        )
        known[place] = _Summary(has_tensors and unit.uses_torch, sets_device)
    return known[place]


def _device_setters(unit: Unit) -> set[str]:
    """The visible helpers that leave a device set."""
    setters = set()
    for owner in unit.visible:
        for word in owner.document.find({"cudaSetDevice", "hipSetDevice", "set_device"}):
            if function := owner.scopes.function_at(word.start):
                setters.add(function.name)
    return setters


def _with_callers(first: _Place) -> list[_Place]:
    """The function and those that may lead to it, matched by name across the project."""
    places, seen = [first], {"", "main"}
    for place in places:
        # A functor is known to its callers by the name of its class.
        names = [place.function.name, place.function.owner]
        for name in names:
            if name in seen or len(places) >= _MAX_CALLERS:
                continue
            seen.add(name)
            for user in dict.fromkeys([place.unit, *files_using(place.unit.project, name)]):
                if user is place.unit or name != place.function.name or _can_call(user, place):
                    places += user.remembered(_callers).get(name, [])[:_MAX_CALLERS]
                    names += user.remembered(_registrations).get(name, [])
    return places


def _registrations(unit: Unit) -> dict[str, list[str]]:
    """A function that is registered as `REGISTER(key, ..., function)` is called by its key."""
    keys: dict[str, list[str]] = {}
    for macro in unit.scopes.prototypes:
        if "REGISTER" in macro.name and (arguments := unit.document.brackets.arguments(macro.parameters)):
            key, function = (unit.document.spelling(arguments[index]) for index in (0, -1))
            keys.setdefault(function, []).append(key)
    return keys


def _can_call(user: Unit, callee: _Place) -> bool:
    """Another file's function of the same name is not the one that was called."""
    defines = any(function.name == callee.function.name for function in user.scopes.functions)
    return not defines or callee.unit in user.visible


def _callers(unit: Unit) -> dict[str, list[_Place]]:
    callers: dict[str, list[_Place]] = {}
    for function in unit.scopes.functions:
        if not function.is_device:
            for word in unit.expanded_words(words_of(unit.document.code[slice(*function.body)])):
                callers.setdefault(word, []).append(_Place(unit, function))
    return callers
