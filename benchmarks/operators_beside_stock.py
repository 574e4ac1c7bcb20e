"""Single calls under a driver beside stock PyTorch on a real GPU: their results and their times."""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from peers import Worker
from torch import Tensor

CALLS = 10
Cases = Iterator[tuple[str, Callable[[], Tensor]]]


def randn(*sizes: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """From integers, which are the same on both sides."""
    return (torch.randint(-4096, 4096, sizes, device="cuda") / 2048).to(dtype)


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


def serve(cases: Cases) -> None:
    """Each line names a file for a sample of the next case's result."""
    torch.manual_seed(0)
    for line, (name, call) in zip(sys.stdin, cases, strict=False):
        try:
            result = call().flatten()
            torch.save(result[:: result.numel() >> 18 | 1].cpu().double(), line.strip())
            print(json.dumps([name, microseconds(call)]), flush=True)
        except (RuntimeError, ValueError) as error:
            print(json.dumps([name, str(error)[:300]]), flush=True)
    print("null", flush=True)


def compare(script: str, description: str, cases: Callable[[], Cases], driver: str) -> int:
    """A script's main. Cases whose names agree up to a colon get a mean."""
    if sys.argv[1:] == ["serve"]:
        serve(cases())
        return 0
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--driver", default=driver)
    workers = [Worker(side, script, "serve") for side in (None, parser.parse_args().driver)]
    print(f"{'microseconds':56}{'stock':>9}{'ours':>9}{'speed':>8}  difference")
    failed, speeds = False, defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, side) for side in ("stock", "ours")]
        while all(replies := [worker(str(file), 120) for worker, file in zip(workers, files, strict=True)]):
            (name, stock), (_, ours) = replies
            if isinstance(stock, str) or isinstance(ours, str):
                failed = True
                print(f"{name:56} FAILED. stock: {stock}; ours: {ours}", flush=True)
                continue
            expected, actual = map(torch.load, files)
            difference = ((actual - expected).abs().max() / expected.abs().max()).item()
            print(f"{name:56}{stock:9.1f}{ours:9.1f}{stock / ours:7.2f}x  {difference:.1e}", flush=True)
            if ":" in name:
                speeds[name.partition(":")[0]].append(stock / ours)
    for family, each in speeds.items():
        mean = statistics.geometric_mean(each)
        print(
            f"{family}: geometric mean of {len(each)} is {mean:.2f}x, from {min(each):.2f} to {max(each):.2f}"
        )
    for worker in workers:
        worker.close()
    return failed
