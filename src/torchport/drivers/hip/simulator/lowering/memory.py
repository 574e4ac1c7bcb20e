"""Loads, stores and atomics: a step that finds and checks the addresses, and then the handler."""

import re

from torchport.drivers.hip.simulator.decoding import Instruction
from torchport.drivers.hip.simulator.lowering.steps import (
    ACCUMULATORS,
    ALL,
    ZERO,
    NotSimulatedError,
    Steps,
    signed,
)

_FENCES = re.compile(r"(BUFFER|GLOBAL|S)_(WB.*|INV.*|GL[01]_INV|DCACHE_.*)")
_NO_EFFECT = re.compile(r"DS_NOP|S_PREFETCH_.*|S_ATC_PROBE.*")
_CLOCKS = {"S_MEMTIME": 1, "S_MEMREALTIME": 10}  # nanoseconds to a tick
_TRANSPOSED = re.compile(r"DS_READ_B64_TR_B(8|16)")
_WIDE_BUFFER_ACCESS = re.compile(r"(BUFFER_(?:LOAD|STORE)_)(?:(DWORD)X\d|B(?:64|96|128))")
_OFF = 0x7F  # in place of a scalar address


def lower(steps: Steps, instruction: Instruction) -> None:
    if _FENCES.fullmatch(instruction.name):
        steps.add("fence")
    elif _NO_EFFECT.fullmatch(instruction.name):
        pass
    elif instruction.name == "DS_GWS_BARRIER":
        steps.add("arrive_in_grid", _data(steps, instruction, "addr"))
        steps.add("wait_for_grid")
    elif instruction.encoding == "SMEM":
        _scalar(steps, instruction)
    elif instruction.encoding == "DS":
        _shared(steps, instruction)
    elif instruction.encoding in ("MUBUF", "VBUFFER"):
        _buffer(steps, instruction)
    elif instruction.encoding.removeprefix("V") in ("FLAT", "GLOBAL", "SCRATCH"):
        _flat(steps, instruction)
    else:
        raise NotSimulatedError


def _data(steps: Steps, instruction: Instruction, *fields: str) -> int:
    """The rows that the first of these fields names."""
    number = next(instruction[each] for each in fields if each in instruction.fields)
    return steps.row(number + ACCUMULATORS * instruction["acc"])


def _returns(instruction: Instruction) -> bool:
    """Whether an atomic gives the old value."""
    return bool(instruction["sc0"] or instruction["glc"] or instruction["th"] & 1)


def _scalar(steps: Steps, instruction: Instruction) -> None:
    result = steps.scalar_result(instruction["sdata"])
    if instruction.name in _CLOCKS:
        steps.add("read_clock", result, _CLOCKS[instruction.name], 0, ALL, 2)
        return
    extent, register = steps.signature(instruction.name).extent, instruction["soffset"]
    constant = signed(instruction["offset"], 21) + signed(instruction["ioffset"], 24)
    if steps.architecture.is_cdna and not instruction["soffset_en"]:
        register = 128 if instruction["imm"] else instruction["offset"] & 0x7F
    if steps.architecture.is_cdna and not instruction["imm"]:
        constant = 0
    steps.add("scalar_address", 2 * instruction["sbase"], steps.scalar(register), constant, extent)
    steps.call(instruction.name, {"SDATA": result})


def _shared(steps: Steps, instruction: Instruction) -> None:
    if instruction["gds"]:
        raise NotSimulatedError("for the global data share")
    name, offset = instruction.name, instruction["offset1"] << 8 | instruction["offset0"]
    address = steps.row(instruction["addr"])
    result, data, second = (_data(steps, instruction, each) for each in ("vdst", "data0", "data1"))
    words = {
        "OFFSET": offset,
        "OFFSET0": instruction["offset0"],
        "OFFSET1": instruction["offset1"],
        "ADDR": address,
    }
    if name == "DS_SWIZZLE_B32":
        steps.add("swizzle", result, _data(steps, instruction, "addr"), offset)
    elif "PERMUTE" in name:
        registers = {"ADDR": address, "DATA0": data, "VDST": result}
        steps.call(name, words | {key: steps.number_of(row) for key, row in registers.items()})
    elif transposed := _TRANSPOSED.fullmatch(name):
        steps.call("DS_READ_B64", words | {"RETURN_DATA": (loaded := steps.spare_rows(2))})
        steps.add("transpose", result, loaded, int(transposed[1]))
    else:
        if not re.search("_RTN|_READ|_LOAD", name):
            result = steps.spare_rows(2)
        steps.call(name, words | {"RETURN_DATA": result, "DATA": data, "DATA2": second})


