"""Convolution with plain arithmetic, straight from the image, as for depthwise layers.

Threads follow the order of memory, so neighbours read neighbours. In a large call each takes a run of places
along the slowest axis for a few filters, and so loads a value once for several products.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torchport.kernels.generators.coordinates import for_each, grid_of
from torchport.kernels.generators.folds import sums
from torchport.kernels.generators.reduction import reduce
from torchport.kernels.operators.copies import dense
from torchport.kernels.operators.windows import Axis, by_group, filters_of, sets_of_places
from torchport.kernels.plan import Plan
from torchport.kernels.tensors import Tensor, ceiling

MOST_SETS = 16  # of places a stride apart, each of which takes launches for the input's gradient
_MOST_TAPS, _MOST_STRIDE = 32, 8  # that a thread unrolls
_SUM_BYTES = 128  # of a thread
_MANY_CHANNELS = 16
_LEAST_RUNS = 8  # of a thread that sums for the weights


class _Block(NamedTuple):
    """A thread's share. All are constants of the kernel."""

    axis: int
    places: int = 1
    filters: int = 1
    taps: int = 1  # of that axis: all, or else one at a time
    stride: int = 1

    @property
    def declarations(self) -> str:
        return f"""#define EACH_PLACE TP_UNROLL for (int r = 0; r < {self.places}; r++)
#define EACH_FILTER TP_UNROLL for (int j = 0; j < {self.filters}; j++)
#define EACH_TAP TP_UNROLL for (int t = 0; t < {self.taps}; t++)"""


