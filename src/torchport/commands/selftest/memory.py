"""Allocating and copying."""

import torch

from torchport.commands.selftest.harness import DEVICE, Skipped, check, expect, gpu, keep_busy


def _bytes(count: int) -> torch.Tensor:
    return torch.randint(256, (count,), dtype=torch.uint8)


@check
def copies_keep_every_byte() -> None:
    for count in (1, 4097, 5 << 20):
        sent = _bytes(count + 3)
        there = sent.to(DEVICE)
        expect(there.data_ptr() % 256 == 0, "blocks are aligned to 256 bytes")
        expect(there[3:].clone().cpu().equal(sent[3:]), f"{count} unaligned bytes come back as they went")


@check
def pageable_memory_may_change_after_an_upload() -> None:
    for count in (64, 1 << 20):
        sent = _bytes(count)
        original = sent.clone()
        keep_busy(0.05)
        there = sent.to(DEVICE, non_blocking=True)
        sent.zero_()
        expect(there.cpu().equal(original), f"an upload of {count} bytes has read them when it returns")


@check
def pinned_copies_follow_their_stream() -> None:
    sent, received = _bytes(1 << 20).pin_memory(), torch.zeros(1 << 20, dtype=torch.uint8).pin_memory()
    keep_busy(0.05)
    received.copy_(sent.to(DEVICE, non_blocking=True), non_blocking=True)
    gpu.current_stream().synchronize()
    expect(received.equal(sent), "the bytes have arrived once the stream is idle")


@check
def a_full_device_is_an_error_that_passes() -> None:
    free, total = gpu.mem_get_info()
    expect(0 < free <= total, "some of the memory is free")
    try:
        torch.empty(4 * total, dtype=torch.uint8, device=DEVICE)
    except torch.OutOfMemoryError:
        expect(torch.ones(3, device=DEVICE).tolist() == [1] * 3, "the device works afterwards")
    else:
        expect(False, "four times the device's memory is refused")


@check
def memory_is_released_after_its_work() -> None:
    sent = _bytes(24 << 20)
    there, received = sent.to(DEVICE), torch.empty(sent.shape, dtype=torch.uint8, device=DEVICE)
    keep_busy(0.05)
    received.copy_(there)
    reserved = gpu.memory_reserved()
    del there
    gpu.empty_cache()
    expect(gpu.memory_reserved() < reserved, "the cache goes back to the driver")
    expect(received.cpu().equal(sent), "a queued copy still finds its source")


@check
def devices_exchange_tensors() -> None:
    if gpu.device_count() < 2:
        raise Skipped("there is one device")
    start = torch.arange(1000.0)
    there = (start.to(f"{DEVICE}:0") + 1).to(f"{DEVICE}:1") * 2
    expect(
        there.to(f"{DEVICE}:0").cpu().equal((start + 1) * 2), "each device computes and passes its result on"
    )
