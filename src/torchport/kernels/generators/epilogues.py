"""What all products do with their sums: split a long one among groups, and turn it into the result."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torchport.kernels.dtypes import INT, DType
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer, field, strided
from torchport.kernels.tensors import Tensor, Value, ceiling


def sum_dtype(factors: DType) -> DType:
    return factors.unrounded if factors.is_inexact else INT


class Epilogue(NamedTuple):
    """result = activation(alpha * sum + beta * addend). Sums of integers have none."""

    alpha: float = 1
    beta: float = 0
    addend: Tensor | None = None  # of the result's shape. It may be the result itself, or a broadcast bias
    activation: str = ""  # an expression of `a`

    @property
    def transposed(self) -> "Epilogue":
        return self._replace(addend=self.addend and self.addend.transposed)

    def declare(self, writer: Writer, out: Tensor, is_general: bool = False) -> None:
        """Declares FINISHED(sum, batch, row, column). A general kernel serves any alpha, beta and addend."""
        dtype, value = sum_dtype(out.dtype), "(sum)"
        addend, beta = (self.addend, self.beta) if self.addend and self.beta else (None, 0)
        if is_general and dtype.is_inexact:
            addend = addend or out
        if addend or self.alpha != 1:
            writer.value("alpha", Value(float(self.alpha), dtype.part))
            value = "scaled(sum, alpha)"
        if addend:
            writer.operands({"addend": addend, "beta": Value(float(beta), dtype.part)}, {})
            writer.strides("addend", addend)
            row = "row" if is_general or addend.strides[1] else "0"  # so a bias is loaded once
            added = f"scaled({addend.dtype.load(strided('addend', 'batch', row, 'column'))}, beta)"
            value = f"plus({value}, {'beta == 0 ? from_real(0) : ' * is_general}{added})"
        if value != "(sum)" or self.activation:
            writer.declare(field(dtype))
        if self.activation:
            writer.declare(f"TP_FUNCTION T activated(T a) {{ return {self.activation}; }}")
            value = f"activated({value})"
        writer.declare(f"#define FINISHED(sum, batch, row, column) {value}")


class Split(NamedTuple):
    """A kernel sums each part of the depth into `out[batch * parts + part]`, and applies `epilogue`."""

    out: Tensor
    epilogue: Epilogue
    parts: int
    part_depth: int
    depth: int

    def declare(self, writer: Writer, is_general: bool = False) -> None:
        """Declares `out` with its strides, `parts`, FINISHED, and the range of a part's depth."""
        writer.pointer("out", self.out, written=True)
        writer.strides("out", self.out)
        writer.divisor("parts", self.parts)
        writer.sizes(part_depth=self.part_depth, all_depth=self.depth)
        writer.declare("#define PART_START(part) ((part) * part_depth)")
        writer.declare("#define PART_END(part) ((part) + 1 < parts ? PART_START((part) + 1) : all_depth)")
        self.epilogue.declare(writer, self.out, is_general)


@contextmanager
def split_sum(
    plan: Plan, out: Tensor, epilogue: Epilogue, depth: int, most_parts: int, least_depth: int
) -> Iterator[Split]:
    """For one launch. If it has parts, a second one adds them in order, so the result is deterministic.

    Parts start at multiples of 128, which suits every kernel's steps.
    """
    parts = min(most_parts, depth // least_depth, 2 * plan.target.units)
    if parts < 2:
        yield Split(out, epilogue, 1, depth, depth)
        return
    part_depth = ceiling(depth, parts * 128) * 128
    parts, (batches, rows, columns) = ceiling(depth, part_depth), out.sizes
    partial = plan.empty((batches * parts, rows, columns), sum_dtype(out.dtype))
    yield Split(partial, Epilogue(), parts, part_depth, depth)

    dtype = partial.dtype
    writer = Writer(plan, "add_parts", field(dtype) if dtype.is_inexact else "")
    writer.operands({"partial": partial}, {"out": out})
    writer.strides("out", out)
    writer.size("parts", parts)
    writer.divisor("columns", columns)
    writer.divisor("cells", rows * columns)
    epilogue.declare(writer, out, is_general=True)
    added = "plus(total, first[part * cells])" if dtype.is_inexact else "total + first[part * cells]"
    body = f"""const Index batch = DIVIDE(item, cells), cell = item - batch * cells;
const Index row = DIVIDE(cell, columns), column = cell - row * columns;
TP_GLOBAL {dtype.stored}* first = partial_data + (batch * parts * cells + cell);
{dtype.value} total = *first;
_Pragma("unroll 8")
for (Index part = 1; part < parts; part++) total = {added};
{strided("out", "batch", "row", "column")} = {out.dtype.store("FINISHED(total, batch, row, column)")};"""
    writer.launch_each(body, out.numel)
