"""Scaled products of 8-bit floats, for the virtual GPU. They also word a GPU's errors on every driver."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchport.dispatch.composites.registry import gpu_only
from torchport.dispatch.composites.support import check, is_float8, with_out
from torchport.kernels.operators.byte_matmul import BLOCK, RECIPES, SCALINGS, recipe_layout, scales_shape
from torchport.kernels.problems import Scaling

_16_BITS = (torch.half, torch.bfloat16)
_NO_MICROSCALING = (
    "torchport has no products with microscaling (MXFP8, MXFP4 or NVFP4). Use float32 scales for the whole "
    "matrix, its rows or blocks of 128, or `--driver native` on a card that has them."
)


def _check_factors(left: Tensor, right: Tensor, scales: Sequence[Tensor]) -> None:
    check(left.dim() == 2, "mat1 must be a matrix")
    check(right.dim() == 2, "mat2 must be a matrix")
    (rows, depth), (right_depth, columns) = left.shape, right.shape
    check(
        depth == right_depth,
        f"mat1 and mat2 shapes cannot be multiplied ({rows}x{depth} and {right_depth}x{columns})",
    )
    check(not any(is_float8(scale.dtype) for scale in scales), _NO_MICROSCALING, NotImplementedError)
    check(
        not depth % 16,
        f"Expected trailing dimension of mat1 to be divisible by 16 but got mat1 shape: ({rows}x{depth}).",
    )
    check(not columns % 16, f"mat2 shape ({depth}x{columns}) must be divisible by 16")
    for name, factor in (("mat1", left), ("mat2", right)):
        check(is_float8(factor.dtype), f"Expected {name} to be a Float8 matrix, got {factor.dtype}")
    check(
        not left.dtype == right.dtype == torch.float8_e5m2,
        "Multiplication of two Float8_e5m2 matrices is not supported",
        ValueError,
    )
    check(
        left.stride(1) == right.stride(0) == 1 or not left.numel() or not right.numel(),
        "Only multiplication of row-major and column-major matrices is supported by cuBLASLt",
    )


def _fits(values: Tensor, scaling: Scaling, scales: Tensor) -> bool:
    if scales.dtype != torch.float:
        return False
    return (
        scales.numel() == 1
        if scaling is Scaling.WHOLE
        else scales.shape == scales_shape(scaling, *values.shape)
    )


def _sums(factors: Sequence[tuple[Tensor, Scaling, Tensor]]) -> Tensor:
    """The depth comes last in both factors, and in their scales."""
    (left, scaling, by_row), (right, _, by_column) = factors
    if scaling in (Scaling.WHOLE, Scaling.ROWS):
        return left.float() @ right.float().T * by_row.reshape(-1, 1) * by_column.reshape(1, -1)
    widened = []
    for values, scaling, scales in factors:
        by_rows = scales.repeat_interleave(BLOCK, 0) if scaling is Scaling.SQUARE_BLOCKS else scales
        widened.append(values.float() * by_rows.repeat_interleave(BLOCK, 1)[: len(values), : values.size(1)])
    return widened[0] @ widened[1].T


def _result(
    sums: Tensor, depth: int, bias: Tensor | None, scale: Tensor | None, dtype: torch.dtype
) -> Tensor:
    check(dtype in (*_16_BITS, torch.float) or is_float8(dtype), f"a scaled product cannot be of {dtype}")
    if bias is not None:
        check(bias.numel() == sums.size(1), f"Bias must be size {sums.size(1)} but got {bias.numel()}")
        check(dtype != torch.float, "Bias is not supported when out_dtype is set to Float32")
        check(bias.dtype in _16_BITS, f"Bias must be BFloat16 or Half, but got {bias.dtype}")
        check(dtype not in _16_BITS or bias.dtype == dtype, f"Bias must be {dtype}, but got {bias.dtype}")
        sums = sums + bias.reshape(-1) if depth else sums
    if scale is not None:
        check(scale.numel() == 1 and scale.dtype == torch.float, "scale_result must be a float scalar")
    if is_float8(dtype):
        most = torch.finfo(dtype).max
        sums = (sums if scale is None else sums * scale.reshape(())).clamp(-most, most)
    return sums.to(dtype)


@gpu_only("_scaled_mm")
def scaled(
    left: Tensor,
    right: Tensor,
    left_scale: Tensor,
    right_scale: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    _check_factors(left, right, (left_scale, right_scale))
    by_column = right_scale.T if right_scale.dim() == 2 else right_scale
    for one, other in SCALINGS:
        factors = (left, one, left_scale), (right.T, other, by_column)
        if all(_fits(*factor) for factor in factors):
            return _result(_sums(factors), left.size(1), bias, scale_result, out_dtype or left.dtype)
    raise RuntimeError(
        f"Invalid scaling configuration. The scales must be float32, and be singletons, or have the shapes "
        f"({len(left)}, 1) and (1, {right.size(1)}), or cover blocks of 1x128 or 128x128. Got "
        f"{left_scale.dtype} of {tuple(left_scale.shape)} and "
        f"{right_scale.dtype} of {tuple(right_scale.shape)}."
    )


def _by_recipe(
    values: Tensor, scales: list[Tensor], recipes: list[int], swizzles: list[int], is_right: bool
) -> tuple[Tensor, Scaling, Tensor]:
    check(set(recipes) <= RECIPES.keys() and not any(swizzles), _NO_MICROSCALING, NotImplementedError)
    check(len(scales) == len(recipes) == 1, "each factor must have one scale and one recipe", ValueError)
    (given,), scaling = scales, RECIPES[recipes[0]]
    rows, depth = values.shape
    shape, is_turned = recipe_layout(scaling, rows, depth, is_right)
    check(
        given.dtype == torch.float
        and (given.numel() == 1 if scaling is Scaling.WHOLE else given.shape == shape),
        f"scale_{'ab'[is_right]} must have shape {shape} of Float elements, got {given.dtype} of "
        f"{tuple(given.shape)}",
        ValueError,
    )
    return values, scaling, given[: scales_shape(scaling, rows, depth)[1]].T if is_turned else given


@gpu_only("_scaled_mm_v2")
def scaled_by_recipes(
    left: Tensor,
    right: Tensor,
    left_scales: list[Tensor],
    left_recipes: list[int],
    left_swizzles: list[int],
    right_scales: list[Tensor],
    right_recipes: list[int],
    right_swizzles: list[int],
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    check(
        [axis % 2 for axis in contraction_dim] in ([], [1, 0]),
        "torchport sums only over the inner dimensions. Transpose the factors instead.",
        NotImplementedError,
    )
    _check_factors(left, right, left_scales + right_scales)
    a = _by_recipe(left, left_scales, left_recipes, left_swizzles, is_right=False)
    b = _by_recipe(right.T, right_scales, right_recipes, right_swizzles, is_right=True)
    check(
        (a[1], b[1]) in SCALINGS, "Invalid scaling configuration: the recipes do not go together", ValueError
    )
    return _result(_sums((a, b)), left.size(1), bias, None, out_dtype or left.dtype)


@gpu_only("_scaled_mm.out")
def scaled_into(*arguments: Any, out: Tensor) -> Tensor:
    """Without a dtype, the result takes that of `out`."""
    *first, dtype = (*arguments, None, None, None)[:7]
    return with_out(scaled)(*first, dtype or out.dtype, out=out)


@gpu_only("_scaled_mm_v2.out")
def scaled_by_recipes_into(*arguments: Any, out: Tensor) -> Tensor:
    return with_out(scaled_by_recipes)(*arguments[:9], arguments[9] or out.dtype, *arguments[10:], out=out)


@gpu_only("_scaled_addmm")
def added(
    addend: Tensor, *arguments: Any, beta: float = 1, alpha: float = 1, use_fast_accum: bool = False
) -> Tensor:
    multiply: Any = scaled_by_recipes if addend.is_cpu else torch.ops.aten._scaled_mm_v2
    sums: Tensor = multiply(*arguments[:8], None, torch.float, *(arguments[8:] or [[]]), use_fast_accum)
    check(addend.shape == sums.shape, f"input must have the product's shape, {tuple(sums.shape)}", ValueError)
    return (sums.mul_(alpha).add_(addend, alpha=beta) if beta else sums.mul_(alpha)).to(addend.dtype)


@gpu_only("_scaled_addmm_")
def added_in_place(addend: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return addend.copy_(added(addend, *arguments, **options))


gpu_only("_scaled_addmm.out")(with_out(added))
