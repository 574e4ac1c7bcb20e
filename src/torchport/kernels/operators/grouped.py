"""Grouped products, as in a mixture of experts. The offsets that cut a matrix stay on the device."""

from torchport.kernels.declines import require
from torchport.kernels.dtypes import BFLOAT16, FLOAT, HALF, INT, DType
from torchport.kernels.generators.matrix_tiles import Cut, multiply_groups, unit_axis
from torchport.kernels.operators.copies import copy, fill
from torchport.kernels.operators.matmul import has_gemm, matmul
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.tensors import VECTOR_BYTES, Shape, Tensor, ceiling, dense_strides

Scales = tuple[Tensor, Tensor]


def padded_strides(sizes: Shape, itemsize: int) -> Shape:
    """Each row of a result starts at a multiple of 16 bytes, so that it can be a factor in turn."""
    unit = VECTOR_BYTES // itemsize
    return dense_strides((*sizes[:-1], ceiling(sizes[-1], unit) * unit))


def _count_of(left: Tensor, right: Tensor, offsets: Tensor | None) -> int:
    require(
        {left.rank, right.rank} <= {2, 3} and left.sizes[-1] == right.sizes[-2],
        "the factors' shapes do not match",
    )
    require((offsets is None) == (left.rank == right.rank == 3), "the offsets are missing, or cut nothing")
    counts = {factor.sizes[0] for factor in (left, right) if factor.rank == 3}
    if offsets is not None:
        require(offsets.rank == 1 and offsets.dtype is INT, "the offsets are not a vector of int32")
        counts.add(offsets.numel)
    require(len(counts) == 1, "the arguments differ in their number of groups")
    require(unit_axis(left) and unit_axis(right), "a factor's rows do not start at multiples of 16 bytes")
    return counts.pop()


def _by_group(scales: Tensor, count: int, size: int, is_shared: bool, is_flat: bool) -> Tensor:
    shape = (size,) if is_shared else (count * size,) if is_flat else (count, size)
    require(scales.dtype is FLOAT and scales.sizes == shape, "there is not one float32 scale for each row")
    return scales.split(0, count, size) if is_flat else scales.expand((count, size))


def _grouped(
    plan: Plan,
    left: Tensor,
    right: Tensor,
    offsets: Tensor | None,
    scales: Scales | None = None,
    fast_sums: bool = True,
    may_decline: bool = True,
) -> Tensor:
    count, (rows, depth), columns = _count_of(left, right, offsets), left.sizes[-2:], right.sizes[-1]
    dtype, ranks = BFLOAT16 if scales else left.dtype, (left.rank, right.rank)
    if scales:
        scales = (
            _by_group(scales[0], count, rows, ranks == (2, 3), ranks == (2, 2)),
            _by_group(scales[1], count, columns, ranks == (3, 2), ranks == (2, 2)),
        )
    sizes = (count, rows, columns) if left.rank == right.rank else (rows, columns)
    result = plan.empty(sizes, dtype, padded_strides(sizes, dtype.size))
    if not count or not left.numel or not right.numel:
        return fill(plan, result, 0)
    if offsets is None and not scales:
        matmul(plan, result, left, right)
        return result
    right, units = right.transposed, plan.target.matrix_dtypes
    if may_decline and not (dtype.name in units and plan.tuning.groups_in_tiles):
        work = rows * columns * depth * (count if offsets is None else 1)
        require(
            work < plan.tuning.grouped_work or not has_gemm(plan, dtype),
            "the product is large, and the library's gemm is quicker at it",
        )
    if left.dtype is not right.dtype or (left.dtype.name not in units and dtype.name in units):
        left, right = (copy(plan, plan.empty(factor.sizes, dtype), factor) for factor in (left, right))
    out, left, right = (tensor.expand((count, *tensor.sizes[-2:])) for tensor in (result, left, right))
    if ranks == (3, 2):  # the columns are cut, which are the rows of the transpose
        out, left, right, scales = out.transposed, right, left, scales and (scales[1], scales[0])
    cut = None if offsets is None else Cut("depth" if ranks == (2, 2) else "rows", offsets)
    multiply_groups(plan, out, left, right, cut, scales, fast_sums or not left.dtype.is_float8)
    return result


@serves("_grouped_mm", routines=("gemm",))
def grouped_product(
    plan: Plan, left: Tensor, right: Tensor, offsets: Tensor | None, bias: Tensor | None, dtype: DType | None
) -> Tensor:
    require(
        left.dtype is right.dtype is (dtype or left.dtype) and left.dtype in (HALF, BFLOAT16, FLOAT),
        "the factors and the result do not share a real dtype of 16 or 32 bits",
    )
    require(bias is None, "there is a bias")
    return _grouped(plan, left, right, offsets)


@serves("_scaled_grouped_mm", takes_float8=True, routines=("gemm",))
def scaled_grouped_product(
    plan: Plan,
    left: Tensor,
    right: Tensor,
    left_scales: Tensor,
    right_scales: Tensor,
    offsets: Tensor | None,
    bias: Tensor | None,
    result_scale: Tensor | None,
    dtype: DType | None,
    fast_sums: bool,
) -> Tensor:
    require(left.dtype.is_float8 and right.dtype.is_float8, "the factors are not 8-bit floats")
    require(
        bias is None and result_scale is None and dtype in (None, BFLOAT16),
        "the result is not bfloat16, or has a bias or a scale",
    )
    require(
        min(left.rank, right.rank) >= 2 and (unit_axis(left), unit_axis(right)) == (-1, -2),
        "the factors are not row-major and column-major",
    )
    require(not (right.sizes[-1] | right.sizes[-2]) % 16, "the right factor's sizes are not multiples of 16")
    return _grouped(plan, left, right, offsets, (left_scales, right_scales), fast_sums)


@serves("_scaled_grouped_mm_v2", takes_float8=True, routines=("gemm",))
def scaled_grouped_by_recipes(
    plan: Plan,
    left: Tensor,
    right: Tensor,
    left_scales: list[Tensor],
    left_recipes: list[int],
    left_swizzles: list[int],
    right_scales: list[Tensor],
    right_recipes: list[int],
    right_swizzles: list[int],
    offsets: Tensor | None,
    bias: Tensor | None,
    dtype: DType | None,
    summed: list[int],
    fast_sums: bool,
) -> Tensor:
    require(
        left_recipes == right_recipes == [1] and len(left_scales) == len(right_scales) == 1,
        "the scales are not by rows",
    )
    require(not any(left_swizzles + right_swizzles), "the scales are swizzled")
    require(not summed, "the dimensions of the sum are named")
    return scaled_grouped_product(
        plan, left, right, left_scales[0], right_scales[0], offsets, bias, None, dtype, fast_sums
    )


@serves(
    "torchport::grouped_tiles",
    schema="(Tensor left, Tensor right, Tensor offsets, Tensor[] scales) -> Tensor",
    takes_float8=True,
)
def however_large(plan: Plan, left: Tensor, right: Tensor, offsets: Tensor, scales: list[Tensor]) -> Tensor:
    """For a capture, which cannot wait for the offsets."""
    return _grouped(plan, left, right, offsets, (scales[0], scales[1]) if scales else None, may_decline=False)
