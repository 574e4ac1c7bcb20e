"""What kernels with tiles in local memory start from. See Note [Tiles]."""

from torchport.kernels.dtypes import DType
from torchport.kernels.generators.epilogues import sum_dtype
from torchport.kernels.target import source_file

LINE_BYTES = 128
PLAIN = "Plain"  # in the place of one of `matrix_dtypes`


def declare_tiles(dtype: DType, unit: str, tile_bytes: int, groups_at_once: int) -> str:
    return f"""#define TP_MATRIX_DTYPE {unit}
#define TP_TILE_BYTES {tile_bytes}
#define TP_GROUPS_AT_ONCE {groups_at_once}
typedef {dtype.stored} Stored;
typedef {dtype.bits.stored} Bits;
typedef {sum_dtype(dtype).value} Sum;
#define LOAD(bits) {dtype.load("(bits)")}
#define STORE(value) {dtype.store("(value)")}
#define LINE {LINE_BYTES // dtype.size}
{source_file("generators/tiles.inc")}"""
