"""The worker of host.py and earlier.py: what is measured on the device named by the first argument."""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from networks import Workload, gpt2, resnet, transformer
from peers import Measure, seconds_per_call, serve

DEVICE = sys.argv[1]


def resident_mebibytes(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) / 1024


def training_step(build: Callable[[], Workload]) -> Measure:
    torch.manual_seed(0)
    model, inputs, targets = build()
    model, inputs, targets = model.to(DEVICE), inputs.to(DEVICE), targets.to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.item()

    return lambda: seconds_per_call(step) * 1e3


def decoding() -> Measure:
    """Attention over a cache from `empty()` that is half written, whose every read --check must look up."""
    batch, heads, length, width = 8, 8, 512, 64
    project = torch.nn.Linear(heads * width, 3 * heads * width, device=DEVICE).requires_grad_(False)
    x, place = torch.randn(batch, heads * width, device=DEVICE), torch.tensor([length], device=DEVICE)
    caches = torch.empty(4, 2, batch, heads, 2 * length, width, device=DEVICE)
    caches[..., :length, :].normal_()

    def step() -> None:
        for cache in caches:
            new = project(x).view(batch, 3, heads, 1, width).transpose(0, 1)
            cache.index_copy_(3, place, new[1:])
            torch.nn.functional.scaled_dot_product_attention(new[0], *cache[..., : length + 1, :])

    return lambda: seconds_per_call(step, 3) * 1e3


def tiny_add() -> Measure:
    x = torch.ones(16, device=DEVICE)
    return lambda: seconds_per_call(partial(torch.add, x, x), 20_000) * 1e6


def growth_over_many_operators() -> float:
    """MiB gained over 100,000 operators on changing views and two streams, with no wait on the host."""
    table = torch.zeros(256, 256, device=DEVICE)
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()

    def run(operators: int) -> float:
        for step in range(operators // 4):
            row, column = divmod(step % (250 * 250), 250)
            update = table[row : row + 4, column] * 0.5
            side.wait_stream(main)
            with torch.cuda.stream(side):
                table[row, column : column + 4].add_(update.abs())
            main.wait_stream(side)
            update.zero_()
        return resident_mebibytes("VmRSS")

    warm = run(10_000)
    return run(100_000) - warm


if __name__ == "__main__":
    serve(
        {
            "transformer": partial(training_step, transformer),
            "resnet": partial(training_step, resnet),
            "gpt2": partial(training_step, gpt2),
            "decoding": decoding,
            "peak_memory": lambda: partial(resident_mebibytes, "VmHWM"),
            "tiny_add": tiny_add,
            "growth": lambda: growth_over_many_operators,
        }
    )
