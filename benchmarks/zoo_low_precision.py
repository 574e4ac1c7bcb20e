"""The jobs of zoo.py in float8, int8 and int4, and a grouped mixture of experts. See zoo_cases.py."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from zoo_cases import IS_SMALL, Case

WIDTH, LAYERS, TOKENS, STEPS = (128, 1, 32, 2) if IS_SMALL else (4096, 4, 4096, 16)
Linear = Callable[[Tensor], Tensor]


def quantised(x: Tensor, dtype: torch.dtype, by_rows: bool) -> tuple[Tensor, Tensor]:
    """The values and their scales."""
    most = (torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)).max
    scale = (x.abs().amax(1, keepdim=True) if by_rows else x.abs().amax()).float().clamp(min=1e-12) / most
    values = (x / scale).clamp(-most, most)
    return (values if dtype.is_floating_point else values.round()).to(dtype), scale


def float8_product(x: Tensor, weight: Tensor, dtype: torch.dtype = torch.float8_e4m3fn) -> Tensor:
    (a, a_scale), (b, b_scale) = quantised(x, dtype, False), quantised(weight, torch.float8_e4m3fn, False)
    return torch._scaled_mm(a.contiguous(), b.contiguous().T, a_scale, b_scale, out_dtype=torch.bfloat16)


class Float8Linear(torch.autograd.Function):
    """All three products have 8 bits, as in torchao's float8 training."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return float8_product(x, weight)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = context.saved_tensors
        wide = torch.float8_e5m2
        return float8_product(grad, weight.T, wide), float8_product(grad.T, x.T, wide)


def random_weight(*sizes: int) -> Tensor:
    return torch.randn(sizes) / sizes[-1] ** 0.5


def float8_training() -> Case:
    model = nn.ParameterList(random_weight(WIDTH, WIDTH) for _ in range(LAYERS))
    inputs = torch.randn(TOKENS, WIDTH, dtype=torch.bfloat16)

    def loss() -> Tensor:
        x = inputs
        for weight in model:
            x = x + F.gelu(Float8Linear.apply(x, weight.bfloat16()))
        return x.float().square().mean()

    return model, loss


def inference(make: Callable[[Tensor], Linear], tokens: int, steps: int) -> Case:
    """Gated feed-forward blocks, whose result is the next step's input."""
    shapes = (4 * WIDTH, WIDTH), (WIDTH, 2 * WIDTH)
    blocks = [[make(random_weight(*shape)) for shape in shapes] for _ in range(LAYERS)]
    inputs = torch.randn(tokens, WIDTH, dtype=torch.bfloat16)

    def loss() -> Tensor:
        x = inputs
        for up, down in blocks * steps:
            gate, value = up(F.rms_norm(x, (WIDTH,))).chunk(2, 1)
            x = x + down(F.silu(gate) * value)
        return x.float().square().mean()

    return nn.Module().eval(), loss


def float8_by_rows(weight: Tensor) -> Linear:
    b, b_scale = quantised(weight, torch.float8_e4m3fn, True)

    def linear(x: Tensor) -> Tensor:
        a, a_scale = quantised(x, torch.float8_e4m3fn, True)
        return torch._scaled_mm(a, b.T, a_scale, b_scale.T, out_dtype=x.dtype, use_fast_accum=True)

    return linear


def int8_by_rows(weight: Tensor) -> Linear:
    b, b_scale = quantised(weight, torch.int8, True)

    def linear(x: Tensor) -> Tensor:
        a, a_scale = quantised(x, torch.int8, True)
        return (torch._int_mm(a, b.T) * a_scale * b_scale.T).to(x.dtype)

    return linear


def int8_weights(weight: Tensor) -> Linear:
    values, scale = quantised(weight, torch.int8, True)
    scale = scale.flatten().bfloat16()
    return lambda x: torch._weight_int8pack_mm(x, values, scale).to(x.dtype)


def int4_weights(weight: Tensor, group: int = 128) -> Linear:
    groups = weight.unflatten(1, (-1, group))
    low, high = groups.aminmax(dim=2, keepdim=True)
    scale = (high - low) / 15
    levels = ((groups - low) / scale).round().flatten(1).byte()
    packed = torch._convert_weight_to_int4pack(levels[:, ::2] << 4 | levels[:, 1::2], 8)
    grids = torch.cat([scale, low + 8 * scale], 2).transpose(0, 1).bfloat16().contiguous()
    return lambda x: torch._weight_int4pack_mm(x, packed, group, grids)


def experts(count: int = 16, chosen: int = 2) -> Case:
    width = WIDTH // 4
    shapes = (count, width), (count, 4 * width, width), (count, width, 2 * width)
    model = nn.ModuleList(nn.ParameterList(random_weight(*shape) for shape in shapes) for _ in range(LAYERS))
    inputs = torch.randn(2 * TOKENS, width, dtype=torch.bfloat16)
    numbers = torch.arange(count)

    def loss() -> Tensor:
        x = inputs
        for router, up, down in model:
            shares, picks = F.linear(x, router).softmax(1).topk(chosen)
            picks, order = picks.flatten().sort(stable=True)
            ends = torch.searchsorted(picks, numbers, right=True, out_int32=True)
            gate, value = torch._grouped_mm(x[order // chosen], up.bfloat16().mT, ends).chunk(2, 1)
            results = torch._grouped_mm(F.silu(gate) * value, down.bfloat16().mT, ends)
            x = x.index_add(0, order // chosen, results * shares.flatten()[order, None].to(x.dtype))
        return x.float().square().mean()

    return model, loss


CASES: dict[str, Callable[[], Case]] = {
    "float8 training": float8_training,
    "float8 inference": lambda: inference(float8_by_rows, TOKENS, 1),
    "int8 inference": lambda: inference(int8_by_rows, TOKENS, 1),
    "int8 decoding": lambda: inference(int8_weights, 1, STEPS),
    "int4 decoding": lambda: inference(int4_weights, 1, STEPS),
    "grouped experts": experts,
}
