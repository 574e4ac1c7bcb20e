"""Our own gemm beside stock PyTorch's cuBLAS, on the shapes of real models. `opencl` has no other.

A time is that of one call on the card, from replays of a graph. The difference is the largest between the
two results, as a share of the largest value.
"""

import sys
from functools import partial

import torch
import torch.nn.functional as F
from operators_beside_stock import Cases, compare, randn

# The tokens of a step, the features in and out, and whether there is a bias.
LAYERS = {
    "GPT-2 QKV": (8192, 768, 2304, True),
    "GPT-2 MLP down": (8192, 3072, 768, True),
    "GPT-2 logits": (4096, 768, 50257, False),
    "BERT-large attention out": (4096, 1024, 1024, True),
    "ViT-B/16 MLP up": (64 * 197, 768, 3072, True),
    "Whisper-large MLP up": (4 * 1500, 1280, 5120, True),
    "Qwen2.5-0.5B MLP up": (2048, 896, 4864, False),
    "Llama-3-8B keys": (4096, 4096, 1024, False),
    "Llama-3-8B MLP up": (4096, 4096, 14336, False),
    "Llama-3-8B MLP down": (4096, 14336, 4096, False),
}
FEW = ("GPT-2 QKV", "Llama-3-8B keys")


def passes(family: str, layer: str, dtype: torch.dtype) -> Cases:
    tokens, inputs, outputs, has_bias = LAYERS[layer]
    x, weight, grad = (
        randn(*sizes, dtype=dtype) for sizes in ((tokens, inputs), (outputs, inputs), (tokens, outputs))
    )
    yield (
        f"{family}: {layer}",
        partial(F.linear, x, weight, randn(outputs, dtype=dtype) if has_bias else None),
    )
    yield f"{family}: {layer}, input's grad", partial(torch.mm, grad, weight)
    yield f"{family}: {layer}, weight's grad", partial(torch.mm, grad.T, x)


def thin_products() -> Cases:
    weight = randn(14336, 4096)
    for rows in (1, 2, 4, 16, 64):
        yield f"thin: Llama-3-8B MLP up, {rows} rows", partial(F.linear, randn(rows, 4096), weight)
    yield "thin: a vector times a matrix", partial(torch.mv, weight.T, randn(14336))
    yield "thin: LoRA's grad, rank 16", partial(torch.mm, randn(14336, 16).T, weight)
    wide = weight.float()
    for rows in (1, 8):
        yield f"thin: float32, {rows} rows", partial(F.linear, randn(rows, 4096, dtype=torch.float), wide)
    yield "thin: dot", partial(torch.dot, wide.flatten(), wide.flatten().clone())


def cases() -> Cases:
    for layer in LAYERS:
        yield from passes("bfloat16", layer, torch.bfloat16)
    for family, dtype in (("float16", torch.half), ("TF32", torch.float), ("float32", torch.float)):
        torch.backends.cuda.matmul.allow_tf32 = family == "TF32"
        for layer in FEW:
            yield from passes(family, layer, dtype)
    left, right = ((randn(4096, 4096) * 60).to(torch.int8) for _ in range(2))
    yield "int8: 4,096 cubed", partial(torch._int_mm, left, right.T)
    heads, scores = randn(96, 1024, 64), randn(96, 1024, 1024)
    yield "batches: GPT-2 scores", partial(torch.bmm, heads, heads.mT)
    yield "batches: GPT-2 values", partial(torch.bmm, scores, heads)
    yield from thin_products()


if __name__ == "__main__":
    sys.exit(compare(__file__, __doc__, cases, "opencl"))
