"""One recurrent layer, in one direction or both. composites/recurrent.py calls these.

The input is time x row x feature. Each weight and bias has the directions' side by side in its first axis.
States are direction x row x feature.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torchport.kernels.declines import require
from torchport.kernels.dtypes import BFLOAT16, BYTE, FLOAT, HALF, INT, DType
from torchport.kernels.generators.elementwise import elementwise
from torchport.kernels.generators.recurrence import fits_one_kernel
from torchport.kernels.operators import sweeps
from torchport.kernels.operators.copies import copy, dense, fill, zeros
from torchport.kernels.operators.matmul import matmul
from torchport.kernels.operators.reductions import both_extremes, total
from torchport.kernels.plan import Plan
from torchport.kernels.problems import Recurrent, RecurrentCell, RecurrentPass
from torchport.kernels.registry import serves
from torchport.kernels.structs import PreparedRoutine
from torchport.kernels.tensors import Tensor

_LAYER = """str kind, bool allows_tf32, bool allows_half, Tensor? lengths, Tensor x, Tensor input_weight,
Tensor hidden_weight, Tensor? input_bias, Tensor? hidden_bias, Tensor hidden, Tensor? cell""".replace(
    "\n", " "
)
_SAVED = "Tensor saved, Tensor? output"
_GRADS = "Tensor grad_output, Tensor grad_last, Tensor? grad_last_cell"
_ROUTINES = "recurrent", "gemm"
_FEWEST_STEPS = 10  # that repay the library's kernel for loading its weights
_SMALL_WIDTH = 128  # up to this width our kernel beats the library's


class _Layer(NamedTuple):
    kind: str
    allows_tf32: bool
    allows_half: bool  # in the place of bfloat16, as PyTorch's autocast does for cuDNN
    lengths: Tensor | None
    x: Tensor
    input_weight: Tensor
    hidden_weight: Tensor
    input_bias: Tensor | None
    hidden_bias: Tensor | None
    hidden: Tensor
    cell: Tensor | None

    @property
    def parameters(self) -> tuple[Tensor | None, ...]:
        return self.input_weight, self.hidden_weight, self.input_bias, self.hidden_bias

    @property
    def library_dtype(self) -> DType:
        return HALF if self.allows_half and self.x.dtype is BFLOAT16 else self.x.dtype

    @property
    def by_way(self) -> Tensor:
        """The hidden weights as direction x gates x feature."""
        ways = self.hidden.sizes[0]
        return self.hidden_weight.split(0, ways, self.hidden_weight.sizes[0] // ways)


def _checked(plan: Plan, arguments: Sequence[Any]) -> _Layer:
    layer = _Layer._make(arguments[: len(_Layer._fields)])
    (ways, rows, width), dtype = layer.hidden.sizes, layer.x.dtype
    gates = ways * sweeps.CELLS[layer.kind].gates * width
    given = *layer.parameters, layer.hidden, layer.cell
    shapes = (
        (gates, layer.x.sizes[2]),
        (gates, width),
        (gates,),
        (gates,),
        *[(ways, layer.x.sizes[1], width)] * 2,
    )
    require(dtype.kind == "real", "the input is integral or complex")
    require(all(x is None or x.dtype is dtype for x in given), "the dtypes differ")
    require(rows and width, "the state is empty")
    require(
        all(x is None or x.sizes == sizes for x, sizes in zip(given, shapes, strict=True)),
        "the shapes do not match",
    )
    plan.switches = plan.switches._replace(matmul_tf32=layer.allows_tf32)
    return layer._replace(x=dense(plan, layer.x), hidden_weight=dense(plan, layer.hidden_weight))


def _product(plan: Plan, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    out = plan.empty((left.sizes[0], right.sizes[1]), left.dtype)
    matmul(plan, out.unsqueeze(0), left.unsqueeze(0), right.unsqueeze(0), bias=bias)
    return out


def _rows_of(sequence: Tensor) -> Tensor:
    count = sequence.sizes[0] * sequence.sizes[1]
    return sequence.view(count, sequence.numel // count)


def _routine(plan: Plan, layer: _Layer, which: RecurrentPass) -> PreparedRoutine | None:
    cell, (steps, rows, features) = RecurrentCell[layer.kind.upper()], layer.x.sizes
    return plan.target.routine(
        Recurrent(which, cell, layer.library_dtype, steps, rows, features, layer.hidden.sizes[2])
    )


def _repays_the_library(plan: Plan, layer: _Layer) -> bool:
    ways, rows, width = layer.hidden.sizes
    weight = sweeps.by_gate(layer.by_way, 1, sweeps.CELLS[layer.kind].gates)
    is_small = width <= _SMALL_WIDTH and fits_one_kernel(plan, weight, rows)
    is_plain = ways == 1 and layer.lengths is None and layer.x.sizes[0] >= _FEWEST_STEPS
    return plan.switches.dnn and is_plain and not is_small


def _parts(weights: Tensor, layer: _Layer) -> list[Tensor]:
    """The place of each parameter among a library's weights."""
    parts, start = [], 0
    for like in (*layer.parameters[:2], *[layer.hidden_weight.without(1)] * 2):
        assert like
        parts.append(weights.narrow(0, start, like.numel).view(*like.sizes))
        start += like.numel
    return parts


