"""LLVM's IR as text, in the form that `opt` prints: one instruction a line."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from torchport.extensions.lowering.text import Place

_WORD = r'(?:[-\w$.]+|"[^"]*")'
GLOBAL, LOCAL = re.compile(f"@{_WORD}"), re.compile(f"%{_WORD}")
CALLEE = re.compile(rf"\bcall\b[^@]*?({GLOBAL.pattern}|{LOCAL.pattern})\(")
_DEFINED = re.compile(rf"({GLOBAL.pattern})\(")
_BRACKETS = re.compile(r'"[^"]*"|[\[({<\])}>,]')
_NODE = re.compile(r"^!(\d+) = (?:distinct )?(.*)", re.MULTILINE)
_NOT_THE_USERS = re.compile(r"/toolkit-[0-9a-f]{24}/|/include/c\+\+/|^/usr/include/|/torch/include/")


@dataclass
class Function:
    name: str
    head: str  # up to its name
    parameters: list[str]
    tail: str  # after them
    lines: list[str] = field(default_factory=list)

    @property
    def is_kernel(self) -> bool:
        return "spir_kernel" in self.head

    def rewrite(self, edit: Callable[[str], str]) -> None:
        """`edit` may give several lines for one, or none."""
        self.lines = [each for line in self.lines for each in edit(line).split("\n") if each]

    def render(self) -> str:
        return "\n".join(
            [f"{self.head}{self.name}({', '.join(self.parameters)}){self.tail}", *self.lines, "}"]
        )


class Module:
    def __init__(self, text: str) -> None:
        self._text = text
        self.target: list[str] = []
        self.types: dict[str, str] = {}
        self.globals: dict[str, str] = {}  # what follows the `=`
        self.declarations: dict[str, str] = {}
        self.functions: dict[str, Function] = {}
        self.rest: list[str] = []
        lines = iter(text.split("\n"))
        for line in lines:
            if line.startswith("define "):
                found = first(_DEFINED, line)
                parameters, end = split(line, found.end())
                function = Function(found[1], line[: found.start()], parameters, line[end:])
                function.lines = list(filter(None, iter(lines.__next__, "}")))
                self.functions[function.name] = function
            elif line.startswith("declare "):
                self.declarations[first(_DEFINED, line)[1]] = line
            elif line.startswith("@"):
                name = first(GLOBAL, line)[0]
                self.globals[name] = line[len(name) + 3 :]
            elif line.startswith("%"):
                name, _, body = line.partition(" = type ")
                self.types[name] = body
            elif line and line[0] != ";":
                (self.target if line.startswith(("target", "source_")) else self.rest).append(line)

    @property
    def kernels(self) -> list[Function]:
        return [each for each in self.functions.values() if each.is_kernel]

    def declare(self, declaration: str) -> str:
        name = first(_DEFINED, declaration)[1]
        self.declarations.setdefault(name, f"declare spir_func {declaration}")
        return name

    def render(self) -> str:
        parts = [
            *self.target,
            *(f"{name} = type {body}" for name, body in self.types.items()),
            *(f"{name} = {body}" for name, body in self.globals.items()),
            *(each.render() for each in self.functions.values()),
            *self.declarations.values(),
            *self.rest,
        ]
        return "\n".join([*parts, ""])

    def string(self, operand: str) -> bytes | None:
        """That which an operand points to, if it is a literal."""
        name = GLOBAL.search(operand) if "getelementptr" not in operand else None
        body = self.globals.get(name[0], "") if name else ""
        if found := re.search(r'\bconstant \[\d+ x i8\] (?:c"([^"]*)"|zeroinitializer)', body):
            return unescaped(found[1] or "").partition(b"\0")[0]
        return None

    def place(self, line: str, kernel: Function) -> Place:
        """The user's own line that an instruction came from, or else the kernel's."""
        found = re.search(r"!dbg !(\d+)", line)
        for place in self._frames(found[1] if found else ""):
            if place.line and not _NOT_THE_USERS.search(place.file):
                return place
        found = re.search(r"!dbg !(\d+)", kernel.tail)
        return next(self._frames(found[1] if found else ""), Place("", 0))

    @cached_property
    def _nodes(self) -> dict[str, str]:
        return dict(_NODE.findall(self._text))

    def _frames(self, number: str) -> Iterator[Place]:
        while node := self._nodes.get(number):
            scope = node if "file: " in node else self._nodes[_member(node, "scope")]
            names = re.findall(r'"([^"]*)"', self._nodes[_member(scope, "file")])[:2]
            file = os.path.normpath(os.path.join(*(os.fsdecode(unescaped(each)) for each in names[::-1])))
            yield Place(file, int(_member(node, "line") or 0))
            number = _member(node, "inlinedAt")


def _member(node: str, name: str) -> str:
    found = re.search(rf"\b{name}: !?(\d+)", node)
    return found[1] if found else ""


def first(pattern: str | re.Pattern[str], text: str) -> re.Match[str]:
    found = re.search(pattern, text)
    assert found, (pattern, text)
    return found


def split(text: str, start: int) -> tuple[list[str], int]:
    """The items of a list whose opening bracket is before `start`, and the offset after its closing one."""
    items, depth = [], 0
    for token in _BRACKETS.finditer(text, start):
        if token[0] in "[({<":
            depth += 1
        elif depth == 0 and token[0] in ",])}>":
            items.append(text[start : token.start()].strip())
            start = token.end()
            if token[0] != ",":
                break
        elif token[0] in "])}>":
            depth -= 1
    return list(filter(None, items)), start


def callee(line: str) -> str:
    found = CALLEE.search(line) if "call " in line else None
    return found[1] if found else ""


def arguments(line: str) -> list[str]:
    return split(line, first(CALLEE, line).end())[0]


def result(line: str) -> str:
    """The name that an instruction defines, if any."""
    found = LOCAL.match(line, 2)
    return found[0] if found and line.startswith(" = ", found.end()) else ""


def unescaped(text: str) -> bytes:
    return re.sub(rb"\\(\\|..)", lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())


def escaped(data: bytes) -> str:
    return "".join(f"\\{byte:02X}" for byte in data)
