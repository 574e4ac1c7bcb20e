"""flex_attention on any driver, beside attention that is written out on the CPU."""

import math

import pytest
import torch
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention
from torch.testing import assert_close

from compiling.support import DEVICE, GPU
from torchport.face.compile.flex import blocks

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
EITHER_WAY = pytest.mark.parametrize(
    "wrap", [lambda function: function, torch.compile], ids=["eager", "compiled"]
)


def written_out(query, key, value, change, is_seen):
    query, key, value = (each.double() for each in (query, key, value))
    key, value = (each.repeat_interleave(query.size(1) // key.size(1), 1) for each in (key, value))
    scores = query @ key.mT / math.sqrt(query.size(-1))
    indices = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    scores = change(scores, *indices).masked_fill(~is_seen(*indices), -math.inf)
    sees_some = is_seen(*indices).any(-1, True)
    scores = scores.where(sees_some, 0)
    return scores.softmax(-1) * sees_some @ value, scores.logsumexp(-1).where(sees_some[..., 0], -math.inf)


def results(attend, device, inputs):
    given = [each.to(device).requires_grad_() for each in inputs]
    out, log_sums = attend(*given)
    weights = torch.linspace(-1, 1, out.numel()).view(out.shape).to(out)
    loss = (out * weights).sum() + log_sums.nan_to_num(neginf=0).sum()
    return [each.cpu().float() for each in (out, log_sums, *torch.autograd.grad(loss, given))]


@EITHER_WAY
@pytest.mark.parametrize("learns", [0, 1, 2], ids=["fixed", "table", "learnt"])
def test_functions_with_tensors_on_grouped_heads(monkeypatch, wrap, learns):
    monkeypatch.setattr(blocks, "SCORES_PER_BLOCK", 40_000)
    torch.manual_seed(0)
    documents = torch.tensor([[0] * 140 + [1] * 120, [0] * 20 + [1] * 240])
    inputs = [torch.randn(2, 4, 150, 16), torch.randn(2, 2, 260, 16), torch.randn(2, 2, 260, 32)]
    parameters = [torch.randn(4, 410), torch.tensor(3.0)]

    def functions(device, bias=parameters[0], cap=parameters[1]):
        bias, cap, document = (each.to(device) for each in (bias, cap, documents))
        return (
            lambda score, b, h, q, k: torch.tanh(score / cap) * cap + bias[h, k - q + 150] * bias[h, k],
            lambda b, h, q, k: (
                (document[b, q] == document[b, k]) & (k < q)
            ),  # so the first query sees nothing
        )

    def ours(query, key, value, *learnt):
        change, is_seen = functions(DEVICE, *learnt)
        mask = create_block_mask(is_seen, 2, None, 150, 260, DEVICE)
        options = {"enable_gqa": True, "return_aux": AuxRequest(lse=True)}
        out, statistics = wrap(flex_attention)(query, key, value, change, mask, **options)
        return out, statistics.lse

    def expected(query, key, value, *learnt):
        return written_out(query, key, value, *functions("cpu", *learnt))

    inputs += parameters[:learns]
    assert_close(results(ours, DEVICE, inputs), results(expected, "cpu", inputs), atol=2e-4, rtol=2e-4)


@EITHER_WAY
def test_blocks_that_the_mask_leaves_out_are_not_read(monkeypatch, wrap):
    monkeypatch.setattr(blocks, "SCORES_PER_BLOCK", 40_000)
    query, key, value = torch.randn(1, 1, 256, 16), *torch.randn(2, 1, 1, 384, 16)
    counts, places = torch.tensor([[[1, 2]]]).int(), torch.tensor([[[[2, 0, 0], [2, 0, 0]]]]).int()
    mask = BlockMask.from_kv_blocks(counts.to(DEVICE), places.to(DEVICE))
    expected = written_out(
        query, key, value, lambda s, *_: s, lambda b, h, q, k: (k >= 256) | (q >= 128) & (k < 128)
    )
    value[:, :, 128:256] = torch.nan
    actual = wrap(flex_attention)(*(each.to(DEVICE) for each in (query, key, value)), block_mask=mask)
    assert_close(actual.cpu(), expected[0].float(), atol=1e-4, rtol=1e-4)


def test_memory_grows_with_the_length_and_not_with_its_square(monkeypatch):
    monkeypatch.setattr(blocks, "SCORES_PER_BLOCK", 1 << 17)
    query, key, value = (torch.randn(1, 1, 2048, 16, device=DEVICE, requires_grad=True) for _ in range(3))
    GPU.reset_peak_memory_stats()
    before = GPU.memory_allocated()
    flex_attention(query, key, value, lambda score, b, h, q, k: score + (k - q) / 64).sum().backward()
    assert GPU.max_memory_allocated() - before < 2048 * 2048 * 4 / 2


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_a_window_on_keys_that_the_batch_shares_with_lengths_that_change(dtype):
    def change(score, b, h, q, k):
        return score * (1 + b) / 2 - (q - k) * (h + 1) / 64

    def is_seen(b, h, q, k):
        return (q >= k) & (q - k < 150)

    attend = torch.compile(flex_attention, dynamic=True)
    for length in (300, 270):
        mask = create_block_mask(is_seen, 2, None, length, length, DEVICE)
        inputs = [torch.randn(batches, 2, length, 32).to(dtype) for batches in (2, 1, 1)]

        def ours(*given, mask=mask):
            out, statistics = attend(*given, change, mask, return_aux=AuxRequest(lse=True))
            return out, statistics.lse

        expected = results(lambda *given: written_out(*given, change, is_seen), "cpu", inputs)
        tolerance = 0.05 if dtype is torch.bfloat16 else 1e-5
        assert_close(results(ours, DEVICE, inputs), expected, atol=tolerance, rtol=tolerance)


@EITHER_WAY
def test_an_index_out_of_range_in_a_function_is_an_error(wrap):
    bias, x = torch.zeros(10, device=DEVICE), torch.ones(1, 1, 11, 16, device=DEVICE)
    with pytest.raises((IndexError, RuntimeError), match="index 10 is out of bounds"):
        wrap(flex_attention)(x, x, x, lambda score, b, h, q, k: score + bias[k])
        GPU.synchronize()


def test_a_function_reads_a_view_of_what_the_same_graph_computes():
    def attend(x, table, attention):
        bias = table.exp()[3:].T
        return attention(x, x, x, lambda score, b, h, q, k: score + bias[q, k])

    x, table = torch.randn(1, 2, 20, 16), torch.randn(23, 20)
    actual = torch.compile(attend)(x.to(DEVICE), table.to(DEVICE), flex_attention)
    expected = attend(x, table, lambda *given: written_out(*given, lambda b, h, q, k: k >= 0)[0])
    assert_close(actual.cpu(), expected.float(), atol=1e-4, rtol=1e-4)
