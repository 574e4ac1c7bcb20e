"""Real programs on a GPU, with NCCL and other libraries' kernels. `--check` must find nothing in them.

They need torchvision, Triton and CuPy.
"""

import copy

import cupy
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torchvision
import triton
import triton.language as tl
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset


@pytest.fixture
def nccl():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def new_model():
    torch.manual_seed(0)
    layers = (nn.TransformerEncoderLayer(128, 4, 256, dropout=0, batch_first=True) for _ in range(3))
    return nn.Sequential(*layers).cuda()


def losses(model, forward=None):
    torch.manual_seed(1)
    data = TensorDataset(torch.randn(48, 64, 128), torch.randn(48, 64, 128))
    optimizer, found = torch.optim.AdamW(model.parameters()), []
    for inputs, targets in DataLoader(data, batch_size=8, pin_memory=True, num_workers=2):
        loss = F.mse_loss((forward or model)(inputs.cuda(non_blocking=True)), targets.cuda(non_blocking=True))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        found.append(loss.item())
    return found


def shard(model):
    for layer in model:
        fully_shard(layer)
    return fully_shard(model)


WRAPPERS = {
    "ddp": lambda model: nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.2),
    "ddp with views": lambda model: nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=True, find_unused_parameters=True
    ),
    "fsdp": FullyShardedDataParallel,
    "fsdp2": shard,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_training_over_nccl(nccl, wrapper):
    assert losses(WRAPPERS[wrapper](new_model())) == pytest.approx(losses(new_model()), rel=1e-3)


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_collectives(backend):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    for async_op in (False, True):
        ours, whole = torch.ones(1024, device="cuda"), [torch.empty(1024, device="cuda")]
        for collective, *arguments in (dist.all_reduce, ours), (dist.all_gather, whole, ours):
            if work := collective(*arguments, async_op=async_op):
                work.wait()
            ours.mul_(2)
        assert whole[0].sum() == 2048
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_training(mode):
    model = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128)).cuda()
    eager = losses(copy.deepcopy(model))
    assert losses(model, torch.compile(model, mode=mode)) == pytest.approx(eager, rel=1e-3)


def test_graphed_and_checkpointed_training():
    eager, model = losses(new_model()), new_model()
    assert losses(model, lambda x: checkpoint(model, x, use_reentrant=False)) == pytest.approx(
        eager, rel=1e-3
    )
    graphed = torch.cuda.make_graphed_callables(new_model(), (torch.randn(8, 64, 128, device="cuda"),))
    assert losses(graphed) == pytest.approx(eager, rel=1e-3)


def test_cudnn_and_mixed_precision_under_the_profiler():
    resnet, lstm = torchvision.models.resnet18().cuda(), nn.LSTM(1000, 8, 2, dropout=0.1).cuda()
    optimizer = torch.optim.Adam([*resnet.parameters(), *lstm.parameters()], fused=True)
    scaler = torch.amp.GradScaler()
    with torch.profiler.profile() as profile:
        for _ in range(2):
            with torch.autocast("cuda"):
                loss = lstm(resnet(torch.randn(4, 3, 64, 64, device="cuda")))[0].square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert loss.isfinite() and any(event.key == "aten::_cudnn_rnn" for event in profile.key_averages())


@triton.jit
def double(source, target, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + places, 2 * tl.load(source + places))


def test_kernels_of_torchvision_triton_and_cupy_on_a_side_stream():
    corners, scores, image = torch.rand(256, 2) * 16, torch.rand(256), torch.randn(1, 4, 32, 32)
    boxes = torch.cat([corners, corners + 8], 1)

    def pool(boxes, scores, image):
        return torchvision.ops.roi_align(image, [boxes[torchvision.ops.nms(boxes, scores, 0.5)]], 4)

    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    given = [tensor.cuda() for tensor in (boxes, scores, image)]
    side.wait_stream(main)
    with torch.cuda.stream(side):
        pooled = pool(*given)
        doubled = torch.empty_like(pooled)
        double[(pooled.numel() // 64,)](pooled, doubled, 64)
    main.wait_stream(side)
    tripled = torch.from_dlpack(cupy.from_dlpack(doubled) * 3)
    assert_close(tripled.cpu(), 6 * pool(boxes, scores, image), atol=1e-4, rtol=1e-4)
