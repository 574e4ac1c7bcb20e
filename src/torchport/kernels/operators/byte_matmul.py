"""Products of two matrices of int8, or of 8-bit floats with their scales."""

from typing import NamedTuple

from torchport.kernels.declines import Decline, require
from torchport.kernels.dtypes import BFLOAT16, DTYPES, FLOAT, HALF, INT, LARGEST, DType
from torchport.kernels.generators import few_rows
from torchport.kernels.generators.elementwise import elementwise
from torchport.kernels.generators.epilogues import Epilogue
from torchport.kernels.generators.matrix_tiles import multiply_in_tiles
from torchport.kernels.operators.copies import dense, padded_rows, zeros
from torchport.kernels.operators.matmul import matmul
from torchport.kernels.plan import Plan
from torchport.kernels.problems import ByteGemm, Scaling
from torchport.kernels.registry import serves
from torchport.kernels.tensors import VECTOR_BYTES, Tensor, Value, ceiling

BLOCK = 128
# By the values of torch.nn.functional.ScalingType.
RECIPES = {0: Scaling.WHOLE, 1: Scaling.ROWS, 4: Scaling.BLOCKS_OF_ROWS, 5: Scaling.SQUARE_BLOCKS}
# The pairs that a GPU takes, in the order in which `_scaled_mm` tries them on its scales' shapes.
SCALINGS = [
    (Scaling.WHOLE, Scaling.WHOLE),
    (Scaling.ROWS, Scaling.ROWS),
    (Scaling.SQUARE_BLOCKS, Scaling.BLOCKS_OF_ROWS),
    (Scaling.BLOCKS_OF_ROWS, Scaling.SQUARE_BLOCKS),
    (Scaling.BLOCKS_OF_ROWS, Scaling.BLOCKS_OF_ROWS),
]


def scales_shape(scaling: Scaling, rows: int, depth: int) -> tuple[int, int]:
    """How many scales a factor has along each axis."""
    if scaling in (Scaling.WHOLE, Scaling.ROWS):
        return rows if scaling is Scaling.ROWS else 1, 1
    return rows if scaling is Scaling.BLOCKS_OF_ROWS else ceiling(rows, BLOCK), ceiling(depth, BLOCK)


def recipe_layout(scaling: Scaling, rows: int, depth: int, is_right: bool) -> tuple[tuple[int, int], bool]:
    """The shape of `_scaled_mm_v2`'s scales, and whether that is `scales_shape` turned and perhaps padded."""
    tall, wide = scales_shape(scaling, rows, depth)
    if scaling is Scaling.SQUARE_BLOCKS:
        return (ceiling(wide, 4) * 4, tall), True
    return ((wide, tall), True) if scaling is Scaling.ROWS and is_right else ((tall, wide), False)


class _Factor(NamedTuple):
    values: Tensor  # the depth comes last, in the right factor too
    scaling: Scaling = Scaling.NONE
    scales: Tensor | None = None  # of `scales_shape`

    def scales_for_library(self, plan: Plan) -> list[Tensor]:
        if self.scales is None:
            return []
        if self.scaling is not Scaling.SQUARE_BLOCKS:
            return [dense(plan, self.scales, (0, 1))]
        return [padded_rows(plan, self.scales, 4)]


def _by_library(
    plan: Plan,
    out: Tensor,
    left: _Factor,
    right: _Factor,
    bias: Tensor | None = None,
    fast_sums: bool = False,
) -> bool:
    """Whether a provider has taken the call. It computes the transpose, so the factors change places."""
    a, b = right.values, left.values
    problem = ByteGemm(
        a_dtype=a.dtype,
        b_dtype=b.dtype,
        c_dtype=out.dtype,
        m=a.sizes[0],
        n=b.sizes[0],
        k=a.sizes[1],
        a_scaling=right.scaling,
        b_scaling=left.scaling,
        has_bias=bias is not None,
        fast_sums=fast_sums,
    )
    if routine := plan.target.routine(problem):
        scales = [*right.scales_for_library(plan), *left.scales_for_library(plan)]
        added = [] if bias is None else [dense(plan, bias)]
        plan.add_routine(routine, [dense(plan, a), dense(plan, b), out, *scales, *added], [out])
    return routine is not None


