"""Machine code as a program of steps, which the native half runs one after another."""

import struct
from collections.abc import Iterable
from typing import TypedDict

from torchport.drivers.hip.simulator import decoding, library
from torchport.drivers.hip.simulator.architectures import Architecture
from torchport.drivers.hip.simulator.decoding import Instruction
from torchport.drivers.hip.simulator.lowering import memory, products, scalar, vector
from torchport.drivers.hip.simulator.lowering.steps import (
    Context,
    Fault,
    NotSimulatedError,
    Relative,
    Step,
    Steps,
)

STEP = struct.Struct("<Q8I")  # as in native/machine.h, with the handler's number in place of its address
_LABEL = struct.Struct("<2I")


class Program(TypedDict):
    steps: bytes
    labels: bytes  # for each instruction in order: its offset in the image, and the number of its first step
    messages: bytes  # texts that each end in a zero, to which the steps that stop refer
    calls: bool  # whether it may jump to other code


def lower(
    image: bytes, ranges: Iterable[tuple[int, int]], architecture: Architecture, lanes: int, flushes: bool
) -> Program:
    """Of the code in these ranges of the image. `flushes` is whether it may run with denormals off."""
    context, decoder = Context(architecture, lanes, flushes), decoding.decoder(architecture)
    first_steps: dict[int, int] = {}
    placed: list[tuple[Step, int]] = []  # each with the offset of the next instruction
    for offset, end in ranges:
        while offset < end:
            instruction, size = decoder.decode(image[offset : offset + 16])
            first_steps[offset] = len(placed)
            steps, context = _lowered(image[offset : offset + size], context, instruction)
            offset += size
            placed += ((step, offset) for step in steps)
        placed.append((_stop("code that runs off its end"), end))
    steps_of = library.load(architecture.family, lanes)
    packed, messages = bytearray(), dict[str, int]()
    text = bytearray()
    for index, ((name, words), after) in enumerate(placed):
        numbers = []
        for word in words:
            if isinstance(word, str):
                if word not in messages:
                    messages[word] = len(text)
                    text += word.encode() + b"\0"
                numbers.append(messages[word])
            elif not isinstance(word, Relative):
                numbers.append(word)
            elif word.is_jump:  # one to no instruction goes to the stop at the end
                numbers.append(first_steps.get(after + word.bytes, len(placed) - 1) - index)
            else:
                numbers.append(after + word.bytes)
        found = steps_of.find(name)
        assert found
        packed += STEP.pack(found[0], *(each & 0xFFFFFFFF for each in numbers), *[0] * (8 - len(numbers)))
    return Program(
        steps=bytes(packed),
        labels=b"".join(_LABEL.pack(*pair) for pair in first_steps.items()),
        messages=bytes(text),
        calls=any(name == "jump_to_address" for (name, _), _ in placed),
    )


_known: dict[tuple[bytes, Context], tuple[list[Step], Context]] = {}


def _lowered(code: bytes, context: Context, instruction: Instruction) -> tuple[list[Step], Context]:
    """Its steps, and the next instruction's context. Kernels share most of their instructions."""
    if (code, context) not in _known:
        steps = Steps(context)
        try:
            _lower_one(steps, instruction)
        except NotSimulatedError as error:
            words = " ".join(
                f"{word:08x}" for (word,) in struct.iter_unpack("<I", code.ljust(len(code) + -len(code) % 4))
            )
            name = (
                f"the instruction {instruction.name.lower()}"
                if instruction.name
                else "an unknown instruction"
            )
            steps.made = [_stop(" ".join(filter(None, (name, str(error), f"({words})"))))]
        _known[code, context] = steps.made, steps.context
    return _known[code, context]


def _lower_one(steps: Steps, instruction: Instruction) -> None:
    if not instruction.name:
        raise NotSimulatedError
    if instruction.encoding.startswith("SOP"):
        scalar.lower(steps, instruction)
    elif "MFMA" in instruction.name or "MMA" in instruction.name:
        products.lower(steps, instruction)
    elif instruction.encoding.startswith("VOP"):
        vector.lower(steps, instruction)
    else:
        memory.lower(steps, instruction)


def _stop(what: str) -> Step:
    return "stop", (Fault.UNKNOWN, what)
