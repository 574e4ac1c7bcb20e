"""torchport's GPU driver beside stock PyTorch on a real GPU: bandwidth, host cost and graph replay."""

import argparse
from functools import partial
from pathlib import Path

from peers import Target, print_heading, print_row, python, take_turns, under, worker

CASES = Path(__file__).with_name("gpu_cases.py")
TIMED = {
    "add": ("contiguous add, TB/s", Target("ratio at least", 0.95)),
    "clone": ("contiguous clone, TB/s", Target("ratio at least", 0.95)),
    "tiny_add": ("tiny add, host µs", Target("ratio at most", 1)),
    "replay": ("replay of 200 tiny kernels, µs", Target("ratio at most", 1)),
    "stream_switch": ("stream switch, host µs", Target("ratio at most", 1)),
}
BORROWED = dict.fromkeys(("tiny_add", "replay"), Target("ratio at most", 1.3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", default="cuda")
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    with worker(under(args.driver, CASES)) as ours, worker(python(CASES)) as stock:
        print_heading("torchport", "stock")
        for case, (name, target) in TIMED.items():
            times = take_turns(partial(ours, case), partial(stock, case), args.rounds)
            print_row(name, times, BORROWED.get(case, target) if args.driver == "borrow" else target)
        if args.driver == "borrow":  # all of its kernels are PyTorch's
            return
        # Last, because launches stay slower once the profiler has been attached.
        counts = ours("pytorch_kernels"), stock("pytorch_kernels")
        print_row("PyTorch's own kernels launched", counts, Target("at most", 0))


if __name__ == "__main__":
    main()
