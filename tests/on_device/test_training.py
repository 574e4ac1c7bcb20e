"""What training scripts use, against the same on the CPU."""

import copy
import io
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from on_device.support import assert_agrees, assert_trains_like_the_cpu, needs_two_devices
from torchport.dispatch import releases

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def convolutional():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3, groups=4), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.ConvTranspose2d(4, 2, 2), nn.Flatten(), nn.Linear(18, 5))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (convolutional, (2, 3, 8, 8)),
        (partial(nn.LSTM, 4, 5, 2, bidirectional=True), (3, 2, 4)),
        (partial(nn.LSTM, 4, 5, bias=False, proj_size=3), (3, 2, 4)),
        (partial(nn.GRU, 4, 5, 2), (3, 2, 4)),
        (partial(nn.RNN, 4, 5), (3, 2, 4)),
        (partial(nn.RMSNorm, (2, 4)), (3, 2, 4)),
        (partial(nn.TransformerEncoderLayer, 8, 2, 16, dropout=0), (5, 2, 8)),
    ],
)
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def test_modules(make, shape):
    assert_trains_like_the_cpu(make, torch.randn(shape), **CLOSE)


def test_ctc_loss_takes_its_lengths_from_the_cpu():
    targets, lengths = torch.tensor([[1, 2], [2, 1]]), (torch.tensor([5, 4]), torch.tensor([2, 2]))
    loss = Call(lambda x: F.ctc_loss(x.log_softmax(2), targets, *lengths))
    assert_trains_like_the_cpu(lambda: loss, torch.randn(5, 2, 3))


@pytest.mark.parametrize(
    ("key_heads", "value_width", "options"),
    [
        (4, 8, {}),
        (4, 8, {"is_causal": True}),
        (2, 8, {"enable_gqa": True, "is_causal": True}),
        (4, 16, {"scale": 0.3}),
    ],
)
def test_attention(key_heads, value_width, options):
    inputs = (
        torch.randn(2, 4, 9, 8),
        torch.randn(2, key_heads, 9, 8),
        torch.randn(2, key_heads, 9, value_width),
    )
    assert_trains_like_the_cpu(
        lambda: Call(partial(F.scaled_dot_product_attention, **options)), *inputs, **CLOSE
    )


@pytest.mark.parametrize("mask", [torch.randn(1, 1, 9, 7), torch.ones(9, 7, dtype=torch.bool).tril(-1)])
def test_attention_with_a_mask(mask):
    inputs = torch.randn(2, 4, 9, 8), torch.randn(2, 4, 7, 8), torch.randn(2, 4, 7, 8), mask
    assert_trains_like_the_cpu(lambda: Call(F.scaled_dot_product_attention), *inputs, **CLOSE)


def test_attention_backward_uses_the_dropout_mask_of_its_forward():
    query = torch.randn(1, 2, 16, 16, device="cuda")
    value = torch.eye(16, device="cuda").repeat(1, 2, 1, 1).requires_grad_()
    weights = F.scaled_dot_product_attention(
        query, query, value, dropout_p=0.5
    )  # as the values are the identity
    gradient = torch.randn_like(weights)
    weights.backward(gradient)
    assert 0.35 < (weights == 0).float().mean() < 0.65
    assert_close(value.grad, weights.mT @ gradient)


def test_attention_obeys_the_choice_of_backend():
    query = torch.randn(1, 2, 4, 8, device="cuda")
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        assert F.scaled_dot_product_attention(*[query.half()] * 3).dtype == torch.half
        with pytest.raises(RuntimeError, match="No available kernel"):
            F.scaled_dot_product_attention(query, query, query)


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"fused": True}])
@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, partial(torch.optim.SGD, lr=0.1, momentum=0.9)])
def test_optimizers(optimizer, options):
    def train(weights, x):
        parameters = [nn.Parameter(weight.clone()) for weight in weights]
        stepper = optimizer(parameters, **options)
        for _ in range(3):
            stepper.zero_grad()
            F.linear(x, *parameters).square().mean().backward()
            nn.utils.clip_grad_norm_(parameters, 1.0)
            stepper.step()
        return parameters

    assert_agrees(train, [torch.randn(3, 4), torch.randn(3)], torch.randn(5, 4))


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
def test_autocast_trains_close_to_full_precision(dtype):
    model, x, labels = (
        convolutional().cuda(),
        torch.randn(4, 3, 8, 8).cuda(),
        torch.tensor([0, 1, 2, 3]).cuda(),
    )
    full = F.cross_entropy(model(x), labels)
    with torch.autocast("cuda", dtype):
        logits = model(x)
        mixed = F.nll_loss(logits.log_softmax(1), labels)
    assert (logits.dtype, mixed.dtype) == (dtype, torch.float)
    gradients = [torch.autograd.grad(loss, model[-1].weight) for loss in (mixed, full)]
    assert_close(*gradients, rtol=0, atol=0.03)


def test_half_precision_operators_that_the_cpu_lacks():
    x = torch.randn(1, 2, 4, 4, 4)
    halved = x.half().cuda().requires_grad_()
    pooled = F.avg_pool3d(halved, 2)
    pooled.sum().backward()
    assert_close(pooled.cpu(), F.avg_pool3d(x.half().float(), 2).half())
    assert halved.grad.unique().tolist() == [1 / 8]


