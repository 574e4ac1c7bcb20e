"""Products and transposes of a sparse matrix, which is given by its parts. Composites call these."""

from collections.abc import Sequence

from torchport.kernels.declines import require
from torchport.kernels.dtypes import INT, LONG, DType
from torchport.kernels.generators.coordinates import for_each
from torchport.kernels.generators.indexed import atomic_update
from torchport.kernels.operators.copies import copy, dense, zeros
from torchport.kernels.plan import Plan
from torchport.kernels.problems import Sparse, SparseKind
from torchport.kernels.registry import serves
from torchport.kernels.source import arithmetic
from torchport.kernels.tensors import Tensor

_PARTS = "Tensor starts, Tensor indices, Tensor values"


def _check(indices: tuple[Tensor, ...], *factors: Tensor) -> DType:
    dtype = factors[0].dtype
    require(all(each.rank == 1 and each.dtype in (INT, LONG) for each in indices), "an index is not valid")
    require(dtype.is_inexact, "the values are integers")
    require(all(factor.dtype is dtype for factor in factors), "the factors differ in dtype")
    return dtype


def _in_range(name: str, given: str, size: str) -> str:
    """A malformed matrix is reported, and touches no other memory."""
    return f"""const i64 given_{name} = {given};
if (given_{name} < 0 || given_{name} >= {size}) {{ REPORT_FAULT(BAD_INDEX, given_{name}, {size}) return; }}
const Index {name} = (Index)given_{name};"""


def _summing(dtype: DType) -> tuple[str, str]:
    """Declares `total`, and adds `a * b` to it."""
    if dtype.kind == "complex":
        return "T total = from_parts(0, 0);", "total = sum(total, product(a, b));"
    return "T total = 0;", "total += a * b;"


def _checked(plan: Plan, indices: Tensor, size: int, rises: bool = False) -> Tensor:
    """As 32 bits, and below `size`. A library would damage memory with any other, so that is reported."""
    out = plan.empty(indices.sizes, INT)
    code = f"""set_out(0, i);
{_in_range("index", "x(i)", "size")}
set_out((i32)index, i);
if (rises && i && x(i - 1) > index) {{ REPORT_FAULT(FAILED_ASSERTION, 0, 0) }}"""
    for_each(
        plan,
        "check_indices",
        {"i": out.numel},
        code,
        {"x": indices},
        {"out": out},
        {"size": size, "rises": rises},
    )
    return out


def _by_library(
    plan: Plan,
    which: SparseKind,
    parts: Sequence[Tensor],
    columns: int,
    factors: Sequence[Tensor],
    outs: Sequence[Tensor],
) -> bool:
    """`parts` are those of a CSR matrix of so many `columns`, as far as they are read."""
    starts, indices, *values = parts
    dtype, width = outs[-1].dtype, factors[0].sizes[1] if factors else 1
    sizes = starts.numel - 1, columns, indices.numel, width
    is_repeatable = which is SparseKind.TRANSPOSE or not plan.switches.deterministic
    if dtype.codec or not is_repeatable or not all(0 < size < 2**31 - 1 for size in sizes):
        return False
    if routine := plan.target.routine(Sparse(which, dtype, *sizes)):
        checked = _checked(plan, starts, indices.numel + 1, rises=True), _checked(plan, indices, columns)
        read = [dense(plan, tensor) for tensor in (*values, *factors)]
        plan.add_counted_routine(
            routine, [*checked, *read, *outs] if values else [*checked, *outs, *read], outs
        )
    return routine is not None


def _check_compressed(starts: Tensor, indices: Tensor, values: Tensor, *factors: Tensor) -> DType:
    require(starts.numel and values.sizes == indices.sizes, "the parts of the matrix do not match")
    return _check((starts, indices), values, *factors)


@serves("torchport::spmm_csr", schema=f"({_PARTS}, Tensor factor) -> Tensor", routines=("sparse",))
def by_rows(plan: Plan, starts: Tensor, columns: Tensor, values: Tensor, factor: Tensor) -> Tensor:
    dtype = _check_compressed(starts, columns, values, factor)
    (inner, width), height = factor.sizes, starts.numel - 1
    plan.touches_part_of(factor)
    out, (begin, add) = plan.empty((height, width), dtype), _summing(dtype)
    if _by_library(plan, SparseKind.PRODUCT, (starts, columns, values), inner, [factor], [out]):
        return out
    code = f"""{_in_range("first", "starts(row)", "entries + 1")}
{_in_range("end", "starts(row + 1)", "entries + 1")}
{begin}
for (Index entry = first; entry < end; entry++) {{
{_in_range("k", "columns(entry)", "inner")}
const T a = values(entry), b = factor(k, column);
{add}
}}
set_out(total, row, column);"""
    inputs = {"starts": starts, "columns": columns, "values": values, "factor": factor}
    grid, sizes = {"column": width, "row": height}, {"entries": columns.numel, "inner": inner}
    for_each(plan, "spmm_csr", grid, code, inputs, {"out": out}, sizes, arithmetic(dtype))
    return out


