"""A plan that compares a card's matrix units with plain arithmetic, for units that have never run here."""

import copy

from torchport.kernels.dtypes import DTYPES, FLOAT, INT, LONG, DType
from torchport.kernels.generators.attention import Attention, Draws, Packing, Window
from torchport.kernels.generators.attention_tiling import TileShape
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.generators.epilogues import Epilogue, sum_dtype
from torchport.kernels.generators.fused_attention import Saved, forward
from torchport.kernels.generators.matmul import general_matmul
from torchport.kernels.generators.matrix_tiles import multiply_in_tiles
from torchport.kernels.operators.copies import zeros
from torchport.kernels.plan import Plan
from torchport.kernels.source import Operands
from torchport.kernels.tensors import Tensor, Value

_EDGE, _FEATURES = 144, 64


def _factor(plan: Plan, dtype: DType, salt: int, *sizes: int) -> Tensor:
    """Whole numbers from -2 to 2, whose sums are exact in any order."""
    made = plan.empty(sizes, dtype)
    code = "set_out((int)(((u32)i + (u32)salt) * 0x9e3779b9u >> 16) % 5 - 2, i);"
    for_each(
        plan, "trial_factor", {"i": made.numel}, code, {}, {"out": made.view(made.numel)}, {"salt": salt}
    )
    return made


def _compare(plan: Plan, differs: Tensor, ours: Tensor, plain: Tensor, tolerance: float) -> None:
    code = """const int is_near = fabs((float)a(i) - (float)b(i)) <= tolerance;
if (!is_near) atomic_cas_32((TP_GLOBAL u32*)differs_data, 0, 1);"""
    inputs = {"a": ours.view(ours.numel), "b": plain.view(plain.numel)}
    operands: Operands = {**inputs, "tolerance": Value(tolerance, FLOAT)}
    for_each(plan, "trial_comparison", {"i": ours.numel}, code, operands, {"differs": differs})


def compare_units(plan: Plan) -> Tensor:
    """One int32, which is 0 if they agree. It tries each dtype, with one factor in each layout."""
    differs, with_units = zeros(plan, (1,), INT), plan.target
    without_units = copy.copy(with_units)
    without_units.matrix_dtypes = []
    for dtype in (DTYPES[name] for name in with_units.matrix_dtypes):
        left, right = (_factor(plan, dtype, salt, 1, _EDGE, _EDGE) for salt in (1, 1 << 20))
        ours, plain = (plan.empty(left.sizes, sum_dtype(dtype)) for _ in range(2))
        multiply_in_tiles(plan, ours, left, right.transposed, Epilogue())
        general_matmul(plan, plain, left, right.transposed, Epilogue())
        _compare(plan, differs, ours, plain, 0)
        if dtype.size != 2:
            continue
        query, key, value = (_factor(plan, dtype, salt << 20, 1, 1, _EDGE, _FEATURES) for salt in range(3))
        call = Attention(plan, query, key, value, None, 0, 1 / 16, Window(ahead=0), Packing())
        ours, plain = (plan.empty(query.sizes, dtype) for _ in range(2))
        unused = plan.empty(query.sizes[:3], FLOAT), Draws(plan.empty((), LONG), plan.empty((), LONG))
        for out, target in ((plain, without_units), (ours, with_units)):
            plan.target = target
            forward(call, TileShape(256, 64), None, Saved(out, *unused), 0)
        _compare(plan, differs, ours, plain, 0.04)
    return differs
