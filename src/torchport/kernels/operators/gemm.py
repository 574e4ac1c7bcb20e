"""Our own gemm, for what no library takes: which kernel multiplies."""

from torchport.kernels.dtypes import BFLOAT16, FLOAT, HALF, DType
from torchport.kernels.generators.epilogues import Epilogue
from torchport.kernels.generators.matmul import general_matmul
from torchport.kernels.generators.matrix_tiles import multiply_in_tiles, unit_axis, unit_dtype
from torchport.kernels.generators.matrix_vector import MOST_VECTORS, times_vectors
from torchport.kernels.operators.copies import copy, dense
from torchport.kernels.plan import Plan
from torchport.kernels.tensors import VECTOR_BYTES, Tensor, ceiling, dense_strides

_VECTORS_BESIDE_UNITS = 2  # with more, matrix units are quicker though most of a tile is empty
_EDGE_OF_SMALL_TILES = 64


def suits_tiles(plan: Plan, dtype: DType, allows_tf32: bool, work: int, narrow: int) -> bool:
    """For so many multiplications, and a result whose shorter edge is `narrow`."""
    tuning = plan.tuning
    if unit_dtype(plan, dtype, allows_tf32) in plan.target.matrix_dtypes:
        return work >= tuning.unit_work and narrow > _VECTORS_BESIDE_UNITS
    is_large = work >= tuning.plain_tile_work and narrow > _EDGE_OF_SMALL_TILES
    return tuning.has_plain_tiles and is_large and dtype in (HALF, BFLOAT16, FLOAT)


def _with_unit_axis(plan: Plan, factor: Tensor) -> Tensor:
    """`factor`, or a copy whose lines start at multiples of 16 bytes."""
    if unit_axis(factor):
        return factor
    distinct = factor if factor.strides[0] else factor.narrow(0, 0, 1)
    order = (1, 2, 0) if abs(factor.strides[1]) < abs(factor.strides[2]) else (2, 1, 0)
    unit, padded = VECTOR_BYTES // factor.dtype.size, list(distinct.sizes)
    padded[order[0]] = ceiling(padded[order[0]], unit) * unit
    aligned = plan.empty(distinct.sizes, factor.dtype, dense_strides(padded, order))
    return copy(plan, aligned, distinct).expand(factor.sizes)


def gemm(plan: Plan, out: Tensor, left: Tensor, right: Tensor, epilogue: Epilogue, allows_tf32: bool) -> None:
    """out[i] = left[i] @ right[i], for batches of matrices that are not empty."""
    left, right = (dense(plan, factor) if factor.is_neg else factor for factor in (left, right.transposed))
    (batches, rows, columns), depth = out.sizes, left.sizes[2]
    narrow = min(rows, columns)
    if suits_tiles(plan, left.dtype, allows_tf32, out.numel * depth, narrow):
        left, right = _with_unit_axis(plan, left), _with_unit_axis(plan, right)
        multiply_in_tiles(plan, out, left, right, epilogue, allows_tf32)
    elif narrow > MOST_VECTORS or batches * max(rows, columns) * depth <= plan.tuning.small:
        general_matmul(plan, out, left, right, epilogue)
    elif columns <= rows:
        times_vectors(plan, out, left, right, epilogue)
    else:
        times_vectors(plan, out.transposed, right, left, epilogue.transposed)
