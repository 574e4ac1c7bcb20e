"""The template of an `asm` statement as a list of PTX statements. Offsets are those of the template."""

import re
import struct
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

MAX_TEMPLATE_LENGTH = 1 << 20
MAX_DEPTH = 100
MAX_REGISTERS = 1 << 12

T = TypeVar("T")

_TOKEN = re.compile(
    r"""(?P<space>\s++|//[^\n]*+|/\*.*?\*/)
    |(?P<unclosed>/\*)
    |(?P<real>0[fF][\da-fA-F]{8}\b|0[dD][\da-fA-F]{16}\b|(?:\d++\.\d*+|\.\d++|\d++(?=[eE]))(?:[eE][-+]?\d++)?\b(?!\.)|\d++\.(?![\w.]))
    |(?P<integer>\d\w*+)
    |(?P<operand>%\d{1,9}+)
    |(?P<name>(?:%%?[A-Za-z_$]|[A-Za-z_$])(?:[\w$]|%=)*+)
    |(?P<modifier>\.\w++(?:::\w++)*+)
    |(?P<string>"[^"\n]*+")
    |(?P<sign><<|>>|<=|>=|==|!=|&&|\|\||%%|[-+*/%~!&|^<>(){}\[\],;:@])""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_INTEGER = re.compile(r"(0[xX][\da-fA-F]{1,32}|0[bB][01]{1,64}|0[0-7]{0,32}|[1-9]\d{0,19})(U?)")
_BINARY = frozenset("* / % %% + - << >> < > <= >= == != & ^ | && ||".split())
_UNARY = frozenset("+-!~")


class PtxError(Exception):
    """`problem` follows the words "inline PTX"."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset
        self.problem = problem


def malformed(offset: int, why: str) -> PtxError:
    return PtxError(offset, f"is malformed: {why}")


def shown(text: str) -> str:
    """A piece of the user's text, short and printable."""
    return ascii(text[:80])[1:-1]


class Token(NamedTuple):
    kind: str
    text: str
    offset: int


@dataclass(frozen=True)
class Register:
    """Or any other name. That of an operand of the `asm` is `%0`, `%1` and so on."""

    offset: int
    name: str
    suffix: str = ""  # such as the x of %tid.x
    prefix: str = ""  # ! or -


@dataclass(frozen=True)
class Integer:
    offset: int
    expression: tuple[str, ...]  # the tokens of C++, but for operands, which are still `%0`


@dataclass(frozen=True)
class Real:
    offset: int
    bits: int
    width: int


@dataclass(frozen=True)
class Vector:
    offset: int
    items: tuple[Register | Integer | Real, ...]


@dataclass(frozen=True)
class Address:
    offset: int
    base: Register | None
    displacement: Integer | None


@dataclass(frozen=True)
class Pair:
    offset: int
    first: Register
    second: Register


Operand = Register | Integer | Real | Vector | Address | Pair


@dataclass(frozen=True)
class Instruction:
    offset: int
    guard: Register | None
    name: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]

    @property
    def mnemonic(self) -> str:
        return ".".join((self.name, *self.modifiers))


@dataclass(frozen=True)
class Declaration:
    offset: int
    modifiers: tuple[str, ...]
    names: tuple[str, ...]


@dataclass(frozen=True)
class Label:
    offset: int
    name: str


@dataclass(frozen=True)
class Brace:
    offset: int
    opens: bool


Statement = Instruction | Declaration | Label | Brace
# Raises PtxError for an instruction whose operands need not be read, as it is not served.
Screen = Callable[[int, str], None]


def parse(template: str, constants: Set[int], screen: Screen) -> list[Statement]:
    """`constants` are the numbers of the operands with the constraint "n". Raises PtxError."""
    if len(template) > MAX_TEMPLATE_LENGTH:
        raise PtxError(0, f"is longer than {MAX_TEMPLATE_LENGTH} characters. Split the statement")
    return _Parser(template, constants, screen).statements()


def _tokens(template: str) -> list[Token]:
    tokens, position = [], 0
    while position < len(template):
        match = _TOKEN.match(template, position)
        if match is None:
            raise malformed(position, f"`{shown(template[position])}` is no part of PTX")
        kind, text = match.lastgroup or "", match[0]
        if kind == "unclosed":
            raise malformed(position, "this comment is never closed")
        if kind == "name":
            text = text.replace("%%", "%").replace("%=", "0")
        elif kind == "operand":
            text = f"%{int(text[1:])}"
        if kind != "space":
            tokens.append(Token(kind, text, position))
        position = match.end()
    return [*tokens, Token("end", "", tokens[-1].offset if tokens else 0)]


