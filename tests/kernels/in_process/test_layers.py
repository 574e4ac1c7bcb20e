"""Layers and losses that OpInfo leaves out, or samples only at sizes that one group serves."""

import copy
import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from conformance.launch import IS_LONG
from on_device.support import no_fallbacks
from torch import nn
from torch.testing import assert_close

from torchport.session import activation

from .checks import BF16, F16, F32, agrees, deterministic, randn, trains, tuned


@pytest.fixture(autouse=True)
def without_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


RECURRENT = [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu"), partial(nn.LSTM, proj_size=3)]


@pytest.mark.parametrize(
    ("kind", "bias", "width", "dtype"),
    [(nn.LSTM, False, 136, F32), (nn.GRU, True, 6, BF16), (nn.RNN, True, 6, F32)],
)
def test_recurrent_layers(kind, bias, width, dtype):
    """The wider keeps only some of its weights in registers."""
    layer = kind(5, width, bias=bias)
    names, weights = zip(*layer.named_parameters(), strict=True)

    def run(x, *weights):
        return torch.func.functional_call(layer, dict(zip(names, weights, strict=True)), x)

    trains(run, randn(3, 2, 5, dtype=dtype), *(weight.detach().to(dtype) for weight in weights))


@pytest.mark.parametrize(
    ("kind", "is_packed", "most_bytes"),
    [(nn.LSTM, True, 0), (nn.GRU, True, 1 << 20), (RECURRENT[4], False, 1 << 20)]
    + list(itertools.product(RECURRENT, (False, True), (0, 1 << 20))) * IS_LONG,
)
def test_deep_bidirectional_layers_and_their_second_derivatives(kind, is_packed, most_bytes):
    """With a gemm for each step, and in one kernel."""
    width = 5 if most_bytes else 4
    layer = kind(5, width, 2, batch_first=True, bidirectional=True)
    names, weights = zip(*layer.named_parameters(), strict=True)

    def run(x, first, *weights):
        if is_packed:
            x = nn.utils.rnn.pack_padded_sequence(x, [2, 6, 1], batch_first=True, enforce_sorted=False)
        arguments = x, (first[..., : layer.proj_size or width], 2 * first) if layer.mode == "LSTM" else first
        output, last = torch.func.functional_call(layer, dict(zip(names, weights, strict=True)), arguments)
        return torch.cat([part.flatten() for part in (output[0] if is_packed else output, *last)])

    def slope(x, *others):
        return torch.autograd.grad(run(x, *others).square().sum(), x, create_graph=True)

    for function in (run, slope):
        with tuned(recurrent_bytes=most_bytes):
            trains(function, randn(3, 6, 5), randn(4, 3, width), *(weight.detach() for weight in weights))


@pytest.mark.parametrize(("kind", "dtype"), [(nn.LSTM, BF16)] + [(nn.LSTM, F16), (nn.RNN, F16)] * IS_LONG)
def test_a_layer_that_a_library_may_keep_in_registers(kind, dtype):
    """In bfloat16 its gradients are too small for the float16 in which cuDNN computes."""
    layer = kind(128, 256)
    names, weights = zip(*layer.named_parameters(), strict=True)

    def run(x, first, *weights):
        arguments = x, (first, 2 * first) if kind is nn.LSTM else first
        with torch.autocast("cuda", dtype):
            output, last = torch.func.functional_call(
                layer, dict(zip(names, weights, strict=True)), arguments
            )
        return torch.cat([part.flatten() for part in (output, *last)]) * (1e-9 if dtype == BF16 else 1)

    trains(run, *(x.detach().to(dtype) for x in (randn(10, 8, 128), randn(1, 8, 256), *weights)))


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cuda", BF16)])
@pytest.mark.parametrize("options", [{}, {"proj_size": 3}])
def test_recurrent_layers_under_other_modes(mode, options):
    layer, x = nn.LSTM(5, 8, 2, **options), randn(7, 3, 5)
    ours = copy.deepcopy(layer).cuda()
    with mode(), no_fallbacks():
        actual = ours(x.cuda())
    assert_close(actual, layer(x), check_device=False, check_dtype=False, rtol=0, atol=0.02)
    with mode(), pytest.raises(RuntimeError):
        torch.lstm(x.cuda(), [randn(2, 4, 8).cuda()] * 2, ours._flat_weights, True, 2, 0, False, False, False)


@pytest.mark.parametrize("count", [64, 2048, 70001])
def test_a_key_that_most_values_have(count):
    indices = torch.randint(5, (count,)).where(torch.rand(count) < 0.1, 2)
    trains(lambda table, indices: F.embedding(indices, table, scale_grad_by_freq=True), randn(5, 3), indices)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", [F32, BF16])
def test_embedding_bags(mode, dtype):
    indices, offsets = torch.randint(9, (3000,)), torch.tensor([0, 0, 1, 7, 7, 2500, 3000])
    options = {"mode": mode, "padding_idx": 2, "include_last_offset": True}
    trains(
        lambda table, *bags: F.embedding_bag(bags[0], table, bags[1], **options),
        randn(9, 5, dtype=dtype),
        indices,
        offsets,
    )


@pytest.mark.parametrize(("indices", "offsets"), [([0, 9], [0]), ([0, 1], [0, 3]), ([0, 1, 2], [0, 2, 1])])
def test_a_bad_bag_is_an_error(indices, offsets):
    with pytest.raises(RuntimeError, match="out of bounds"):
        F.embedding_bag(torch.tensor(indices).cuda(), randn(9, 5).cuda(), torch.tensor(offsets).cuda()).cpu()


def test_a_chance_above_one_is_an_error():
    with pytest.raises(RuntimeError, match="not between 0 and 1"):
        F.binary_cross_entropy(torch.tensor([0.5, 1.5]).cuda(), torch.ones(2).cuda()).cpu()


@pytest.mark.parametrize("is_packed", [False, True])
def test_ctc_loss(is_packed):
    """The first target has more states than a group has threads, and the last cannot be aligned."""
    steps, labels = [300, 7, 0, 3], [140, 0, 0, 5]
    targets = torch.randint(1, 6, (sum(labels),) if is_packed else (4, 150))

    def loss(x, targets):
        return F.ctc_loss(x.log_softmax(2), targets, steps, labels, reduction="none", zero_infinity=True)

    trains(loss, randn(300, 4, 6), targets, tolerance=1e-3)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(mode, padding):
    for aligns in (False, True):
        trains(
            lambda x, grid, aligns=aligns: F.grid_sample(x, grid, mode, padding, aligns),
            randn(2, 3, 7, 5),
            2 * randn(2, 9, 4, 2),
        )


def test_grid_sample_leaves_a_repeatable_gradient_to_the_cpu():
    x, before = randn(1, 1, 4, 4).cuda().requires_grad_(), activation.recorder.fallbacks()
    with deterministic():
        F.grid_sample(x, randn(1, 3, 3, 2).cuda(), align_corners=False).sum().backward()
    assert activation.recorder.fallbacks() - before == {"aten::grid_sampler_2d_backward": 1}


@pytest.mark.parametrize("size", [(7, 61), (90, 3), (1, 20)])
@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("bicubic", False), ("bicubic", True), ("bilinear", True), ("nearest-exact", False)],
)
def test_resizing(size, mode, antialias):
    trains(lambda x: F.interpolate(x, size, mode=mode, antialias=antialias), randn(2, 2, 37, 20))


