"""Attention beside stock PyTorch's fused kernels, on the shapes of real models, in bfloat16.

`opencl` has only our own kernels. With `--driver cuda`, cuDNN serves the calls at which it is faster.
A time is that of one call on the card, from replays of a graph. The difference is the largest between the
two results, as a share of the largest value. For training it is that of the keys' gradient.
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from operators_beside_stock import Cases, compare, randn
from torch import Tensor

# The batch, the heads of the queries and of the keys, their lengths, the features, and whether it is causal.
LAYERS = {
    "GPT-2": (16, 12, 12, 1024, 1024, 64, True),
    "BERT-large": (16, 16, 16, 512, 512, 64, False),
    "ViT-B/16": (64, 12, 12, 197, 197, 64, False),
    "Whisper-large encoder": (4, 20, 20, 1500, 1500, 64, False),
    "Qwen2.5-0.5B": (8, 14, 2, 2048, 2048, 64, True),
    "Phi-3-mini": (4, 32, 32, 2048, 2048, 96, True),
    "Llama-3-8B": (2, 32, 8, 4096, 4096, 128, True),
    "Gemma-2B": (4, 8, 1, 2048, 2048, 256, True),
    "FLUX": (1, 24, 24, 4608, 4608, 128, False),
    "Stable Diffusion": (8, 8, 8, 4096, 4096, 40, False),
    "Stable Diffusion on its prompt": (8, 8, 8, 4096, 77, 40, False),
}
DECODING = {
    "Llama-3-8B, one sequence": (1, 32, 8, 1, 8191, 128, False),
    "Llama-3-8B, 32 sequences": (32, 32, 8, 1, 2047, 128, False),
    "GPT-2, 8 sequences": (8, 12, 12, 1, 1000, 64, False),
}


def places(length: int) -> Tensor:
    return torch.arange(length, device="cuda")


def padding(batch: int, heads: int, length: int) -> Tensor:
    """The sequences have from half of the length to all of it."""
    lengths = torch.linspace(length, length // 2, batch, device="cuda")
    return (places(length) < lengths[:, None])[:, None, None]


def full_padding(batch: int, heads: int, length: int) -> Tensor:
    """As transformers builds it."""
    return padding(batch, heads, length).repeat(1, 1, length, 1)


def causal_padding(batch: int, heads: int, length: int) -> Tensor:
    return full_padding(batch, heads, length).tril()


def window(batch: int, heads: int, length: int) -> Tensor:
    return (places(length) - places(length)[:, None]).abs() <= 64


def bias(batch: int, heads: int, length: int) -> Tensor:
    return randn(1, heads, length, length)


def scattered(batch: int, heads: int, length: int) -> Tensor:
    """No tile of it is hidden, and none is plain."""
    return randn(batch, 1, length, length) > -1


MASKED: dict[str, tuple[tuple[int, int, int, int], Callable[[int, int, int], Tensor]]] = {
    "BERT-base, padded": ((32, 12, 512, 64), full_padding),
    "a long encoder, padded": ((4, 12, 2048, 64), full_padding),
    "Whisper-large, padded keys": ((4, 20, 1504, 64), padding),
    "Llama-2-7B, padded keys": ((2, 32, 4096, 128), padding),
    "Llama-2-7B, causal and padded": ((4, 32, 2048, 128), causal_padding),
    "ModernBERT's window": ((4, 12, 4096, 64), window),
    "T5-base's bias": ((16, 12, 512, 64), bias),
    "MPT-7B's bias": ((4, 32, 2048, 128), bias),
    "a scattered mask": ((4, 16, 2048, 64), scattered),
}


def passes(families: tuple[str, ...], name: str, layer: tuple[int, ...], mask: Tensor | None = None) -> Cases:
    batch, heads, shared, rows, columns, features, is_causal = layer
    query, grad, key, value = (
        randn(batch, *sizes, features).transpose(1, 2)
        for sizes in [(rows, heads)] * 2 + [(columns, shared)] * 2
    )
    options = {"attn_mask": mask, "is_causal": bool(is_causal), "enable_gqa": heads != shared}
    attend = partial(F.scaled_dot_product_attention, **options)

    def train() -> Tensor:
        leaves = [each.detach().requires_grad_() for each in (query, key, value)]
        return torch.autograd.grad(attend(*leaves), leaves, grad)[1]

    for family, call in zip(families, (partial(attend, query, key, value), train), strict=False):
        yield f"{family}: {name}", call


def cases() -> Cases:
    for name, layer in LAYERS.items():
        yield from passes(("forward", "training"), name, layer)
    for name, ((batch, heads, length, features), mask) in MASKED.items():
        sizes = batch, heads, heads, length, length, features, False
        yield from passes(("masked forward", "masked training"), name, sizes, mask(batch, heads, length))
    for name, layer in DECODING.items():
        yield from passes(("decoding",), name, layer)


if __name__ == "__main__":
    sys.exit(compare(__file__, __doc__, cases, "opencl"))
