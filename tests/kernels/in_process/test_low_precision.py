"""8-bit floats, int8, int4 and grouped products."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from on_device.support import RUNS_KERNELS, no_fallbacks, to_device
from torch.testing import assert_close

from .checks import BF16, F16, F32, agrees, randn, tuned

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FLOAT8 = [E4M3, E5M2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu]
Scaling = F.ScalingType


def near(function, exact, *arguments, tolerance=1e-2):
    with no_fallbacks():
        actual = function(*map(to_device, arguments)).cpu().double()
    assert_close(actual, exact.double(), rtol=0, atol=tolerance * exact.abs().max().item())


def replayed(function, *inputs):
    """The result of a graph that was captured while its inputs were zeros."""
    static = [to_device(x) for x in inputs]
    function(*static)
    for x in static:
        x.zero_()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*static)
    for to, x in zip(static, inputs, strict=True):
        to.copy_(x)
    graph.replay()
    return result.cpu()


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_casts_are_exact(dtype):
    """Every bfloat16 and its two neighbours in float32 include every tie, and what lies next to it."""
    bits = (torch.arange(-(2**15), 2**15, dtype=torch.int) << 16) + torch.tensor([[-1], [0], [1]]).int()
    agrees(lambda x: x.to(dtype).view(torch.uint8), bits.view(F32).where(~bits.view(F32).isnan(), torch.nan))
    agrees(lambda x: x.view(dtype).float(), torch.arange(256, dtype=torch.uint8), rtol=0, atol=0)


def test_float8_is_moved_filled_and_compared():
    def work(x, rows):
        y = x.new_zeros(4, 9)
        y[rows] = x[:2]
        filled = [x.clone().fill_(value) for value in (2.3, -448, torch.nan)]
        results = [torch.cat([x, y, *filled]), x.T.contiguous(), x[rows], torch.where(x != 1, x, x[0])]
        return [r.view(torch.uint8) for r in results], x == x[0], x.isnan(), x.to(E5M2).half(), x.long()

    agrees(work, randn(5, 9).mul(3).round().to(E4M3), torch.tensor([3, 1]))
    with pytest.raises(RuntimeError, match="overflow"):
        torch.empty(3, dtype=E4M3, device="cuda").fill_(1000)


def factors(rows, depth, columns, left=E4M3):
    return randn(rows, depth).to(left), randn(columns, depth).to(E4M3).T


@pytest.mark.parametrize("rows", [3, 70])
@pytest.mark.parametrize("by_rows", [False, True])
def test_scaled_products(rows, by_rows):
    a, b = factors(rows, 96, 48, E4M3 if by_rows else E5M2)
    scales = (torch.rand(rows, 1), torch.rand(1, 48)) if by_rows else (torch.tensor(0.5), torch.tensor([3.0]))
    exact, bias = a.double() @ b.double() * scales[0] * scales[1], randn(48, dtype=BF16)
    recipe = Scaling.RowWise if by_rows else Scaling.TensorWise
    near(lambda *x: torch._scaled_mm(*x, out_dtype=BF16), exact + bias, a, b, *scales, bias)
    near(
        lambda a, b, s, t: F.scaled_mm(a, b, s, recipe, t, recipe, use_fast_accum=True), exact, a, b, *scales
    )
    near(lambda *x: torch._scaled_mm(*x, out_dtype=F32), exact, a, b, *scales, tolerance=1e-3)
    near(lambda *x: torch._scaled_mm(*x, out_dtype=F16, out=x[2].new_empty(0).half()), exact, a, b, *scales)
    captured = replayed(lambda *x: torch._scaled_mm(*x, out_dtype=F32), a, b, *scales)
    assert_close(captured, exact.float(), rtol=0, atol=2e-2)


def test_a_float8_result_is_scaled_and_saturates():
    a, b, one = *factors(32, 32, 16), torch.tensor(1.0)
    exact = (a.double() @ b.double() * 64).clamp(-448, 448)
    near(
        lambda *x: torch._scaled_mm(*x[:4], scale_result=x[4]),
        exact,
        a,
        b,
        one,
        one,
        64 * one,
        tolerance=0.07,
    )


@pytest.mark.parametrize(("depth", "columns"), [(512, 256), (272, 144)])
def test_scales_of_blocks(depth, columns):
    a, b = factors(20, depth, columns)
    blocks = -(-depth // 128)
    by_row, by_block = torch.rand(blocks, 20).T, torch.rand(-(-columns // 128), 4).T
    left = a.double() * by_row.repeat_interleave(128, 1)[:, :depth]
    exact = left @ (b.double() * by_block.kron(torch.ones(128, 128).T)[:depth, :columns])
    recipes = Scaling.BlockWise1x128, Scaling.BlockWise128x128
    near(lambda a, b, s, t: F.scaled_mm(a, b, s, recipes[0], t, recipes[1]), exact, a, b, by_row, by_block)
    near(lambda *x: torch._scaled_mm(*x, out_dtype=BF16), exact, a, b, by_row, by_block[:blocks])


@pytest.mark.parametrize(("rows", "depth", "columns"), [(17, 8, 8), (130, 272, 136)])
def test_integer_products_are_exact(rows, depth, columns):
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(rows, depth), (columns, depth)])
    for right in (b.T, b.T.contiguous()):
        near(torch._int_mm, a.long() @ b.long().T, a, right, tolerance=0)


@pytest.mark.parametrize(("rows", "depth", "dtype"), [(1, 1040, BF16), (11, 37, F16), (40, 64, BF16)])
def test_int8_weights(rows, depth, dtype):
    x, weight = randn(rows, depth, dtype=dtype), torch.randint(-128, 128, (21, depth), dtype=torch.int8)
    scales = torch.rand(21).to(dtype)
    near(torch._weight_int8pack_mm, x.double() @ weight.double().T * scales, x, weight, scales)


def test_int4_is_packed_as_on_nvidias_cards():
    weight = torch.randint(16, (11, 128))
    packed = torch._convert_weight_to_int4pack((weight[:, ::2] << 4 | weight[:, 1::2]).byte().cuda(), 4).cpu()
    assert packed.shape == (2, 2, 32, 2)
    for tile, block, lane, word in itertools.product(*map(range, packed.shape)):
        column, first = 8 * tile + lane // 4, 64 * block + 32 * word + 2 * (lane % 4)
        nibbles = [int(packed[tile, block, lane, word]) >> shift & 15 for shift in range(0, 32, 4)]
        depths = [first + k for k in (0, 8, 16, 24, 1, 9, 17, 25)]
        assert nibbles == (weight[column, depths].tolist() if column < 11 else [0] * 8)


@pytest.mark.parametrize(("rows", "tiles", "group"), [(1, 8, 32), (11, 2, 128), (40, 4, 64), (2, 8, 256)])
def test_int4_weights(rows, tiles, group, depth=1280):
    x, levels = randn(rows, depth, dtype=BF16), torch.randint(16, (24, depth))
    grids = randn(depth // group, 24, 2, dtype=BF16)
    scales, zeros = grids.double().repeat_interleave(group, 0).unbind(2)

    def product(x, pairs, grids):
        return torch._weight_int4pack_mm(x, torch._convert_weight_to_int4pack(pairs, tiles), group, grids)

    pairs = (levels[:, ::2] << 4 | levels[:, 1::2]).byte()
    near(product, x.double() @ ((levels.T - 8) * scales + zeros), x, pairs, grids)


# The layouts of mma.m16n8k16, as NVIDIA's "PTX ISA" gives them.
FRAGMENTS = """
TP_FUNCTION float of_pair(u32 word, int which) { return bfloat16_to_float(word >> 16 * which); }
TP_FUNCTION u32 fma_of_pairs(u32 a, u32 b, u32 c) {
  const u32 low = float_to_bfloat16(of_pair(a, 0) * of_pair(b, 0) + of_pair(c, 0));
  return low | (u32)float_to_bfloat16(of_pair(a, 1) * of_pair(b, 1) + of_pair(c, 1)) << 16;
}
TP_FUNCTION void multiply_in(TP_LOCAL u32* all, float* sums, u32* a, u32 b0, u32 b1) {
  for (int i = 0; i < 6; i++) all[TP_THREAD * 6 + i] = i < 4 ? a[i] : i == 4 ? b0 : b1;
  TP_BARRIER;
  for (int i = 0; i < 4; i++) for (int k = 0; k < 16; k++) {
    const int first = TP_THREAD / 32 * 32 + k % 8 / 2, row = TP_THREAD % 32 / 4;
    const int column = TP_THREAD % 4 * 2 + i % 2;
    sums[i] += of_pair(all[(first + 4 * row) * 6 + i / 2 + k / 8 * 2], k % 2) *
               of_pair(all[(first + 4 * column) * 6 + 4 + k / 8], k % 2);
  }
  TP_BARRIER;
}
#define multiply_fragments(s, a, b) multiply_in(offered, s, a, b[0], b[1])
"""


def test_int4_weights_on_a_model_of_matrix_units(monkeypatch):
    from torchport.dispatch import planned

    target = planned.planner.target_of(0)

    def load(name, defines, source, *rest, load=target.load):
        if name.endswith("by_fragments") and not has_its_own:
            source = FRAGMENTS + source.replace("#define TP_MATRIX_DTYPE", "//").replace(
                "TP_BEGIN;", "TP_SHARED u32 offered[6 * TP_THREADS]; TP_BEGIN;"
            )
        return load(name, defines, source, *rest)

    has_its_own = "Int4" in target.matrix_dtypes
    monkeypatch.setattr(target, "matrix_dtypes", ["Int4"])
    monkeypatch.setattr(target, "load", load)
    for case in ((3, 8, 64), (13, 2, 128)):
        test_int4_weights(*case, depth=1024)  # the model has barriers, so all warps take as many steps


def by_groups(left, right, ends, by_row=None, by_column=None):
    """In float64. What lies after the last offset is zero."""
    left, right, results = left.double(), right.double(), []
    for group, (start, end) in enumerate(itertools.pairwise([0, *ends])):
        size = right.size(1) if left.dim() == 3 else left.size(0) if right.dim() == 3 else left.size(1)
        mask = (torch.arange(size) >= start) & (torch.arange(size) < end)
        if left.dim() == right.dim():
            product = left[group] @ right[group] if left.dim() == 3 else (left * mask) @ right
        else:
            product = (
                left[group] @ (right * mask) if left.dim() == 3 else (left * mask[:, None]) @ right[group]
            )
        if by_row is not None:
            rows, columns = (s.view(-1, n) for s, n in zip((by_row, by_column), product.shape, strict=True))
            product = product * rows[group % len(rows), :, None] * columns[group % len(columns)]
        results.append(product)
    return torch.stack(results) if left.dim() == right.dim() else sum(results)


SHAPES = {
    "rows": ((288, 80), (4, 80, 144)),
    "columns": ((4, 48, 80), (80, 288)),
    "depth": ((48, 288), (288, 144)),
    "batches": ((4, 48, 80), (4, 80, 144)),
}


@pytest.mark.parametrize(
    ("cut", "dtype"), [*((cut, BF16) for cut in SHAPES), ("rows", F32), ("depth", F16)], ids=str
)
def test_grouped_products_and_their_gradients(cut, dtype):
    ends, (left, right) = [3, 3, 141, 288], (randn(*shape, dtype=dtype) for shape in SHAPES[cut])
    offsets = None if cut == "batches" else torch.tensor(ends, dtype=torch.int).cuda()
    exact = [x.double().requires_grad_() for x in (left, right)]
    expected = by_groups(*exact, ends)
    weights = randn(*expected.shape, dtype=dtype)
    ours = [x.cuda().requires_grad_() for x in (left, right)]
    on_device = weights.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with no_fallbacks():
            result = torch._grouped_mm(*ours, offsets)
            actual = result, *torch.autograd.grad(result, ours, on_device)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for got, wanted in zip(actual, (expected, *torch.autograd.grad(expected, exact, weights)), strict=True):
        assert_close(got.cpu().double(), wanted, rtol=0, atol=wanted.abs().max().item() * 1e-2)


def test_a_group_sees_nothing_of_its_neighbours():
    left, right, ends = randn(16, 24, dtype=BF16), randn(24, 8, dtype=BF16), torch.tensor([5, 19]).int()
    expected = by_groups(left, right, ends.tolist())[1]
    left[:, :5] = left[:, 19:] = right[:5] = right[19:] = torch.nan
    near(lambda *x: torch._grouped_mm(*x)[1], expected, left, right, ends)


def test_a_replay_reads_the_offsets_again():
    left, right, ends = (
        randn(160, 16, dtype=BF16).T.contiguous().T,
        randn(3, 5, 16, dtype=BF16).mT,
        [9, 139, 150],
    )
    result = replayed(torch._grouped_mm, left, right, torch.tensor(ends, dtype=torch.int))
    assert_close(result.double(), by_groups(left, right, ends), rtol=1e-2, atol=1e-2)
    assert torch._grouped_mm(left.cuda(), right.cuda(), torch.tensor(ends).int().cuda()).stride() == (8, 1)


@pytest.mark.parametrize("cut", SHAPES)
def test_scaled_grouped_products(cut):
    ends, (left, right) = [16, 16, 160, 288], (randn(*shape).to(E4M3) for shape in SHAPES[cut])
    right, repeats = right.mT.contiguous().mT, 4 if cut == "depth" else 1
    by_row = torch.rand(*left.shape[:-2], left.size(-2) * repeats)
    by_column = torch.rand(*right.shape[:-2], right.size(-1) * repeats)
    arguments = left, right, by_row, by_column, None if cut == "batches" else torch.tensor(ends).int()
    exact = by_groups(left, right, ends, by_row, by_column)
    near(torch._scaled_grouped_mm, exact, *arguments)
    rows = Scaling.RowWise
    near(lambda a, b, s, t, ends: F.scaled_grouped_mm(a, b, s, rows, t, rows, offs=ends), exact, *arguments)


def test_large_products_go_to_a_library_except_in_a_capture(monkeypatch):
    from torchport.kernels.operators import grouped

    monkeypatch.setattr(grouped, "has_gemm", lambda *_: True)
    ends = torch.tensor([7, 7, 36]).int()
    with tuned(grouped_work=1):
        for shapes in (((40, 12), (3, 12, 20)), ((12, 40), (40, 20)), ((3, 20, 12), (12, 40))):
            left, right = (randn(*shape) for shape in shapes)
            exact = by_groups(left, right, ends.tolist())
            near(torch._grouped_mm, exact, left, right, ends)
        assert_close(replayed(torch._grouped_mm, left, right, ends), exact.float())


@pytest.mark.parametrize("ends", [[9, 4], [-1, 16], [4, 17]])
def test_wrong_offsets_are_reported(ends):
    with pytest.raises(RuntimeError, match="device-side assert" if RUNS_KERNELS else "must not fall"):
        torch._grouped_mm(randn(16, 8).cuda(), randn(2, 8, 8).cuda(), torch.tensor(ends).int().cuda())
        torch.cuda.synchronize()


def test_what_a_gpu_refuses():
    (a, b), one = map(to_device, factors(16, 32, 16)), torch.ones((), device="cuda")
    x, ends, packed = a.bfloat16(), torch.tensor([16]).int().cuda(), one.int().repeat(2, 1, 32, 1)
    for words, call in {
        "divisible by 16": lambda: torch._scaled_mm(a, b[:, :8], one, one),
        "row-major and column-major": lambda: torch._scaled_mm(a, b.contiguous(), one, one),
        "two Float8_e5m2": lambda: torch._scaled_mm(a.to(E5M2), b.to(E5M2), one, one),
        "Invalid scaling": lambda: torch._scaled_mm(a, b, one.repeat(16), one),
        "same device": lambda: torch._scaled_mm(a, b, one.cpu(), one),
        "Bias is not supported": lambda: torch._scaled_mm(a, b, one, one, x[:, 0], out_dtype=F32),
        "microscaling": lambda: torch._scaled_mm(a, b, *[one.repeat(512).to(FLOAT8[4])] * 2),
        "multiple of 16 bytes": lambda: torch._grouped_mm(x, x.new_ones(1, 32, 3), ends),
        "int32": lambda: torch._grouped_mm(x, x.T[None], ends.long()),
        "innerKTiles": lambda: torch._convert_weight_to_int4pack(a.view(torch.uint8), 3),
        "qScaleAndZeros": lambda: torch._weight_int4pack_mm(x, packed, 32, x.new_ones(1, 8, 2)),
    }.items():
        with pytest.raises((RuntimeError, ValueError), match=words):
            call()