def _library_operands(plan: Plan, layer: _Layer) -> list[Tensor]:
    """The first of `Recurrent`'s pointers, up to the cell."""
    (steps, rows, features), (gates, width) = layer.x.sizes, layer.hidden_weight.sizes
    weights = plan.empty([gates * (features + width + 2)], layer.library_dtype)
    for part, given in zip(_parts(weights, layer), layer.parameters, strict=True):
        if given:
            copy(plan, part, given)
        else:
            fill(plan, part, 0)
    x, hidden, cell = (
        dense(plan, t, dtype=weights.dtype) for t in (layer.x, layer.hidden, layer.cell or layer.hidden)
    )
    return [fill(plan, plan.empty([rows], INT), steps), x, weights, hidden, cell]


def _library_forward(
    plan: Plan, layer: _Layer, routine: PreparedRoutine, saves: bool
) -> tuple[Tensor | None, ...]:
    """The backward gets an output of its own, as the caller may overwrite the other."""
    sized, dtype = _routine(plan, layer, RecurrentPass.RESERVE) if saves else None, layer.library_dtype
    kept = plan.empty((*layer.x.sizes[:2], 1, layer.hidden.sizes[2]), dtype)
    reserve = plan.empty([sized.workspace_bytes if sized else 0], BYTE)
    last = [plan.empty(layer.hidden.sizes, dtype) for _ in range(2)]
    plan.add_counted_routine(
        routine, [*_library_operands(plan, layer), kept, reserve, *last], [kept, reserve, *last]
    )
    hidden, cell = (dense(plan, part, dtype=layer.x.dtype) for part in last)
    return copy(plan, plan.empty(kept.sizes, layer.x.dtype), kept), hidden, layer.cell and cell, reserve, kept


@serves(
    "torchport::recur", schema=f"({_LAYER}, bool saves) -> ({', '.join(['Tensor'] * 5)})", routines=_ROUTINES
)
def forward(plan: Plan, *arguments: Any) -> tuple[Tensor | None, ...]:
    """The output, the last hidden state and cell, and two tensors for the backward."""
    layer, saves = _checked(plan, arguments), bool(arguments[-1])
    which, (steps, rows, _) = RecurrentPass.TRAINING if saves else RecurrentPass.INFERENCE, layer.x.sizes
    if _repays_the_library(plan, layer) and (routine := _routine(plan, layer, which)):
        return _library_forward(plan, layer, routine, saves)
    plan.note = "recurrent torchport"
    gates = _product(plan, _rows_of(layer.x), layer.input_weight.transposed, layer.input_bias)
    gates = gates.view(steps, rows, *layer.by_way.sizes[:2])
    bias = layer.hidden_bias and layer.hidden_bias.split(0, *layer.by_way.sizes[:2])
    return *sweeps.forward(
        plan, layer.kind, layer.by_way, layer.lengths, gates, bias, layer.hidden, layer.cell, saves
    ), None


