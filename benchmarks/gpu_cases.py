"""The worker of gpu.py: what is measured on a real GPU."""

from collections.abc import Callable
from functools import partial

import torch
from naming import DEVICE, GPU
from peers import Measure, seconds_per_call, serve

LARGE = 1 << 26  # 256 MiB of float32, several times any L2 cache


def device_seconds(action: Callable[[], object], calls: int) -> float:
    start, end = GPU.Event(enable_timing=True), GPU.Event(enable_timing=True)
    action()  # keeps the GPU busy while the timed calls are queued
    start.record()
    for _ in range(calls):
        action()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls


def host_microseconds(action: Callable[[], object], calls: int) -> float:
    GPU.synchronize()
    seconds = seconds_per_call(action, calls)
    GPU.synchronize()
    return seconds * 1e6


def bandwidth(operator: Callable[..., torch.Tensor], operands: int) -> Measure:
    on_cpu = [torch.rand(LARGE) for _ in range(operands)]
    action = partial(operator, *(tensor.to(DEVICE) for tensor in on_cpu))
    if not torch.equal(action().cpu(), operator(*on_cpu)):
        raise SystemExit(f"{operator.__name__} differs from the CPU")
    moved = on_cpu[0].nbytes * (operands + 1)
    return lambda: moved / device_seconds(action, 20) / 1e12


def tiny_add() -> Measure:
    x = torch.ones(16, device=DEVICE)
    return partial(host_microseconds, partial(torch.add, x, x), 500)


def replay() -> Measure:
    x, graph = torch.zeros(16, device=DEVICE), getattr(GPU, f"{DEVICE.upper()}Graph")()
    with GPU.graph(graph):
        for _ in range(200):
            x.add_(1)
    graph.replay()
    if x.tolist() != [200] * 16:
        raise SystemExit("the replay did not run its 200 kernels")
    return lambda: device_seconds(graph.replay, 20) * 1e6


def stream_switch() -> Measure:
    side = GPU.Stream()

    def enter_and_leave() -> None:
        with GPU.stream(side):
            pass

    return partial(host_microseconds, enter_and_leave, 2000)


def count_pytorch_kernels() -> float:
    """How many of the kernels that the base operators launch are PyTorch's own, by the profiler."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        x = torch.empty(256, 256, device=DEVICE).fill_(2)
        y = ((x + x.T - 1) * x[0] / 3).abs().half().T.contiguous()
        torch.add(x, y, alpha=2, out=x)
        (x.clone().zero_() @ x).cpu()
    on_gpu = [e.name for e in profile.events() or [] if e.device_type == torch.autograd.DeviceType.CUDA]
    kernels = [name for name in on_gpu if not name.startswith(("Memcpy", "Memset"))]
    if not kernels:
        raise SystemExit("the profiler saw no kernel at all, so it proves nothing")
    return sum("at::" in name or "at_cuda_detail" in name for name in kernels)


if __name__ == "__main__":
    serve(
        {
            "add": partial(bandwidth, torch.add, 2),
            "clone": partial(bandwidth, torch.clone, 1),
            "tiny_add": tiny_add,
            "replay": replay,
            "stream_switch": stream_switch,
            "pytorch_kernels": lambda: count_pytorch_kernels,
        }
    )
