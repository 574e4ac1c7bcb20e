"""Low-precision operators under a driver beside stock PyTorch on a real GPU: their results and their times.

A time is that of one call on the card, from replays of a graph. The difference is the largest between the
two results, as a share of the largest value.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from peers import Worker
from torch import Tensor

BF16, E4M3, E5M2 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2
EDGE, CALLS = 4096, 10
Cases = Iterator[tuple[str, Callable[[], Tensor]]]


def randn(*sizes: int, dtype: torch.dtype = BF16) -> Tensor:
    """From integers, which are the same on both sides."""
    return (torch.randint(-4096, 4096, sizes, device="cuda") / 2048).to(dtype)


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


def microseconds(call: Callable[[], Tensor]) -> float:
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    for _ in range(5):
        start, end = torch.cuda.Event(True), torch.cuda.Event(True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / CALLS)
    return sorted(times)[2]


def serve() -> None:
    """Each line names a file for a sample of the next case's result."""
    torch.manual_seed(0)
    cases = (case for family in (byte_products, int4_products, grouped_products) for case in family())
    for line, (name, call) in zip(sys.stdin, cases, strict=False):
        try:
            result = call().flatten()
            torch.save(result[:: result.numel() >> 18 | 1].cpu().double(), line.strip())
            print(json.dumps([name, microseconds(call)]), flush=True)
        except (RuntimeError, ValueError) as error:
            print(json.dumps([name, str(error)[:300]]), flush=True)
    print("null", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", default="cuda")
    workers = [Worker(driver, __file__, "serve") for driver in (None, parser.parse_args().driver)]
    print(f"{'microseconds':40}{'stock':>9}{'ours':>9}{'speed':>8}  difference")
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, side) for side in ("stock", "ours")]
        while all(replies := [worker(str(file), 120) for worker, file in zip(workers, files, strict=True)]):
            (name, stock), (_, ours) = replies
            if isinstance(stock, str) or isinstance(ours, str):
                failed = True
                print(f"{name:40} FAILED. stock: {stock}; ours: {ours}", flush=True)
                continue
            expected, actual = map(torch.load, files)
            difference = ((actual - expected).abs().max() / expected.abs().max()).item()
            print(f"{name:40}{stock:9.1f}{ours:9.1f}{stock / ours:7.2f}x  {difference:.1e}", flush=True)
    for worker in workers:
        worker.close()
    return failed


if __name__ == "__main__":
    sys.exit(serve() if sys.argv[1:] == ["serve"] else main())
