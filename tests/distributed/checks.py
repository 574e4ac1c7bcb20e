"""What each rank checks, for any number of ranks. test_distributed.py starts it with torchrun.

Its arguments are the starts of the checks' names, if not all are wanted, and these:
--staged   collectives go through copies on the CPU
--library  they go through NCCL or RCCL
--lazy     the group is not bound to a device
"""

import copy
import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FACE = torch.accelerator.current_accelerator().type
GPU, BACKEND = getattr(torch, FACE), {"cuda": "nccl", "xpu": "xccl"}[FACE]
DEVICE = torch.device(FACE, int(os.environ["LOCAL_RANK"]) % GPU.device_count())
ROOT = min(1, SIZE - 1)
Op = dist.ReduceOp


def of_rank(rank, *shape, dtype=torch.float):
    values = torch.randint(1, 5, shape, generator=torch.Generator().manual_seed(rank))
    return values.to(DEVICE, dtype)


def of_all(*shape, dtype=torch.float):
    return torch.stack([of_rank(rank, *shape, dtype=dtype) for rank in range(SIZE)])


def check_reductions():
    expected = {
        Op.SUM: lambda x: x.sum(0),
        Op.PRODUCT: lambda x: x.prod(0),
        Op.MIN: lambda x: x.amin(0),
        Op.MAX: lambda x: x.amax(0),
        Op.AVG: lambda x: x.double().mean(0),
    }
    for dtype in (torch.float, torch.bfloat16, torch.long):
        for op, reduce in expected.items():
            x = of_rank(RANK, 2, 3, dtype=dtype)
            dist.all_reduce(x, op)
            assert_close(x, reduce(of_all(2, 3, dtype=dtype)).to(dtype))
    x = of_rank(RANK, 4)
    dist.all_reduce(x, dist._make_nccl_premul_sum(0.5))
    assert_close(x, of_all(4).sum(0) / 2)
    flags = torch.tensor([RANK == 0, True, False], device=DEVICE)
    dist.all_reduce(flags)
    assert flags.view(torch.uint8).tolist() == [1, 1, 0]

    for dtype in (torch.float8_e4m3fn, torch.cfloat):
        x = of_rank(RANK, 2, 3, dtype=dtype).T
        dist.all_reduce(x)
        assert_close(x.cfloat(), of_all(2, 3).sum(0).T.cfloat())

    x = of_rank(RANK, 3)
    dist.reduce(x, dst=ROOT)
    assert_close(x, of_all(3).sum(0) if RANK == ROOT else of_rank(RANK, 3))
    part = torch.empty(3, device=DEVICE)
    dist.reduce_scatter_tensor(part, of_rank(RANK, SIZE, 3), Op.AVG)
    assert_close(part, of_all(SIZE, 3).mean(0)[RANK])
    part = torch.empty(RANK + 1, device=DEVICE)
    dist.reduce_scatter(part, [of_rank(RANK, rank + 1) for rank in range(SIZE)])
    assert_close(part, of_all(RANK + 1).sum(0))
    part = torch.empty(3, 2, device=DEVICE).T
    dist.reduce_scatter(part, list(of_rank(RANK, SIZE, 2, 3)))
    assert_close(part, of_all(SIZE, 2, 3).sum(0)[RANK])


def check_moves():
    for dtype in (torch.half, torch.float8_e4m3fn, torch.cfloat):
        x = of_rank(RANK, 2, 2, dtype=dtype)
        whole = torch.empty(SIZE * 2, 2, device=DEVICE, dtype=dtype)
        dist.all_gather_into_tensor(whole, x)
        dist.broadcast(x, ROOT)
        assert_close((whole, x), (of_all(2, 2, dtype=dtype).flatten(0, 1), of_rank(ROOT, 2, 2, dtype=dtype)))
    if hasattr(dist, "gather_single"):
        whole = torch.empty(SIZE, 3, device=DEVICE)
        dist.gather_single(of_rank(RANK, 3), whole if RANK == ROOT else None, dst=ROOT)
        assert RANK != ROOT or torch.equal(whole, of_all(3))
    uneven = [torch.empty(rank, device=DEVICE) for rank in range(SIZE)]
    dist.all_gather(uneven, of_rank(RANK, RANK))
    assert_close(uneven, [of_rank(rank, rank) for rank in range(SIZE)])

    rows, x = torch.zeros(SIZE, 3, device=DEVICE), torch.empty(3, device=DEVICE)
    dist.gather(of_rank(RANK, 3), list(rows) if RANK == ROOT else None, dst=ROOT)
    dist.scatter(x, list(rows * 2) if RANK == ROOT else None, src=ROOT)
    assert_close(x, of_rank(RANK, 3) * 2)
    dist.all_to_all(list(rows), list(of_rank(RANK, SIZE, 3)))
    assert_close(rows, of_all(SIZE, 3)[:, RANK])
    received, counts = torch.empty(SIZE * (RANK + 1), device=DEVICE), list(range(1, SIZE + 1))
    dist.all_to_all_single(received, of_rank(RANK, sum(counts)), [RANK + 1] * SIZE, counts)
    assert_close(received, of_all(sum(counts)).split(counts, 1)[RANK].flatten())

    objects = [None] * SIZE
    dist.all_gather_object(objects, {"rank": "x" * RANK})
    assert objects == [{"rank": "x" * rank} for rank in range(SIZE)]


