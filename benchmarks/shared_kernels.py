"""The shared kernels beside stock PyTorch on a real GPU: bandwidth, training steps, and the first step."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from peers import Target, Worker, print_heading, print_row, torchport

CASES = Path(__file__).with_name("training_cases.py")
SPEEDS = {  # what each driver must reach, in times stock's speed
    "gpt2": {"cuda": 1.0, "overlay": 1.15},
    "resnet": {"cuda": 1.0, "overlay": 1.15},
    "gpt2-sdpa": {"cuda": 0.9},
    "resnet-channels-last": {"cuda": 1.0},
    "decoding": {"cuda": 0.9},
    "decoding-again": {"cuda": 0.9},
}


def first_step(case: str, driver: str | None, cache: Path | None = None) -> float:
    worker = Worker(driver, CASES, cache=cache)
    seconds: float = worker(f"{case} first")
    worker.close()
    return seconds


def show_first_steps(folder: Path) -> None:
    """The runtime is compiled once, and each model then starts from a cache that holds nothing else."""
    start = time.monotonic()
    command = torchport("--driver", "cuda", "-c", "import torch")
    subprocess.run(command, env=os.environ | {"TORCHPORT_CACHE": str(folder / "runtime")}, check=True)
    runtime = time.monotonic() - start
    print(f"starting Python and compiling the runtime takes {runtime:.1f} s of an empty cache's time")
    for case in ("gpt2", "resnet"):
        cache = Path(shutil.copytree(folder / "runtime", folder / case))
        cold, warm, stock = (first_step(case, driver, cache) for driver in ("cuda", "cuda", None))
        print_row(f"{case}: first step, empty cache, s", (runtime + cold, stock), Target("at most", 60))
        print_row(f"{case}: first step, warm cache, s", (warm, stock), Target("excess at most", 2))


def show_bandwidth(rates: dict[str, dict[str, float]], size: int) -> None:
    stock = rates.pop("stock")
    print(f"\n{f'TB/s at size {size}':24}{'stock':>8}{'cuda':>8}{'overlay':>8}")
    for name, rate in stock.items():
        print(f"{name:24}{rate:8.2f}{rates['cuda'][name]:8.2f}{rates['overlay'][name]:8.2f}")
    print_heading("torchport", "stock")
    for driver, ours in rates.items():
        means = statistics.geometric_mean(ours.values()), statistics.geometric_mean(stock.values())
        print_row(f"{driver}: geometric mean", means, Target("ratio at least", 1.6))
        _, worst = min((ours[name] / stock[name], name) for name in stock)
        print_row(f"{driver}: worst, {worst}", (ours[worst], stock[worst]), Target("ratio at least", 0.95))


def show_steps(case: str, driver: str, ours: dict[str, Any], stock: dict[str, Any]) -> None:
    speeds = 1e3 / ours["milliseconds"], 1e3 / stock["milliseconds"]
    print_row(f"{driver}: {case}, steps/s", speeds, Target("ratio at least", SPEEDS[case][driver]))
    if not case.startswith("decoding"):
        print_row("  peak memory, GB", (ours["gigabytes"], stock["gigabytes"]), Target("ratio at most", 1.1))
        gap = max(abs(a - b) for a, b in zip(ours["losses"], stock["losses"], strict=True))
        print(f"  last loss {ours['losses'][-1]} against {stock['losses'][-1]}; widest gap {gap:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[8192])
    parser.add_argument("--steps", type=int, default=50)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(3) as pool:
        report = Path(folder, "report.json")
        workers = {
            "stock": Worker(None, CASES),
            "cuda": Worker("cuda", "--report", report, CASES),
            "overlay": Worker("overlay", CASES),
        }
        for size in args.sizes:
            rates = {name: pool.submit(worker, f"bandwidth {size}") for name, worker in workers.items()}
            show_bandwidth({name: rate.result() for name, rate in rates.items()}, size)
        for case, drivers in SPEEDS.items():
            stock = workers["stock"](f"{case} {args.steps}")
            for driver in drivers:
                show_steps(case, driver, workers[driver](f"{case} {args.steps}"), stock)
        for worker in workers.values():
            worker.close()
        summary = json.loads(report.read_text())
        print(f"cuda: fallbacks {summary['ops']['fallback']}, routines {summary['routines']}")
        # Last, as compiling slows the steps that wait for the CPU.
        show_first_steps(Path(folder))


if __name__ == "__main__":
    main()
