"""Grouped products, one group at a time, and the errors of a GPU.

They serve the virtual GPU, and large products on a card whose matrix units only its library can use.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from torchport.dispatch import planned
from torchport.dispatch.composites.binding import call_private
from torchport.dispatch.composites.registry import gpu_only
from torchport.dispatch.composites.support import check, is_float8, with_out
from torchport.kernels.operators.grouped import padded_strides

_TILES = "torchport::grouped_tiles"


def _is_transposed(factor: Tensor) -> bool:
    check(factor.dim() in (2, 3), "a factor of a grouped product has to be 2 or 3d")
    check(not factor.storage_offset() * factor.itemsize % 16, "expected data_ptr to be aligned to 16 bytes")
    for unit, other in ((-2, -1), (-1, -2)):
        if factor.stride(unit) == 1 and factor.stride(other) >= max(1, factor.size(unit)):
            check(not factor.stride(other) * factor.itemsize % 16, "strides should be multiple of 16 bytes")
            return unit == -2
    strides, sizes = list(factor.stride()), list(factor.shape)
    raise RuntimeError(f"Invalid strides/sizes, got {strides} for strides and {sizes} for sizes")


def _count_of(left: Tensor, right: Tensor, offsets: Tensor | None) -> int:
    check(left.size(-1) == right.size(-2), "contraction dimension of mat_a and mat_b must match")
    check(
        (offsets is None) == (left.dim() == right.dim() == 3),
        "Have to provide offsets if there is a 2d matrix, or no offset if both matrices are 3d",
    )
    counts = {len(factor) for factor in (left, right) if factor.dim() == 3}
    if offsets is not None:
        check(offsets.dim() == 1, "offs has to be 1D")
        check(offsets.dtype == torch.int, "Offsets have to be int32")
        counts.add(len(offsets))
    check(len(counts) == 1, "matrix batch sizes have to match")
    return counts.pop()


def _sums(left: Tensor, right: Tensor) -> Tensor:
    if left.is_cpu:  # where 16 bits are slow
        return left.float() @ right.float()
    return torch.mm(left.bfloat16(), right.bfloat16(), out_dtype=torch.float)


def _by_groups(left: Tensor, right: Tensor, offsets: Tensor | None, scales: Sequence[Tensor] = ()) -> Tensor:
    """A factor with two dimensions is cut at the offsets. Scales go by the result's rows and columns."""
    count, rows, columns = _count_of(left, right, offsets), left.size(-2), right.size(-1)
    if offsets is not None and not left.is_cpu and planned.planner.target_of(left.get_device()).is_capturing:
        in_tiles: Tensor = call_private(_TILES, left, right, offsets, scales)
        return in_tiles
    ranks, dtype = (left.dim(), right.dim()), torch.bfloat16 if scales else left.dtype
    sizes = (count, rows, columns) if left.dim() == right.dim() else (rows, columns)
    out = left.new_empty_strided(sizes, padded_strides(sizes, dtype.itemsize), dtype=dtype)
    extent = rows if ranks == (2, 3) else columns if ranks == (3, 2) else left.size(-1)
    bounds = [0] * (count + 1) if offsets is None else [0, *offsets.tolist()]
    check(
        bounds == sorted(bounds) and bounds[-1] <= extent,
        f"the offsets of a grouped product must not fall, and must lie between 0 and {extent}",
    )
    by_row: int | slice
    by_column: int | slice
    for group, part in enumerate(itertools.starmap(slice, itertools.pairwise(bounds))):
        if ranks == (2, 3):
            to, a, b, by_row, by_column = out[part], left[part], right[group], part, group
        elif ranks == (3, 2):
            to, a, b, by_row, by_column = out[:, part], left[group], right[:, part], group, part
        elif ranks == (2, 2):
            to, a, b = out[group], left[:, part], right[part]
            by_row, by_column = (slice(group * size, (group + 1) * size) for size in (rows, columns))
        else:
            to, a, b, by_row, by_column = out[group], left[group], right[group], group, group
        if not (scales or left.is_cpu):
            torch.mm(a, b, out=to)
        elif not a.numel() or not b.numel():
            to.zero_()
        else:
            sums = _sums(a, b)
            to.copy_(sums * scales[0][by_row].unsqueeze(1) * scales[1][by_column] if scales else sums)
    if left.dim() != right.dim():
        (out if left.dim() == 2 else out.T)[bounds[-1] :].zero_()
    return out