def check_point_to_point():
    after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    x = torch.empty(5, device=DEVICE)
    ring = [dist.P2POp(dist.isend, of_rank(RANK, 5), after), dist.P2POp(dist.irecv, x, before)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert_close(x, of_rank(before, 5))

    if SIZE == 1:
        return
    calls = [lambda: dist.irecv(x, before), lambda: dist.isend(of_rank(RANK, 5) * 2, after)]
    # A library's receive holds up its stream, so one rank must send first. gloo's does not.
    works = [call() for call in (calls[::-1] if "--library" in sys.argv and RANK == 0 else calls)]
    GPU.synchronize()
    assert all(work.is_completed() for work in works)
    assert_close(x, of_rank(before, 5) * 2)


def check_asynchronous_forms():
    x = of_rank(RANK, 3)
    assert dist.all_reduce(x, async_op=True).wait(timedelta(seconds=60))
    doubled = dist.all_reduce(x, async_op=True).get_future().then(lambda future: future.value()[0] * 2)
    assert_close(doubled.wait(), of_all(3).sum(0) * SIZE * 2)
    assert_close(functional.all_reduce(of_rank(RANK, 3), "max", dist.group.WORLD) + 0, of_all(3).amax(0))
    pair = of_rank(RANK, 2), of_rank(RANK, 3)
    with dist._coalescing_manager(device=DEVICE):
        for tensor in pair:
            dist.all_reduce(tensor)
    assert_close(pair, (of_all(2).sum(0), of_all(3).sum(0)))


def check_a_split_group():
    if "--lazy" in sys.argv or "--library" not in sys.argv:
        return
    split, x = dist.split_group(split_ranks=[list(range(SIZE))]), torch.empty(3, device=DEVICE)
    ring = [(dist.irecv, x, RANK - 1), (dist.isend, of_rank(RANK, 3), RANK + 1)]
    for work in dist.batch_isend_irecv([dist.P2POp(*op[:2], op[2] % SIZE, split) for op in ring]):
        work.wait()
    assert_close(x, of_rank((RANK - 1) % SIZE, 3))
    dist.destroy_process_group(split)


def check_groups():
    assert dist.get_backend() == BACKEND and dist.is_backend_available(BACKEND)
    options = getattr(dist, f"ProcessGroup{BACKEND.upper()}").Options(is_high_priority_stream=True)
    alone = dist.new_group([ROOT], pg_options=options, timeout=options._timeout)
    x = of_rank(RANK, 3)
    if RANK == ROOT:
        dist.all_reduce(x, group=alone)
    mesh = dist.init_device_mesh(FACE, (1, SIZE), mesh_dim_names=("alone", "all"))
    for name in mesh.mesh_dim_names:
        dist.all_reduce(x, group=mesh.get_group(name))
    dist.all_reduce(x, group=dist.new_group(backend=f"{FACE}:gloo"))
    assert_close(x, of_all(3).sum(0) * SIZE)
    dist.barrier()


def check_what_nccl_refuses():
    x = of_rank(RANK, 4, 4)
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
        dist.all_reduce(x.cpu())
    with pytest.raises(ValueError, match="must be contiguous"):
        dist.all_reduce(x[:, :2])
    with pytest.raises(ValueError, match="BAND with NCCL"):
        dist.all_reduce(x.int(), Op.BAND)
    with pytest.raises(ValueError, match="world_size times"):
        dist.all_gather_into_tensor(x[0], x)


def gradients_of(model, inputs):
    model(inputs).sin().mean().backward()
    return [parameter.grad for parameter in model.parameters()]


def model_and_batch(norm=nn.Identity):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 5, 3), norm(5), nn.ReLU(), nn.Flatten(), nn.Linear(20, 3)
    return nn.Sequential(*layers), torch.randn(SIZE * 3, 2, 4, 4)