def test_weight_norm():
    trains(lambda v, g: torch._weight_norm(v, g, 0), randn(4, 3, 5), randn(4, 1, 1))
    trains(lambda v, g: torch._weight_norm(v, g, 2), randn(4, 3, 5), randn(1, 1, 5))


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize(
    "masks", [(), ("mask",), ("src_key_padding_mask",), ("mask", "src_key_padding_mask")]
)
@pytest.mark.filterwarnings("ignore:.*nested")
@torch.no_grad()
def test_the_fused_encoder_runs_on_the_device(norm_first, masks):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, norm_first=norm_first, activation="gelu")
    encoder, x = nn.TransformerEncoder(layer, 2).eval(), randn(3, 9, 16)
    every_mask = {
        "mask": torch.ones(9, 9).triu(2).bool(),
        "src_key_padding_mask": torch.arange(9) >= torch.tensor([[8], [3], [5]]),
    }
    before = activation.recorder.fallbacks()
    ours = copy.deepcopy(encoder).cuda()(x.cuda(), **{name: every_mask[name].cuda() for name in masks})
    assert_close(ours.cpu(), encoder(x, **{name: every_mask[name] for name in masks}))
    assert all("nested" in op or "padded" in op for op in activation.recorder.fallbacks() - before)


@pytest.mark.parametrize("options", [{"need_weights": False}, {}, {"average_attn_weights": False}])
@torch.no_grad()
def test_fused_multi_head_attention(options):
    layer, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), randn(3, 9, 16)
    padding = torch.arange(9) >= torch.tensor([[9], [3], [5]])

    def attend(x, padding):
        return copy.deepcopy(layer).to(x.device)(x, x, x, key_padding_mask=padding, **options)

    agrees(attend, x, padding)


