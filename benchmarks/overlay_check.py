"""What `--check` costs under `overlay` on a real GPU, beside the same steps unchecked and in stock."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from peers import Target, Worker, print_heading, print_row

CASES = Path(__file__).with_name("training_cases.py")
STEPS = ("gpt2", "gpt2-sdpa", "gpt2-short", "resnet", "decoding")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        workers = {
            "checked": Worker("overlay", "--check", "--report", report, CASES),
            "overlay": Worker("overlay", CASES),
            "stock": Worker(None, CASES),
        }
        print_heading("checked", "peer")
        for case in STEPS:
            rounds = [
                {name: worker(f"{case} {args.steps}")["milliseconds"] for name, worker in workers.items()}
                for _ in range(args.rounds)
            ]
            times = {name: statistics.median(each[name] for each in rounds) for name in workers}
            for peer in ("overlay", "stock"):
                print_row(
                    f"{case} beside {peer}, ms", (times["checked"], times[peer]), Target("ratio at most", 1.5)
                )
        for worker in workers.values():
            worker.close()
        print(f"findings: {len(json.loads(report.read_text())['findings'])}")


if __name__ == "__main__":
    main()