@serves(
    "torchport::recur_backward",
    schema=f"({_LAYER}, {_SAVED}, {_GRADS}, bool[] wanted) -> ({', '.join(['Tensor'] * 7)})",
    routines=_ROUTINES,
)
def backward(plan: Plan, *arguments: Any) -> tuple[Tensor | None, ...]:
    """For the input, the four parameters and the first state. `wanted` is of the first five."""
    layer, (saved, output, *grads, wanted) = _checked(plan, arguments), arguments[len(_Layer._fields) :]
    if output:
        return _library_backward(plan, layer, saved, output, *grads)
    from_input, from_state, *grad_first = sweeps.backward(
        plan, layer.kind, layer.by_way, layer.lengths, saved, *grads
    )
    found: list[Tensor | None] = [None] * 5
    by_row, dtype = _rows_of(from_input), layer.x.dtype
    if wanted[0]:
        found[0] = _product(plan, by_row, layer.input_weight).view(*layer.x.sizes)
    if wanted[1]:
        found[1] = _product(plan, by_row.transposed, _rows_of(layer.x))
    if wanted[2]:
        found[2] = grad = plan.empty(layer.hidden_weight.sizes, dtype)
        left, before = (x.view(by_row.sizes[0], *x.sizes[2:]) for x in (from_state, saved))
        matmul(
            plan, grad.view(*layer.by_way.sizes), left.permute(1, 2, 0), before.without(2).permute(1, 0, 2)
        )
    for place, grad_gates in ((3, from_input), (4, from_state)):
        if wanted[place]:
            found[place] = total(plan, _rows_of(grad_gates), 0, False, None)
    return *found, *grad_first


def _scale_for_half(plan: Plan, grads: Sequence[Tensor]) -> Tensor:
    """The power of two that brings the largest gradient near 1/16. In bfloat16 nobody has scaled them."""
    ends = {
        f"end{n}": end
        for n, end in enumerate(e for grad in grads for e in both_extremes(plan, grad, None, False))
    }
    code = "float most = 1e-30f;" + "".join(f"most = fmax(most, fabs({name}));" for name in ends)
    scale = plan.empty((), FLOAT)
    elementwise(plan, "scale_for_half", code + "out = exp2(-4 - ceil(log2(most)));", ends, {"out": scale})
    return scale


def _library_backward(
    plan: Plan,
    layer: _Layer,
    reserve: Tensor,
    output: Tensor,
    grad_output: Tensor,
    grad_last: Tensor,
    grad_last_cell: Tensor | None,
) -> tuple[Tensor | None, ...]:
    routine, operands, dtype = (
        _routine(plan, layer, RecurrentPass.BACKWARD),
        _library_operands(plan, layer),
        output.dtype,
    )
    assert routine
    given = grad_last, grad_last_cell or grad_last, grad_output
    scale = None if dtype is layer.x.dtype else _scale_for_half(plan, given)

    def converted(x: Tensor, to: DType, operator: str) -> Tensor:
        out = plan.empty(x.sizes, to)
        if not scale:
            return copy(plan, out, x)
        elementwise(plan, "rescale", f"out = a {operator} scale;", {"a": x, "scale": scale}, {"out": out})
        return out

    reserve = copy(
        plan, plan.empty(reserve.sizes, BYTE), reserve
    )  # the graph may be kept for another backward
    grads = [converted(grad, dtype, "*") for grad in given]
    grad_x, grad_weights = plan.empty(layer.x.sizes, dtype), zeros(plan, operands[2].sizes, dtype)
    grad_first = [plan.empty(layer.hidden.sizes, dtype) for _ in range(2)]
    written = [grad_x, grad_weights, *grad_first]
    plan.add_counted_routine(routine, [*operands, output, reserve, *grads, *written], [reserve, *written])
    inputs = layer.x, *layer.parameters, layer.hidden, layer.cell
    found = zip((grad_x, *_parts(grad_weights, layer), *grad_first), inputs, strict=True)
    return tuple(of and converted(grad, layer.x.dtype, "/") for grad, of in found)
