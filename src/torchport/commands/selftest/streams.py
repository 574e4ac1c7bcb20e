"""Streams and events."""

import time
from concurrent.futures import ThreadPoolExecutor

import torch

from torchport.commands.selftest.harness import DEVICE, check, expect, gpu, keep_busy


@check
def a_busy_stream_says_so() -> None:
    stream, done = gpu.Stream(), gpu.Event()
    expect(stream.query() and done.query(), "a new stream and a new event are complete")
    with gpu.stream(stream):
        keep_busy(0.5)
        done.record()
    expect(not stream.query() and not done.query(), "neither is complete while the stream is busy")
    done.synchronize()
    expect(done.query(), "the event is complete after it was waited for")
    stream.synchronize()
    expect(stream.query(), "the stream is idle after it was waited for")


@check
def an_event_orders_two_streams() -> None:
    producer, consumer, ready = gpu.Stream(), gpu.Stream(priority=-1), gpu.Event()
    x = torch.zeros(1 << 16, device=DEVICE).add_(1)
    gpu.synchronize()
    for turn in (2, 3):  # the second time, the event is recorded again
        with gpu.stream(producer):
            keep_busy(0.05)
            x.add_(1)
            ready.record()
        with gpu.stream(consumer):
            ready.wait()
            expect(x.clone().cpu().eq(turn).all(), "the consumer sees what the producer wrote")


@check
def the_device_waits_for_every_stream() -> None:
    streams = [gpu.Stream() for _ in range(3)]
    for stream in streams:
        with gpu.stream(stream):
            keep_busy(0.05)
    gpu.synchronize()
    expect(all(stream.query() for stream in streams), "all are idle")


@check
def events_measure_time() -> None:
    start, end = gpu.Event(enable_timing=True), gpu.Event(enable_timing=True)
    x = torch.zeros(8, device=DEVICE).add_(1)
    before = time.perf_counter()
    start.record()
    start.synchronize()
    keep_busy(0.1)
    x.add_(1)
    end.record()
    end.synchronize()
    whole, measured = 1000 * (time.perf_counter() - before), start.elapsed_time(end)
    expect(50 <= measured <= whole + 5, f"a pause of 100 ms, within {whole:.0f} ms, is not {measured:.0f} ms")


@check
def threads_launch_at_once() -> None:
    def count_in_steps_of(step: int) -> list[float]:
        with gpu.stream(gpu.Stream()):
            x = torch.zeros(8, device=DEVICE)
            for _ in range(200):
                x.add_(step)
            return x.tolist()

    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(count_in_steps_of, range(4)))
    expect(counts == [[200 * step] * 8 for step in range(4)], "each thread's kernels get its own arguments")
