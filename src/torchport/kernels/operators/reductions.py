"""Sums, means, extremes, norms and variances over some axes."""

import functools
import math
from collections.abc import Collection, Iterable

from torchport.kernels.declines import Decline, require
from torchport.kernels.dtypes import BOOL, BYTE, DOUBLE, INT, LONG, DType, cast
from torchport.kernels.generators.folds import Fold, accumulator, first_extreme, moments, sums
from torchport.kernels.generators.reduction import reduce
from torchport.kernels.operators.copies import copy
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.source import Operands, arithmetic
from torchport.kernels.tensors import Number, Tensor, Value, axis_of

Dims = int | list[int] | None


class _Reduction:
    """The axes and the results of one call."""

    def __init__(self, plan: Plan, x: Tensor, dims: Dims, keepdim: bool) -> None:
        require(x.dtype.kind != "complex", "the input is complex")
        listed = [dims] if isinstance(dims, int) else dims or []
        self.axes: Collection[int] = {axis_of(dim, x.rank) for dim in listed} or range(max(x.rank, 1))
        require(not listed or len(self.axes) == len(listed), "a dimension is named twice")
        self._plan = plan
        self._x = x.at_least_1d()
        self._kept = [1 if axis in self.axes else size for axis, size in enumerate(self._x.sizes)]
        self._sizes = [
            size for axis, size in enumerate(self._kept[: x.rank]) if keepdim or axis not in self.axes
        ]
        self.count = math.prod(self._x.sizes[axis] for axis in self.axes)

    def run(
        self,
        name: str,
        fold: Fold,
        finish: str,
        values: Operands | None = None,
        declarations: str = "",
        **dtypes: DType,
    ) -> tuple[Tensor, ...]:
        outputs = {name: self._plan.empty(self._kept, dtype) for name, dtype in dtypes.items()}
        reduce(
            self._plan,
            name,
            fold,
            {"x": self._x, **(values or {})},
            self.axes,
            finish,
            outputs,
            None,
            declarations,
        )
        return tuple(output.view(*self._sizes) for output in outputs.values())


def result_dtype(plan: Plan, x: Tensor, dtype: DType | None) -> DType:
    """Of a sum or a product."""
    result = dtype or (plan.outs[0].dtype if plan.outs else x.dtype if x.dtype.is_inexact else LONG)
    require(x.dtype.kind != "complex", "the input is complex")
    require(result.kind in ("integer", "real"), "the result is neither an integer nor a real number")
    return result


def converted(x: Tensor, dtype: DType, value: str = "x") -> str:
    return value if x.dtype is dtype else dtype.rounded(cast(value, x.dtype, dtype))


@serves("sum.dim_IntList")
def total(plan: Plan, x: Tensor, dims: Dims, keepdim: bool, dtype: DType | None) -> Tensor:
    result = result_dtype(plan, x, dtype)
    fold = sums(accumulator(result), total=converted(x, result))
    return _Reduction(plan, x, dims, keepdim).run("sum", fold, "out = a.total;", out=result)[0]


@serves("nansum")
def total_of_numbers(plan: Plan, x: Tensor, dims: Dims, keepdim: bool, dtype: DType | None) -> Tensor:
    result = result_dtype(plan, x, dtype)
    fold = sums(accumulator(result), total=f"x != x ? 0 : {converted(x, result)}")
    return _Reduction(plan, x, dims, keepdim).run("nansum", fold, "out = a.total;", out=result)[0]


@serves("mean.dim")
def mean(plan: Plan, x: Tensor, dims: Dims, keepdim: bool, dtype: DType | None) -> Tensor:
    require((dtype or x.dtype).kind == "real", "the input is integral or complex")
    result, reduction = result_dtype(plan, x, dtype), _Reduction(plan, x, dims, keepdim)
    require(result.kind == "real", "the result is integral or complex")
    fold, values = sums(result, total=converted(x, result)), {"count": Value(reduction.count, result)}
    return reduction.run("mean", fold, "out = a.total / count;", values, out=result)[0]


@serves("prod.dim_int")
def product(plan: Plan, x: Tensor, dims: Dims, keepdim: bool, dtype: DType | None) -> Tensor:
    result = result_dtype(plan, x, dtype)
    fold = Fold(
        {"total": (accumulator(result), "1")}, f"a.total *= {converted(x, result)};", "a.total *= b.total;"
    )
    return _Reduction(plan, x, dims, keepdim).run("prod", fold, "out = a.total;", out=result)[0]


@serves("prod")
def product_of_all(plan: Plan, x: Tensor, dtype: DType | None) -> Tensor:
    return product(plan, x, None, False, dtype)


@serves("count_nonzero.dim_IntList")
def count_nonzero(plan: Plan, x: Tensor, dims: Dims) -> Tensor:
    return _Reduction(plan, x, dims, False).run(
        "count", sums(LONG, total="x != 0"), "out = a.total;", out=LONG
    )[0]