def check_ddp_gives_the_gradients_of_one_process():
    model, batch = model_and_batch(nn.BatchNorm2d)
    synchronized = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model)).to(DEVICE)
    parallel = DistributedDataParallel(synchronized, [DEVICE.index], find_unused_parameters=True)
    for _ in range(3):  # it rebuilds its buckets after the first step
        actual = gradients_of(parallel, batch.chunk(SIZE)[RANK].to(DEVICE))
        assert_close(actual, gradients_of(model, batch), check_device=False)
    assert_close(list(synchronized.buffers()), list(model.buffers()), check_device=False)


def check_fsdp_gives_the_weights_of_one_process():
    if "--library" not in sys.argv:
        return
    model, batch = model_and_batch()
    sharded = FullyShardedDataParallel(copy.deepcopy(model), device_id=DEVICE)
    for each, inputs in ((model, batch), (sharded, batch.chunk(SIZE)[RANK].to(DEVICE))):
        gradients_of(each, inputs)
        torch.optim.SGD(each.parameters(), 0.5).step()
    assert_close(dict(sharded.state_dict()), dict(model.state_dict()), check_device=False)


def check_ddp_with_a_hook():
    model, batch = model_and_batch()
    parallel = DistributedDataParallel(copy.deepcopy(model).to(DEVICE))
    parallel.register_comm_hook(None, fp16_compress_hook)
    actual = gradients_of(parallel, batch.chunk(SIZE)[RANK].to(DEVICE))
    assert_close(actual, gradients_of(model, batch), check_device=False, atol=1e-3, rtol=1e-3)


def check_fsdp2_gives_the_gradients_of_one_process():
    model, batch = model_and_batch()
    sharded = copy.deepcopy(model)
    for part in (sharded[0], sharded[4], sharded):
        fully_shard(part)
    optimizers = [torch.optim.Adam(each.parameters(), 0.01) for each in (model, sharded)]
    for _ in range(3):
        actual = gradients_of(sharded, batch.chunk(SIZE)[RANK].to(DEVICE))
        assert_close([x.full_tensor() for x in actual], gradients_of(model, batch), check_device=False)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def check_a_captured_collective():
    x, graph = torch.zeros(3, device=DEVICE), getattr(GPU, f"{FACE.upper()}Graph")()
    if "--staged" in sys.argv:
        with pytest.raises(RuntimeError, match=r"cannot be captured|unjoined"), GPU.graph(graph):
            dist.all_reduce(x)
        return
    with GPU.graph(graph):
        dist.all_reduce(x)
    for factor in (1, 2):
        x.copy_(of_rank(RANK, 3) * factor)
        graph.replay()
        assert_close(x, of_all(3).sum(0) * factor)


def check_a_captured_ring():
    if "--library" not in sys.argv:
        return
    x, y, graph = of_rank(RANK, 3), torch.zeros(3, device=DEVICE), GPU.CUDAGraph()
    ring = [dist.P2POp(dist.irecv, y, (RANK - 1) % SIZE), dist.P2POp(dist.isend, x, (RANK + 1) % SIZE)]
    dist.batch_isend_irecv(ring)[0].wait()
    with GPU.graph(graph):
        dist.batch_isend_irecv(ring)[0].wait()
        x.copy_(y + 1)
    for _ in range(SIZE):
        graph.replay()
    assert_close(x, of_rank(RANK, 3) + SIZE)


if __name__ == "__main__":
    GPU.set_device(DEVICE)
    bound = None if "--lazy" in sys.argv else DEVICE
    dist.init_process_group(BACKEND, device_id=bound, timeout=timedelta(minutes=5))
    chosen = tuple(f"check_{word}" for word in sys.argv[1:] if not word.startswith("--")) or "check_"
    for name, check in list(globals().items()):
        if name.startswith(chosen):
            check()
    dist.destroy_process_group()
    print(f"rank {RANK} passed")