@gpu_only("_grouped_mm", private=(_TILES,))
def grouped(
    left: Tensor,
    right: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    for factor in (left, right):
        check(
            factor.dtype in (torch.float, torch.bfloat16, torch.half),
            f"Expected a Float32, BFloat16 or Float16 matrix, got {factor.dtype}",
        )
        _is_transposed(factor)
    check(left.dtype == right.dtype, f"expected factors of one dtype, but got {left.dtype} and {right.dtype}")
    check(bias is None, "Bias not supported yet")
    check(out_dtype in (None, left.dtype), "Grouped gemm output dtype must match `mat_a` dtype")
    return _by_groups(left, right, offs)


@gpu_only("_scaled_grouped_mm", private=(_TILES,))
def scaled_grouped(
    left: Tensor,
    right: Tensor,
    left_scale: Tensor,
    right_scale: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    check(not _is_transposed(left), "Expected mat1 to not be transposed", ValueError)
    check(_is_transposed(right), "Expected mat2 to be transposed", ValueError)
    check(
        not (right.size(-1) | right.size(-2)) % 16,
        f"Expected mat_b shape to be divisible by 16 but got {list(right.shape)}",
        ValueError,
    )
    check(
        bias is None and scale_result is None and out_dtype in (None, torch.bfloat16),
        "a scaled grouped product has a bfloat16 result, and no bias or scale_result",
    )
    check(
        left_scale.dtype == right_scale.dtype == torch.float,
        "torchport has no block scales for grouped products. Scale by rows, in float32.",
        NotImplementedError,
    )
    count = _count_of(left, right, offs)
    for factor, scale, size in ((left, left_scale, left.size(-2)), (right, right_scale, right.size(-1))):
        check(is_float8(factor.dtype), f"Expected a Float8 matrix, got {factor.dtype}", ValueError)
        shape = [count, size] if factor.dim() == 3 else [size * (count if left.dim() == right.dim() else 1)]
        check(list(scale.shape) == shape, f"scale must have shape {shape}, but got {list(scale.shape)}")
    return _by_groups(left, right, offs, (left_scale, right_scale))


@gpu_only("_scaled_grouped_mm_v2", private=(_TILES,))
def scaled_grouped_by_recipes(
    left: Tensor,
    right: Tensor,
    left_scales: list[Tensor],
    left_recipes: list[int],
    left_swizzles: list[int],
    right_scales: list[Tensor],
    right_recipes: list[int],
    right_swizzles: list[int],
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    check(
        left_recipes == right_recipes == [1] and not any(left_swizzles + right_swizzles),
        "torchport has no block scales for grouped products. Use ScalingType.RowWise.",
        NotImplementedError,
    )
    check(len(left_scales) == len(right_scales) == 1, "each factor must have one scale", ValueError)
    check(
        list(contraction_dim) in ([], [left.dim() - 1, right.dim() - 2], [-1, -2]),
        "torchport sums only over the inner dimensions. Transpose the factors instead.",
        NotImplementedError,
    )
    return scaled_grouped(left, right, left_scales[0], right_scales[0], offs, bias, None, out_dtype)


gpu_only("_grouped_mm.out", private=(_TILES,))(with_out(grouped))
gpu_only("_scaled_grouped_mm_v2.out", private=(_TILES,))(with_out(scaled_grouped_by_recipes))
