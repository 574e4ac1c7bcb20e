"""A native function for each instruction, which runs its pseudocode for a wave or for each of its lanes."""

import re
from dataclasses import dataclass, field

from torchport.drivers.hip.simulator.semantics import errata
from torchport.drivers.hip.simulator.semantics.pseudocode import NotUnderstoodError
from torchport.drivers.hip.simulator.semantics.translation import Scope, translate
from torchport.drivers.hip.simulator.semantics.values import BIT, I32, U32, U64, Value

SATURATING = "+clamp"  # follows the name of an instruction's variant that does not wrap
_CAN_SATURATE = re.compile(r"V_(PK_)?((ADD|SUB|MAD|MUL_[IU]32)\w*_[IU](16|24|32)|DOT\dC?_[IU]32\w*)")
_IMMEDIATES = "SIMM16 SIMM32 OPSEL OPSEL_HI NEG ABS OMOD OFFSET OFFSET0 OFFSET1 SRC0 SRC1 VDST DST".split()
_MEMORY = re.compile(r"(DS|FLAT|GLOBAL|SCRATCH|BUFFER|S(?=_LOAD))_")
_STATE = {
    "SCC": Value("w.words[kScc]", BIT),
    "M0": Value("w.words[kM0]", U32),
    "EXEC": Value("pair_at(w, kExec)", U64),
    "EXEC_LO": Value("w.words[kExec]", U32),
}


@dataclass(frozen=True)
class Signature:
    """What the lowering must know of a handler."""

    parameters: list[str]  # the meaning of each word of its steps
    is_per_lane: bool = False  # if not, its operands are scalars
    words: dict[str, int] = field(default_factory=dict)  # as in Scope
    written_bits: dict[str, int] = field(default_factory=dict)
    extent: int = 0


def variants(name: str) -> list[str]:
    return [name, name + SATURATING] if _CAN_SATURATE.fullmatch(name) and "64" not in name else [name]


def generate(family: str, variant: str) -> tuple[Signature, str]:
    """With the body of a C++ function of a Wave `w` and a Step `s`. Raises NotUnderstoodError."""
    name = variant.removesuffix(SATURATING)
    if (text := errata.corrected(family, name)) is None:
        raise NotUnderstoodError("it has no pseudocode")
    is_per_lane = not re.match("S_|V_S_", name) and ("VGPR[" not in text or "laneId" in text)
    is_atomic = "_ATOMIC_" in name
    variables = {each: Value(each, U32) for each in _IMMEDIATES} | _STATE
    scope = Scope(variables, saturates=variant != name)
    if is_per_lane:
        variables |= {"laneId": Value("i32(lane)", I32), "VCC": Value("VCC", BIT), "EXEC": Value("EXEC", BIT)}
    if "VGPR[" in text and name.startswith("DS_"):  # these name registers there
        variables |= {"ADDR": Value("ADDR", U32), "DATA0": Value("DATA0", U32)}
    elif name.startswith("DS_"):
        scope.memory, variables["ADDR"] = "lds_at", Value("w.words[ADDR + lane]", U32)
    elif _MEMORY.match(name):
        scope.memory = "in_cell" if is_atomic else "memory_at"
        variables["ADDR"] = Value(f"w.pointers[{'lane' if is_per_lane else 0}]", U64)
    body = translate(
        text, scope, lambda other: errata.corrected(family, other) or errata.corrected("rdna4", other)
    )
    parameters = [*scope.words, *(each for each in _IMMEDIATES if each in scope.used)]
    parameters += [each for each in ("ADDR", "DATA0") if each in scope.used and name.startswith("DS_")]
    if is_per_lane and not scope.memory:
        parameters += ["VCC_IN"] * ("VCC" in scope.used) + ["VCC_OUT"] * ("VCC" in scope.assigned)
        code = _for_all_lanes(scope, body)
    elif is_per_lane:
        code = _for_active_lanes(scope, _atomically(scope, body) if is_atomic else body)
    else:
        code = f"{_loads(scope, '{word}')} {body} {_stores(scope, 'w.words[{name} + {word}]')}"
    unpacked = "".join(f"const u32 {each} = s->at[{index}]; " for index, each in enumerate(parameters))
    signature = Signature(parameters, is_per_lane, scope.words, scope.written_bits, scope.extent)
    return signature, f"{unpacked}{code} return s + 1;"


def _loads(scope: Scope, offset: str) -> str:
    return " ".join(
        f"u32 {name}_{word} = (w.words + {name})[{offset.format(word=word)}];"
        for name, count in scope.words.items()
        for word in range(count)
    )


def _written(scope: Scope) -> list[tuple[str, int]]:
    words = ((name, word) for name in scope.written_bits for word in range(scope.words[name]))
    return [(name, word) for name, word in words if scope.written_bits[name] >> 32 * word & 0xFFFFFFFF]


def _stores(scope: Scope, place: str) -> str:
    return " ".join(
        f"{place.format(name=name, word=word)} = {name}_{word};" for name, word in _written(scope)
    )


def _for_all_lanes(scope: Scope, body: str) -> str:
    """The lanes that are switched off compute too, so that the loop can be vectorised."""
    masks = [each for each in ("VCC", "EXEC") if each in scope.assigned]
    results = [*(f"{name}_{word}" for name, word in _written(scope)), *masks]
    before = "".join(f"Row {each}_out; " for each in results)
    if "VCC" in scope.used:
        before += "Row VCC_in; spread(pair_at(w, VCC_IN), VCC_in); "
    first = f"u32 EXEC = 0, VCC = {'VCC_in[lane]' if 'VCC' in scope.used else 0};"
    kept = " ".join(f"{each}_out[lane] = {each};" for each in results)
    after = [f"commit(w, {name} + {word} * kLanes, {name}_{word}_out);" for name, word in _written(scope)]
    after += [f"commit_mask(w, {'VCC_OUT' if each == 'VCC' else 'kExec'}, {each}_out);" for each in masks]
    loads = _loads(scope, "{word} * kLanes + lane")
    return f"{before}EACH_LANE {{ {first} {loads} {body} {kept} }} {' '.join(after)}"


def _for_active_lanes(scope: Scope, body: str) -> str:
    loads = _loads(scope, "{word} * kLanes + lane")
    return (
        f"EACH_ACTIVE_LANE {{ {loads} {body} {_stores(scope, 'w.words[{name} + {word} * kLanes + lane]')} }}"
    )


def _atomically(scope: Scope, body: str) -> str:
    return f"atomically<u{8 * scope.extent}>(w, w.pointers[lane], [&] {{ {body} }});"