def _flat(steps: Steps, instruction: Instruction) -> None:
    name, kind = instruction.name.replace("_LDS_", "_"), instruction.encoding.removeprefix("V")
    is_old = not steps.architecture.has_architected_scratch
    constant = signed(instruction["offset"], 13) + signed(instruction["ioffset"], 24)
    address, extent = steps.row(instruction["addr"] | instruction["vaddr"]), steps.signature(name).extent
    has_base = instruction["saddr"] != _OFF and not steps.is_null(instruction["saddr"])
    if kind == "FLAT":
        steps.add("flat_address", address, constant, extent)
    elif kind == "SCRATCH":
        has_offset = not has_base if is_old else instruction["sve"]
        base = steps.scalar(instruction["saddr"]) if has_base else ZERO
        steps.add("scratch_address", base, address if has_offset else steps.filled(0), constant, extent)
    elif has_base:
        steps.add("based_address", instruction["saddr"], address, constant, extent)
    else:
        steps.add("global_address", address, constant, extent)
    if name != instruction.name or (is_old and instruction["sve"]):
        steps.call(name, {"VDATA": (loaded := steps.spare_rows(4))})
        _store_in_lds(steps, loaded, extent, constant)
        return
    result, data = _data(steps, instruction, "vdst"), _data(steps, instruction, "data", "vsrc")
    returned = result if _returns(instruction) else steps.spare_rows(2)
    steps.call(name, {"VDATA": result if "_LOAD_" in name else data, "DATA": data, "RETURN_DATA": returned})


def _store_in_lds(steps: Steps, rows: int, extent: int, constant: int) -> None:
    for word in range(-(-extent // 4)):
        steps.add("store_at_m0", rows + word * steps.lanes, constant + 4 * word, 4 if extent <= 4 else 16)


def _buffer(steps: Steps, instruction: Instruction) -> None:
    """A wide access goes word by word, as each word is in range or not by itself."""
    if instruction["tfe"]:
        raise NotSimulatedError("with tfe")
    name, extent = instruction.name, steps.signature(instruction.name).extent
    if wide := _WIDE_BUFFER_ACCESS.fullmatch(name):
        name = wide[1] + (wide[2] or "B32")
    has_index, has_offset = instruction["idxen"], instruction["offen"]
    given = steps.copied(steps.row(instruction["vaddr"]), has_index + has_offset)  # a load may overwrite them
    zeros = steps.filled(0)
    index, offset = given if has_index else zeros, given + has_index * steps.lanes if has_offset else zeros
    resource, scalar_offset = (
        4 * instruction["srsrc"] + instruction["rsrc"],
        steps.scalar(instruction["soffset"]),
    )
    constant = instruction["offset"] + instruction["ioffset"]
    data = steps.spare_rows(4) if instruction["lds"] else _data(steps, instruction, "vdata")
    returned = data if _returns(instruction) else steps.spare_rows(2)
    piece, flags = steps.signature(name).extent, ("_LOAD_" not in name) | has_index << 1
    for word in range(extent // piece):
        steps.add("buffer_address", resource, index, offset, scalar_offset, constant + 4 * word, piece, flags)
        steps.call(name, {"VDATA": data + word * steps.lanes, "DATA": data, "RETURN_DATA": returned})
    if instruction["lds"]:
        _store_in_lds(steps, data, extent, constant)
