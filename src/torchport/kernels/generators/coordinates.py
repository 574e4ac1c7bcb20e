"""Statements that run at each point of a grid, and choose for themselves what to read and write."""

from collections.abc import Mapping

from torchport.kernels.plan import Plan
from torchport.kernels.source import Operands, Writer, strided, tensors_of
from torchport.kernels.tensors import Tensor


def for_each(
    plan: Plan,
    name: str,
    grid: Mapping[str, int],
    code: str,
    inputs: Operands,
    outputs: Mapping[str, Tensor],
    sizes: Mapping[str, int] | None = None,
    declarations: str = "",
    sees_turn: bool = False,
    divisors: Mapping[str, int] | None = None,
) -> None:
    """`grid` names each coordinate and its extent, fastest first.

    `code` calls `x(i, j)` for an input's value and `set_x(value, i, j)` for an output's; it may
    use REPORT_FAULT.
    """
    writer = Writer(plan, name, declarations)
    writer.operands(inputs, outputs)
    writer.sizes(**(sizes or {}))
    for divisor, value in (divisors or {}).items():
        writer.divisor(divisor, value)
    if "REPORT_FAULT" in code:
        writer.may_fault()
    if sees_turn:
        writer.turn()
    lines, count = ["Index rest = item, slower;"], 1
    for coordinate, extent in grid.items():
        writer.divisor(f"{coordinate}_extent", extent)
        lines.append(
            f"slower = DIVIDE(rest, {coordinate}_extent); "
            f"const Index {coordinate} = rest - slower * {coordinate}_extent; rest = slower;"
        )
        count *= extent
    writer.launch_each("\n".join([*lines, with_accessors(writer, code, inputs, outputs)]), count)


def with_accessors(writer: Writer, code: str, inputs: Operands, outputs: Mapping[str, Tensor]) -> str:
    """Lets `code` call `x(i, j)` and `set_x(value, i, j)`. The operands must have been declared."""
    lines, tensors = [], {**tensors_of(inputs), **outputs}
    for name, tensor in tensors.items():
        indices = [f"i{axis}" for axis in range(tensor.rank)]
        writer.strides(name, tensor)
        place = strided(name, *indices)
        lines.append(f"#define {name}({', '.join(indices)}) {tensor.dtype.load(place)}")
        if name in outputs:
            lines.append(
                f"#define set_{name}({', '.join(['value', *indices])}) "
                f"{place} = {tensor.dtype.store('(value)')}"
            )
    return "\n".join([*lines, code, *(f"#undef {name}" for name in tensors)])


def grid_of(tensor: Tensor, *coordinates: str) -> dict[str, int]:
    """A grid over `tensor` in the order of its memory, given a name for each axis."""
    order = sorted(range(tensor.rank), key=lambda axis: (abs(tensor.strides[axis]), -axis))
    return {coordinates[axis]: tensor.sizes[axis] for axis in order}
