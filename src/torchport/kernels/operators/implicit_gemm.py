"""Convolution in matrix tiles. The matrix of patches is never stored: tiles are filled from the image.

That matrix has a row for each sample and place in the output, and a column for each place in the window and
channel. Channels come last, padded to 16 bytes, so that a tile's piece lies whole in the image or outside it.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torchport.kernels.generators.epilogues import Epilogue
from torchport.kernels.generators.matrix_tiles import launch_tiles, split_tiles, staged, tile_writer
from torchport.kernels.operators.copies import copy, fill, padded_rows
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer
from torchport.kernels.tensors import VECTOR_BYTES, Tensor


class Axis(NamedTuple):
    """The output's place o and the window's k read the image at o * stride - padding + k * dilation."""

    stride: int
    padding: int
    dilation: int
    window: int
    places: int  # in the output


class ImplicitGemm(NamedTuple):
    plan: Plan
    axes: list[Axis]
    groups: int
    allows_tf32: bool

    def forward(self, image: Tensor, weight: Tensor, output: Tensor) -> None:
        filters = weight.split(0, self.groups, weight.sizes[0] // self.groups).move(2, -1)
        self._convolve(self._packed(self._by_group(image)), filters, self._by_group(output), self.axes)

    def grad_input(self, image: Tensor, weight: Tensor, output: Tensor) -> None:
        """The places that lie a stride apart see one part of the window. Each such set is a convolution."""
        grad, result = self._packed(self._by_group(output)), self._by_group(image)
        filters = weight.split(0, self.groups, weight.sizes[0] // self.groups).move(1, -1)
        for firsts in itertools.product(*(range(axis.stride) for axis in self.axes)):
            places, taps, axes = result, filters, []
            for a, (first, axis) in enumerate(zip(firsts, self.axes, strict=True)):
                step = axis.stride // math.gcd(axis.stride, axis.dilation)
                reach = first + axis.padding
                tap = next(
                    (k for k in range(step) if not (reach - k * axis.dilation) % axis.stride), axis.window
                )
                places, taps = _every(places, 1 + a, first, axis.stride), _every(taps, 2 + a, tap, step)
                padding, dilation = (
                    (tap * axis.dilation - reach) // axis.stride,
                    -step * axis.dilation // axis.stride,
                )
                axes.append(Axis(1, padding, dilation, taps.sizes[2 + a], places.sizes[1 + a]))
            if places.numel and taps.numel:
                self._convolve(grad, taps, places, axes)
            else:
                fill(self.plan, places, 0)

    def grad_weight(self, image: Tensor, weight: Tensor, output: Tensor) -> None:
        plan, filters = self.plan, weight.sizes[0] // self.groups
        packed, grad = (self._packed(self._by_group(tensor)) for tensor in (image, output))
        pixels = math.prod(grad.sizes[:-2])
        left = grad.view(pixels, *grad.sizes[-2:]).narrow(2, 0, filters).move(0, 2)
        sums = plan.empty((weight.sizes[0], *weight.sizes[2:], packed.sizes[-1]), weight.dtype)
        out = sums.view(self.groups, filters, math.prod(sums.sizes[1:]))
        writer = tile_writer(plan, "convolve_for_weights", image.dtype, (False, False), self.allows_tf32)
        staging = staged(writer, "left", left) + _gathered(writer, "right", packed, self.axes)
        with split_tiles(plan, out, Epilogue(), image.dtype, pixels) as split:
            launch_tiles(writer, split, staging)
        copy(plan, weight, sums.move(-1, 1).narrow(1, 0, weight.sizes[1]))

    def _by_group(self, tensor: Tensor) -> Tensor:
        """Sample x place x group x channel."""
        return tensor.move(1, -1).split(tensor.rank - 1, self.groups, tensor.sizes[1] // self.groups)

    def _packed(self, tensor: Tensor) -> Tensor:
        return padded_rows(self.plan, tensor, VECTOR_BYTES // tensor.dtype.size)

    def _convolve(self, packed: Tensor, filters: Tensor, result: Tensor, axes: Sequence[Axis]) -> None:
        """`filters` is group x filter x place in the window x channel."""
        plan, filters = self.plan, self._packed(filters)
        right = filters.view(*filters.sizes[:2], math.prod(filters.sizes[2:]))
        written = result if result.is_contiguous else plan.empty(result.sizes, result.dtype)
        out = written.view(math.prod(result.sizes[:-2]), *result.sizes[-2:]).move(1, 0)
        writer = tile_writer(plan, "convolve", packed.dtype, (True, True), self.allows_tf32)
        staging = _gathered(writer, "left", packed, axes) + staged(writer, "right", right)
        with split_tiles(plan, out, Epilogue(), packed.dtype, right.sizes[2]) as split:
            launch_tiles(writer, split, staging)
        if written is not result:
            copy(plan, result, written)


def _every(tensor: Tensor, axis: int, first: int, step: int) -> Tensor:
    """As the slice first::step."""
    sizes, strides = list(tensor.sizes), list(tensor.strides)
    sizes[axis], strides[axis] = max(sizes[axis] - first + step - 1, 0) // step, strides[axis] * step
    return tensor.restrided(sizes, strides, first * tensor.strides[axis])


def _gathered(writer: Writer, side: Literal["left", "right"], image: Tensor, axes: Sequence[Axis]) -> str:
    """The staging of the patches: as the left factor, or transposed as the right one."""
    writer.pointer("image", image)
    writer.strides("image", image)
    writer.divisor("channels", image.sizes[-1])
    lines = []
    for a, axis in reversed(list(enumerate(axes))):
        settings = {"stride": axis.stride, "padding": axis.padding, "dilation": axis.dilation}
        writer.sizes(
            **{f"{name}{a}": value for name, value in {**settings, "size": image.sizes[1 + a]}.items()}
        )
        writer.divisor(f"count{a}", axis.places)
        writer.divisor(f"window{a}", axis.window)
        outer_tap = f"DIVIDE(tap, window{a})" if a else "0"
        lines.append(f"""{{
const Index outer_pixel = DIVIDE(pixel, count{a}), outer_tap = {outer_tap};
const Index origin = (pixel - outer_pixel * count{a}) * stride{a} - padding{a};
const Index reach = (tap - outer_tap * window{a}) * dilation{a};
is_inside &= origin + reach >= 0 && origin + reach < size{a};
of_pixel += origin * image_stride{1 + a}; of_tap += reach * image_stride{1 + a};
pixel = outer_pixel; tap = outer_tap;
}}""")
    span = "rows" if side == "left" else "columns"
    pixels, columns = (span, "step_depth") if side == "left" else ("step_depth", span)
    return f"""TP_UNROLL for (int round = 0; round < 4; round++) {{
const Copy copy = copy_of(round, {side}_tile, {side.upper()}_ALONG, {span}, step_depth);
Index pixel = copy.i, tap = DIVIDE(copy.j, channels);
Index of_pixel = product * channels, of_tap = copy.j - tap * channels;
int is_inside = copy.i < {pixels}.high && copy.j < {columns}.high;
{"".join(lines)}
if (is_inside) TP_COPY_PIECE(copy.to, image_data + (pixel * image_stride0 + of_pixel + of_tap));
else clear_piece(copy.to);
}}
"""