def test_the_profiler_times_device_operators(capfd):
    x = torch.ones(64, 64, device="cuda")
    with torch.profiler.profile() as profile:
        x @ x
    with torch.autograd.profiler.profile(use_device="cuda") as timed:
        x @ x
    assert all("aten::mm" in {event.key for event in each.key_averages()} for each in (profile, timed))
    assert "Failed to record" not in capfd.readouterr().err


def test_cpu_autocast_does_not_reach_into_device_kernels():
    x = torch.randn(2, 3, 5, 5, device="cuda")
    with torch.autocast("cpu"):
        assert torch.linalg.pinv(F.conv2d(x, x[:, :, :2, :2])).dtype == torch.float


@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler_skips_a_step_that_overflowed(fused):
    weight = nn.Parameter(torch.ones(2, device="cuda"))
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25, fused=fused), torch.amp.GradScaler(init_scale=4.0)
    for factor in (torch.inf, 1.0):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([0.75, 0.75], 2.0)


def test_dropout_follows_the_device_seed_alone():
    def mask():
        return F.dropout(torch.ones(1000, device="cuda"), 0.25)

    cpu_state = torch.get_rng_state()
    torch.cuda.manual_seed(3)
    first, second = mask(), mask()
    torch.cuda.manual_seed(3)
    assert torch.equal(mask(), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), cpu_state)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3]) and 200 < (first == 0).sum() < 300


def test_checkpointing_repeats_the_dropout():
    x = torch.ones(100, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: F.dropout(x).square(), x, use_reentrant=False)
    y.sum().backward()
    assert_close(x.grad, 2 * y)


@pytest.mark.parametrize("zipped", [True, False])
def test_saving_keeps_devices_and_shared_storage(zipped):
    whole, file = torch.arange(6.0, device="cuda"), io.BytesIO()
    torch.save([whole, whole[2:]], file, _use_new_zipfile_serialization=zipped)
    weights_only = zipped or not releases.since(2, 16)  # which has no safe reader for the older format
    read = torch.load(io.BytesIO(file.getvalue()), weights_only=weights_only)
    for loaded, view in (read, copy.deepcopy([whole, whole[2:]])):
        view.zero_()
        assert loaded.is_cuda and loaded.tolist() == [0, 1, 0, 0, 0, 0]


def test_data_loader_workers_and_pinning():
    torch.cuda.init()
    loader = torch.utils.data.DataLoader(torch.arange(8), batch_size=4, num_workers=2, pin_memory=True)
    batches = list(loader)
    assert all(batch.is_pinned() for batch in batches)
    assert [batch.cuda(non_blocking=True).sum().item() for batch in batches] == [6, 22]


def test_sparse_gradients():
    def train(weight, indices):
        embedding = nn.Embedding.from_pretrained(weight.clone(), freeze=False, sparse=True)
        for optimizer in (torch.optim.SparseAdam, torch.optim.SGD):
            embedding(indices).square().sum().backward()
            optimizer(list(embedding.parameters()), lr=0.1).step()
        return embedding.weight, embedding.weight.grad.to_dense()

    assert_agrees(train, torch.randn(6, 3), torch.tensor([1, 4, 1]))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_matrices(layout):
    dense = torch.randn(4, 5).relu()
    assert_agrees(lambda a, b: a.to_sparse(layout=layout).mul_(2) @ b, dense, torch.randn(5, 2))
    assert_close(dense.to_sparse(layout=layout).cuda().cpu().to_dense(), dense)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_encoder_inference_with_padding_which_uses_nested_tensors():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    padding = torch.tensor([[False] * 4, [False, False, True, True]])
    with torch.inference_mode():
        assert_agrees(
            lambda x, mask: encoder.to(x.device)(x, src_key_padding_mask=mask), torch.randn(2, 4, 8), padding
        )


def test_compiled_and_scripted_functions():
    def function(x):
        return (x.sin() * 2 + 1).relu()

    for compiled in (torch.compile(function), torch.jit._trace.trace(function, torch.ones(3, device="cuda"))):
        for _ in range(3):  # TorchScript would fuse on a later call
            x = torch.randn(3)
            assert_close(compiled(x.cuda()).cpu(), function(x))


def test_function_transforms():
    assert_agrees(torch.func.vmap(torch.func.jacfwd(lambda x: x.sin() * x.sum())), torch.randn(2, 3))


@needs_two_devices
def test_data_parallel():
    def replicated():
        linear = nn.Linear(3, 2)
        return Call(lambda x: nn.DataParallel(linear.cuda())(x) if x.is_cuda else linear(x))

    assert_trains_like_the_cpu(replicated, torch.randn(6, 3))


@needs_two_devices
def test_two_devices_do_not_mix():
    first, second = torch.ones(2, device="cuda:0"), torch.ones(2, device="cuda:1")
    for mixed in (torch.add, torch.dot, lambda a, b: torch.cat([a, b]), lambda a, b: a * b[0]):
        with pytest.raises(RuntimeError, match=r"same device.*cuda:0 and cuda:1"):
            mixed(first, second)
    assert (first.to("cuda:1") + second).sin().device == torch.device("cuda:1")
