"""AMD's MFMA and WMMA.

The layouts are those of AMD's matrix instruction calculator, but for the order of the depth. That changes no
product, as long as both factors have the same.
"""

import functools
from dataclasses import replace
from fnmatch import fnmatchcase

from torchport.drivers.base import Kernel
from torchport.drivers.fragments import Fragments, Units, matrix_dtype

_TILES = "#define TP_IN_ORDER __builtin_amdgcn_sched_barrier(0)\n#define TP_EXP2 __builtin_amdgcn_exp2f\n"


def _code(builtin: str, element: str, count: int, sum_type: str, sums: int, arguments: str) -> str:
    """The builtin takes a factor as `count` of `element`."""
    vector = f" __attribute__((ext_vector_type({count})))" * (count > 1)
    return f"""typedef {element} Factor{vector};
typedef {sum_type} Sums __attribute__((ext_vector_type({sums})));
Factor a, b;
Sums c;
__builtin_memcpy(&a, left, sizeof a);
__builtin_memcpy(&b, right, sizeof b);
__builtin_memcpy(&c, sums, sizeof c);
c = __builtin_amdgcn_{builtin}({arguments});
__builtin_memcpy(sums, &c, sizeof c);"""


def _mfma(depth: int, suffix: str, element: str, count: int) -> Fragments:
    run, (total, sum_type) = depth // 4, ("i32", "int") if suffix.endswith("i8") else ("f32", "float")
    factor = "lane % 16", f"lane / 16 * {run} + item"
    code = _code(f"mfma_{total}_16x16x{depth}{suffix}", element, count, sum_type, 4, "a, b, c, 0, 0, 0")
    sums = "lane / 16 * 4 + item", "lane % 16"
    return Fragments(64, 16, 16, depth, factor, factor, sums, (run, run), code, sum_type)


def _wmma(is_rdna3: bool, name: str, element: str) -> Fragments:
    """In RDNA 3, both halves of a wave hold the whole factors."""
    run = 16 if is_rdna3 else 8
    factor = "lane % 16", "item" if is_rdna3 else "lane / 16 * 8 + item"
    sums = "item * 2 + lane / 16" if is_rdna3 else "lane / 16 * 8 + item", "lane % 16"
    total, sum_type, count, arguments = "f32", "float", run, "a, b, c"
    if name == "iu8":  # both factors are signed, and the sums wrap
        total, sum_type, count, arguments = "i32", "int", run // 4, "true, a, true, b, c, false"
    builtin = f"wmma_{total}_16x16x16_{name}_w32{'' if is_rdna3 else '_gfx12'}"
    code = _code(builtin, element, count, sum_type, 8, arguments)
    return Fragments(32, 16, 16, 16, factor, factor, sums, (run, run), code, sum_type, copies=1 + is_rdna3)


def _rdna(is_rdna3: bool) -> dict[str, Fragments]:
    wmma = functools.partial(_wmma, is_rdna3)
    return {"Half": wmma("f16", "_Float16"), "BFloat16": wmma("bf16", "short"), "Char": wmma("iu8", "int")}


_CDNA2 = {
    "Half": _mfma(16, "f16", "_Float16", 4),
    "BFloat16": _mfma(16, "bf16_1k", "short", 4),
    "Float": _mfma(4, "f32", "float", 1),
    "Char": _mfma(16, "i8", "int", 1),
}
UNITS = {
    "gfx90a": _CDNA2,
    "gfx942": _CDNA2 | {"TF32": _mfma(8, "_xf32", "float", 2), "Char": _mfma(32, "_i8", "long", 1)},
    "gfx950": {
        "Half": _mfma(32, "_f16", "_Float16", 8),
        "BFloat16": _mfma(32, "_bf16", "__bf16", 8),
        "Float": _CDNA2["Float"],
        "Char": _mfma(64, "_i8", "int", 4),
    },
    "gfx11[05]?": _rdna(True),
    "gfx120?": _rdna(False),
}


def units_of(architecture: str, lanes: int) -> dict[str, Fragments]:
    """By the name of the factors' dtype."""
    name = architecture.partition(":")[0]
    row = next((row for glob, row in UNITS.items() if fnmatchcase(name, glob)), {})
    return {dtype: fragments for dtype, fragments in row.items() if fragments.lanes == lanes}


def describe_units(architecture: str, lanes: int) -> Units:
    row = units_of(architecture, lanes)
    return Units(" ".join(row), lanes, max((unit.copies for unit in row.values()), default=1))


def with_units(kernel: Kernel, architecture: str, lanes: int) -> Kernel:
    """A HIP that compiles for another vendor's card has no such builtins, and gets the plain version."""
    fragments = units_of(architecture, lanes).get(matrix_dtype(kernel) or "")
    if not fragments:
        return kernel
    return replace(kernel, source=f"#ifdef __AMDGCN__\n{_TILES}{fragments.source}#endif\n{kernel.source}")
