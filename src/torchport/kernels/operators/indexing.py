"""Index, gather and scatter. An index out of range is skipped and reported as a fault."""

import functools
from collections.abc import Callable, Sequence

from torchport.kernels.declines import require
from torchport.kernels.dtypes import BOOL, INT, LONG, RANKS
from torchport.kernels.generators.elementwise import elementwise
from torchport.kernels.generators.indexed import Pick, gather, scatter, scatter_in_order
from torchport.kernels.operators.copies import copy, fill, fitting, merged, zeros
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.structs import Overlap
from torchport.kernels.tensors import (
    Number,
    Tensor,
    Value,
    axis_of,
    broadcast_shape,
    dense_strides,
    memory_order,
)

_UPDATES = {
    "sum": "a + b",
    "add": "a + b",
    "prod": "a * b",
    "multiply": "a * b",
    "amax": "larger(a, b)",
    "amin": "smaller(a, b)",
}
Picked = tuple[Tensor, list[Pick]]  # the table in the shape of the work, and its picked axes


def _update_for(x: Tensor, name: str) -> str:
    require(name in _UPDATES, "the reduction is unknown")
    return "a | b" if x.dtype is BOOL and _UPDATES[name] == "a + b" else _UPDATES[name]


def _along(x: Tensor, dim: int, index: Tensor, wraps: bool = False) -> Picked:
    """A vector of indices picks whole slices."""
    axis, x = axis_of(dim, x.rank), x.at_least_1d()
    require(index.dtype in (LONG, INT), "the indices are not int32 or int64")
    require(index.rank <= 1, "the indices have more than one dimension")
    require(x.sizes[axis] or not index.numel, "an indexed dimension is empty")
    sizes, strides, lined_up = list(x.sizes), list(x.strides), [0] * x.rank
    sizes[axis], strides[axis], lined_up[axis] = index.numel, 0, index.at_least_1d().strides[0]
    return x.restrided(sizes, strides), [
        Pick(index.restrided(sizes, lined_up), x.sizes[axis], x.strides[axis], wraps)
    ]


def _by_element(x: Tensor, dim: int, index: Tensor) -> Picked:
    """Each index picks one element, as in torch.gather."""
    axis, x, index = axis_of(dim, x.rank), x.at_least_1d(), index.at_least_1d()
    require(index.dtype in (LONG, INT), "the indices are not int32 or int64")
    require(index.rank == x.rank, "the indices and the input differ in their number of dimensions")
    require(
        all(other == axis or index.sizes[other] <= x.sizes[other] for other in range(x.rank)),
        "the indices are larger than the input along another dimension",
    )
    strides = [0 if other == axis else stride for other, stride in enumerate(x.strides)]
    return x.restrided(index.sizes, strides), [Pick(index, x.sizes[axis], x.strides[axis], False)]