@serves("_int_mm", routines=("gemm",))
def integer_product(plan: Plan, left: Tensor, right: Tensor) -> Tensor:
    _require_matrices(left, right)
    require(left.dtype is right.dtype is DTYPES["Char"], "the factors are not int8")
    sizes = left.sizes[0], right.sizes[1]
    if not left.numel or not right.numel:
        return zeros(plan, sizes, INT)
    out = plan.empty(sizes, INT)
    left, right = (padded_rows(plan, factor, VECTOR_BYTES) for factor in (left, right.transposed))
    if not _by_library(plan, out, _Factor(left), _Factor(right)):
        multiply_in_tiles(plan, out.unsqueeze(0), left.unsqueeze(0), right.unsqueeze(0), Epilogue())
    return out


def _widened(plan: Plan, factor: _Factor, dtype: DType) -> Tensor:
    """bfloat16 holds every 8-bit float. Scales of blocks are applied here, as they vary along the sum."""
    values, scaling, scales = factor
    if scales is None:
        return dense(plan, values, dtype=dtype)
    out = plan.empty(values.sizes, dtype)
    height = BLOCK if scaling is Scaling.SQUARE_BLOCKS else 1

    def pieces(size: int, edge: int) -> list[tuple[int, int, int]]:
        """The whole blocks and the rest: the first, how many, and their edge."""
        return [(0, size // edge, edge), (size // edge, 1, size % edge)]

    for row, rows, tall in pieces(values.sizes[0], height):
        for column, columns, wide in pieces(values.sizes[1], BLOCK):
            to, source = (
                tensor.narrow(1, column * BLOCK, columns * wide)
                .narrow(0, row * height, rows * tall)
                .split(1, columns, wide)
                .split(0, rows, tall)
                for tensor in (out, values)
            )
            if to.numel:
                own = scales.narrow(0, row, rows).narrow(1, column, columns).unsqueeze(2).unsqueeze(1)
                elementwise(plan, "scale", "out = a * scale;", {"a": source, "scale": own}, {"out": to})
    return out


def _sums(plan: Plan, sums: Tensor, left: _Factor, right: _Factor, result: DType, fast_sums: bool) -> None:
    if _by_library(plan, sums, left, right, fast_sums=fast_sums):
        return
    if left.scales is None and sums.sizes[0] <= few_rows.MOST_ROWS:
        rows = dense(plan, left.values, dtype=BFLOAT16)  # once, and not for each column
        return few_rows.times_bytes(plan, sums, rows, dense(plan, right.values))
    dtype = FLOAT if left.scales is not None and result is not BFLOAT16 else BFLOAT16
    a, b = (_widened(plan, factor, dtype).unsqueeze(0) for factor in (left, right))
    matmul(plan, sums.unsqueeze(0), a, b.transposed)


def _scaled(
    plan: Plan,
    left: _Factor,
    right: _Factor,
    bias: Tensor | None,
    result_scale: Tensor | None,
    dtype: DType | None,
    fast_sums: bool,
) -> Tensor:
    a, b = left.values, right.values
    sizes, dtype = (a.sizes[0], b.sizes[0]), dtype or (plan.outs[0] if plan.outs else a).dtype
    require(
        a.dtype.is_float8 and b.dtype.is_float8 and not a.dtype.name == b.dtype.name == "Float8_e5m2",
        "the factors are not 8-bit floats, or both are float8_e5m2",
    )
    require(not (a.sizes[1] | b.sizes[0]) % 16, "the right factor's sizes are not multiples of 16")
    require(dtype.is_float8 or dtype in (HALF, BFLOAT16, FLOAT), "the result's dtype is not one for float8")
    if bias is not None:
        require(bias.sizes == sizes[1:], "the bias does not have one value for each column")
        require(
            bias.dtype in (HALF, BFLOAT16) and (dtype.is_float8 or bias.dtype is dtype),
            "the bias does not have 16 bits, or not the result's dtype",
        )
    if result_scale is not None:
        require(
            result_scale.numel == 1 and result_scale.dtype is FLOAT, "the result's scale is not one float"
        )
    if not a.numel or not b.numel:
        return zeros(plan, sizes, dtype)
    require(a.strides[1] == b.strides[1] == 1, "the factors are not row-major and column-major")
    out = plan.empty(sizes, dtype)
    if not dtype.is_float8 and _by_library(plan, out, left, right, bias, fast_sums):
        return out
    sums = plan.empty(sizes, FLOAT)
    inputs: dict[str, Tensor | Value] = {"a": sums}
    code = "out = a;"
    if left.scales and right.scales and left.scaling in (Scaling.WHOLE, Scaling.ROWS):
        inputs |= {"by_row": left.scales, "by_column": right.scales.transposed}
        code, left, right = "out = a * by_row * by_column;", _Factor(a), _Factor(b)
    _sums(plan, sums, left, right, dtype, fast_sums)
    if bias is not None:
        inputs["bias"] = bias
        code += " out += bias;"
    if dtype.is_float8:
        if result_scale is not None:
            inputs["by_all"] = result_scale.restrided((), ())
            code += " out *= by_all;"
        inputs["most"] = Value(LARGEST[dtype.name], FLOAT)
        code += " out = out > most ? most : out < -most ? -most : out;"
    elementwise(plan, "scale_sums", code, inputs, {"out": out})
    return out


def _factor(values: Tensor, scaling: Scaling, scales: Tensor) -> _Factor | None:
    if scaling is Scaling.WHOLE and scales.numel == 1:
        scales = scales.restrided((1, 1), (1, 1))
    fits = scales.dtype is FLOAT and scales.sizes == scales_shape(scaling, *values.sizes)
    return _Factor(values, scaling, scales) if fits else None


def _require_matrices(left: Tensor, right: Tensor) -> None:
    require(
        left.rank == right.rank == 2 and left.sizes[1] == right.sizes[0], "the factors' shapes do not match"
    )


@serves("_scaled_mm", routines=("gemm",), takes_float8=True)
def scaled_product(
    plan: Plan,
    left: Tensor,
    right: Tensor,
    left_scales: Tensor,
    right_scales: Tensor,
    bias: Tensor | None,
    result_scale: Tensor | None,
    dtype: DType | None,
    fast_sums: bool,
) -> Tensor:
    _require_matrices(left, right)
    right_scales = right_scales.transposed if right_scales.rank == 2 else right_scales
    for one, other in SCALINGS:
        if (a := _factor(left, one, left_scales)) and (b := _factor(right.transposed, other, right_scales)):
            return _scaled(plan, a, b, bias, result_scale, dtype, fast_sums)
    raise Decline("the scales are not float32 for the whole, for rows or for blocks of 128")


def _by_recipe(values: Tensor, scales: list[Tensor], recipes: list[int], is_right: bool) -> _Factor:
    require(len(scales) == len(recipes) == 1 and recipes[0] in RECIPES, "the recipe is not one for float32")
    (given,), scaling = scales, RECIPES[recipes[0]]
    rows, depth = values.sizes
    shape, is_turned = recipe_layout(scaling, rows, depth, is_right)
    if is_turned:
        require(given.sizes == shape, "the scales' shape does not suit their recipe")
        given = given.narrow(0, 0, scales_shape(scaling, rows, depth)[1]).transposed
    if factor := _factor(values, scaling, given):
        return factor
    raise Decline("the scales' shape does not suit their recipe")


@serves("_scaled_mm_v2", routines=("gemm",), takes_float8=True)
def scaled_by_recipes(
    plan: Plan,
    left: Tensor,
    right: Tensor,
    left_scales: list[Tensor],
    left_recipes: list[int],
    left_swizzles: list[int],
    right_scales: list[Tensor],
    right_recipes: list[int],
    right_swizzles: list[int],
    bias: Tensor | None,
    dtype: DType | None,
    summed: list[int],
    fast_sums: bool,
) -> Tensor:
    _require_matrices(left, right)
    require(not any(left_swizzles + right_swizzles), "the scales are swizzled")
    require([axis % 2 for axis in summed] in ([], [1, 0]), "the sum is over other dimensions")
    a = _by_recipe(left, left_scales, left_recipes, is_right=False)
    b = _by_recipe(right.transposed, right_scales, right_recipes, is_right=True)
    require((a.scaling, b.scaling) in SCALINGS, "the two recipes do not go together")
    return _scaled(plan, a, b, bias, None, dtype, fast_sums)
