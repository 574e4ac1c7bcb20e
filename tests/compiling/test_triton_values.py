"""What Triton's interpreter gets wrong by itself: narrow floats, libdevice and scalars."""

import math

import pytest
import torch
from torch.testing import assert_close

triton = pytest.importorskip("triton")
tl = triton.language
from triton.language.extra import libdevice  # noqa: E402
from triton.language.extra.libdevice import rsqrt  # noqa: E402

BF16, E4M3, E5M2 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2


@triton.jit
def apply_kernel(inputs, output, function: tl.constexpr, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    tl.store(output + index, function(*[tl.load(each + index) for each in inputs]))


def applied(function, *inputs, dtype=None):
    output = torch.empty_like(inputs[0], dtype=dtype, device="cuda")
    apply_kernel[(1,)](tuple(x.cuda() for x in inputs), output, function, output.numel())
    return output.cpu()


def exact(actual, expected):
    assert_close(actual.double(), expected.double(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [BF16, E4M3, E5M2, torch.half], ids=str)
def test_casts(dtype):
    bits = (torch.arange(-(2**15), 2**15, dtype=torch.int) << 16) + torch.tensor(
        [[0], [1], [2**15], [-1]]
    ).int()
    x, most = bits.view(torch.float).flatten(), torch.finfo(dtype).max
    exact(
        applied(lambda x: x, x, dtype=dtype), (x.clamp(-most, most) if dtype.itemsize == 1 else x).to(dtype)
    )
    every = torch.arange(2 ** (8 * dtype.itemsize)).to(torch.int16 if dtype.itemsize == 2 else torch.uint8)
    exact(applied(lambda x: x, every.view(dtype), dtype=torch.float), every.view(dtype))


def test_other_casts():
    x = torch.tensor([1.999, -1.999, 300.9, 0.1])
    exact(applied(lambda x: x.to(tl.bfloat16, "rtz"), x), (x.view(torch.int) & -65536).view(torch.float))
    exact(applied(lambda x: x.to(tl.bfloat16), x.int(), dtype=BF16), x.int().bfloat16())
    exact(applied(lambda x: x.to(tl.int32), x.bfloat16(), dtype=torch.int), x.bfloat16().int())
    exact(applied(lambda x: (x > 0).to(tl.bfloat16), x.bfloat16()), x > 0)


@pytest.mark.parametrize(
    ("ours", "torchs"),
    [
        (lambda x, y: x + y, None),
        (lambda x, y: x * y - 1.5, None),
        (lambda x, y: -x / y, None),
        (lambda x, y: tl.where((x < y) & (y > -1), x, 0.25), lambda x, y: x.where((x < y) & (y > -1), 0.25)),
        (lambda x, y: tl.minimum(tl.abs(x), y), lambda x, y: x.abs().minimum(y)),
        (lambda x, y: tl.fma(x, y, x), lambda x, y: x.double() * y + x),
        (lambda x, y: tl.sum(x) + y, lambda x, y: x.sum() + y),
        (lambda x, y: tl.max(x) * y, lambda x, y: x.max() * y),
        (lambda x, y: tl.cumsum(x, 0), lambda x, y: x.float().cumsum(0)),
        (lambda x, y: tl.sort(x), lambda x, y: x.sort().values),
        (lambda x, y: tl.full((256,), 1.5, tl.bfloat16) + x, lambda x, y: x + 1.5),
        (
            lambda x, y: tl.dot(x.reshape(16, 16), y.reshape(16, 16)).reshape(256),
            lambda x, y: (x.view(16, 16).float() @ y.view(16, 16).float()).flatten(),
        ),
    ],
)
def test_bfloat16_arithmetic(ours, torchs):
    x, y = torch.randn(2, 256, generator=torch.Generator().manual_seed(0)).bfloat16()
    exact(applied(ours, x, y), (torchs or ours)(x, y).bfloat16())


def test_float8_products():
    x, y = torch.randn(256).to(E4M3), torch.randn(256).to(E5M2)
    product = applied(
        lambda x, y: tl.dot(x.reshape(16, 16), y.reshape(16, 16)).reshape(256), x, y, dtype=torch.float
    )
    assert_close(product.view(16, 16), x.view(16, 16).float() @ y.view(16, 16).float())


@triton.jit
def count_kernel(counts, rows):
    index = tl.arange(0, 8)
    tl.atomic_add(counts + index % 2, tl.full((8,), 1.5, tl.bfloat16), index < 7)
    block = tl.make_tensor_descriptor(counts, [2], [1], [8], padding_option="nan")
    tl.store(rows + index, block.load([0]))


def test_bfloat16_atomics_and_padding():
    counts, rows = torch.ones(2, dtype=BF16, device="cuda"), torch.zeros(8, dtype=BF16, device="cuda")
    count_kernel[(1,)](counts, rows)
    exact(rows.cpu(), torch.tensor([7, 5.5, *[math.nan] * 6]))


@pytest.mark.parametrize(
    "name", "tanh exp log1p erf erfc asinh cbrt gamma lgamma floor sin cosh expm1 acos atan log10".split()
)
def test_libdevice_against_python(name):
    x = (
        torch.tensor([0.1, 0.5, 0.9, -0.7], dtype=torch.double).abs()
        if name == "log10"
        else torch.tensor([0.1, 0.5, 0.9, -0.7]).double()
    )
    function = getattr(libdevice, "tgamma" if name == "gamma" else name)
    assert_close(applied(function, x), x.clone().apply_(getattr(math, name)))


def test_libdevice_in_its_other_kinds():
    x, n = torch.tensor([4, 2.5, -2.5, 1e20]), torch.tensor([1, -1, 6, 0]).int()
    assert_close(applied(rsqrt, x), x.rsqrt(), equal_nan=True)
    assert_close(applied(lambda x: libdevice.pow(x, 2.0) + libdevice.fast_expf(-x), x), x**2 + (-x).exp())
    assert applied(libdevice.round, x)[:3].tolist() == [4, 3, -3]
    assert applied(libdevice.float2int_rd, x, dtype=torch.int).tolist() == [4, 2, -3, 2**31 - 1]
    assert applied(libdevice.isinf, x * x, dtype=torch.bool).tolist() == [False, False, False, True]
    assert applied(libdevice.popc, n).tolist() == [1, 32, 2, 0]
    assert applied(libdevice.clz, n).tolist() == [31, 0, 29, 32]
    assert (applied(libdevice.div_ru, x, x * 3) > applied(libdevice.div_rd, x, x * 3)).all()
    with pytest.raises(triton.runtime.errors.InterpreterError, match=r"bf(loat)?16"):  # as on a GPU
        applied(libdevice.tanh, x.bfloat16())


@triton.jit
def scalars_kernel(output, single, flag, wide: tl.float64, count, default=0.5):
    total = single.to(tl.float64) + default.to(tl.float64)
    if flag:
        total += wide
    for index in range(count):
        total += index.to(tl.float64)
    tl.store(output, total)
    tl.store(output + 1, tl.full((), 1, tl.bfloat16) * single)  # in float32


def test_scalars_have_types():
    output, single = torch.zeros(2, dtype=torch.double, device="cuda"), torch.tensor(0.1).item()
    scalars_kernel[lambda given: [given["count"] // 4]](output, 0.1, True, 0.1, count=4, num_warps=2)
    assert output.tolist() == [single + 0.5 + 0.1 + 1 + 2 + 3, single]
