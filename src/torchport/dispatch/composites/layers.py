"""Dropout, norms and embeddings."""

from typing import Any

import torch
from torch import Tensor

from torchport.dispatch.composites.registry import composite, gpu_only
from torchport.dispatch.composites.support import widened, widened_dtype
from torchport.kernels.declines import require


@gpu_only("native_dropout")
def dropout(
    input: Tensor, p: float, train: bool | None, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    if train is False:
        return input.clone(), torch.ones_like(input, dtype=torch.bool)
    noise = torch.empty_like(input, dtype=widened_dtype(input.dtype.to_real())).bernoulli_(
        1 - p, generator=generator
    )
    mask = noise.bool()
    return (input * noise.mul_(0 if p == 1 else 1 / (1 - p))).to(input.dtype), mask


@gpu_only("_fused_dropout")
def dropout_keeping(
    input: Tensor, kept: float, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    output, mask = dropout(input, 1 - kept, True, generator)
    return output, mask.to(torch.uint8)


@gpu_only("_masked_scale")
def masked_scale(input: Tensor, mask: Tensor, scale: float) -> Tensor:
    return (widened(input) * mask * scale).to(input.dtype)


@gpu_only("_fused_rms_norm")
def rms_norm(
    input: Tensor, shape: list[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    x = widened(input)
    epsilon = torch.finfo(x.dtype).eps if eps is None else eps
    scale = x.square().mean(list(range(-len(shape), 0)), keepdim=True).add_(epsilon).rsqrt_()
    output = x * scale
    return (output if weight is None else output.mul_(weight)).to(input.dtype).contiguous(), scale


@gpu_only("_fused_rms_norm_backward")
def rms_norm_backward(
    grad: Tensor,
    input: Tensor,
    shape: list[int],
    scale: Tensor,
    weight: Tensor | None,
    wanted: list[bool],
) -> tuple[Tensor | None, Tensor | None]:
    normalized, grad = widened(input) * scale, widened(grad)
    grad_input = grad_weight = None
    if wanted[0]:
        weighted = grad if weight is None else grad * weight
        projection = (weighted * normalized).mean(list(range(-len(shape), 0)), keepdim=True)
        grad_input = ((weighted - normalized * projection) * scale).to(input.dtype).contiguous()
    if wanted[1] and weight is not None:
        grad_weight = (grad * normalized).sum_to_size(weight.shape).to(weight.dtype)
    return grad_input, grad_weight


@composite("_weight_norm_interface_backward")
def weight_norm_backward(
    grad: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    require(direction.dim() > 1 and direction.numel(), "the weight is empty, or a vector")
    require(dim in (0, direction.dim() - 1), "the dimension is neither the first nor the last")
    shape = [size if axis == dim else 1 for axis, size in enumerate(direction.shape)]
    unit, norms = widened(direction) / norms.view(shape), norms.view(shape)
    along = (grad * unit).sum([axis for axis in range(direction.dim()) if axis != dim], keepdim=True)
    grad_direction = (grad - unit * along) * (length.view(shape) / norms)
    return grad_direction.to(direction.dtype), along.view(length.shape).to(length.dtype)


@composite("embedding_renorm_")
def renormalize_rows(table: Tensor, indices: Tensor, most: float, power: float) -> Tensor:
    require(table.dim() == 2, "the weight is not a matrix")
    require(indices.dtype in (torch.int, torch.long), "the indices are not int32 or int64")
    rows = widened(table[indices])
    norms = rows.norm(power, -1, keepdim=True)
    scaled = torch.where(norms > most, rows * (most / (norms + 1e-7)), rows)
    return table.index_put_((indices,), scaled.to(table.dtype))


@composite("_embedding_bag_backward")
def sparse_bags_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bag_of: Tensor,
    bag_sizes: Tensor,
    largest: Tensor,
    rows: int,
    divides: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    padding: int = -1,
) -> Any:
    require(is_sparse and mode in (0, 1), "the gradient is dense, or of a maximum")
    require(indices.dim() == 1 and bag_of.shape == indices.shape, "the saved bags do not match the indices")
    shares = (grad / bag_sizes[: len(grad), None].clamp(min=1) if mode else grad).index_select(0, bag_of)
    shares = shares if weights is None else shares * weights.unsqueeze(1)
    return torch.ops.aten.embedding_sparse_backward(shares, indices, rows, padding, divides)
