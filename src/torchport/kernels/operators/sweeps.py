"""All time steps of a recurrent layer, after the product with its input.

Sequences are time x row x direction x feature, and states are direction x row x feature. A row takes no part
in the steps from its length on: it keeps its state, and its outputs and gradients there are zero.
"""

from typing import NamedTuple

from torchport.kernels.generators import recurrence
from torchport.kernels.generators.recurrence import Sweep
from torchport.kernels.operators.copies import dense
from torchport.kernels.operators.matmul import matmul
from torchport.kernels.plan import Plan
from torchport.kernels.tensors import Tensor


class _Cell(NamedTuple):
    """Gate n gets `x{n}` from the input and `r{n}` from the state, each with its bias."""

    gates: int
    saved: tuple[str, ...]  # for the backward, after the state `before` the step
    forward: str  # declares those and `after`, and for an LSTM `new_cell`
    backward: str  # from `g`, declares each side's `{side}{n}`, `direct`, and for an LSTM `grad_old_cell`
    sides: tuple[str, ...] = ("dx",)  # and "dr", if the gradients of `x{n}` and `r{n}` differ


CELLS = {
    "lstm": _Cell(
        4,
        ("input_gate", "forget_gate", "cell_gate", "output_gate", "old_cell"),
        """const T input_gate = logistic(x0 + r0), forget_gate = logistic(x1 + r1), cell_gate = tanh(x2 + r2);
const T output_gate = logistic(x3 + r3), old_cell = cell;
const T new_cell = forget_gate * old_cell + input_gate * cell_gate, after = output_gate * tanh(new_cell);""",
        """const T squashed = tanh(forget_gate * old_cell + input_gate * cell_gate);
const T both = g * output_gate * (1 - squashed * squashed) + grad_cell;
const T dx0 = both * cell_gate * input_gate * (1 - input_gate);
const T dx1 = both * old_cell * forget_gate * (1 - forget_gate);
const T dx2 = both * input_gate * (1 - cell_gate * cell_gate);
const T dx3 = g * squashed * output_gate * (1 - output_gate);
const T direct = 0, grad_old_cell = both * forget_gate;""",
    ),
    "gru": _Cell(
        3,
        ("reset_gate", "update_gate", "new_gate", "recalled"),
        """const T reset_gate = logistic(x0 + r0), update_gate = logistic(x1 + r1), recalled = r2;
const T new_gate = tanh(x2 + reset_gate * recalled), after = new_gate + update_gate * (before - new_gate);""",
        """const T dx2 = g * (1 - update_gate) * (1 - new_gate * new_gate), dr2 = dx2 * reset_gate;
const T dx0 = dx2 * recalled * reset_gate * (1 - reset_gate), dr0 = dx0;
const T dx1 = g * (before - new_gate) * update_gate * (1 - update_gate), dr1 = dx1;
const T direct = g * update_gate;""",
        sides=("dx", "dr"),
    ),
    "rnn_tanh": _Cell(
        1, ("after",), "const T after = tanh(x0 + r0);", "const T dx0 = g * (1 - after * after), direct = 0;"
    ),
    "rnn_relu": _Cell(
        1, ("after",), "const T after = larger(x0 + r0, 0);", "const T dx0 = after <= 0 ? 0 : g, direct = 0;"
    ),
}
_HERE, _STATE = "time, row, way", "way, row, j"


