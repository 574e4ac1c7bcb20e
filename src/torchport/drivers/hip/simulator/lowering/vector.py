"""Vector arithmetic. An instruction's modifiers become steps before and after its handler."""

import re

from torchport.drivers.hip.simulator.decoding import Instruction
from torchport.drivers.hip.simulator.lowering.steps import (
    ACCUMULATORS,
    ALL,
    EXEC,
    SINK,
    VCC,
    NotSimulatedError,
    Steps,
)
from torchport.drivers.hip.simulator.semantics.handlers import SATURATING

_SDWA_FIELDS = {0: (0, 8), 1: (8, 8), 2: (16, 8), 3: (24, 8), 4: (0, 16), 5: (16, 16), 6: (0, 32)}
_CLEAR, _KEEP = 0, 2  # what `place` does around its field
_READS_DENORMALS, _WRITES_DENORMALS = 1 << 4, 1 << 5  # bits of the mode, for float32
_NEVER_DENORMAL = re.compile(r"V_((RCP|RCP_IFLAG|RSQ|SQRT|EXP|LOG|MAC|MAD|MADAK|MADMK)_F32)")
_NEVER_FLUSHED = re.compile(r"V_(CMPX?_CLASS|DIV_FMAS|DOT|MOV)")
_DPP_CONTROLS = {*range(0x130), 0x130, 0x134, 0x138, 0x13C, *range(0x140, 0x144), *range(0x150, 0x170)}


def lower(steps: Steps, instruction: Instruction) -> None:
    if instruction.name in ("V_NOP", "V_PIPEFLUSH", "V_CLREXCP"):
        return
    if instruction.encoding == "VOPD":
        _pair(steps, instruction)
    elif steps.signature(instruction.name).is_per_lane:
        _Operation(steps, instruction).lower()
    else:
        _for_whole_wave(steps, instruction)


def _pair(steps: Steps, pair: Instruction) -> None:
    """Both read before either writes."""
    first_result = pair["vdstx"]
    second_result = pair["vdsty"] << 1 | ~first_result & 1
    is_read_later = first_result in (pair["srcy0"] - 256, pair["vsrcy1"])
    held = steps.copied(steps.row(first_result)) if is_read_later else steps.row(first_result)
    for name, half, result in (
        (pair.name, "x", steps.number_of(held)),
        (pair.second_name, "y", second_result),
    ):
        fields = {"src0": pair[f"src{half}0"], "vsrc1": pair[f"vsrc{half}1"], "vdst": result}
        name = name.replace("DUAL_", "")
        if name.startswith("V_DOT2ACC"):
            name, fields = name.replace("ACC", ""), fields | {"src2": 256 + result}
        _Operation(steps, Instruction(name, "VOP2", fields, literal=pair.literal)).lower()
    if is_read_later:
        steps.move(steps.row(first_result), held)


def _for_whole_wave(steps: Steps, instruction: Instruction) -> None:
    """Its pseudocode names the lanes itself, and any other operand is a scalar."""
    if instruction["clmp"] or instruction["omod"] or instruction.extension:
        raise NotSimulatedError("with a modifier")
    words = {
        "D0": steps.scalar_result(instruction["vdst"]),
        "VDST": instruction["vdst"],
        "OPSEL": instruction["opsel"],
    }
    for index in range(3):
        code, format_ = instruction[f"src{index}"], steps.formats(instruction.name).get(f"src{index}", "")
        if code >= 256:
            words[f"SRC{index}"] = code - 256
        elif f"S{index}" in steps.signature(instruction.name).parameters:
            source = steps.scalar(code, format_, instruction.literal)
            kept, flipped = _masks(
                instruction["abs"] >> index & 1, instruction["neg"] >> index & 1, _bits(format_)
            )
            if (kept, flipped) != (ALL, 0):
                steps.add("change_scalar", changed := steps.spare_scalars(), source, kept, flipped)
                source = changed
            words[f"S{index}"] = source
    steps.call(instruction.name, words)


def _bits(format_: str) -> int:
    """Of the whole operand, but 32 for any that is wider."""
    return 16 if re.fullmatch(r"[BFIU]+16|PK2_[A-Z]+8", format_) else 32


def _masks(takes_magnitude: int, negates: int, bits: int) -> tuple[int, int]:
    return ALL ^ takes_magnitude << bits - 1, negates << bits - 1