@serves(
    "torchport::spmm_csc", schema=f"({_PARTS}, Tensor factor, int height) -> Tensor", routines=("sparse",)
)
def by_columns(
    plan: Plan, starts: Tensor, rows: Tensor, values: Tensor, factor: Tensor, height: int
) -> Tensor:
    """It adds in any order."""
    dtype = _check_compressed(starts, rows, values, factor)
    require(starts.numel - 1 == factor.sizes[0], "the parts of the matrix do not match")
    out = plan.empty((height, factor.sizes[1]), dtype)
    if _by_library(plan, SparseKind.TRANSPOSED_PRODUCT, (starts, rows, values), height, [factor], [out]):
        return out
    return by_entries(plan, rows, _owners(plan, starts, rows.numel), values, factor, height)


def _owners(plan: Plan, starts: Tensor, entries: int) -> Tensor:
    """The row of each entry of a CSR matrix."""
    out = plan.empty([entries], LONG)
    code = """Index low = 0, high = rows;
while (low < high) {
const Index middle = low + (high - low) / 2;
if (starts(middle + 1) <= entry) low = middle + 1; else high = middle;
}
set_out(low, entry);"""
    for_each(
        plan,
        "entry_rows",
        {"entry": entries},
        code,
        {"starts": starts},
        {"out": out},
        {"rows": starts.numel - 1},
    )
    return out


@serves(
    "torchport::transpose_csr",
    schema=f"({_PARTS}, int width) -> (Tensor, Tensor, Tensor)",
    routines=("sparse",),
)
def transpose(plan: Plan, starts: Tensor, columns: Tensor, values: Tensor, width: int) -> tuple[Tensor, ...]:
    """The parts of the transpose. Its rows are in order."""
    dtype = _check_compressed(starts, columns, values)
    outs = plan.empty([width + 1], INT), plan.empty(columns.sizes, INT), plan.empty(values.sizes, dtype)
    require(
        _by_library(plan, SparseKind.TRANSPOSE, (starts, columns, values), width, [], outs),
        "no library takes it",
    )
    return dense(plan, outs[0], dtype=starts.dtype), dense(plan, outs[1], dtype=starts.dtype), outs[2]


@serves(
    "torchport::spmm_coo",
    schema="(Tensor rows, Tensor columns, Tensor values, Tensor factor, int height) -> Tensor",
)
def by_entries(
    plan: Plan, rows: Tensor, columns: Tensor, values: Tensor, factor: Tensor, height: int
) -> Tensor:
    """The entries may come in any order, and so are added in any."""
    dtype = _check((rows, columns), values, factor)
    require(rows.sizes == columns.sizes == values.sizes, "the parts of the matrix do not match")
    inner, width = factor.sizes
    plan.touches_part_of(factor)
    sums = zeros(plan, (height, width), dtype.unrounded)
    code = f"""{_in_range("row", "rows(entry)", "height")}
{_in_range("k", "columns(entry)", "inner")}
update(sums_data + row * sums_stride0 + column, values(entry) * factor(k, column));"""
    inputs = {"rows": rows, "columns": columns, "values": values, "factor": factor}
    grid, sizes = {"column": width, "entry": rows.numel}, {"height": height, "inner": inner}
    for_each(plan, "spmm_coo", grid, code, inputs, {"sums": sums}, sizes, atomic_update(sums.dtype, "a + b"))
    return sums if sums.dtype is dtype else copy(plan, plan.empty(sums.sizes, dtype), sums)


@serves(
    "torchport::sddmm",
    schema="(Tensor starts, Tensor columns, Tensor left, Tensor right) -> Tensor",
    routines=("sparse",),
)
def sampled(plan: Plan, starts: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Those elements of `left @ right` that a CSR pattern names."""
    dtype = _check((starts, columns), left, right)
    require(starts.numel - 1 == left.sizes[0], "the parts of the matrix do not match")
    for factor in (left, right):
        plan.touches_part_of(factor)
    out, (begin, add) = (
        zeros(plan, columns.sizes, dtype),
        _summing(dtype),
    )  # a library may scale what is there
    if _by_library(
        plan, SparseKind.SAMPLED_PRODUCT, (starts, columns), right.sizes[1], [left, right.transposed], [out]
    ):
        return out
    rows = _owners(plan, starts, columns.numel)
    code = f"""{_in_range("row", "rows(entry)", "height")}
{_in_range("column", "columns(entry)", "width")}
{begin}
TP_UNROLL_BY_4 for (Index k = 0; k < inner; k++) {{
const T a = left(row, k), b = right(k, column);
{add}
}}
set_out(total, entry);"""
    inputs = {"rows": rows, "columns": columns, "left": left, "right": right}
    sizes = {"height": left.sizes[0], "inner": left.sizes[1], "width": right.sizes[1]}
    for_each(plan, "sddmm", {"entry": rows.numel}, code, inputs, {"out": out}, sizes, arithmetic(dtype))
    return out
