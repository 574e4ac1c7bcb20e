"""As mirror.py, for Inductor and Triton. Both really compile."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch._inductor import metrics
from torch.nn.attention import SDPBackend, sdpa_kernel


@torch.compile
def loss(x, weight):
    heads = F.dropout(F.layer_norm(x, weight.shape, weight), 0.1)
    return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).float().sum()


@triton.autotune([triton.Config({"block": 64}), triton.Config({"block": 128})], key=[])
@triton.jit
def double(source, target, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + places, 2 * tl.load(source + places))


if __name__ == "__main__":
    weight = torch.ones(64, device="xpu", dtype=torch.half, requires_grad=True)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        for length in (16, 24):
            loss(weight.new_ones(2, 2, length, 64), weight).backward()
    assert weight.grad.is_xpu and metrics.generated_kernel_count >= 4
    double[lambda chosen: (256 // chosen["block"],)](weight.new_ones(256), weight.new_ones(256))
    assert double.best_config.kwargs["block"] in (64, 128)
    print("passed")
