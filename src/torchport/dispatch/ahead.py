"""Compiling a graph's fused kernels side by side while Inductor works, and not one by one at their calls."""

import copy
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from torchport.dispatch import planned
from torchport.kernels.fusion.planner import plan_program
from torchport.kernels.fusion.program import Program
from torchport.kernels.plan import Plan
from torchport.kernels.structs import NO_SWITCHES

_MOST_THREADS = 8
_under_way: list[tuple[ThreadPoolExecutor, list[Future[bytes]]]] = []  # at most one


def start(program: Program, device: int, arguments: Sequence[Any]) -> None:
    """It only fills the cache. A call with other arguments than these may need another kernel."""
    if not _under_way:
        _under_way.append((ThreadPoolExecutor(min(_MOST_THREADS, len(os.sched_getaffinity(0)))), []))
    (pool, images), target = _under_way[0], planned.planner.target_of(device)

    def load(*kernel: Any) -> int:
        images.append(pool.submit(target.image, *kernel))
        return 0

    unloading = copy.copy(target)
    unloading.load = load  # type: ignore[method-assign, assignment]
    plan = Plan(unloading, NO_SWITCHES, len(arguments))
    plan_program(program, plan, *arguments)
    plan.finish([])


def finish() -> None:
    """So that no thread is left to a fork. Raises what a compiler did."""
    while _under_way:
        pool, images = _under_way.pop()
        pool.shutdown()
        for image in images:
            image.result()
