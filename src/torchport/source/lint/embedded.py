"""CUDA that a Python file holds in strings and gives to `load_inline`."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from torchport.source.lint.rules.python_flow import Module, last_name
from torchport.source.reading import split_lines

_PRELUDE = "#include <torch/types.h>"  # as load_inline puts it first
_UNKNOWN = "__unknown"  # stands for a part that is computed
_KEEP_THE_TEXT = {"format", "replace", "strip", "lstrip", "rstrip"}
# What is spelled in the file as it is in the value.
_LITERAL_RUN = re.compile(r"""[^\s"'\\{}]+""")
_MAX_DEPTH = 200
_MAX_PIECES = 10_000


class Embedded(NamedTuple):
    text: str
    lines: list[int]  # for each line of the text, that of the Python file


class _Piece(NamedTuple):
    text: str
    node: ast.expr | None = None  # None if the file does not spell it


def sources(module: Module) -> Iterator[Embedded]:
    for call in module.nodes:
        if isinstance(call, ast.Call) and last_name(call) == "load_inline":
            given = [*call.args[2:3], *(each.value for each in call.keywords if each.arg == "cuda_sources")]
            pieces = [_Piece(f"{_PRELUDE}\n")]
            for value in given:
                _collect(module, value, pieces, ())
            if any(piece.node for piece in pieces):
                yield _joined(pieces, split_lines(module.source), call.lineno)


def _collect(module: Module, node: ast.expr, pieces: list[_Piece], path: tuple[ast.expr, ...]) -> None:
    parts: list[ast.expr | str] = [_UNKNOWN]
    match node:
        case _ if node in path or len(path) == _MAX_DEPTH or len(pieces) > _MAX_PIECES:
            pass
        case ast.Constant(str() as text):
            return pieces.append(_Piece(text, node))
        case ast.JoinedStr(values):
            texts = (str(each.value) if isinstance(each, ast.Constant) else _UNKNOWN for each in values)
            return pieces.append(_Piece("".join(texts), node))
        case ast.List(items) | ast.Tuple(items):
            parts = [part for item in items for part in (item, "\n")]
        case ast.BinOp(left, ast.Add(), right):
            parts = [left, right]
        case ast.BinOp(text, ast.Mod()):
            parts = [text]
        case ast.Call(_, [text]) if last_name(node) == "dedent":
            parts = [text]
        case ast.Call(ast.Attribute(text, method)) if method in _KEEP_THE_TEXT:
            parts = [text]
        case ast.Name() if values := [each for each in module.values_of(node) if each not in path]:
            parts = [next((each for each in reversed(values) if each.lineno <= node.lineno), values[-1])]
    for part in parts:
        pieces.append(_Piece(part)) if isinstance(part, str) else _collect(
            module, part, pieces, (*path, node)
        )


def _joined(pieces: list[_Piece], source: list[str], line: int) -> Embedded:
    """Escapes and adjacent literals move lines, so each one's words are looked up in the file in turn."""
    lines: list[int | None] = [None]
    for text, node in pieces:
        spelled = "\n".join(source[node.lineno - 1 : node.end_lineno]) if node else ""
        position, number = 0, node.lineno if node else 0
        for index, part in enumerate(split_lines(text)):
            lines += [None] * (index > 0)
            for run in _LITERAL_RUN.findall(part.replace(_UNKNOWN, " ")) if node else ():
                if (found := spelled.find(run, position)) >= 0:
                    number += spelled.count("\n", position, found)
                    position, lines[-1] = found + len(run), lines[-1] or number
    return Embedded("".join(piece.text for piece in pieces), [each or line for each in lines])
