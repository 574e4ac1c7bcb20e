"""NVIDIA's tensor cores, for NVRTC and for NVIDIA's OpenCL. The layouts are those of the "PTX ISA"."""

from dataclasses import dataclass
from pathlib import Path

from torchport.drivers.fragments import Fragments, Units

_TYPES = {"Half": "f16", "BFloat16": "bf16", "TF32": "tf32", "Char": "s8", "Float8_e4m3fn": "e4m3"}
_OF_WARPGROUPS = ("Half", "BFloat16", "Float8_e4m3fn")


def _mma(dtype: str, in_word: int) -> Fragments:
    total, sum_type, kind = ("s32", "int", "r") if dtype == "Char" else ("f32", "float", "f")
    types, depth = f"{total}.{_TYPES[dtype]}.{_TYPES[dtype]}.{total}", 8 * in_word
    word = '"r"(to_tf32({}[{}]))' if dtype == "TF32" else '"r"({}[{}])'
    sums = ", ".join(f'"+{kind}"(sums[{i}])' for i in range(4))
    words = ", ".join(
        word.format(name, i) for name, count in (("left", 4), ("right", 2)) for i in range(count)
    )
    operands = "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}"
    in_piece = f"lane % 4 * {in_word} + item % {in_word}"
    return Fragments(
        lanes=32,
        rows=16,
        columns=8,
        depth=depth,
        left=(f"lane / 4 + item / {in_word} % 2 * 8", f"{in_piece} + item / {2 * in_word} * {depth // 2}"),
        right=("lane / 4", f"{in_piece} + item / {in_word} * {depth // 2}"),
        sums=("lane / 4 + item / 2 * 8", "lane % 4 * 2 + item % 2"),
        runs=(in_word, in_word),
        code=f'asm("mma.sync.aligned.m16n8k{depth}.row.col.{types} {operands};" : {sums} : {words});',
        sum_type=sum_type,
    )


MMA = {
    dtype: _mma(dtype, in_word) for dtype, in_word in {"Half": 2, "BFloat16": 2, "TF32": 1, "Char": 4}.items()
}


def _wgmma(dtype: str, columns: int, takes_words: bool = False) -> str:
    """A macro. The left factor is a tile's descriptor, or else mma's fragment. Bytes cannot be transposed."""
    count, is_byte = columns // 2, dtype == "Float8_e4m3fn"
    left = [f'"r"((left)[{i}])' for i in range(4)] if takes_words else ['"l"(left)']
    inputs = [*left, '"l"(right)', '"n"(adds)']
    if not is_byte:
        inputs += [*['"n"(left_across)'] * (not takes_words), '"n"(right_across)']
    places = [f"%{number}" for number in range(count + len(inputs))]
    own, (right, adds, *transposes) = places[count : count + len(left)], places[count + len(left) :]
    operands = f"{{{', '.join(places[:count])}}}", f"{{{', '.join(own)}}}" if takes_words else own[0]
    types, shape = f"f32.{_TYPES[dtype]}.{_TYPES[dtype]}", f"m64n{columns}k{32 if is_byte else 16}"
    listed = ", ".join([*operands, right, adds, "1", "1", *transposes])
    sums = ", ".join(f'"+f"((sums)[{i}])' for i in range(count))
    name = f"TP_WGMMA_{'WORDS' if takes_words else columns}"
    return (
        f"#define {name}(sums, left, right, adds, left_across, right_across) asm volatile(TP_SM_90A "
        f'"wgmma.mma_async.sync.aligned.{shape}.{types} {listed};" : {sums} : {", ".join(inputs)} : "memory")'
    )


@dataclass(frozen=True)
class TensorCores:
    """Those of Ampere and all later cards."""

    has_warpgroups: bool  # Hopper's, which need the target sm_90a

    def units(self, tile_bytes: int) -> Units:
        dtypes = " ".join([*MMA, "Int4", *["Float8_e4m3fn"] * self.has_warpgroups])
        return Units(dtypes, tile_bytes=tile_bytes, copies_ahead=True, reads_tiles=self.has_warpgroups)

    def source(self, dtype: str) -> str:
        lines = [f'#define TP_PAIR_TYPE "{_TYPES[dtype]}x2"'] if dtype in ("Half", "BFloat16") else []
        if self.has_warpgroups and dtype in _OF_WARPGROUPS:
            lines += [*(_wgmma(dtype, columns) for columns in (64, 128, 256)), _wgmma(dtype, 64, True)]
        lines.append(Path(__file__).with_name("matrix_units.inc").read_text())
        return "\n".join([*lines, MMA[dtype].source if dtype in MMA else ""])


def tensor_cores(architecture: str) -> TensorCores | None:
    return TensorCores(architecture == "sm_90") if int(architecture.removeprefix("sm_")) >= 80 else None
