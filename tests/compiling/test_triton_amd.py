"""Kernels that Triton compiles for a simulated AMD card, under --torchport-check."""

import pytest
import torch
from torch.testing import assert_close

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def matmul_kernel(left, right, output, M, N, K, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows, columns = (
        tl.program_id(0) * TILE + tl.arange(0, TILE),
        tl.program_id(1) * TILE + tl.arange(0, TILE),
    )
    total = tl.zeros((TILE, TILE), output.dtype.element_ty)
    for start in range(0, K, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        a = tl.load(left + rows[:, None] * K + inner, (rows[:, None] < M) & (inner < K), 0)
        b = tl.load(right + inner[:, None] * N + columns, (inner[:, None] < K) & (columns < N), 0)
        total += tl.dot(a, b, input_precision="ieee")
    tl.store(output + rows[:, None] * N + columns, total, (rows[:, None] < M) & (columns < N))


@pytest.mark.parametrize(
    ("dtype", "tile", "shape"),
    [
        (torch.float16, 64, (96, 80, 112)),
        (torch.float16, 16, (20, 17, 45)),
        (torch.bfloat16, 32, (48, 64, 80)),
        (torch.int8, 32, (48, 32, 64)),
        (torch.float32, 32, (33, 40, 50)),
    ],
    ids=str,
)
def test_matmul(dtype, tile, shape):
    """Small integers, so that every order of summing is exact."""
    (m, n, k), generator = shape, torch.Generator().manual_seed(0)
    left, right = (torch.randint(-9, 10, size, generator=generator) for size in ((m, k), (k, n)))
    output = torch.empty(m, n, dtype=torch.int32 if dtype == torch.int8 else torch.float32, device="cuda")
    operands = (each.to(dtype).cuda() for each in (left, right))
    kernel = matmul_kernel[triton.cdiv(m, tile), triton.cdiv(n, tile)](*operands, output, m, n, k, tile, 32)
    assert torch.equal(output.cpu().long(), left @ right)
    architecture = torch.cuda.get_device_properties().gcnArchName.partition(":")[0]
    assert kernel.metadata.target.arch == architecture
    is_cdna = architecture.startswith("gfx9")
    if is_cdna or dtype != torch.float32:
        assert ("v_mfma" if is_cdna else "v_wmma") in kernel.asm["amdgcn"]


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 256})], key=["count"])
@triton.jit
def add_kernel(left, right, output, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < count
    tl.store(output + index, tl.load(left + index, inside) + tl.load(right + index, inside), inside)


def add(x, y, output=None, count=None):
    output, count = torch.empty_like(x) if output is None else output, count or x.numel()
    add_kernel[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](x, y, output, count)
    return output


@triton.jit
def softmax_kernel(rows, output, total, COUNT: tl.constexpr):
    index = tl.program_id(0) * COUNT + tl.arange(0, COUNT)
    x = tl.load(rows + index)
    powers = tl.exp(x - tl.max(x))
    tl.store(output + index, powers / tl.sum(powers))
    tl.atomic_add(total, tl.sum(x))


class TestOnOurRuntime:
    def test_reductions_and_atomics(self):
        x = torch.randn(3, 512, generator=torch.Generator().manual_seed(0))
        output, total = torch.empty_like(x, device="cuda"), torch.zeros(()).cuda()
        softmax_kernel[(3,)](x.cuda(), output, total, 512)
        assert_close(output.cpu(), x.softmax(1))
        assert_close(total.cpu(), x.sum(), atol=1e-3, rtol=0)

    def test_a_kernel_runs_eagerly_compiled_and_captured(self):
        x, graph = torch.randn(41).cuda()[1:], torch.cuda.CUDAGraph()
        assert_close(add(x, x).cpu(), x.cpu() * 2)
        assert_close(torch.compile(lambda x: add(x, x).view(-1), fullgraph=True)(x).cpu(), x.cpu() * 2)
        with torch.cuda.graph(graph):
            y = add(x, x)
        x.fill_(3)
        graph.replay()
        assert y.tolist() == [6] * 40

    def test_a_cpu_tensor_is_refused(self):
        with pytest.raises(ValueError, match="cpu tensor"):
            add(torch.ones(4).cuda(), torch.ones(4))

    def test_shared_inputs_and_separate_halves_do_not_race(self):
        x, y, side = torch.ones(40).cuda(), torch.zeros(40).cuda(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            add(x, x, y, count=20)
        y[20:] = x[20:] + 4
        torch.cuda.current_stream().wait_stream(side)
        assert y.tolist() == [2] * 20 + [5] * 20

    @pytest.mark.xfail(raises=pytest.fail.Exception, reason="a finding fails it")
    def test_an_input_that_is_not_ready_races(self):
        x = torch.ones(40).cuda() + 1
        with torch.cuda.stream(torch.cuda.Stream()):
            add(x, x)

    @pytest.mark.xfail(raises=pytest.fail.Exception, reason="a finding fails it")
    def test_a_result_that_is_read_early_races(self):
        x, y = torch.ones(40).cuda(), torch.zeros(40).cuda()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            add(x, x, y, count=20)
        y[:5].cpu()
