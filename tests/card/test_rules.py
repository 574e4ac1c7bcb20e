"""The virtual H100 beside a real one's record, and the values of the calls that a rule serves."""

import json
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conformance.launch import IS_LONG
from torch.testing import assert_close

from card import refusals
from torchport.dispatch import releases

RECORD = json.loads(Path(__file__).with_name("refusals-h100.json").read_text())
# By a case's name, the first release for which the rules differ from the record.
CHANGED = {
    r"efficient.*grouped heads": (2, 12),
    r"sampling as cuDNN does": (2, 13),
    r"(any|cudnn), torch.float16: (batch of 65536( and dropout)?|65536 heads)$": (2, 14),
    r"cudnn.*65536 and a mask": (2, 14),
    r"normal with a tensor's deviation": (2, 14),
    r"median with indices": (2, 16),
}


def test_what_runs_and_what_raises_is_as_on_the_card():
    assert RECORD.keys() == refusals.CASES.keys(), "record the file again on a real GPU"
    # With dropout, the CPU takes the sequences one at a time.
    slow = [name for name in RECORD if "65536 and dropout" in name and RECORD[name] == "runs"]
    chosen = [name for name in RECORD if name not in slow or IS_LONG]
    ours = refusals.record(chosen)
    differing = [name for name in chosen if (ours[name] == "runs") != (RECORD[name] == "runs")]
    changed = [pattern for pattern, first in CHANGED.items() if releases.since(*first)]
    assert differing == [name for name in chosen if any(re.search(pattern, name) for pattern in changed)]


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("kind", [torch.nn.LayerNorm, torch.nn.BatchNorm1d])
def test_norms_keep_their_statistics_in_32_bits(kind, affine, dtype):
    x, grad = torch.randn(2, 6, 4).to(dtype).float()

    def train(device, dtype):
        option = "elementwise_affine" if kind is torch.nn.LayerNorm else "affine"
        layer, leaf = (
            kind(4, **{option: affine}).to(device, dtype),
            x.to(device, dtype, copy=True).requires_grad_(),
        )
        (output := layer(leaf)).backward(grad.to(device, dtype))
        return [
            output,
            leaf.grad,
            *(p.grad for p in layer.parameters()),
            *[*layer.buffers()][:2],
            layer.eval()(leaf),
        ]

    ours = train("cuda", dtype)
    assert_close(ours, [each.to("cuda", dtype) for each in train("cpu", torch.float)], atol=0.03, rtol=0.03)
    assert torch.native_layer_norm(x.to("cuda", dtype), (4,), None, None, 1e-5)[1].dtype == torch.float


def test_results_have_the_cards_strides_and_the_cpus_values():
    x = torch.randn(4, 5, 6).permute(2, 0, 1)
    for call in (torch.fft.irfft, torch.fft.rfftn, lambda t: t.roll(1, 0)):
        assert_close(call(x.cuda()).cpu(), call(x))
    left, values, right = torch.linalg.svd(x[0].cuda(), full_matrices=False)
    assert right.is_contiguous() and torch.fft.irfft(x.cuda()).is_contiguous()
    assert_close((left * values @ right).cpu(), x[0])


def test_what_only_a_gpu_computes():
    numbers = torch.tensor([1 + 2j, complex("nan"), 3j], device="cuda")
    assert numbers.nansum().item() == 1 + 5j
    large = torch.tensor([[[2**62 + 1]]], device="cuda")
    assert F.max_unpool1d(large, torch.ones_like(large), 2).tolist() == [[[0, 2**62 + 1]]]
    assert torch.zeros(2, device="cuda").fill_(torch.ones((), device="cuda:1")).tolist() == [1, 1]


def test_repeats_are_replayed():
    counts, graph = torch.tensor([3, 0, 2], device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        places = torch.repeat_interleave(counts, output_size=5)
    counts.copy_(torch.tensor([1, 3, 1]))
    graph.replay()
    assert places.tolist() == [0, 1, 1, 1, 2]


def test_deterministic_mode_may_only_warn():
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with pytest.warns(UserWarning, match="_histc_cuda with floating point input does not have a determ"):
            assert torch.ones(3, device="cuda").histc(2).sum() == 3
    finally:
        torch.use_deterministic_algorithms(False)


def test_recurrent_layers_train_and_can_be_scripted():
    net, x = torch.nn.LSTM(3, 4, 2), torch.randn(5, 2, 3)
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, [5, 2])
    expected = torch.autograd.grad(net(packed)[0].data.sum(), [*net.parameters()])
    grads = torch.autograd.grad(net.cuda()(packed.cuda())[0].data.sum(), [*net.parameters()])
    assert_close(grads, expected, check_device=False)
    with pytest.raises(RuntimeError, match="cudnn RNN backward can only be called in training mode"):
        net.eval()(packed.cuda())[1][1].sum().backward()
    scripted = torch.jit.script(torch.nn.Sequential(net))
    assert_close(scripted(x.cuda()), net(x.cuda()))


@pytest.mark.parametrize("driver", [None, "gesvd", "gesvdj", "gesvda"])
def test_svd_takes_the_cards_drivers(driver):
    a = torch.randn(5, 3, device="cuda")
    out = tuple(a.new_empty(0) for _ in range(3))
    for left, values, right in (
        torch.linalg.svd(a, False, driver=driver),
        torch.ops.aten._linalg_svd.U(a, False, driver=driver, U=out[0], S=out[1], Vh=out[2]),
    ):
        assert_close(left * values @ right, a)
    assert_close(out[1], torch.linalg.svdvals(a.cpu()), check_device=False)
    with pytest.raises(RuntimeError, match="driver"):
        torch.linalg.svd(a, driver="unheard of")