class _Operation:
    def __init__(self, steps: Steps, instruction: Instruction) -> None:
        self._steps, self._instruction, self._name = steps, instruction, instruction.name
        self._signature, self._formats = steps.signature(self._name), steps.formats(self._name)
        self._is_short = instruction.encoding in ("VOP1", "VOP2", "VOPC")
        self._enabled = 0  # under DPP, the scalars with the lanes that run

    def _field(self, name: str) -> int:
        """A modifier's, unless the pseudocode gives that field a meaning of its own."""
        return 0 if name.upper() in self._signature.parameters else self._instruction[name]

    def lower(self) -> None:
        steps, instruction = self._steps, self._instruction
        words = {name.upper(): instruction[name] for name in ("opsel", "neg", "abs", "omod")}
        words |= {"OPSEL_HI": self._opsel_hi(), "SIMM32": instruction.literal, "DST": instruction["vdst"]}
        words |= {"SRC0": instruction["src0"] - 256, "VCC_IN": self._mask_in(), "VCC_OUT": self._mask_out()}
        for index in range(3):
            if count := self._signature.words.get(f"S{index}"):
                words[f"S{index}"] = self._source(index, count)
        if self._enabled:
            if self._name.startswith("V_CMPX"):
                raise NotSimulatedError("with DPP")
            steps.add("copy_scalars", saved := steps.spare_scalars(), EXEC, 2)
            steps.add("copy_scalars", EXEC, self._enabled, steps.lanes // 32)
        if "D0" in self._signature.words:
            self._with_result(words)
        else:
            steps.call(self._name, words)
        if self._name == "V_SWAP_B16" and instruction["src0"] & 128:  # it has written a copy of that half
            steps.add("place", steps.row(instruction["src0"] & 127), words["S0"], 16, 16, _KEEP)
        if self._enabled:
            steps.add("copy_scalars", EXEC, saved, 2)

    def _opsel_hi(self) -> int:
        return self._instruction["opsel_hi"] | self._instruction["opsel_hi2"] << 2

    def _mask_in(self) -> int:
        if self._is_short or "VCC_IN" not in self._signature.parameters or "FMAS" in self._name:
            return VCC
        return self._steps.scalar(self._instruction["src2"], "B64", self._instruction.literal)

    def _mask_out(self) -> int:
        instruction = self._instruction
        if instruction.encoding == "VOP3SD" or instruction["sd"]:
            return self._steps.scalar_result(instruction["sdst"])
        return (
            VCC
            if self._is_short
            else self._steps.scalar_result(instruction["vdst"])
            if "CMP" in self._name
            else SINK
        )

    def _has_half_registers(self, format_: str) -> bool:
        """In RDNA's short encodings, the top bit of a 16-bit operand's register chooses its upper half."""
        return (
            self._is_short
            and not self._steps.architecture.is_cdna
            and re.fullmatch(r"[BFIU]16", format_) is not None
        )

    def _source(self, index: int, words: int) -> int:
        steps, instruction = self._steps, self._instruction
        format_ = self._formats.get(f"src{index}", "B32")
        code = instruction[f"src{index}"]
        if index == 1 and self._is_short:
            code = instruction["vsrc1"] + (0 if instruction["s1"] else 256)
        is_high = self._field("opsel") >> index & 1
        if code >= 256 and self._has_half_registers(format_):
            code, is_high = code & ~128, code >> 7 & 1
        if code >= 256 and self._name in ("V_ACCVGPR_READ", "V_ACCVGPR_MOV_B32"):
            code += ACCUMULATORS
        if "_MIX" in self._name:
            format_ = "F16" if self._opsel_hi() >> index & 1 else "F32"
        rows = steps.vector(code, words, format_, instruction.literal)
        if code >= 256 and steps.context.indexed >> index & 1:
            rows = self._read_indexed(rows, words)
        if index == 0 and instruction.extension.startswith("DPP"):
            rows = self._exchanged(rows, words)
        if instruction.encoding == "VOP3P":
            rows = self._packed(index, rows, words, format_)
        else:
            rows = self._modified(index, rows, words, format_, is_high)
        return self._flushed(rows, words, format_, _READS_DENORMALS)

    def _read_indexed(self, rows: int, words: int) -> int:
        steps = self._steps
        copy = steps.spare_rows(words)
        for word in range(words):
            steps.add("read_indexed", copy + word * steps.lanes, steps.number_of(rows) + word)
        return copy

    def _exchanged(self, rows: int, words: int) -> int:
        steps, instruction = self._steps, self._instruction
        result = steps.spare_rows(words)
        for offset in range(0, words * steps.lanes, steps.lanes):
            if instruction.extension == "DPP8":
                steps.add("dpp8", result + offset, rows + offset, instruction["choices"], instruction["fi"])
                continue
            if instruction["dpp"] not in _DPP_CONTROLS:
                raise NotSimulatedError(f"with the DPP control {instruction['dpp']:#x}")
            self._enabled, chosen = (
                steps.spare_scalars(),
                instruction["row_mask"] << 4 | instruction["bank_mask"],
            )
            rules = instruction["dpp"], chosen, instruction["bc"], instruction["fi"]
            steps.add("dpp", result + offset, rows + offset, *rules, self._enabled)
        return result

    def _modified(self, index: int, rows: int, words: int, format_: str, is_high: int) -> int:
        steps, instruction, bits = self._steps, self._instruction, _bits(format_)
        low, width = (16, 16) if is_high and bits == 16 else (0, 32)
        if instruction.extension == "SDWA":
            low, width = _SDWA_FIELDS[instruction[f"src{index}_sel"]]
        prefix = f"src{index}_" if self._is_short else ""
        takes_magnitude, negates = (
            self._field(prefix + name) >> (0 if prefix else index) & 1 for name in ("abs", "neg")
        )
        if (width, takes_magnitude, negates) == (32, 0, 0):
            return rows
        result, top = (
            steps.copied(rows, words) if words > 1 else steps.spare_rows(),
            (words - 1) * steps.lanes,
        )
        is_signed = instruction[f"src{index}_sext"]
        steps.add(
            "select", result + top, rows + top, low, width, is_signed, *_masks(takes_magnitude, negates, bits)
        )
        return result

    def _packed(self, index: int, rows: int, words: int, format_: str) -> int:
        steps, instruction = self._steps, self._instruction
        low, high, negates_low, negates_high = (
            each >> index & 1
            for each in (instruction["opsel"], self._opsel_hi(), self._field("neg"), instruction["neg_hi"])
        )
        is_pair = format_.startswith("PK2_")
        if "_MIX" in self._name or not is_pair:  # neg_hi is abs
            if not (negates_low or negates_high):
                return rows
            bits = 16 if format_ == "F16" and not low else 32
            steps.add(
                "select",
                result := steps.spare_rows(),
                rows,
                0,
                32,
                0,
                *_masks(negates_high, negates_low, bits),
            )
            return result
        if (low, high, negates_low, negates_high) == (0, 1, 0, 0) or self._name == "V_PK_MOV_B32":
            return rows
        result = steps.spare_rows(words)
        if words == 1:
            steps.add(
                "select_halves", result, rows, 16 * low, 16 * high, negates_low << 15 | negates_high << 31
            )
        else:
            for word, (chosen, negates) in enumerate(((low, negates_low), (high, negates_high))):
                steps.add(
                    "select",
                    result + word * steps.lanes,
                    rows + chosen * steps.lanes,
                    0,
                    32,
                    0,
                    ALL,
                    negates << 31,
                )
        return result

    def _flushed(self, rows: int, words: int, format_: str, mode_bit: int) -> int:
        """A source's go to a copy, and a result's stay in place."""
        steps, always = self._steps, _NEVER_DENORMAL.fullmatch(self._name)
        if (
            not format_.endswith("F32")
            or not (always or steps.context.flushes)
            or _NEVER_FLUSHED.match(self._name)
        ):
            return rows
        result = steps.spare_rows(words) if mode_bit == _READS_DENORMALS else rows
        for offset in range(0, words * steps.lanes, steps.lanes):
            steps.add("flush_denormals", result + offset, rows + offset, 0 if always else mode_bit)
        return result

    def _with_result(self, words: dict[str, int]) -> None:
        steps, instruction = self._steps, self._instruction
        format_, count = self._formats.get("dst", "B32"), self._signature.words["D0"]
        number, is_high = instruction["vdst"], self._field("opsel") >> 3 & 1
        if self._has_half_registers(format_):
            number, is_high = number & ~128, number >> 7 & 1
        if self._name in ("V_ACCVGPR_WRITE", "V_ACCVGPR_MOV_B32"):
            number += ACCUMULATORS
        is_half = self._signature.written_bits.get("D0") == 0xFFFF
        final, field = steps.row(number), self._result_field(is_high, is_half)
        result = self._read_indexed(final, count) if steps.context.indexed & 8 else final
        if field and not (is_half and field[:2] == (0, 16)):  # the handler works on the lowest bits
            steps.add("select", shifted := steps.spare_rows(), result, *field[:2], 0, ALL, 0)
        else:
            shifted = result
        is_float = "F" in format_.rpartition("_")[2]
        saturates = instruction["clmp"] and not is_float
        if saturates and not steps.has(self._name + SATURATING):
            raise NotSimulatedError("with clamp")
        steps.call(self._name + SATURATING * saturates, words | {"D0": shifted})
        if is_float:
            self._finish(shifted, format_)
        self._flushed(shifted, count, format_, _WRITES_DENORMALS)
        if field and (shifted != result or field[2] != _KEEP):
            steps.add("place", result, shifted, *field)
        for word in range(count if result != final else 0):
            steps.add("write_indexed", number + word, result + word * steps.lanes)

    def _result_field(self, is_high: int, is_half: bool) -> tuple[int, int, int] | None:
        """If it is not the whole register: its lowest bit, its width, and what becomes of the rest."""
        instruction = self._instruction
        if instruction.extension == "SDWA" and instruction["dst_sel"] != 6:
            return *_SDWA_FIELDS[instruction["dst_sel"]], instruction["dst_unused"]
        if not is_half:
            return None
        # CDNA's instructions from before op_sel clear the upper half. They are those with a short encoding.
        clears = self._steps.architecture.is_cdna and self._steps.has_short_encoding(self._name)
        return 16 * is_high, 16, _CLEAR if clears else _KEEP

    def _finish(self, rows: int, format_: str) -> None:
        steps, omod, clamps = self._steps, self._field("omod"), self._instruction["clmp"]
        if not (omod or clamps):
            return
        if not (found := re.fullmatch(r"(?:PK2_)?F(16|32|64)", format_)):
            raise NotSimulatedError("with clamp or omod")
        width, written = int(found[1]), self._signature.written_bits["D0"]
        for low in range(0, 64, width):
            if written >> low & 1:
                steps.add("finish_float", rows + low // 32 * steps.lanes, low % 32, width, omod, clamps)