class DirectConvolution(NamedTuple):
    plan: Plan
    axes: list[Axis]
    groups: int

    def forward(self, image: Tensor, weight: Tensor, output: Tensor) -> None:
        x, out = (by_group(tensor, self.groups) for tensor in (image, output))
        self._convolve(self._coalesced(x), filters_of(weight, self.groups), out, self.axes)

    def grad_input(self, image: Tensor, weight: Tensor, output: Tensor) -> None:
        grad, result = (by_group(tensor, self.groups) for tensor in (output, image))
        filters = filters_of(weight, self.groups, True)
        if result.numel <= self.plan.tuning.small or math.prod(axis.stride for axis in self.axes) > MOST_SETS:
            return self._gather(grad, filters, result)
        grad = self._coalesced(grad)
        for each in sets_of_places(self.plan, result, filters, self.axes):
            self._convolve(grad, *each)

    def grad_weight(self, image: Tensor, weight: Tensor, output: Tensor) -> None:
        """Each thread sums a part of the places, and a reduction adds the parts in order."""
        plan, axes, result = self.plan, self.axes, filters_of(weight, self.groups)
        x, grad = (by_group(tensor, self.groups) for tensor in (image, output))
        block, rank = self._block(grad, axes, True), len(axes)
        a, value = block.axis, x.dtype.value
        of_runs = grid_of(_blocked(grad, block), "n", *_names("o", rank), "g", "f")
        has_channels_first = _has_channels_first(of_runs)
        grid = {"f": of_runs.pop("f"), "g": of_runs.pop("g"), "c": x.sizes[-1]}
        grid |= {f"k{i}": axis.window // (block.taps if i == a else 1) for i, axis in enumerate(axes)}
        runs, room = math.prod(of_runs.values()), plan.target.units * plan.target.threads_per_unit
        parts = max(min(room // math.prod(grid.values()), runs // _LEAST_RUNS), 1)
        if has_channels_first:
            grid, order = grid | {"part": parts}, (1, 0, *range(result.rank - 1, 1, -1), result.rank)
        else:
            grid, order = {"part": parts} | dict(reversed(grid.items())), (*range(result.rank, -1, -1),)
        partial = plan.empty_in(order, (*result.sizes, parts), x.dtype.unrounded)
        locating = " ".join(
            f"const Index after_{name} = DIVIDE(left, {name}_count);"
            f"const Index {name} = left - after_{name} * {name}_count; left = after_{name};"
            for name in of_runs
        )
        place = ", ".join(["n", *(f"o{i}" if i != a else "first + r" for i in range(rank)), "g", "FILTER"])
        tap = ", ".join(["g", "FILTER", *(f"k{i}" + " + t" * (i == a) for i in range(rank)), "c", "part"])
        code = f"""#define FILTER (f * {block.filters} + j)
{value} sums[{block.filters}][{block.taps}];
EACH_FILTER EACH_TAP sums[j][t] = 0;
TP_NO_UNROLL for (Index run = part; run < runs; run += parts) {{
Index left = run;
{locating}
const Index first = o{a} * {block.places};
{_loads(block, x)}
EACH_PLACE if (first + r < count{a}) EACH_FILTER {{
const {value} slope = grad({place});
EACH_TAP sums[j][t] += slope * seen[r * {block.stride} + t];
}}
}}
EACH_FILTER EACH_TAP set_partial(sums[j][t], {tap});"""
        sizes = _settings(x, axes) | {"runs": runs, "parts": parts}
        counts = {f"{name}_count": extent for name, extent in of_runs.items()}
        inputs = {"x": x, "grad": grad}
        for_each(
            plan,
            "convolve_directly_for_weights",
            grid,
            code,
            inputs,
            {"partial": partial},
            sizes,
            block.declarations,
            divisors=counts,
        )
        total = {"out": result.unsqueeze(-1)}
        reduce(
            plan,
            "sum",
            sums(partial.dtype, total="x"),
            {"x": partial},
            [result.rank],
            "out = a.total;",
            total,
        )

    def _coalesced(self, x: Tensor) -> Tensor:
        """A thread reads all of its group's channels. If many come last, neighbours share no line."""
        if x.strides[-1] != 1 or x.sizes[-1] < _MANY_CHANNELS or x.numel <= self.plan.tuning.small:
            return x
        return dense(self.plan, x, (*range(x.rank - 3, 0, -1), x.rank - 1, x.rank - 2, 0))

    def _block(self, result: Tensor, axes: Sequence[Axis], sums_taps: bool = False) -> _Block:
        if result.numel <= self.plan.tuning.small:
            return _Block(0)
        a = next((a for a, axis in enumerate(axes) if axis.places > 1), 0)
        axis, most = axes[a], _SUM_BYTES // result.dtype.unrounded.size
        taps = axis.window if axis.dilation == 1 and axis.window <= _MOST_TAPS else 1
        room = min(8, most // (taps if sums_taps else 4))
        filters = next(
            count for count in (8, 4, 3, 2, 1) if count <= max(room, 1) and not result.sizes[-1] % count
        )
        if axis.stride > _MOST_STRIDE:
            return _Block(a, 1, filters, taps)
        places = 8 if filters * 8 <= most and axis.places > 4 and axis.stride <= 2 else 4
        return _Block(a, places, filters, taps, axis.stride)

    def _convolve(self, x: Tensor, filters: Tensor, result: Tensor, given: Sequence[Axis]) -> None:
        plan, axes, rank, value = self.plan, list(given), len(given), x.dtype.value
        for a, axis in enumerate(given):
            if axis.dilation < 0:  # the window is read from its other end
                last, strides = axis.window - 1, list(filters.strides)
                strides[2 + a] = -strides[2 + a]
                filters = filters.restrided(filters.sizes, strides, -last * strides[2 + a])
                axes[a] = axis._replace(dilation=-axis.dilation, padding=axis.padding - last * axis.dilation)
        block = self._block(result, axes)
        a, grid = block.axis, grid_of(_blocked(result, block), "n", *_names("o", rank), "g", "f")
        if block.places > 1 and _has_channels_first(grid):
            filters = dense(plan, filters, (1, 0, *range(filters.rank - 1, 1, -1)))
        tap = ", ".join(["g", "FILTER", *(f"k{i}" + " + t" * (i == a) for i in range(rank)), "c"])
        place = ", ".join(["n", *(f"o{i}" if i != a else "first + r" for i in range(rank)), "g", "FILTER"])
        loops = "".join(
            f"TP_NO_UNROLL for (Index k{i} = 0; k{i} < window{i}; k{i} += {block.taps if i == a else 1}) "
            for i in range(rank)
        )
        code = f"""#define FILTER (f * {block.filters} + j)
const Index first = o{a} * {block.places};
{value} sums[{block.filters}][{block.places}];
EACH_FILTER EACH_PLACE sums[j][r] = 0;
TP_NO_UNROLL for (Index c = 0; c < channels; c++) {loops}{{
{_loads(block, x)}
EACH_FILTER EACH_TAP {{
const {value} factor = weight({tap});
EACH_PLACE sums[j][r] += seen[r * {block.stride} + t] * factor;
}}
}}
EACH_PLACE if (first + r < count{a}) EACH_FILTER set_out(sums[j][r], {place});"""
        inputs = {"x": x, "weight": filters}
        for_each(
            plan,
            "convolve_directly",
            grid,
            code,
            inputs,
            {"out": result},
            _settings(x, axes),
            block.declarations,
        )

    def _gather(self, grad: Tensor, filters: Tensor, result: Tensor) -> None:
        """The input's gradient in one launch. Each place looks for the windows that cover it."""
        rank = len(self.axes)
        at, taps = (", ".join(_names(name, rank)) for name in "ok")
        code = f"for (Index c = 0; c < channels; c++) total += grad(n, {at}, g, c) * weight(g, f, {taps}, c);"
        for a in reversed(range(rank)):
            code = f"""for (Index k{a} = 0; k{a} < window{a}; k{a}++) {{
const Index from{a} = i{a} + padding{a} - k{a} * dilation{a};
if (from{a} < 0) break;
const Index o{a} = DIVIDE(from{a}, step{a});
if (o{a} * step{a} == from{a} && o{a} < count{a}) {{ {code} }}
}}"""
        place = "n", *_names("i", rank), "g", "f"
        code = f"{result.dtype.value} total = 0;\n{code}\nset_out(total, {', '.join(place)});"
        steps = {f"step{a}": axis.stride for a, axis in enumerate(self.axes)}
        inputs, sizes = {"grad": grad, "weight": filters}, _settings(grad, self.axes)
        for_each(
            self.plan,
            "convolve_back",
            grid_of(result, *place),
            code,
            inputs,
            {"out": result},
            sizes,
            divisors=steps,
        )


def _names(prefix: str, rank: int) -> list[str]:
    return [f"{prefix}{axis}" for axis in range(rank)]


def _blocked(result: Tensor, block: _Block) -> Tensor:
    """With an element for each thread."""
    sizes = list(result.sizes)
    sizes[1 + block.axis], sizes[-1] = (
        ceiling(sizes[1 + block.axis], block.places),
        sizes[-1] // block.filters,
    )
    return result.restrided(sizes, result.strides)


def _has_channels_first(grid: dict[str, int]) -> bool:
    return next((name for name, extent in grid.items() if extent > 1), "") in ("g", "f")


def _settings(x: Tensor, axes: Sequence[Axis]) -> dict[str, int]:
    names = "stride", "padding", "dilation", "window", "count", "size"
    return {"channels": x.sizes[-1]} | {
        f"{name}{a}": value
        for a, axis in enumerate(axes)
        for name, value in zip(names, (*axis, x.sizes[1 + a]), strict=True)
    }


def _loads(block: _Block, x: Tensor) -> str:
    """Declares `seen`: what the run from `first` on reads of channel `c`, from the window's place `k` on."""
    a, rank, span = block.axis, x.rank - 3, (block.places - 1) * block.stride + block.taps
    places = " ".join(
        f"const Index i{i} = {'first' if i == a else f'o{i}'} * stride{i} - padding{i} + k{i} * dilation{i};"
        for i in range(rank)
    )
    is_inside = " && ".join(f"i{i} >= 0 && i{i} < size{i}" for i in range(rank) if i != a) or "1"
    start = " + ".join(f"{name} * x_stride{i}" for i, name in enumerate(["n", *_names("i", rank), "g", "c"]))
    element = x.dtype.load(f"(s >= low && s < high ? x_data[start + s * x_stride{1 + a}] : 0)")
    return f"""{places}
const Index low = -i{a}, high = {is_inside} ? size{a} - i{a} : 0;
const Index start = {start};
{x.dtype.value} seen[{span}];
TP_UNROLL for (int s = 0; s < {span}; s++) seen[s] = {element};"""
