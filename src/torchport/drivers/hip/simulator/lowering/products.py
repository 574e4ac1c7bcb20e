"""MFMA and WMMA."""

from torchport.drivers.hip.simulator.decoding import Instruction
from torchport.drivers.hip.simulator.lowering.steps import ACCUMULATORS, NotSimulatedError, Steps
from torchport.drivers.hip.simulator.semantics import matrices


def lower(steps: Steps, instruction: Instruction) -> None:
    name, family = instruction.name, steps.architecture.family
    broadcasts = instruction["cbsz"], instruction["blgp"], instruction["abid"]
    if name.endswith("F8F6F4"):  # two of those fields give the formats
        if max(broadcasts[:2]) > 1:
            raise NotSimulatedError("for floats of 6 or 4 bits")
        name = name.replace("F8F6F4", "_".join(("FP8", "BF8")[each] for each in broadcasts[:2]))
    elif any(broadcasts):
        raise NotSimulatedError("with cbsz, abid or blgp")
    if family == "rdna3" and instruction["opsel"] & 4:
        name += matrices.HIGH_HALVES
    number, _ = steps.find(name)
    product = matrices.Product.named(name, family, steps.lanes)
    assert product
    signs, in_accumulators = 3, 0
    if steps.architecture.is_cdna:
        in_accumulators = instruction["acc"] | 12 * instruction["acc_cd"]
    elif product.d == "I32":
        signs = instruction["neg"] & 3
    elif instruction["neg"] or instruction["neg_hi"]:
        raise NotSimulatedError("with neg")
    codes = instruction["src0"], instruction["src1"], instruction["src2"], 256 + instruction["vdst"]
    a, b, c, d = (
        steps.row(code - 256 + ACCUMULATORS * (in_accumulators >> index & 1))
        for index, code in enumerate(codes)
    )
    if min(codes[:2]) < 256:
        raise NotSimulatedError("with a scalar factor")
    if codes[2] < 256:
        c = _constant_sums(steps, product, codes[2])
    steps.add("multiply", number, d, a, b, c, signs, instruction["clmp"] and not steps.architecture.is_cdna)


def _constant_sums(steps: Steps, product: matrices.Product, code: int) -> int:
    if (value := steps.constant(code, product.d, 0)) is None:
        raise NotSimulatedError("with a scalar sum")
    bits = matrices.ELEMENT_BITS[product.d]
    pair = (value, value >> 32) if bits == 64 else (value if bits == 32 else (value & 0xFFFF) * 0x10001,) * 2
    return steps.filled(*(pair[word % 2] for word in range(product.result_words)))
