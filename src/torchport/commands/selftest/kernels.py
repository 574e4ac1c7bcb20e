"""A kernel of each family, at sizes that leave groups and vectors partly filled."""

import math

import torch
import torch.nn.functional as F

from torchport.commands.selftest.harness import DEVICE, Skipped, agrees, check, expect, gpu, no_fallback


@check
def elementwise() -> None:
    a, b = torch.randn(67, 131), torch.randn(131, 67)
    agrees(lambda a, b: a + b.T, a, b)
    agrees(lambda a, b: a[:, 1:] / b[1:, 0], a, b)
    agrees(lambda a: F.gelu(a).exp(), a)
    agrees(lambda a: a * a // 7, torch.randint(-(2**30), 2**30, (100,)), tolerance=0)


@check
def sixteen_bit_floats_round_to_even() -> None:
    edges = [0.0, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 65520.0, 6e-8, 1e-6, math.inf, math.nan]
    values = torch.cat([torch.tensor(edges), torch.randn(1000)])
    for dtype in (torch.half, torch.bfloat16):
        agrees(lambda x, dtype=dtype: x.to(dtype).float(), values, tolerance=0)


@check
def double_precision() -> None:
    card = gpu.get_device_properties()
    if not getattr(card, "has_double", getattr(card, "has_fp64", True)):
        raise Skipped("the device has no float64")
    agrees(lambda x: (x / 3).sum(0), torch.randn(50, 9, dtype=torch.double), tolerance=1e-12)


@check
def reductions() -> None:
    x = torch.randn(301, 1027)
    agrees(lambda x: (x.sum(0), x.sum(1), x.mean(), x.argmax(1)), x, tolerance=1e-3)


@check
def rows() -> None:
    x, weight = torch.randn(9, 1000), torch.randn(1000)
    x[0, 1:] = -math.inf
    agrees(lambda x: x.softmax(1), x)
    agrees(lambda x, w: F.layer_norm(x, (1000,), w, w), x[1:].bfloat16(), weight.bfloat16(), tolerance=2e-2)


@check
def indexing_and_atomics() -> None:
    x, index = torch.randn(5000, 3), torch.randint(7, (5000,))
    agrees(lambda x, index: x[index], x, index, tolerance=0)
    agrees(lambda x, index: x.new_zeros(7, 3).index_add_(0, index, x), x, index, tolerance=1e-3)
    agrees(lambda index: index.new_zeros(7).scatter_add_(0, index, index), index, tolerance=0)


@check
def scans_and_sorting() -> None:
    x = torch.randperm(3 * 1500).view(3, 1500)
    agrees(lambda x: (x.cumsum(1), *x.sort(1), *x.topk(5)), x, tolerance=0)


@check
def random_numbers() -> None:
    with no_fallback():
        first = torch.randn(20_000, device=DEVICE).cpu()
    torch.manual_seed(0)
    expect(first.equal(torch.randn(20_000, device=DEVICE).cpu()), "a seed gives the same numbers again")
    expect(abs(first.mean()) < 0.05 and abs(first.std() - 1) < 0.05, "they are standard normal")
