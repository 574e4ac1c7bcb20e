"""One process of benchmarks/shared_kernels.py: times the cases that stdin names, and answers in JSON.

It needs transformers and torchvision. Weights are random, so nothing is downloaded.
"""

import contextlib
import fcntl
import gc
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import bandwidth
import torch
import torch.nn.functional as F
from naming import DEVICE, GPU
from torchvision.models import resnet50
from transformers import GPT2Config, GPT2LMHeadModel

Step = Callable[[], torch.Tensor]
UNTIMED_STEPS = 5


def trainer(model: torch.nn.Module, loss_of: Step) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = loss_of()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def new_gpt2(attention: str) -> Any:
    with torch.device(DEVICE):
        return GPT2LMHeadModel(GPT2Config(attn_implementation=attention))


def gpt2(attention: str, batch: tuple[int, int] = (8, 1024)) -> Step:
    model, tokens = new_gpt2(attention), torch.randint(50257, batch).to(DEVICE)
    return trainer(model, lambda: model(tokens, labels=tokens, use_cache=False).loss)


def resnet(memory_format: torch.memory_format) -> Step:
    with torch.device(DEVICE):
        model = resnet50().to(memory_format=memory_format)
    images = torch.randn(64, 3, 224, 224, device=DEVICE).contiguous(memory_format=memory_format)
    labels = torch.randint(1000, (64,)).to(DEVICE)
    return trainer(model, lambda: F.cross_entropy(model(images), labels))


def decoding() -> Step:
    """A step is one token, and the keys grow, so that no two steps have the same shapes."""
    model = new_gpt2("sdpa").to(torch.bfloat16).eval()
    state = {"input_ids": torch.randint(50257, (1, 32)).to(DEVICE), "past_key_values": None}

    @torch.no_grad()
    def step() -> torch.Tensor:
        output = model(**state)
        best = output.logits[:, -1].max(-1, keepdim=True)
        state.update(input_ids=best.indices, past_key_values=output.past_key_values)
        return best.values.float().cpu()

    return step


CASES: dict[str, Callable[[], Step]] = {
    "gpt2": partial(gpt2, "eager"),
    "resnet": partial(resnet, torch.contiguous_format),
    "gpt2-sdpa": partial(gpt2, "sdpa"),
    "gpt2-short": partial(gpt2, "sdpa", (1, 128)),  # so that the GPU waits for the launches
    "resnet-channels-last": partial(resnet, torch.channels_last),
    "decoding": decoding,
    "decoding-again": decoding,  # after the first, so with shapes that the process has seen
}


@contextlib.contextmanager
def gpu_to_itself() -> Iterator[None]:
    """Several of these processes prepare side by side, and take turns at timing."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def timed(step: Step) -> tuple[float, torch.Tensor]:
    GPU.synchronize()
    start = time.perf_counter()
    value = step()
    GPU.synchronize()
    return time.perf_counter() - start, value


def largest_kernels(step: Step, most: int | None = 25) -> list[tuple[str, int, float]]:
    """Name, launches and milliseconds in one step."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        timed(step)
    kernels = [
        (event.key[:70], event.count, round(event.device_time_total / 1e3, 2))
        for event in profile.key_averages()
    ]
    return sorted(kernels, key=lambda kernel: -kernel[2])[:most]


def measure(name: str, what: str) -> Any:
    if name == "bandwidth":
        return {case: bandwidth.rate(case, *spec) for case, spec in bandwidth.suite(int(what)).items()}
    with gpu_to_itself():
        return train(name, what)


def train(name: str, what: str) -> Any:
    """`what` is "first", "profile" or a number of steps."""
    gc.collect()
    GPU.empty_cache()
    torch.manual_seed(0)
    start = time.perf_counter()
    step = CASES[name]()
    GPU.reset_peak_memory_stats()
    timed(step)
    if what == "first":  # with making the model, which compiles kernels too
        return time.perf_counter() - start
    if what == "profile":
        step()
        return largest_kernels(step)
    times, values = zip(*(timed(step) for _ in range(int(what) - 1)), strict=True)
    return {
        "milliseconds": 1e3 * statistics.median(times[UNTIMED_STEPS:]),
        "gigabytes": GPU.max_memory_allocated() / 1e9,
        "losses": [round(value.item(), 4) for value in values],
    }


if __name__ == "__main__":
    bandwidth.seconds = gpu_to_itself()(bandwidth.seconds)
    for line in sys.stdin:
        print(json.dumps(measure(*line.split())), flush=True)
