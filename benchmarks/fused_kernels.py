"""Compiled code beside our eager kernels on a GPU, operator by operator: where the time of each goes.

    torchport run --driver opencl benchmarks/fused_kernels.py [CASE | JOB ...]

A case of compiled_kernels.py is timed forward and backward as a captured graph, which leaves Python out. A
job of the zoo is timed as it runs. Several of these processes may run at once, and take turns at timing.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from compiled_kernels import CASES
from training_cases import gpu_to_itself, timed, trainer

REPLAYS, TURNS = 5, 5


def largest_operators(step: Callable[[], Any], most: int) -> str:
    with torch.profiler.profile() as profile:
        timed(step)
    events = sorted(profile.key_averages(), key=lambda event: -event.self_device_time_total)[:most]
    return "".join(
        f"\n{event.self_device_time_total:14.0f} µs in {event.count:3} of {event.key[:100]}"
        for event in events
    )


def replayed(step: Callable[[], Any]) -> Callable[[], Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPLAYS):
            step()
    return graph.replay


def steps_of(name: str) -> list[Callable[[], Any]]:
    """Eager, and compiled."""
    if name in CASES:
        function, inputs = CASES[name][-1]()
        grad = torch.randn_like(function(*inputs))
        functions = function, torch.compile(function, fullgraph=True)
        return [lambda f=f: torch.autograd.grad(f(*inputs), inputs, grad) for f in functions]  # type: ignore[misc]
    import zoo_cases

    with torch.device("cuda"):
        model, loss = zoo_cases.CASES[name]()
    return [trainer(model, each) for each in (loss, torch.compile(loss))]


def main() -> None:
    for name in sys.argv[1:] or CASES:
        torch.compiler.reset()
        steps, is_case = steps_of(name), name in CASES
        first = [timed(step)[0] for step in steps]
        runs = [replayed(step) if is_case else step for step in steps]
        with gpu_to_itself():
            eager, compiled = (
                1e6 * min(timed(run)[0] for _ in range(TURNS)) / (REPLAYS if is_case else 1) for run in runs
            )
            details = [largest_operators(step, 4 if is_case else 24) for step in steps[is_case:]]
        times = f"eager {eager:7.0f} µs, compiled {compiled:7.0f} after {first[1]:.0f} s"
        print(f"{name:22}{times}: {eager / compiled:.2f}x" + "\n".join(details), flush=True)


if __name__ == "__main__":
    main()
