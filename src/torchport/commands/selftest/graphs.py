"""Capture and replay."""

import torch

from torchport.commands.selftest.harness import (
    DEVICE,
    Skipped,
    check,
    expect,
    gpu,
    has_external_events,
    keep_busy,
    new_graph,
)


@check
def a_replay_reads_new_values() -> None:
    x, graph = torch.zeros(100, device=DEVICE), new_graph()
    with gpu.graph(graph):
        x.add_(1)
        y = x * 2
    expect(x.cpu().eq(0).all(), "capturing runs nothing")
    graph.replay()
    x.add_(10)
    graph.replay()
    expect(y.cpu().eq(24).all(), "each replay runs the kernels in order")


@check
def a_capture_forks_and_joins() -> None:
    x, side, graph = torch.ones(100, device=DEVICE), gpu.Stream(), new_graph()
    with gpu.graph(graph):
        root = x + 1
        side.wait_stream(gpu.current_stream())
        with gpu.stream(side):
            keep_busy(0.02)
            branch = root * 3
        gpu.current_stream().wait_stream(side)
        joined = branch + root
    graph.replay()
    expect(joined.cpu().eq(8).all(), "the join waits for the branch")


@check
def copies_and_products_are_captured() -> None:
    a, graph = torch.randn(16, 16).pin_memory(), new_graph()
    squared = torch.empty(16, 16).pin_memory()
    with gpu.graph(graph):
        there = a.to(DEVICE, non_blocking=True)
        squared.copy_(there @ there, non_blocking=True)
    a.normal_()
    graph.replay()
    gpu.synchronize()
    torch.testing.assert_close(squared, a @ a, rtol=1e-4, atol=1e-4)


@check
def external_events_reach_into_a_graph() -> None:
    if not has_external_events():
        raise Skipped("there are no external events")
    before, after = gpu.Event(external=True), gpu.Event(external=True)
    x, graph = torch.zeros(100, device=DEVICE), new_graph()
    producer, consumer = gpu.Stream(), gpu.Stream()
    before.record()
    with gpu.graph(graph):
        before.wait()
        x.mul_(2)
        after.record()
    with gpu.stream(producer):
        keep_busy(0.1)
        x.add_(3)
        before.record()
    graph.replay()
    with gpu.stream(consumer):
        after.wait()
        expect(x.cpu().eq(6).all(), "the graph runs between the producer and the consumer")


@check
def each_replay_draws_fresh_numbers() -> None:
    graph = new_graph()
    with gpu.graph(graph):
        drawn = torch.rand(100, device=DEVICE)
    graph.replay()
    first = drawn.cpu()
    graph.replay()
    expect(not first.equal(drawn.cpu()), "two replays differ")


@check
def a_failed_capture_leaves_the_device_usable() -> None:
    x, graph = torch.ones(1, device=DEVICE), new_graph()
    with gpu.stream(gpu.Stream()):
        graph.capture_begin()
        refusals = 0
        for step in (x.item, graph.capture_end):
            try:
                step()
            except RuntimeError:
                refusals += 1
    expect(refusals == 2, "item() is refused, and spoils the capture")
    expect((x + 1).item() == 2, "the device works afterwards")


@check
def an_unjoined_capture_leaves_its_streams_usable() -> None:
    x, graph = torch.ones(1, device=DEVICE), new_graph()
    origin, side = gpu.Stream(), gpu.Stream()
    gpu.synchronize()
    refusal = ""
    with gpu.stream(origin):
        graph.capture_begin()
        side.wait_stream(origin)
        with gpu.stream(side):
            x.add_(1)
        try:
            graph.capture_end()
        except RuntimeError as error:
            refusal = str(error)
    expect("unjoined" in refusal, "the capture is refused for its unjoined work")
    for stream in (origin, side):
        with gpu.stream(stream):
            x.mul_(2)
        stream.synchronize()
    expect(x.item() == 4, "both streams run their work afterwards")
