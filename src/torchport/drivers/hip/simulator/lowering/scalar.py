"""Scalar arithmetic, and the instructions that steer a wave."""

import dataclasses
import re

from torchport.drivers.hip.simulator.decoding import Instruction
from torchport.drivers.hip.simulator.lowering.steps import (
    ALL,
    EXEC,
    PRIVATE_APERTURE,
    SHARED_APERTURE,
    VCC,
    Fault,
    NotSimulatedError,
    Relative,
    Steps,
    signed,
)

# Every access has finished when the next instruction starts, and there is no clock to tune.
# A wave that has signalled a barrier counts as there only once it waits for it.
_NO_EFFECT = re.compile(
    r"S_(NOP|WAITCNT.*|WAIT_.*|DELAY_ALU|CLAUSE|SETPRIO|VERSION|WAKEUP|SENDMSG|ICACHE_INV|(IN|DE)CPERFLEVEL|"
    r"SET_INST_PREFETCH_DISTANCE|TTRACEDATA.*|BARRIER_SIGNAL)"
)
_STEERING = {
    "S_BARRIER": "barrier",
    "S_BARRIER_WAIT": "barrier",
    "S_SLEEP": "sleep",
    "S_SLEEP_VAR": "sleep",
    "S_ENDPGM": "end",
}
_MODE, _APERTURES, _GET_REALTIME, _DEBUG_TRAP = 1, 15, 0x83, 3
_CYCLES = {29: 0, 30: 32}  # each with its first bit
_PLACES_ON_CHIP = (4, 20, 23, 24)  # HW_ID and XCC_ID


def lower(steps: Steps, instruction: Instruction) -> None:
    name, constant = instruction.name, instruction["simm16"]
    if name in _STEERING:
        steps.add(_STEERING[name])
    elif name == "S_TRAP":
        if constant != _DEBUG_TRAP:
            steps.add("stop", Fault.TRAP, constant)
    elif re.fullmatch(r"S_(BRANCH|CALL_B64|CBRANCH_(SCC[01]|(VCC|EXEC)N?Z)|(GET|SET|SWAP)PC_B64)", name):
        _jump(steps, instruction)
    elif re.fullmatch(r"S_([GS]ETREG_.*|(ROUND|DENORM)_MODE)", name):
        _hardware_register(steps, instruction)
    elif name.startswith("S_SENDMSG_RTN") and instruction["ssrc0"] == _GET_REALTIME:
        steps.add("read_clock", steps.scalar_result(instruction["sdst"]), 10, 0, ALL, 1 + name.endswith("64"))
    elif name.startswith("S_SET_GPR_IDX"):
        _indexing(steps, instruction)
    elif not _NO_EFFECT.fullmatch(name):
        _arithmetic(steps, instruction)


def _arithmetic(steps: Steps, instruction: Instruction) -> None:
    formats, result = steps.formats(instruction.name), steps.scalar_result(instruction["sdst"])
    words = {"D0": result, "DST": result, "SRC0": instruction["ssrc0"], "S0": result}
    words |= {"SIMM16": instruction["simm16"], "SIMM32": instruction.literal}
    for index in (0, 1):
        if f"ssrc{index}" in instruction.fields:
            code = instruction[f"ssrc{index}"]
            words[f"S{index}"] = steps.scalar(code, formats.get(f"src{index}", ""), instruction.literal)
    if steps.signature(instruction.name).written_bits == {"D0": 0xFFFF} and "FMAC" not in instruction.name:
        steps.call(instruction.name, words | {"D0": (spare := steps.spare_scalars())})
        steps.add("change_scalar", result, spare, 0xFFFF, 0)
    else:
        steps.call(instruction.name, words)


def _jump(steps: Steps, instruction: Instruction) -> None:
    name, target = instruction.name, Relative(4 * signed(instruction["simm16"], 16))
    if name.startswith("S_CBRANCH_SCC"):
        steps.add("branch_on_scc", target, int(name[-1]))
    elif name.startswith("S_CBRANCH"):
        steps.add("branch_on_mask", target, VCC if "VCC" in name else EXEC, name.endswith("NZ"))
    else:
        is_indirect, address = name in ("S_SETPC_B64", "S_SWAPPC_B64"), steps.spare_scalars()
        if is_indirect:
            steps.add("copy_scalars", address, steps.scalar(instruction["ssrc0"], "B64"), 2)
        if name not in ("S_BRANCH", "S_SETPC_B64"):
            steps.add("get_address", steps.scalar_result(instruction["sdst"]), Relative(0, is_jump=False))
        if is_indirect:
            steps.add("jump_to_address", address)
        elif name != "S_GETPC_B64":
            steps.add("branch", target)


def _hardware_register(steps: Steps, instruction: Instruction) -> None:
    name, constant = instruction.name, instruction["simm16"]
    register, low, width = constant & 63, constant >> 6 & 31, (constant >> 11) + 1
    operand, mask = steps.scalar_result(instruction["sdst"]), (1 << width) - 1
    if name.endswith("_MODE"):
        steps.add("write_mode", steps.scalar_constant(constant), 0 if "ROUND" in name else 4, 4)
    elif name != "S_GETREG_B32":
        if register != _MODE:
            raise NotSimulatedError(f"for the hardware register {register}")
        steps.add(
            "write_mode", steps.scalar_constant(instruction.literal) if "IMM" in name else operand, low, width
        )
    elif register == _MODE:
        steps.add("read_mode", operand, low, mask)
    elif register in _CYCLES and not steps.architecture.is_cdna:
        steps.add("read_clock", operand, 1, _CYCLES[register] + low, mask, 1)
    elif register == _APERTURES or register in _PLACES_ON_CHIP:
        value = SHARED_APERTURE | PRIVATE_APERTURE >> 16 if register == _APERTURES else 0
        steps.add("copy_scalars", operand, steps.scalar_constant(value >> low & mask), 1)
    else:
        raise NotSimulatedError(f"for the hardware register {register}")


def _indexing(steps: Steps, instruction: Instruction) -> None:
    """Compilers put no jump between switching it on and off, so it is followed in the order of the code."""
    action = instruction.name.rpartition("_")[2]
    if action in ("ON", "IDX"):
        steps.add("set_index", steps.scalar(instruction["ssrc0"], literal=instruction.literal))
    if action != "IDX":
        steps.context = dataclasses.replace(
            steps.context, indexed=(instruction["ssrc1"] | instruction["simm16"]) & 15
        )
