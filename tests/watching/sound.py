"""Sound uses of streams that PyTorch orders in ways of its own. None needs a kernel's values."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

main, side = torch.cuda.current_stream(), torch.cuda.Stream()


def backward_over_two_streams():
    """Autograd records the streams of the gradients that it passes between them."""
    weight = torch.ones(256, device="cuda", requires_grad=True)
    for _ in range(3):
        hidden = weight * 2
        side.wait_stream(main)
        with torch.cuda.stream(side):
            branch = hidden.sin()
        hidden.record_stream(side)
        main.wait_stream(side)
        branch.record_stream(main)
        (branch.cos() + hidden).sum().backward()


def blocks_go_back_to_the_driver():
    """Releasing a segment waits for the device, and its addresses may come again."""
    with torch.cuda.stream(side):
        torch.ones(1 << 10, device="cuda")
    torch.cuda.empty_cache()
    torch.ones(1 << 10, device="cuda")


def transfers_that_the_cpu_takes_part_in():
    on_device, staging = torch.zeros(8, 8, device="cuda"), torch.zeros(8, 16).pin_memory()
    on_device.copy_(staging[:, :8], non_blocking=True)  # the CPU packs it first
    staging.fill_(1)
    with torch.cuda.stream(side):
        scores = torch.ones(8, device="cuda")
        torch.empty(8).copy_(scores, non_blocking=True)  # pageable, so it blocks all the same
    scores.zero_()


def pinned_blocks_are_reused():
    for _ in range(3):
        torch.ones(64).pin_memory().fill_(2).cuda(non_blocking=True)


def graphs_draw_on_two_streams():
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    kept = []
    for graph in graphs:
        with torch.cuda.graph(graph):
            kept.append(torch.rand(8, device="cuda"))
    graphs[0].replay()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        graphs[1].replay()


def an_operator_that_only_waits():
    @torch.library.custom_op("vendor::arrive", mutates_args=["weights"], device_types="cuda")
    def arrive(weights: torch.Tensor) -> None:
        main.wait_stream(side)

    with torch.cuda.stream(side):
        weights = torch.ones(8, device="cuda")
    arrive(weights)
    weights.sum()


def another_library_orders_its_stream():
    foreign = torch.cuda.ExternalStream(torch.cuda.Stream().cuda_stream)
    with torch.cuda.stream(foreign):
        made = torch.ones(8, device="cuda")
    made.sum()  # after that library's own synchronisation, which is not seen


def tensors_without_bytes():
    with torch.cuda.stream(side):
        busy = torch.ones(4, 8, device="cuda")
    torch.empty_like(busy), busy.T[1:].unfold(0, 2, 1), busy.is_set_to(busy), busy.new_zeros(2)
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        (busy + torch.ones(8, device="cuda")).sum()
    main.wait_stream(side)
    torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(busy)


def data_parallel_training():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.Sequential(*(torch.nn.Linear(16, 16, bias=False) for _ in range(3))).cuda()
    model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.001)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        model(torch.ones(4, 16, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.all_reduce(
        torch.ones(256, device="cuda"), async_op=True
    )  # the group keeps it for as long as it must
    functional.all_reduce(torch.ones(8, device="cuda"), "sum", dist.group.WORLD).sum()  # C++ waits for this
    dist.barrier()
    dist.destroy_process_group()
    torch.ones(256, device="cuda")


for case in (
    backward_over_two_streams,
    blocks_go_back_to_the_driver,
    transfers_that_the_cpu_takes_part_in,
    pinned_blocks_are_reused,
    graphs_draw_on_two_streams,
    an_operator_that_only_waits,
    another_library_orders_its_stream,
    tensors_without_bytes,
    data_parallel_training,
):
    case()
    torch.cuda.synchronize()