class _Parser:
    def __init__(self, template: str, constants: Set[int], screen: Screen) -> None:
        self._tokens = _tokens(template)
        self._position = 0
        self._constants = {"WARP_SZ", *(f"%{number}" for number in constants)}
        self._screen = screen
        self._registers = 0

    def statements(self) -> list[Statement]:
        """Braces need not pair, as a block may go on in a later `asm`."""
        found: list[Statement] = []
        while (token := self._peek()).kind != "end":
            if self._accept("{") or self._accept("}"):
                found.append(Brace(token.offset, token.text == "{"))
            elif token.kind == "modifier":
                found += self._directive()
            elif token.kind == "name" and self._peek(1).text == ":":
                found.append(Label(token.offset, token.text))
                self._position += 2
            elif not self._accept(";"):
                found.append(self._instruction())
        return found

    def _peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self._position + ahead, len(self._tokens) - 1)]

    def _accept(self, text: str) -> bool:
        is_there = self._peek().text == text
        self._position += is_there
        return is_there

    def _unexpected(self, wanted: str) -> PtxError:
        token = self._peek()
        found = f"before `{shown(token.text)}`" if token.text else "at its end"
        return malformed(token.offset, f"{wanted} is missing {found}")

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise self._unexpected(f"`{text}`")

    def _take(self, wanted: str, *kinds: str) -> Token:
        token = self._peek()
        if token.kind not in kinds:
            raise self._unexpected(wanted)
        self._position += 1
        return token

    def _list(self, read: Callable[[], T], closing: str) -> tuple[T, ...]:
        items = [read()]
        while self._accept(","):
            items.append(read())
        self._expect(closing)
        return tuple(items)

    def _modifiers(self) -> tuple[str, ...]:
        found = []
        while self._peek().kind == "modifier":
            found.append(self._take("", "modifier").text[1:])
        return tuple(found)

    def _directive(self) -> list[Statement]:
        offset = self._peek().offset
        kind, *modifiers = self._modifiers()
        if kind == "pragma":
            self._list(lambda: self._take("a string", "string"), ";")
            return []
        if kind != "reg":
            raise PtxError(
                offset, f"declares with .{shown(kind)}, and only .reg is served. Declare it in C++"
            )
        names = tuple(name for group in self._list(self._declared, ";") for name in group)
        return [Declaration(offset, tuple(modifiers), names)]

    def _declared(self) -> list[str]:
        name = self._take("a register's name", "name")
        count = None
        if self._accept("<"):
            count = _value_of(self._take("a count", "integer"))
            self._expect(">")
        self._registers += 1 if count is None else count
        if self._registers > MAX_REGISTERS:
            raise PtxError(name.offset, f"declares over {MAX_REGISTERS} registers. Split the statement")
        return [name.text] if count is None else [f"{name.text}{index}" for index in range(count)]

    def _instruction(self) -> Instruction:
        guard = None
        if self._accept("@"):
            prefix = "!" * self._accept("!")
            predicate = self._take("a predicate", "name", "operand")
            guard = Register(predicate.offset, predicate.text, prefix=prefix)
        name = self._take("an instruction", "name")
        modifiers = self._modifiers()
        self._screen(name.offset, ".".join((name.text, *modifiers)))
        operands = () if self._accept(";") else self._list(self._operand, ";")
        return Instruction(name.offset, guard, name.text, modifiers, operands)

    def _operand(self) -> Operand:
        offset = self._peek().offset
        if self._accept("{"):
            return Vector(offset, self._list(self._scalar, "}"))
        if self._accept("["):
            return self._address(offset)
        first = self._scalar()
        if isinstance(first, Register) and self._accept("|"):
            return Pair(offset, first, self._register())
        return first

    def _is_register(self, token: Token) -> bool:
        return token.kind in ("name", "operand") and token.text not in self._constants

    def _scalar(self) -> Register | Integer | Real:
        token = self._peek()
        after_sign = self._peek(token.text in _UNARY)
        if self._is_register(after_sign):
            return self._register()
        if after_sign.kind == "real" and token.text not in ("!", "~"):
            self._position += 1 + (token is not after_sign)
            return _real(after_sign, token.text == "-")
        return self._expression()

    def _register(self) -> Register:
        prefix = "!" if self._accept("!") else "-" * self._accept("-")
        name = self._take("a register", "name", "operand")
        return Register(name.offset, name.text, ".".join(self._modifiers()), prefix)

    def _address(self, offset: int) -> Address:
        base = self._register() if self._is_register(self._peek()) else None
        displacement = self._expression() if not base or self._peek().text in ("+", "-") else None
        self._expect("]")
        return Address(offset, base, displacement)

    def _expression(self) -> Integer:
        """Its operators bind as those of C++ do, so it stays a flat list."""
        offset, parts, depth = self._peek().offset, list[str](), 0
        while True:
            while (token := self._peek()).text in _UNARY or token.text == "(":
                depth += token.text == "("
                self._push(parts, token.text)
            if token.kind == "integer":
                value = _value_of(token)
                if value == 0 and parts[-1:] in (["/"], ["%"]):
                    raise malformed(token.offset, "it divides by zero")
                self._push(parts, f"{value}{'ULL' if value >> 63 or token.text[-1] == 'U' else 'LL'}")
            elif token.text in self._constants:
                self._push(parts, "32LL" if token.text == "WARP_SZ" else token.text)
            else:
                raise self._unexpected("a constant" if parts else "an operand")
            while depth and self._peek().text == ")":
                depth -= 1
                self._push(parts, ")")
            if self._peek().text not in _BINARY:
                if depth:
                    raise self._unexpected("`)`")
                return Integer(offset, tuple(parts))
            self._push(parts, self._peek().text.replace("%%", "%"))

    def _push(self, parts: list[str], text: str) -> None:
        if len(parts) == 2 * MAX_DEPTH:
            raise PtxError(
                self._peek().offset, "has a constant expression that is too long. Compute it in C++"
            )
        parts.append(text)
        self._position += 1


def _value_of(token: Token) -> int:
    if match := _INTEGER.fullmatch(token.text):
        value = int(match[1], 8 if match[1][0] == "0" and match[1].isdigit() else 0)
        if value >> 64 == 0:
            return value
    raise malformed(token.offset, f"`{shown(token.text)}` is no number of at most 64 bits")


def _real(token: Token, is_negated: bool) -> Real:
    if token.text[:2].lower() in ("0f", "0d"):
        bits, width = int(token.text[2:], 16), 4 * len(token.text[2:])
    else:
        bits, width = int.from_bytes(struct.pack(">d", float(token.text))), 64
    return Real(token.offset, bits ^ is_negated << width - 1, width)
