"""The virtual GPU beside plain PyTorch on the CPU, and --check beside no --check."""

import argparse
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from peers import Target, print_heading, print_row, python, seconds_per_call, take_turns, torchport, worker

CASES = Path(__file__).with_name("host_cases.py")
ON_CPU = python(CASES, "cpu")
ON_HOST = torchport("--driver", "host", CASES, "cuda")
CHECKED = torchport("--driver", "host", "--check", CASES, "cuda")
NETWORKS = ("transformer", "resnet")


def start_up(rounds: int) -> tuple[float, float]:
    def seconds(command: list[str]) -> float:
        return seconds_per_call(partial(subprocess.run, command, check=True))

    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "first_tensor.py")
        script.write_text("import sys, torch\n(torch.ones(1, device=sys.argv[1]) + 1).item()\n")
        ours, peer = torchport("--driver", "host", script, "cuda"), python(script, "cpu")
        return take_turns(partial(seconds, ours), partial(seconds, peer), rounds)


def against_the_cpu(rounds: int) -> None:
    print_heading("host", "CPU")
    # First, so that a cold cache is compiled before any process whose memory is measured.
    print_row("warm start-up, s", start_up(max(1, rounds // 3)), Target("excess at most", 0.5))
    for network in NETWORKS:
        with worker(ON_HOST) as ours, worker(ON_CPU) as peer:
            times = take_turns(partial(ours, network), partial(peer, network), rounds)
            print_row(f"{network} step, ms", times, Target("ratio at most", 1.15))
            peaks = ours("peak_memory"), peer("peak_memory")
            print_row(f"{network} peak RSS, MiB", peaks, Target("ratio at most", 1.1))
    with worker(ON_HOST) as ours, worker(ON_CPU) as peer:
        times = take_turns(partial(ours, "tiny_add"), partial(peer, "tiny_add"), rounds)
        print_row("tiny add, µs", times, Target("ratio at most", 1.5))


def cost_of_checking(rounds: int) -> None:
    print_heading("--check", "host")
    with worker(CHECKED) as checked, worker(ON_HOST) as plain:
        # Before the networks, whose freed memory would hide any growth.
        growth = checked("growth"), plain("growth")
        print_row("RSS growth in 100,000 ops, MiB", growth, Target("at most", 2))
        for network in (*NETWORKS, "decoding"):
            times = take_turns(partial(checked, network), partial(plain, network), rounds)
            print_row(f"{network} step, ms", times, Target("ratio at most", 1.5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument(
        "--check-only",
        action="store_true",
        help="only the cost of --check, in CPU time, which suits a busy machine",
    )
    options = parser.parse_args()
    if options.check_only:
        os.environ |= {"BENCH_CPU_TIME": "1", "OMP_NUM_THREADS": "1"}  # an idle thread's spinning would count
    else:
        against_the_cpu(options.rounds)
    cost_of_checking(options.rounds)


if __name__ == "__main__":
    main()
