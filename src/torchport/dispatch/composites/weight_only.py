"""Products with packed weights, for the virtual GPU. See Note [Packed int4] in kernels/operators/."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchport.dispatch.composites.registry import gpu_only
from torchport.dispatch.composites.support import check
from torchport.kernels.operators.weight_only import GROUPS, INNER_TILES


@gpu_only("_weight_int8pack_mm")
def int8_product(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    """Unlike the CPU's kernel, a GPU's takes scales of any dtype, and any strides."""
    check(x.dim() == weight.dim() == 2, "x and w must be 2D")
    check(x.size(1) == weight.size(1), "K dimension mismatch: x.size(1) != w.size(1)")
    check(scales.shape == weight.shape[:1], "Output dim mismatch: there must be one scale for each row of w")
    check(weight.dtype == torch.int8, f"expected w to be int8, got {weight.dtype}")
    return (x.float() @ weight.float().T * scales.float()).to(x.dtype)


@gpu_only("_convert_weight_to_int4pack")
def pack_int4(weight: Tensor, inner_tiles: int) -> Tensor:
    check(
        weight.dim() == 2 and weight.dtype == torch.uint8 and weight.is_contiguous(),
        f"expected a contiguous matrix of uint8, got {weight.dtype} of {tuple(weight.shape)}",
    )
    check(inner_tiles in INNER_TILES, f"innerKTiles must be one of {INNER_TILES}, got {inner_tiles}")
    words = inner_tiles // 2
    blocks, rest = divmod(weight.size(1), 16 * words)
    check(not rest, f"the weight's depth must be a multiple of {32 * words}, got {2 * weight.size(1)}")
    padded = F.pad(weight, (0, 0, 0, -len(weight) % 8))
    tiles = len(padded) // 8
    both = padded.view(tiles, 8, blocks, words, 4, 4).permute(0, 2, 1, 5, 3, 4)  # with the pairs last
    nibbles = torch.cat([both >> 4, both & 0xF], -1)
    packed = (nibbles[..., ::2] | nibbles[..., 1::2] << 4).contiguous()
    return packed.view(torch.int).view(tiles, blocks, 32, words)


@gpu_only("_weight_int4pack_mm")
def int4_product(x: Tensor, packed: Tensor, group: int, grids: Tensor) -> Tensor:
    check(
        x.dim() == 2 and x.is_contiguous() and x.dtype == grids.dtype == torch.bfloat16,
        f"expected a contiguous matrix and scales of bfloat16, got {x.dtype} of {tuple(x.shape)} "
        f"and {grids.dtype}",
    )
    check(
        packed.dim() == 4 and packed.dtype == torch.int and packed.is_contiguous(),
        "expected a weight from _convert_weight_to_int4pack",
    )
    (tiles, blocks, lanes, words), depth = packed.shape, x.size(1)
    check(
        lanes == 32 and 2 * words in INNER_TILES and 32 * blocks * words == depth,
        f"a packed weight of {tuple(packed.shape)} does not have the input's depth, {depth}",
    )
    check(
        group in GROUPS and depth and not depth % group,
        f"qGroupSize must be one of {GROUPS} and divide the depth {depth}, got {group}",
    )
    shape = depth // group, 8 * tiles, 2
    check(grids.shape == shape, f"qScaleAndZeros must have shape {shape}, got {tuple(grids.shape)}")
    both = packed.unsqueeze(-1).view(torch.uint8)
    nibbles = torch.stack([both & 0xF, both >> 4], -1).view(tiles, blocks, 8, 4, words, 2, 4)
    levels = nibbles.permute(0, 2, 1, 4, 6, 3, 5).reshape(8 * tiles, depth // group, group).float()
    scales, zeros = grids.permute(2, 1, 0).unsqueeze(-1)
    weight = levels.sub_(8).mul_(scales).add_(zeros).flatten(1).bfloat16()  # a GPU rounds it too
    return (x.float() @ weight.float().T).bfloat16()
