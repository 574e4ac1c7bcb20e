"""One instruction's pseudocode as C++ statements.

An operand is a set of variables, one for each 32-bit word that the text touches: S0_0, S0_1 and so on.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from torchport.drivers.hip.simulator.semantics import functions, values
from torchport.drivers.hip.simulator.semantics.pseudocode import Node, NotUnderstoodError, parse
from torchport.drivers.hip.simulator.semantics.values import BIT, I32, U32, U64, Type, Value

OPERANDS = ("D0", "S0", "S1", "S2", "SDATA", "VDATA", "RETURN_DATA", "DATA", "DATA0", "DATA2")


@dataclass
class Scope:
    """What the text may name beside the operands, and what it turned out to use."""

    variables: dict[str, Value]
    memory: str = ""  # the function that gives the place of MEM[address]
    saturates: bool = False
    used: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    words: dict[str, int] = field(default_factory=dict)  # of each operand
    written_bits: dict[str, int] = field(default_factory=dict)  # of each operand, as a mask
    extent: int = 0  # how many bytes from ADDR on it reaches


def translate(text: str, scope: Scope, text_of: Callable[[str], str | None]) -> str:
    """`text_of` gives another instruction's, which this one may call."""
    return _Translator(scope, text_of).body(parse(text))


class _Translator:
    def __init__(self, scope: Scope, text_of: Callable[[str], str | None]) -> None:
        self._scope, self._text_of = scope, text_of
        self._locals: dict[str, Type] = {}
        self._lengths: dict[str, int] = {}
        self._read: set[str] = set()
        self._functions: dict[str, Node] = {}
        self._result: Type | None = None
        self._serial = itertools.count()

    def body(self, statements: list[Node], given: tuple[str, ...] = ()) -> str:
        code = self._block(statements)
        if unread := [name for name in self._locals if name.isupper() and name not in {*self._read, *given}]:
            raise NotUnderstoodError(f"it sets {unread[0]}")
        declared = (
            f"{type_.cxx} {name}_{f'[{self._lengths[name]}]' if name in self._lengths else ''} = {{}};"
            for name, type_ in self._locals.items()
            if name not in given
        )
        return " ".join([*declared, code])

    def _block(self, statements: list[Node]) -> str:
        return " ".join(self._statement(each) for each in statements)

    def _statement(self, node: Node) -> str:
        match node:
            case "declare", (name, type_, length):
                self._locals[name] = Type.named(type_)
                if length:
                    self._lengths[name] = self._constant(length)
            case "function", (name, _, _):
                self._functions[name] = node
            case "if", (condition, then, otherwise):
                first = f"if ({self._value(condition).code}) {{ {self._block(then)} }}"
                return f"{first} else {{ {self._block(otherwise)} }}"
            case "for", (name, first, last, body):
                self._locals[name] = I32
                bounds = f"{name}_ = {self._value(first).code}; {name}_ <= i32({self._value(last).code})"
                return f"for ({bounds}; {name}_++) {{ {self._block(body)} }}"
            case "break", _:
                return "break;"
            case "return", (result,):
                value = self._value(result)
                self._result = self._result or value.type
                return f"return {values.convert(value, self._result).code};"
            case "assign", (targets, source):
                value = self._value(source)
                held = Value(f"held{next(self._serial)}", value.type)
                stores = " ".join(self._assign(target, held) for target in targets)
                return f"{{ const {value.type.cxx} {held.code} = {value.code}; {stores} }}"
            case "expression", (("call", ("s_nop", _)),):
                pass
            case _:
                raise NotUnderstoodError("an expression stands alone")
        return ""

    def _value(self, node: Node) -> Value:
        match node:
            case "number", (text,):
                return values.literal(text)
            case "name", (name,):
                return self._named(name)
            case "view", (("name", ("WAVE_MODE",)), "IEEE"):
                return Value("u32(w.mode >> 9 & 1)", BIT)
            case "view", (("index", (("name", ("MEM",)), address)), type_):
                return self._read_memory(address, Type.named(type_))
            case "view", (("name", (name,)), type_) if self._is_operand(name):
                type_ = Type.named(type_)
                return values.convert(self._read_operand(name, 0, type_.bits), type_)
            case ("view", (inner, type_)) | ("cast", (type_, inner)):
                return self._narrowed(self._value(inner), Type.named(type_))
            case "index", (("name", ("MEM",)), address):
                return self._read_memory(address, U32)
            case "index", _ if place := self._element(node):
                return place
            case "index" | "slice", (inner, *bounds):
                low, width = self._bounds(bounds)
                if width < 0:
                    whole = self._value(inner)
                    return Value(f"reversed({whole.code})", whole.type)
                if inner.kind == "name" and self._is_operand(inner.parts[0]) and low.constant is not None:
                    return self._read_operand(inner.parts[0], low.constant, width)
                return values.field(self._value(inner), low, width)
            case "join", parts:
                return values.join([self._value(each) for each in parts])
            case "unary", (symbol, inner):
                return values.unary(symbol, self._value(inner))
            case "binary", (symbol, left, right):
                return values.binary(symbol, self._value(left), self._value(right), self._scope.saturates)
            case "choice", (condition, *choices):
                first, second = map(self._value, choices)
                type_ = values.common(first.type, second.type)
                codes = (values.convert(each, type_).code for each in (first, second))
                return Value("({} ? {} : {})".format(self._value(condition).code, *codes), type_)
            case "call", (name, ("cast", ("64'F", inner))) if "NAN" in name or name == "sign":
                return functions.call(name, [self._value(inner)])  # widening would make a NaN quiet
            case "call", (name, *arguments) if arguments:
                return self._call(name, [self._value(each) for each in arguments])
        raise NotUnderstoodError(f"a {node.kind} has no value")

    def _narrowed(self, value: Value, to: Type) -> Value:
        if self._scope.saturates and value.type == values.I64 and to.bits <= 32:
            return values.saturate(value, to)
        return values.convert(value, to)

    def _is_operand(self, name: str) -> bool:
        return name in OPERANDS and name not in self._locals and name not in self._scope.variables

    def _named(self, name: str) -> Value:
        if name in self._locals:
            self._read.add(name)
            return Value(f"{name}_", self._locals[name])
        if name in self._scope.variables:
            self._scope.used.add(name)
            return self._scope.variables[name]
        if name in OPERANDS:
            return self._read_operand(name, 0, 32)
        if name not in functions.CONSTANTS:
            raise NotUnderstoodError(f"nothing is named {name}")
        return functions.CONSTANTS[name]

    def _element(self, node: Node) -> Value | None:
        """Of an array or of a register file. Its code can be assigned to."""
        match node.parts:
            case ("name", (name,)), index if name in self._lengths:
                self._read.add(name)
                return Value(
                    f"{name}_[u32({self._value(index).code}) % {self._lengths[name]}]", self._locals[name]
                )
            case ("name", ("SGPR",)), index:
                return Value(f"scalar_at(w, {self._value(index).code})", U32)
            case ("index", (("name", ("VGPR",)), lane)), index:
                return Value(f"vector_at(w, {self._value(index).code}, {self._value(lane).code})", U32)
        return None

    def _bounds(self, bounds: list[Node]) -> tuple[Value, int]:
        """The lowest bit, and how many. That is negative if they are reversed."""
        difference = _sample(bounds[0]) - _sample(bounds[-1])
        return self._value(bounds[-1]), difference + 1 if difference >= 0 else -1

    def _constant(self, node: Node) -> int:
        if (constant := self._value(node).constant) is None:
            raise NotUnderstoodError("a length varies")
        return constant

    def _word_fields(self, name: str, low: int, width: int) -> list[tuple[Value, int, int]]:
        """The words that hold these bits of an operand, in order, each with its first bit and a count."""
        fields = []
        for word in range(low // 32, (low + width + 31) // 32):
            first, end = max(low, 32 * word), min(low + width, 32 * word + 32)
            fields.append((Value(f"{name}_{word}", U32), first % 32, end - first))
            self._scope.words[name] = max(self._scope.words.get(name, 0), word + 1)
        return fields

    def _read_operand(self, name: str, low: int, width: int) -> Value:
        fields = self._word_fields(name, low, width)
        parts = [values.field(word, values.integer(first), count) for word, first, count in fields]
        return values.join(parts[::-1]) if len(parts) > 1 else parts[0]

    def _write_operand(self, name: str, low: int, value: Value) -> str:
        bits, done, stores = values.bits_of(value), 0, []
        written = self._scope.written_bits
        written[name] = written.get(name, 0) | ((1 << bits.type.bits) - 1) << low
        for word, first, count in self._word_fields(name, low, bits.type.bits):
            part = values.field(bits, values.integer(done), count)
            new = part if count == 32 else values.with_field(word, values.integer(first), part)
            stores.append(f"{word.code} = {new.code};")
            done += count
        return " ".join(stores)

    def _place_in_memory(self, address: Node, type_: Type) -> str:
        if not self._scope.memory:
            raise NotUnderstoodError("it reaches memory")
        self._scope.extent = max(self._scope.extent, _sample(address) + type_.bits // 8)
        return f"{self._scope.memory}<u{type_.bits}>(w, {self._value(address).code})"

    def _read_memory(self, address: Node, type_: Type) -> Value:
        raw = Type("u", type_.bits)
        return values.convert(Value(f"{raw.cxx}({self._place_in_memory(address, type_)})", raw), type_)

    def _assign(self, target: Node, value: Value) -> str:
        match target:
            case "name", (name,) if self._is_operand(name):
                return self._write_operand(name, 0, value)
            case "name", (name,):
                if name in self._scope.variables:
                    self._scope.assigned.add(name)
                    place = self._scope.variables[name]
                else:
                    place = Value(f"{name}_", self._locals.setdefault(name, value.type))
                return f"{place.code} = {values.convert(value, place.type).code};"
            case "index", (("name", ("MEM",)), address):
                self._scope.assigned.add("MEM")
                return f"{self._place_in_memory(address, value.type)} = {values.bits_of(value).code};"
            case "index", _ if element := self._element(target):
                return f"{element.code} = {values.convert(value, element.type).code};"
            case "view", (inner, type_):
                value = self._narrowed(value, Type.named(type_))
                is_whole = inner.kind != "name" or self._is_operand(inner.parts[0])
                if is_whole or self._declared(inner).type.bits <= value.type.bits:
                    return self._assign(inner, value)
                return self._assign_field(inner, values.integer(0), values.bits_of(value))
            case "index" | "slice", (inner, *bounds):
                low, width = self._bounds(bounds)
                return self._assign_field(inner, low, values.convert(value, Type("u", width)))
            case "join", parts:
                stores, done = [], 0
                for part in reversed(parts):
                    width = Type.named(part.parts[1]).bits if part.kind == "view" else 1
                    stores.append(self._assign(part, values.field(value, values.integer(done), width)))
                    done += width
                return " ".join(stores)
        raise NotUnderstoodError(f"a {target.kind} is assigned to")

    def _declared(self, node: Node) -> Value:
        """A variable that is first assigned in parts has 64 bits."""
        if node.kind == "name" and node.parts[0].islower():
            self._locals.setdefault(node.parts[0], U64)
        return self._value(node)

    def _assign_field(self, whole: Node, low: Value, bits: Value) -> str:
        if whole.kind == "name" and self._is_operand(whole.parts[0]) and low.constant is not None:
            return self._write_operand(whole.parts[0], low.constant, bits)
        return self._assign(whole, values.with_field(self._declared(whole), low, bits))

    def _call(self, name: str, arguments: list[Value]) -> Value:
        inner = _Translator(self._scope, self._text_of)
        if name in self._functions:
            _, parameters, body = self._functions[name].parts
        elif name.startswith("v_") and (text := self._text_of(name.upper())):
            parameters, body = ["S0", "S1", "S2"][: len(arguments)], parse(f"{text}; return D0")
            inner._locals["D0"] = arguments[0].type
        else:
            return functions.call(name, arguments)
        inner._locals |= {parameter: each.type for parameter, each in zip(parameters, arguments, strict=True)}
        code = inner.body(body, tuple(parameters))
        assert inner._result
        declared = ", ".join(f"{inner._locals[each].cxx} {each}_" for each in parameters)
        listed = ", ".join(each.code for each in arguments)
        return Value(f"[&]({declared}) INLINED -> {inner._result.cxx} {{ {code} }}({listed})", inner._result)


def _sample(node: Node) -> int:
    """Its value if all that varies is zero."""
    match node:
        case "number", (text,):
            return values.literal(text).constant or 0
        case "binary", ("+" | "-" | "*" as symbol, left, right):
            first, second = _sample(left), _sample(right)
            return first * second if symbol == "*" else first + (second if symbol == "+" else -second)
    return 0