def test_sets_and_counts():
    x = torch.randint(50, (70, 90))
    agrees(lambda x: x.unique(return_inverse=True, return_counts=True), x)
    agrees(lambda x: (x // 20).unique_consecutive(return_inverse=True, return_counts=True), x)
    agrees(lambda x: (x.flatten().bincount(), x.float().histc(7, 3, 40), x.float().histc(9)), x)
    assert_close(x.cuda().histc(50, 0, 49).cpu(), x.flatten().bincount())


def test_long_lines_in_order():
    x = randn(3, 5000)
    x[1, 4000] = torch.nan
    agrees(lambda x: (x.cummax(1), x.cummin(1), x.median(1), x.nanmedian(1), x.kthvalue(77, 1)), x)
    agrees(lambda x, edges: (x.logcumsumexp(1), torch.bucketize(x, edges)), x, torch.linspace(-2, 2, 100))


@pytest.mark.parametrize(("dtype", "tolerance"), [(F32, 3e-6), (torch.double, 1e-12)])
def test_special_functions_keep_their_digits(dtype, tolerance):
    near_one = 1 - torch.logspace(-7, -1, 50, dtype=dtype)
    chances = torch.cat([torch.linspace(-1, 1, 201, dtype=dtype), near_one, near_one - 1])
    with no_fallbacks():
        ours = chances.cuda().erfinv().cpu()
    assert_close(ours.double().erfc(), 1 - chances.double(), rtol=30 * tolerance, atol=0)
    assert_close(ours.double().erf(), chances.double(), rtol=tolerance, atol=0)
    x = torch.cat([torch.logspace(-5, 8, 99, dtype=dtype), torch.arange(-9, 0, dtype=dtype) + 0.3])
    assert_close(x.cuda().digamma().cpu().double(), x.double().digamma(), rtol=tolerance, atol=tolerance)
    assert_close(
        x.cuda().polygamma(1).cpu().double(), torch.special.zeta(2, x.double()), rtol=tolerance, atol=0
    )


def test_a_permutation_follows_the_seed():
    def draw(seed):
        torch.manual_seed(seed)
        with no_fallbacks():
            return torch.randperm(5000, device="cuda").cpu()

    assert draw(1).sort().values.tolist() == list(range(5000))
    assert torch.equal(draw(1), draw(1)) and (draw(1) == draw(2)).sum() < 9
    assert abs(torch.corrcoef(torch.stack([draw(1), torch.arange(5000)]))[0, 1]) < 0.05


def test_draws_with_replacement_follow_their_chances():
    chances = torch.rand(2, 300).where(torch.rand(2, 300) < 0.1, 0)
    with no_fallbacks():
        drawn = chances.cuda().multinomial(40000, replacement=True).cpu()
    shares = torch.stack([row.bincount(minlength=300) for row in drawn]) / 40000
    assert not shares[chances == 0].any()
    assert_close(shares, chances / chances.sum(1, keepdim=True), rtol=0, atol=0.006)


def test_calls_that_pytorch_refuses_are_refused():
    x, places = torch.ones(1, device="cuda"), torch.ones(1, dtype=torch.long, device="cuda")
    with pytest.raises(RuntimeError, match="unsupported operation"):
        torch.kthvalue(x, 1, keepdim=True, out=(x, places))
    with pytest.raises(RuntimeError, match="number of categories cannot exceed"):
        x.expand(2**24 + 1).multinomial(1)


def test_complex_numbers():
    z = torch.view_as_complex(randn(5, 7, 2))
    agrees(lambda z: (z.sum(), z.conj().sum(-1, True), z.sgn(), z.exp(), z.angle()), z)
    agrees(lambda z: (torch.polar(z.real, z.imag), torch.complex(z.imag, z.real[0])), z)