def _given(**tensors: Tensor | None) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def by_gate(tensor: Tensor, axis: int, gates: int) -> Tensor:
    return tensor.split(axis, gates, tensor.sizes[axis] // gates)


def _is_active(lengths: Tensor | None) -> str:
    return f"const int is_active = {'time < lengths(row)' if lengths else 1};"


def forward(
    plan: Plan,
    kind: str,
    weight: Tensor,
    lengths: Tensor | None,
    gates: Tensor,
    bias: Tensor | None,
    hidden: Tensor,
    cell: Tensor | None,
    saves: bool,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The output, the last hidden state and cell, and what the backward needs."""
    how, dtype, (ways, rows, width), steps = CELLS[kind], gates.dtype, hidden.sizes, gates.sizes[0]
    output, last = plan.empty((steps, rows, ways, width), dtype), plan.empty(hidden.sizes, dtype)
    last_cell = cell and plan.empty(hidden.sizes, dtype)
    saved = plan.empty((steps, rows, ways, 1 + len(how.saved), width), dtype) if saves else None
    each = range(how.gates)
    step = [
        _is_active(lengths),
        *(f"const T r{n} = received{n}{f' + bias(way, {n}, j)' if bias else ''};" for n in each),
        "const T before = hidden;",
        how.forward,
        f"if (is_active) {{ hidden = after; {'cell = new_cell;' if cell else ''} }}",
        f"sent0 = hidden; set_output(is_active ? after : 0, {_HERE}, j);",
        *(f"set_saved({name}, {_HERE}, {n}, j);" for n, name in enumerate(("before", *how.saved)) if saved),
    ]
    inputs = {"gates": by_gate(gates, 3, how.gates), "first": hidden}
    sweep = Sweep(
        name=kind,
        is_backward=False,
        steps=steps,
        rows=rows,
        weight=by_gate(dense(plan, weight), 1, how.gates),
        inputs=inputs | _given(bias=bias and by_gate(bias, 1, how.gates), first_cell=cell, lengths=lengths),
        outputs=_given(output=output, last=last, last_cell=last_cell, saved=saved),
        carried={"hidden": f"first({_STATE})"} | ({"cell": f"first_cell({_STATE})"} if cell else {}),
        loaded={f"x{n}": f"gates({_HERE}, {n}, j)" for n in each},
        step="\n".join(step),
        finish=f"set_last(hidden, {_STATE});" + (f"set_last_cell(cell, {_STATE});" if cell else ""),
    )
    recurrence.run(plan, sweep, matmul)
    return output, last, last_cell, saved


def backward(
    plan: Plan,
    kind: str,
    weight: Tensor,
    lengths: Tensor | None,
    saved: Tensor,
    grad_output: Tensor,
    grad_last: Tensor,
    grad_last_cell: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The gradients of the gates from the input, of those from the state, and of the first state."""
    how, dtype, (steps, rows, ways, width) = CELLS[kind], saved.dtype, grad_output.sizes
    sides = how.sides
    grad_gates = {side: plan.empty((steps, rows, ways, how.gates * width), dtype) for side in sides}
    grad_first = plan.empty(grad_last.sizes, dtype)
    grad_first_cell = grad_last_cell and plan.empty(grad_last.sizes, dtype)
    each = range(how.gates)
    step = [
        _is_active(lengths),
        "const T g = passed + received0 + (is_active ? from_output : 0);",
        how.backward,
        "passed = is_active ? direct : g;",
        "if (is_active) grad_cell = grad_old_cell;" if grad_last_cell else "",
        *(f"set_{side}(is_active ? {side}{n} : 0, {_HERE}, {n}, j);" for side in sides for n in each),
        *(f"sent{n} = is_active ? {sides[-1]}{n} : 0;" for n in each),
    ]
    inputs = _given(saved=saved, grad_output=grad_output, grad_last=grad_last, grad_last_cell=grad_last_cell)
    sweep = Sweep(
        name=f"{kind}_backward",
        is_backward=True,
        steps=steps,
        rows=rows,
        weight=by_gate(dense(plan, weight), 1, how.gates),
        inputs=inputs | _given(lengths=lengths),
        outputs={side: by_gate(grad, 3, how.gates) for side, grad in grad_gates.items()}
        | _given(grad_first=grad_first, grad_first_cell=grad_first_cell),
        carried={"passed": f"grad_last({_STATE})"}
        | ({"grad_cell": f"grad_last_cell({_STATE})"} if grad_last_cell else {}),
        loaded={"from_output": f"grad_output({_HERE}, j)"}
        | {name: f"saved({_HERE}, {n}, j)" for n, name in enumerate(("before", *how.saved))},
        step="\n".join(step),
        finish=f"set_grad_first(passed + received0, {_STATE});"
        + (f"set_grad_first_cell(grad_cell, {_STATE});" if grad_last_cell else ""),
    )
    recurrence.run(plan, sweep, matmul)
    return grad_gates["dx"], grad_gates[sides[-1]], grad_first, grad_first_cell
