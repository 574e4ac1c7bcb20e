"""Sliding windows: F.unfold and F.fold of an image, and the gradient of Tensor.unfold."""

from torchport.kernels.declines import require
from torchport.kernels.generators.coordinates import for_each, grid_of
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.source import field
from torchport.kernels.tensors import Shape, Tensor, axis_of

_WINDOWS = ("n", "c", "k0", "k1", "o0", "o1")


def _measures(sizes: Shape | list[int], *settings: list[int]) -> dict[str, int]:
    require(
        all(len(pair) == 2 for pair in (sizes, *settings)),
        "a size, a stride, a padding or a dilation is not a pair",
    )
    measures: dict[str, int] = {}
    for axis, (size, window, dilation, padding, stride) in enumerate(zip(sizes, *settings, strict=True)):
        require(
            min(size, window, dilation, stride) > 0 and padding >= 0,
            "a size, a stride, a padding or a dilation is out of range",
        )
        count = (size + 2 * padding - dilation * (window - 1) - 1) // stride + 1
        require(count > 0, "the window is larger than the padded image")
        named = {"size": size, "window": window, "dilation": dilation, "padding": padding, "stride": stride}
        measures |= {f"{name}{axis}": value for name, value in {**named, "count": count}.items()}
    return measures


def _as_windows(columns: Tensor, measures: dict[str, int]) -> Tensor:
    """With the axes of _WINDOWS."""
    window, counts = ((measures[f"{name}0"], measures[f"{name}1"]) for name in ("window", "count"))
    channels, rest = divmod(columns.sizes[-2], window[0] * window[1])
    require(
        channels and not rest and columns.sizes[-1] == counts[0] * counts[1],
        "the columns' shape does not match the windows",
    )
    batched = columns if columns.rank == 3 else columns.unsqueeze(0)
    return batched.split(2, *counts).split(1, channels, *window)


@serves("im2col")
def unfold(plan: Plan, x: Tensor, window: list[int], *settings: list[int]) -> Tensor:
    require(x.rank in (3, 4), "the input has the wrong number of dimensions")
    require(x.dtype.kind in ("real", "boolean"), "the input is of an integer or complex dtype")
    measures = _measures(x.sizes[-2:], window, *settings)
    sizes = x.sizes[-3] * window[0] * window[1], measures["count0"] * measures["count1"]
    out = plan.empty((*x.sizes[:-3], *sizes), x.dtype)
    windows, images = _as_windows(out, measures), x if x.rank == 4 else x.unsqueeze(0)
    code = f"""const Index i0 = o0 * stride0 - padding0 + k0 * dilation0;
const Index i1 = o1 * stride1 - padding1 + k1 * dilation1;
set_out(i0 >= 0 && i0 < size0 && i1 >= 0 && i1 < size1 ? x(n, c, i0, i1) : 0, {", ".join(_WINDOWS)});"""
    for_each(plan, "unfold", grid_of(windows, *_WINDOWS), code, {"x": images}, {"out": windows}, measures)
    return out


@serves("col2im")
def fold(plan: Plan, x: Tensor, sizes: list[int], *settings: list[int]) -> Tensor:
    require(x.rank in (2, 3), "the input has the wrong number of dimensions")
    require(x.dtype.kind == "real", "the input is integral or complex")
    measures = _measures(sizes, *settings)
    windows = _as_windows(x, measures)
    out = plan.empty((*x.sizes[:-2], windows.sizes[1], *sizes), x.dtype)
    code = f"total += x({', '.join(_WINDOWS)});"
    for a in (1, 0):
        code = f"""for (Index k{a} = 0; k{a} < window{a}; k{a}++) {{
const Index start{a} = i{a} + padding{a} - k{a} * dilation{a}, o{a} = start{a} / stride{a};
if (start{a} >= 0 && o{a} * stride{a} == start{a} && o{a} < count{a}) {{ {code} }}
}}"""
    code = f"{x.dtype.value} total = 0;\n{code}\nset_out(total, n, c, i0, i1);"
    images = out if out.rank == 4 else out.unsqueeze(0)
    for_each(
        plan, "fold", grid_of(images, "n", "c", "i0", "i1"), code, {"x": windows}, {"out": images}, measures
    )
    return out


@serves("unfold_backward")
def fold_windows(plan: Plan, grad: Tensor, sizes: list[int], dim: int, size: int, step: int) -> Tensor:
    """Each element sums the windows that cover it."""
    require(sizes and size > 0 and step > 0, "the input has no dimensions, or the windows are empty")
    require(grad.dtype.is_inexact, "the gradient is integral")
    axis = axis_of(dim, len(sizes))
    windows = (sizes[axis] - size) // step + 1
    require(
        grad.sizes == (*sizes[:axis], windows, *sizes[axis + 1 :], size),
        "the gradient's shape does not match",
    )
    out, names = plan.empty(sizes, grad.dtype), [f"c{other}" for other in range(len(sizes))]
    place = ", ".join([*names[:axis], "window", *names[axis + 1 :], f"c{axis} - window * step"])
    code = f"""T total = from_real(0);
const Index first = c{axis} < size ? 0 : (c{axis} - size) / step + 1;
const Index last = TP_MIN(c{axis} / step, windows - 1);
for (Index window = first; window <= last; window++) total = plus(total, x({place}));
set_out(total, {", ".join(names)});"""
    measures = {"size": size, "step": step, "windows": windows}
    for_each(
        plan,
        "fold_windows",
        grid_of(out, *names),
        code,
        {"x": grad},
        {"out": out},
        measures,
        field(out.dtype),
    )
    return out
