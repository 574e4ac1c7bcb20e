"""Low-precision operators under a driver beside stock PyTorch on a real GPU: their results and their times.

A time is that of one call on the card, from replays of a graph. The difference is the largest between the
two results, as a share of the largest value.
"""

import sys
from functools import partial

import torch
import torch.nn.functional as F
from operators_beside_stock import Cases, compare, randn
from torch import Tensor

BF16, E4M3, E5M2 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2
EDGE = 4096


def scales(*sizes: int) -> Tensor:
    return randn(*sizes, dtype=torch.float).abs() + 0.5


def byte_products() -> Cases:
    x = randn(2 * EDGE, 2 * EDGE)
    yield "cast to float8", partial(x.to, E4M3)
    yield "cast from float8", partial(x.to(E4M3).to, BF16)
    b, mm = randn(EDGE, EDGE, dtype=E4M3).T, partial(torch._scaled_mm, out_dtype=BF16)
    for rows in (16, EDGE):
        a = randn(rows, EDGE, dtype=E4M3)
        yield f"float8, {rows} rows", partial(mm, a.to(E5M2), b, scales(), scales(), randn(EDGE))
        by_rows = scales(rows, 1), scales(1, EDGE)
        yield f"float8 by rows, {rows} rows", partial(mm, a, b, *by_rows, randn(EDGE), use_fast_accum=True)
    yield "float8 result", partial(torch._scaled_mm, a, b, scales(), scales(), None, scales() / 4)
    blocks, recipes = EDGE // 128, F.ScalingType
    by_blocks = scales(blocks, EDGE).T, recipes.BlockWise1x128, scales(blocks, blocks).T
    yield "float8 by blocks", partial(F.scaled_mm, a, b, *by_blocks, recipes.BlockWise128x128)
    weight = (randn(EDGE, EDGE) * 60).to(torch.int8)
    yield "int8", partial(torch._int_mm, weight.flip(0), weight.T)
    for rows in (1, 16, 256):
        yield (
            f"int8 weights, {rows} rows",
            partial(torch._weight_int8pack_mm, randn(rows, EDGE), weight, randn(EDGE)),
        )


def int4_products() -> Cases:
    pairs = torch.randint(256, (2 * EDGE, EDGE // 2), device="cuda", dtype=torch.uint8)
    yield "int4 packing", partial(torch._convert_weight_to_int4pack, pairs, 8)
    packed, grids = torch._convert_weight_to_int4pack(pairs, 8), randn(EDGE // 128, 2 * EDGE, 2)
    for rows in (1, 4, 16, 64, 1024):
        yield f"int4, {rows} rows", partial(torch._weight_int4pack_mm, randn(rows, EDGE), packed, 128, grids)


def grouped_products() -> Cases:
    for count, rows, depth, columns in ((8, 16384, 2048, 4096), (64, 16384, 1024, 512), (64, 64, 2048, 1024)):
        ends = torch.randint(rows // 16, (count,), device="cuda").sort().values.int() * 16
        ends[-1] = rows
        x, grad, weight = randn(rows, depth), randn(rows, columns), randn(count, columns, depth)
        name = f"{count} groups, {rows} rows"
        yield name, partial(torch._grouped_mm, x, weight.mT, ends)
        yield f"{name}, input's grad", partial(torch._grouped_mm, grad, weight, ends)
        yield f"{name}, weight's grad", partial(torch._grouped_mm, grad.T, x, ends)
        scaled = x.to(E4M3), weight.to(E4M3).mT, scales(rows), scales(count, columns), ends
        yield f"{name}, float8", partial(torch._scaled_grouped_mm, *scaled)
        yield f"{name}, fast float8", partial(torch._scaled_grouped_mm, *scaled, use_fast_accum=True)


def cases() -> Cases:
    for family in (byte_products, int4_products, grouped_products):
        yield from family()


if __name__ == "__main__":
    sys.exit(compare(__file__, __doc__, cases, "cuda"))