def _truth(name: str, plan: Plan, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    result = BYTE if x.dtype is BYTE else BOOL
    if dims == []:
        require(
            x.dtype is not BYTE and x.dtype.kind != "complex",
            "no dimension of a uint8 or complex input is reduced",
        )
        return copy(plan, plan.empty(x.sizes, result), x)
    first, sign = ("1", "&") if name == "all" else ("0", "|")
    fold = Fold({"holds": (INT, first)}, f"a.holds {sign}= x != 0;", f"a.holds {sign}= b.holds;")
    return _Reduction(plan, x, dims, keepdim).run(name, fold, "out = a.holds;", out=result)[0]


def _extremes(dtype: DType, sides: Iterable[str]) -> Fold:
    """A field named after each of `sides`, which are functions of arithmetic.inc."""
    firsts = dict(zip(("larger", "smaller"), dtype.limits, strict=True))
    fields = {side: (accumulator(dtype), firsts[side]) for side in sides}
    return Fold(
        fields,
        " ".join(f"a.{side} = {side}(a.{side}, x);" for side in fields),
        " ".join(f"a.{side} = {side}(a.{side}, b.{side});" for side in fields),
    )


def _extreme(side: str, plan: Plan, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    reduction = _Reduction(plan, x, dims, keepdim)
    require(reduction.count, "a reduced dimension is empty")
    return reduction.run(
        side, _extremes(x.dtype, [side]), f"out = a.{side};", None, arithmetic(x.dtype), out=x.dtype
    )[0]


@serves("aminmax")
def both_extremes(plan: Plan, x: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, ...]:
    reduction = _Reduction(plan, x, dim, keepdim)
    require(reduction.count, "a reduced dimension is empty")
    fold, finish = _extremes(x.dtype, ["smaller", "larger"]), "low = a.smaller; high = a.larger;"
    return reduction.run("aminmax", fold, finish, None, arithmetic(x.dtype), low=x.dtype, high=x.dtype)


def _extreme_and_place(
    sign: str, plan: Plan, x: Tensor, dim: int | None, keepdim: bool
) -> tuple[Tensor, ...]:
    reduction = _Reduction(plan, x, dim, keepdim)
    require(reduction.count, "a reduced dimension is empty")
    place = LONG if reduction.count > plan.tuning.narrow_limit else INT
    fold = first_extreme(x.dtype, sign, place)
    return reduction.run("extreme", fold, "out = a.best; place = a.place;", out=x.dtype, place=LONG)


def _place(sign: str, plan: Plan, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    require(x.dtype is not BOOL, "the input is boolean")
    return _extreme_and_place(sign, plan, x, dim, keepdim)[1]


for _name in ("all", "any"):
    serves(f"{_name} {_name}.dim {_name}.dims")(functools.partial(_truth, _name))
for _name, _side, _sign in (("max", "larger", ">"), ("min", "smaller", "<")):
    serves(f"{_name} a{_name}")(functools.partial(_extreme, _side))
    serves(f"{_name}.dim")(functools.partial(_extreme_and_place, _sign))
    serves(f"arg{_name}")(functools.partial(_place, _sign))


@serves("linalg_vector_norm")
def vector_norm(
    plan: Plan, x: Tensor, order: Number, dims: Dims, keepdim: bool, dtype: DType | None
) -> Tensor:
    result, power = dtype or x.dtype, order.value
    reduction = _Reduction(plan, x, dims, keepdim)
    require(x.dtype.kind == "real", "the input is integral or complex")
    require(
        result in (x.dtype, x.dtype.unrounded, DOUBLE), "the result's dtype is not the input's or a wider one"
    )
    require(reduction.count or 0 <= power < math.inf, "a reduced dimension is empty")
    values = {"power": Value(power, result)}
    if math.isinf(power):
        side = "larger" if power > 0 else "smaller"
        first = "0" if power > 0 else "TP_INFINITY"
        fold = Fold(
            {"total": (result.unrounded, first)},
            f"a.total = {side}(a.total, fabs(x));",
            f"a.total = {side}(a.total, b.total);",
        )
        root = "a.total"
    else:
        cheap: dict[float, tuple[str, str]] = {
            0: ("x != 0", "a.total"),
            1: ("fabs(x)", "a.total"),
            2: ("(T)x * x", "sqrt(a.total)"),
        }
        term, root = cheap.get(power, ("pow(fabs((T)x), power)", "pow(a.total, 1 / power)"))
        fold = sums(result, total=term)
    return reduction.run("norm", fold, f"out = {root};", values, arithmetic(result), out=result)[0]


@serves("norm.ScalarOpt_dim_dtype norm.ScalarOpt_dim")
def norm(
    plan: Plan, x: Tensor, order: Number | None, dims: Dims, keepdim: bool, dtype: DType | None = None
) -> Tensor:
    if order is None:
        raise Decline("the norm's order is not given")
    return vector_norm(plan, x, order, dims, keepdim, dtype)


def _spread(
    root: str, with_mean: bool, plan: Plan, x: Tensor, dims: Dims, correction: Number | None, keepdim: bool
) -> Tensor | tuple[Tensor, ...]:
    reduction = _Reduction(plan, x, dims, keepdim)
    freedom = reduction.count - (1 if correction is None else correction.value)
    require(x.dtype.kind == "real", "the input is integral or complex")
    require(reduction.count, "a reduced dimension is empty")
    require(freedom > 0, "the correction leaves no degrees of freedom")  # else PyTorch warns
    finish = f"out = {root}(a.spread / freedom); mean = a.mean;"
    results = reduction.run(
        "spread",
        moments(x.dtype, "x"),
        finish,
        {"freedom": Value(freedom, x.dtype)},
        out=x.dtype,
        mean=x.dtype,
    )
    return results if with_mean else results[0]


for _name, _root in (("var", ""), ("std", "sqrt")):
    serves(f"{_name}.correction")(functools.partial(_spread, _root, False))
    serves(f"{_name}_mean.correction")(functools.partial(_spread, _root, True))
