"""Inductor's Triton kernels on our runtime, under --torchport-check, on a real or a simulated card."""

import copy
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.utils import run_and_get_code
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close

from compiling.support import wave
from torchport.commands.selftest.training import _Gpt2
from torchport.face.compile import kept

triton = pytest.importorskip("triton")
tl = triton.language


def with_gradients(function, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    output = function(*inputs)
    return output, *torch.autograd.grad(output, inputs, output.detach())


def compiled_code(function, *inputs, tolerance=1e-4, **options):
    """Of the forward and the backward, whose results must be those of the plain function."""
    results, code = run_and_get_code(with_gradients, torch.compile(function, **options), *inputs)
    assert_close(results, with_gradients(function, *inputs), atol=tolerance, rtol=tolerance)
    return "".join(code)


def random(*shape):
    return torch.randn(shape).cuda()


class TestLaunches:
    def test_operators_are_fused_on_our_memory_and_shapes_are_dynamic(self):
        AsyncCompile.wait_pool_ready()  # else the first kernels are compiled in this process
        compiled = torch.compile(wave, dynamic=True, fullgraph=True)
        for size in (5, 3000, 9):
            x = random(size)
            assert_close(compiled(x).cpu(), wave(x.cpu()))
        before = torch.cuda.memory_allocated()
        with torch.profiler.profile() as profile:
            y = compiled(x)
        assert torch.cuda.memory_allocated() - before == 512 and y.is_cuda
        names = {event.name for event in profile.events()}
        assert "aten::sin" not in names and any(name.startswith("triton_poi") for name in names)

    def test_compiled_code_can_be_captured(self):
        compiled, x, graph = torch.compile(wave, dynamic=True), random(5), torch.cuda.CUDAGraph()
        compiled(x)
        with torch.cuda.graph(graph):
            y = compiled(x)
        x.fill_(3)
        graph.replay()
        assert_close(y.cpu(), wave(x.cpu()))

    @pytest.mark.xfail(raises=pytest.fail.Exception, reason="test_compile.py looks at its finding")
    def test_a_compiled_kernel_races(self):
        compiled, x = torch.compile(wave, dynamic=True), random(5)
        compiled(x)
        torch.cuda.synchronize()
        y = compiled(x)
        with torch.cuda.stream(torch.cuda.Stream()):
            compiled(y)  # reads too early
        torch.cuda.synchronize()

    def test_a_kernel_that_reads_half_a_tensor_does_not_race_with_the_other_half(self):
        compiled, x = torch.compile(lambda x: x[:4] + 1), torch.ones(8).cuda()
        compiled(x)
        torch.cuda.synchronize()
        x[4:].zero_()
        with torch.cuda.stream(torch.cuda.Stream()):
            assert compiled(x).tolist() == [2] * 4

    def test_a_failure_is_announced_and_gone_around(self, monkeypatch, capsys):
        def fail(*arguments):
            raise ValueError("no such kernel")

        monkeypatch.setattr("torch._inductor.scheduler.Scheduler.codegen", fail)
        x = random(11)
        assert_close(torch.compile(lambda x: x * x - 7)(x), x * x - 7)
        assert "no such kernel), so graphs run operator by operator" in capsys.readouterr().err


@triton.jit
def scale_kernel(source, output, factor, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    tl.store(output + index, tl.load(source + index) * factor)


def test_a_triton_kernel_of_the_programs_joins_the_graph():
    def scaled(x):
        output = torch.empty_like(x)
        scale_kernel[(1,)](x + 1, output, 2.5, 16)
        return output - 1

    x = random(16)
    assert_close(torch.compile(scaled, fullgraph=True)(x).cpu(), (x.cpu() + 1) * 2.5 - 1)


def test_convolution_and_attention_come_to_our_routes_with_the_strides_that_they_give(monkeypatch):
    def network(images, filters, keys):
        queries = F.conv2d(images.contiguous(memory_format=torch.channels_last), filters).contiguous()
        return F.scaled_dot_product_attention(queries, keys, keys, enable_gqa=True)

    monkeypatch.setattr(torch.Tensor, "new_empty_strided", None)  # by which a result is laid out again
    code = compiled_code(network, random(2, 3, 6, 9), random(4, 3, 2, 2), random(2, 2, 7, 8), tolerance=1e-3)
    assert "convolution_backward.default(" in code and "efficient_attention_backward.default(" in code


@pytest.mark.parametrize(("reach", "is_dropped"), [(0, True), (16, True), (1, False)])
def test_a_known_mask_is_dropped_only_if_it_is_causal_or_hides_nothing(reach, is_dropped):
    def attend(x):
        places = torch.arange(16, device=x.device)
        return F.scaled_dot_product_attention(x, x, x, places <= places[:, None] + reach)

    assert ("-inf" not in compiled_code(attend, random(1, 2, 16, 8))) == is_dropped


def test_the_causal_mask_that_pytorch_makes_for_cudnn_is_dropped():
    def attend(x):
        bias = torch.full((1, 1, 16, 16), -65504.0, device=x.device).triu(1)
        return torch.ops.aten._scaled_dot_product_cudnn_attention(x, x, x, bias, True)[0]

    assert "-65504" not in compiled_code(attend, random(1, 2, 16, 8))


@pytest.mark.parametrize(
    ("mode", "size"), [("bilinear", {"scale_factor": 1.5}), ("bicubic", {"size": (4, 9)})]
)
def test_the_backward_of_resizing_stays_on_our_routes(mode, size):
    code = compiled_code(lambda x: F.interpolate(x, mode=mode, **size), random(2, 3, 5, 7), dynamic=True)
    assert f"upsample_{mode}2d_backward.default(" in code


@pytest.mark.parametrize("kind", ["linear1d", "bilinear2d", "bicubic2d", "trilinear3d"])
def test_the_traced_gradient_of_resizing_is_laid_out_as_pytorchs_own(kind):
    """Under `overlay` nothing lays a result out again."""
    op, axes = getattr(torch.ops.aten, f"upsample_{kind}_backward").default, int(kind[-2])
    grad = torch.empty(2, *[6] * axes, 3, device="meta").movedim(-1, 1)
    arguments = grad, [6] * axes, [2, 3, *[4] * axes], False
    assert kept._gradient_of_resizing(nullcontext(), op, *arguments).stride() == op(*arguments).stride()


def test_flex_attention_keeps_no_scores():
    length, slopes = 256, random(2) / 100
    mask = create_block_mask(lambda batch, head, query, key: query >= key, None, None, length, length)

    def score(value, batch, head, query, key):
        return value + slopes[head] * (key - query)

    def by_hand(*inputs):
        distances = torch.arange(length) - torch.arange(length)[:, None]
        bias = (slopes.cpu()[:, None, None] * distances).masked_fill(distances > 0, -torch.inf)
        return F.scaled_dot_product_attention(*inputs, bias)

    inputs, compiled = [random(1, 2, length, 16) for _ in range(3)], torch.compile(flex_attention)
    with_gradients(lambda *inputs: compiled(*inputs, score, mask), *inputs)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = with_gradients(lambda *inputs: compiled(*inputs, score, mask), *inputs)
    assert torch.cuda.max_memory_allocated() - before < 2 * length * length * 4
    expected = with_gradients(by_hand, *(each.cpu() for each in inputs))
    assert_close(results, expected, atol=2e-3, rtol=2e-3, check_device=False)


def test_a_small_gpt2_trains_as_it_does_on_the_cpu():
    torch.manual_seed(0)
    model, tokens = _Gpt2(), torch.randint(50, (2, 17))

    def losses(model, tokens, prepare):
        optimizer, found = torch.optim.SGD(model.parameters(), 0.1), []
        loss_of = prepare(lambda: F.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:].flatten()))
        for _ in range(4):
            optimizer.zero_grad()
            (loss := loss_of()).backward()
            optimizer.step()
            found.append(loss.item())
        return found

    compiled = losses(copy.deepcopy(model).cuda(), tokens.cuda(), torch.compile(fullgraph=True))
    assert compiled == pytest.approx(losses(model, tokens, lambda step: step), rel=1e-4)
    assert compiled[-1] < compiled[0]
