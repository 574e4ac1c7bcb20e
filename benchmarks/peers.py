"""Measure torchport and its peer as two processes that take turns, and print the medians beside a target."""

import json
import os
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

Measure = Callable[[], float]


def serve(cases: Mapping[str, Callable[[], Measure]]) -> None:
    """A worker's loop: each line of stdin names a case, which is set up once and measured once a line."""
    prepared = cache(lambda name: cases[name]())
    for line in sys.stdin:
        print(prepared(line.strip())(), flush=True)


def seconds_per_call(action: Callable[[], object], calls: int = 1) -> float:
    clock = time.process_time if os.environ.get("BENCH_CPU_TIME") else time.perf_counter
    start = clock()
    for _ in range(calls):
        action()
    return (clock() - start) / calls


def python(*arguments: object) -> list[str]:
    return [sys.executable, *map(str, arguments)]


def torchport(*arguments: object) -> list[str]:
    return python("-m", "torchport", "run", *arguments)


def under(driver: str, *arguments: object) -> list[str]:
    """Beside a CUDA build, `borrow` can only answer as `xpu`."""
    return torchport("--driver", driver, *["--as", "xpu"] * (driver == "borrow"), *arguments)


@contextmanager
def worker(command: list[str]) -> Iterator[Callable[[str], float]]:
    """Start a process that calls `serve`; yields a function that measures a case in it."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def measure(case: str) -> float:
            print(case, file=process.stdin, flush=True)
            if not (process.stdout and (reply := process.stdout.readline())):
                raise SystemExit(f"{' '.join(command)} ended while measuring {case}")
            return float(reply)

        yield measure


class WorkerFailed(Exception):
    pass


class Worker:
    """A program under a driver, or under stock PyTorch, that answers each line of its input in JSON."""

    def __init__(
        self, driver: str | None, *arguments: object, cache: Path | None = None, **variables: str
    ) -> None:
        command = under(driver, *arguments) if driver else python(*arguments)
        environment = os.environ | variables | ({"TORCHPORT_CACHE": str(cache)} if cache else {})
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )

    def __call__(self, request: str, timeout: float | None = None) -> Any:
        with suppress(BrokenPipeError):  # reported below, as no reply comes
            print(request, file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], timeout)[0]:
            raise WorkerFailed(f"no answer to {request!r} in {timeout:.0f} s")
        if not (self._process.stdout and (reply := self._process.stdout.readline())):
            raise WorkerFailed(f"the process ended with status {self._process.wait()} at {request!r}")
        return json.loads(reply)

    def close(self) -> None:
        self._process.communicate()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def take_turns(ours: Measure, peer: Measure, rounds: int) -> tuple[float, float]:
    """Both medians, after one round of warming up."""
    results = [(ours(), peer()) for _ in range(rounds + 1)][1:]
    return statistics.median(r[0] for r in results), statistics.median(r[1] for r in results)


@dataclass(frozen=True)
class Target:
    kind: Literal["ratio at most", "ratio at least", "excess at most", "at most"]
    limit: float

    def judge(self, ours: float, peer: float) -> tuple[float, bool]:
        if self.kind.startswith("ratio"):
            figure = ours / peer
        else:
            figure = ours - peer if self.kind == "excess at most" else ours
        return figure, figure >= self.limit if self.kind == "ratio at least" else figure <= self.limit


def print_heading(ours: str, peer: str) -> None:
    print(f"\n{'':36}{ours:>11}{peer:>11}{'figure':>9}  target", flush=True)


def print_row(name: str, results: tuple[float, float], target: Target) -> None:
    figure, met = target.judge(*results)
    verdict = f"{target.kind} {target.limit:g}: {'met' if met else 'MISSED'}"
    print(f"{name:36}{results[0]:11.2f}{results[1]:11.2f}{figure:9.2f}  {verdict}", flush=True)