def _advanced(x: Tensor, indices: Sequence[Tensor | None]) -> Picked:
    """NumPy's rule: the indices' shape takes the place of adjacent picked axes, or else goes first."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(given and len(indices) <= x.rank, "there are no indices, or more than the input has dimensions")
    require(
        all(index.dtype in (LONG, INT) for index in given.values()),
        "an index is a mask, or is not int32 or int64",
    )
    shape, rest = broadcast_shape(*(index.sizes for index in given.values())), x.without(*given)
    require(0 in shape or all(x.sizes[axis] for axis in given), "an indexed dimension is empty")
    before = min(given) if max(given) - min(given) + 1 == len(given) else 0
    sizes = (*rest.sizes[:before], *shape, *rest.sizes[before:])
    table = x.restrided(sizes, (*rest.strides[:before], *[0] * len(shape), *rest.strides[before:]))
    picks = [
        Pick(
            index.restrided(
                sizes, (*[0] * before, *index.expand(shape).strides, *[0] * (rest.rank - before))
            ),
            x.sizes[axis],
            x.strides[axis],
            True,
        )
        for axis, index in given.items()
    ]
    return table, picks


def _updated(plan: Plan, x: Tensor, *sources: Tensor | Number) -> Tensor:
    """The tensor to scatter into: `x` itself for an in-place form, else a copy."""
    require(isinstance(x, Tensor), "the input is a CPU scalar")
    require(
        x.overlap is not Overlap.PARTIAL
        and all(isinstance(s, Number) or s.overlap is Overlap.NONE for s in sources),
        "an input overlaps the output",
    )
    return copy(plan, plan.destination(x.sizes, x.dtype, dense_strides(x.sizes)), x)


def _require_apart(*inputs: Tensor | None) -> None:
    require(all(t is None or t.overlap is Overlap.NONE for t in inputs), "an input overlaps the output")


@serves("index.Tensor", moves_bits=True)
def index(plan: Plan, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    _require_apart(x, *indices)
    table, picks = _advanced(x, indices)
    out = plan.empty_in(
        memory_order(table.sizes, [table, *(pick.indices for pick in picks)]), table.sizes, x.dtype
    )
    gather(plan, out, table, picks)
    return out


@serves("index_select", moves_bits=True)
def index_select(plan: Plan, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    require(x.rank or indices.numel == 1, "a tensor with no dimensions does not get exactly one index")
    _require_apart(x, indices)
    table, picks = _along(x, dim, indices)
    out = plan.empty(table.sizes, x.dtype)
    gather(plan, out, table, picks)
    return out if x.rank else out.view()


@serves("gather", moves_bits=True)
def gather_elements(plan: Plan, x: Tensor, dim: int, indices: Tensor, sparse_grad: bool) -> Tensor:
    _require_apart(x, None if indices.overlap is Overlap.SAME_VIEW else indices)
    out = plan.empty(indices.sizes, x.dtype)
    axis_of(dim, x.rank)
    if indices.numel:
        gather(plan, out.at_least_1d(), *_by_element(x, dim, indices))
    return out


@serves("take", moves_bits=True)
def take(plan: Plan, x: Tensor, indices: Tensor) -> Tensor:
    require(indices.dtype is LONG, "the indices are not int64")
    require(x.numel or not indices.numel, "the input is empty")
    _require_apart(x, indices)
    flat, out = merged(plan, x, 0, x.rank), plan.empty(indices.sizes, x.dtype)
    gather(
        plan, out, flat.restrided(out.sizes, [0] * out.rank), [Pick(indices, x.numel, flat.strides[0], True)]
    )
    return out


@serves("_index_put_impl_", takes_cpu_scalars=True, takes_float8=True)
def index_put(
    plan: Plan,
    x: Tensor,
    indices: list[Tensor | None],
    values: Tensor | Number,
    accumulates: bool,
    unsafe: bool,
) -> Tensor:
    require(values.dtype is x.dtype, "the values' dtype does not match the input")
    require(not x.repeats_elements, "the output repeats elements")
    require(not any(isinstance(index, Number) for index in indices), "an index is a CPU scalar")
    require(
        all(tensor.overlap is Overlap.NONE for tensor in (values, *indices) if isinstance(tensor, Tensor)),
        "the values or the indices overlap the output",
    )
    table, picks = _advanced(x, indices)
    source = values.expand(table.sizes) if isinstance(values, Tensor) else Value(values, x.dtype)
    if accumulates and x.dtype.kind == "real":  # the backward of indexing, which PyTorch keeps repeatable
        scatter_in_order(plan, table, picks, source, "a + b")
    else:
        scatter(plan, table, picks, source, _update_for(x, "sum") if accumulates else "")
    return x


def _slices(x: Tensor, table: Tensor, source: Tensor) -> Tensor:
    require(source.dtype is x.dtype, "the source's dtype does not match the input")
    require(
        source.rank == x.rank and source.at_least_1d().sizes == table.sizes,
        "the source's shape does not match the input and the indices",
    )
    return source.at_least_1d()


@serves("index_add")
def index_add(plan: Plan, x: Tensor, dim: int, indices: Tensor, source: Tensor, alpha: Number) -> Tensor:
    require(
        RANKS[alpha.dtype.kind] <= max(RANKS[x.dtype.kind], RANKS["integer"]),
        "alpha is of a higher kind than the input",
    )
    require(x.dtype.kind != "complex", "the input is complex")
    out = _updated(plan, x, indices, source)
    table, picks = _along(out, dim, indices)
    values = _slices(x, table, source)
    if not alpha.equals(1):
        source, values = values, plan.empty(values.sizes, x.dtype)
        elementwise(
            plan, "scale", "out = a * alpha;", {"a": source, "alpha": Value(alpha, x.dtype)}, {"out": values}
        )
    scatter(plan, table, picks, values, _update_for(x, "sum"))
    return out


@serves("index_copy")
def index_copy(plan: Plan, x: Tensor, dim: int, indices: Tensor, source: Tensor) -> Tensor:
    require(indices.dtype is LONG, "the indices are not int64")
    out = _updated(plan, x, indices, source)
    table, picks = _along(out, dim, indices)
    scatter(plan, table, picks, _slices(x, table, source))
    return out


@serves("index_fill_.int_Scalar index_fill_.int_Tensor", takes_cpu_scalars=True)
def index_fill(plan: Plan, x: Tensor, dim: int, indices: Tensor, value: Tensor | Number) -> Tensor:
    require(isinstance(indices, Tensor), "the index is a CPU scalar")
    require(indices.dtype is LONG, "the indices are not int64")
    require(indices.overlap is Overlap.NONE, "the indices overlap the output")
    require(not x.repeats_elements, "the output repeats elements")
    scatter(plan, *_along(x, dim, indices, wraps=True), fitting(plan, value, x.dtype))
    return x


def _elements_for(table: Tensor, source: Tensor) -> Tensor:
    source = source.at_least_1d()
    require(
        source.rank == table.rank and all(a <= b for a, b in zip(table.sizes, source.sizes, strict=True)),
        "the source's shape does not cover the indices",
    )
    return source.restrided(table.sizes, source.strides)


def _scatter_elements(
    plan: Plan, x: Tensor, dim: int, indices: Tensor, source: Tensor | Number, update: str
) -> Tensor:
    require(
        isinstance(source, Number) or source.dtype is x.dtype, "the source's dtype does not match the input"
    )
    out = _updated(plan, x, indices, source)
    axis_of(dim, x.rank)
    if indices.numel:
        table, picks = _by_element(out, dim, indices)
        values = (
            _elements_for(table, source) if isinstance(source, Tensor) else fitting(plan, source, x.dtype)
        )
        scatter(plan, table, picks, values, update)
    return out


@serves("scatter.src scatter.value scatter.reduce scatter.value_reduce", takes_float8=True)
def scatter_elements(
    plan: Plan, x: Tensor, dim: int, indices: Tensor, source: Tensor | Number, how: str | None = None
) -> Tensor:
    require(how in (None, "add", "multiply"), "the reduction is unknown")
    return _scatter_elements(plan, x, dim, indices, source, _update_for(x, how) if how else "")


@serves("scatter_add")
def scatter_add(plan: Plan, x: Tensor, dim: int, indices: Tensor, source: Tensor) -> Tensor:
    return _scatter_elements(plan, x, dim, indices, source, _update_for(x, "sum"))


def _reduce_into(
    plan: Plan, out: Tensor, pick: Callable[[Tensor], Picked], values: Tensor, how: str, includes_self: bool
) -> None:
    require(how in ("sum", "mean", "prod", "amax", "amin"), "the reduction is unknown")
    require(out.dtype.kind != "complex", "the input is complex")
    require(how != "mean" or out.dtype is not BOOL, "the reduction is a mean of booleans")
    if not includes_self:
        lowest, highest = out.dtype.limits
        scatter(plan, *pick(out), values, {"prod": "1", "amax": lowest, "amin": highest}.get(how, "0"))
    scatter(plan, *pick(out), values, _update_for(out, "sum" if how == "mean" else how))
    if how == "mean":
        counts = fill(plan, plan.empty(out.sizes, LONG), int(includes_self))
        scatter(plan, *pick(counts), Value(1, LONG), "a + b")
        divided = "a / n" if out.dtype.kind == "real" else "a / n - (a % n < 0)"
        code = f"out = n == 0 ? a : {divided};"
        elementwise(plan, "divide_by_count", code, {"a": out, "n": counts}, {"out": out})


@serves("scatter_reduce.two")
def scatter_reduce(
    plan: Plan, x: Tensor, dim: int, indices: Tensor, source: Tensor, how: str, includes_self: bool
) -> Tensor:
    require(source.dtype is x.dtype, "the source's dtype does not match the input")
    require(indices.numel, "the indices are empty")
    out = _updated(plan, x, indices, source)
    pick = functools.partial(_by_element, dim=dim, index=indices)
    _reduce_into(plan, out, pick, _elements_for(pick(out)[0], source), how, includes_self)
    return out


@serves("index_reduce")
def index_reduce(
    plan: Plan, x: Tensor, dim: int, indices: Tensor, source: Tensor, how: str, includes_self: bool
) -> Tensor:
    require(how != "sum", "the reduction is a sum")
    require(x.dtype is not BOOL, "the input is boolean")
    out = _updated(plan, x, indices, source)
    pick = functools.partial(_along, dim=dim, index=indices)
    _reduce_into(plan, out, pick, _slices(x, pick(out)[0], source), how, includes_self)
    return out


@serves("put_")
def put(plan: Plan, x: Tensor, indices: Tensor, source: Tensor, accumulates: bool) -> Tensor:
    require(indices.dtype is LONG, "the indices are not int64")
    require(source.dtype is x.dtype, "the source's dtype does not match the input")
    require(source.numel == indices.numel, "the source and the indices differ in size")
    if not indices.numel:
        return x
    require(x.numel, "the input is empty")
    require(not x.repeats_elements, "the output repeats elements")
    require(indices.overlap == source.overlap == Overlap.NONE, "the source or the indices overlap the output")
    flat = merged(plan, x, 0, x.rank)
    table, picks = _along(flat, 0, merged(plan, indices, 0, indices.rank), wraps=True)
    values = merged(plan, source, 0, source.rank)
    scatter(plan, table, picks, values, _update_for(x, "sum") if accumulates else "")
    if flat.slot != x.slot:
        copy(plan, x, flat.view(*x.sizes))
    return x


def _unpool(rank: int, plan: Plan, x: Tensor, places: Tensor, sizes: list[int], *window: object) -> Tensor:
    require(x.dtype.kind == "real", "the input is integral or complex")
    require(x.rank in (rank + 1, rank + 2), "the input has the wrong number of dimensions")
    require(x.numel, "the input is empty")
    require(
        places.sizes == x.sizes and places.dtype is LONG, "the indices are not int64 of the input's shape"
    )
    require(len(sizes) == rank and min(sizes) > 0, "the output size is not valid")
    out = zeros(plan, (*x.sizes[:-rank], *sizes), x.dtype)
    planes, places, x = (merged(plan, tensor, x.rank - rank, x.rank) for tensor in (out, places, x))
    scatter(plan, *_by_element(planes, -1, places), x)
    return out


serves("max_unpool2d")(functools.partial(_unpool, 2))
serves("max_unpool3d")(functools.partial(_unpool, 3))
