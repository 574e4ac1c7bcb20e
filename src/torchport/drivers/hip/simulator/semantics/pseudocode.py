"""A parser of the pseudocode in AMD's instruction set manuals."""

import re
from typing import Any, NamedTuple

_TOKEN = re.compile(
    r"""\d+'(?:BF|[BFIU])\b
    | (?:\d+')?(?:0x[0-9a-fA-F]+|\d+(?:\.\d+F?)?)(?:ULL|LL|U)?
    | \w+ | \+: | [-+<>=!]= | <> | << | >> | && | \|\| | \*\* | \S""",
    re.VERBOSE,
)
_LEVELS = ["||", "&&", "|", "^", "&", "== != <>", "< <= > >=", "<< >>", "+ -", "* / %", "**"]
_PRECEDENCE = {operator: level for level, each in enumerate(_LEVELS) for operator in each.split()}
_BLOCK_ENDS = ("", "elsif", "else", "endif", "endfor", ")")


class NotUnderstoodError(Exception):
    """The text is prose, or speaks of hardware that is not simulated."""


class Node(NamedTuple):
    kind: str
    parts: tuple[Any, ...]


def _node(kind: str, *parts: Any) -> Node:
    return Node(kind, parts)


def parse(text: str) -> list[Node]:
    parser = _Parser(_TOKEN.findall(text))
    statements = parser.block()
    parser.expect("")
    return statements


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens[::-1]

    def _peek(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def _next(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def _take(self, token: str) -> bool:
        if found := self._peek() == token:
            self._next()
        return found

    def expect(self, token: str) -> None:
        if not self._take(token):
            raise NotUnderstoodError(f"{self._peek()!r} stands where {token!r} should")

    def block(self) -> list[Node]:
        statements = []
        while self._peek() not in _BLOCK_ENDS:
            if not self._take(";"):
                statements.append(self._statement())
        return statements

    def _statement(self) -> Node:
        if self._take("declare"):
            name = self._next()
            self.expect(":")
            return _node("declare", name, self._next(), self._until("]") if self._take("[") else None)
        if self._take("if"):
            return self._conditional()
        if self._take("for"):
            name = self._next()
            self.expect("in")
            loop = _node("for", name, self._until(":"), self._until("do"), self.block())
            self.expect("endfor")
            return loop
        if self._take("break"):
            return _node("break")
        if self._take("return"):
            return _node("return", self._expression())
        chain = [self._expression()]
        if self._peek() in ("+=", "-="):
            return _node("assign", chain, _node("binary", self._next()[0], chain[0], self._expression()))
        while self._take("="):
            if self._take("lambda"):
                return self._function(chain[0].parts[0])
            chain.append(self._expression())
        return _node("assign", chain[:-1], chain[-1]) if len(chain) > 1 else _node("expression", chain[0])

    def _conditional(self) -> Node:
        condition, then = self._until("then"), self.block()
        if self._take("elsif"):
            return _node("if", condition, then, [self._conditional()])
        otherwise = self.block() if self._take("else") else []
        self.expect("endif")
        return _node("if", condition, then, otherwise)

    def _function(self, name: str) -> Node:
        self.expect("(")
        parameters = [each.parts[0] for each in self._list(")")]
        self.expect("(")
        body = [Node("return", each.parts) if each.kind == "expression" else each for each in self.block()]
        self.expect(")")
        return _node("function", name, parameters, body)

    def _until(self, token: str) -> Node:
        expression = self._expression()
        self.expect(token)
        return expression

    def _list(self, end: str) -> list[Node]:
        items = []
        while not self._take(end):
            items.append(self._expression())
            self._take(",")
        return items

    def _expression(self) -> Node:
        first = self._binary(0)
        return _node("choice", first, self._until(":"), self._expression()) if self._take("?") else first

    def _binary(self, lowest: int) -> Node:
        left = self._unary()
        while (level := _PRECEDENCE.get(self._peek(), -1)) >= lowest:
            left = _node("binary", self._next(), left, self._binary(level + 1))
        return left

    def _unary(self) -> Node:
        if self._peek() in ("-", "+", "~", "!"):
            return _node("unary", self._next(), self._unary())
        value = self._primary()
        while self._peek() in (".", "["):
            value = _node("view", value, self._next()) if self._next() == "." else self._subscript(value)
        return value

    def _subscript(self, value: Node) -> Node:
        first = self._expression()
        if self._take(":"):
            return _node("slice", value, first, self._until("]"))
        if self._take("+:"):
            end = _node("binary", "+", first, self._until("]"))
            return _node("slice", value, _node("binary", "-", end, _node("number", "1")), first)
        self.expect("]")
        return _node("index", value, first)

    def _primary(self) -> Node:
        token = self._next()
        if token == "(":
            return self._until(")")
        if token == "{":
            return _node("join", *self._list("}"))
        if re.fullmatch(r"\d+'[A-Z]+", token):
            self.expect("(")
            return _node("cast", token, self._until(")"))
        if token[:1].isdigit():
            return _node("number", token)
        if not token.isidentifier():
            raise NotUnderstoodError(f"{token!r} starts no value")
        return _node("call", token, *self._list(")")) if self._take("(") else _node("name", token)
