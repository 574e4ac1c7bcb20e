"""Convolution in matrix tiles. The matrix of patches is never stored: tiles are filled from the image.

That matrix has a row for each sample and place in the output, and a column for each place in the window and
channel. Channels come last, padded to 16 bytes, so that a tile's piece lies whole in the image or outside it.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from torchport.kernels.generators.epilogues import Epilogue
from torchport.kernels.generators.matrix_tiles import launch_tiles, split_tiles, staged, tuned_writer
from torchport.kernels.operators.copies import copy, padded_rows
from torchport.kernels.operators.windows import Axis, by_group, filters_of, sets_of_places
from torchport.kernels.plan import Plan
from torchport.kernels.source import Writer
from torchport.kernels.tensors import VECTOR_BYTES, Tensor


class ImplicitGemm(NamedTuple):
    plan: Plan
    axes: list[Axis]
    groups: int
    allows_tf32: bool

    def forward(self, image: Tensor, weight: Tensor, output: Tensor) -> None:
        filters = filters_of(weight, self.groups)
        self._convolve(self._packed(self._by_group(image)), filters, self._by_group(output), self.axes)

    def grad_input(self, image: Tensor, weight: Tensor, output: Tensor) -> None:
        grad, filters = self._packed(self._by_group(output)), filters_of(weight, self.groups, True)
        for each in sets_of_places(self.plan, self._by_group(image), filters, self.axes):
            self._convolve(grad, *each)

    def grad_weight(self, image: Tensor, weight: Tensor, output: Tensor) -> None:
        """Few filters are the result's columns, where tiles can be narrow."""
        plan, filters = self.plan, weight.sizes[0] // self.groups
        packed, grad = (self._packed(self._by_group(tensor)) for tensor in (image, output))
        pixels, taps = math.prod(grad.sizes[:-2]), (*weight.sizes[2:], packed.sizes[-1])
        by_filter = grad.view(pixels, *grad.sizes[-2:]).narrow(2, 0, filters).move(0, 2)
        are_columns = 0 < filters % 128 <= 64
        out = plan.empty(
            (self.groups, *(filters, math.prod(taps))[:: -1 if are_columns else 1]), weight.dtype
        )
        writer = tuned_writer(
            plan, "convolve_for_weights", image.dtype, self.allows_tf32, (False, False), out, pixels
        )
        staging = staged(writer, "right" if are_columns else "left", by_filter)
        staging += _gathered(writer, "left" if are_columns else "right", False, packed, self.axes)
        with split_tiles(plan, writer, out, Epilogue(), pixels) as split:
            launch_tiles(writer, split, staging)
        sums = (
            (out.transposed if are_columns else out).split(2, *taps).narrow(1 + len(taps), 0, weight.sizes[1])
        )
        copy(plan, filters_of(weight, self.groups), sums)

    def _by_group(self, tensor: Tensor) -> Tensor:
        return by_group(tensor, self.groups)

    def _packed(self, tensor: Tensor) -> Tensor:
        return padded_rows(self.plan, tensor, VECTOR_BYTES // tensor.dtype.size)

    def _convolve(self, packed: Tensor, filters: Tensor, result: Tensor, axes: Sequence[Axis]) -> None:
        """`filters` is group x filter x place in the window x channel."""
        plan, filters = self.plan, self._packed(filters)
        right = filters.view(*filters.sizes[:2], math.prod(filters.sizes[2:]))
        written = result if result.is_contiguous else plan.empty(result.sizes, result.dtype)
        out = written.view(math.prod(result.sizes[:-2]), *result.sizes[-2:]).move(1, 0)
        depth = right.sizes[2]
        writer = tuned_writer(plan, "convolve", packed.dtype, self.allows_tf32, (True, True), out, depth)
        staging = _gathered(writer, "left", True, packed, axes) + staged(writer, "right", right)
        with split_tiles(plan, writer, out, Epilogue(), depth) as split:
            launch_tiles(writer, split, staging)
        if written is not result:
            copy(plan, result, written)


def _gathered(
    writer: Writer, side: Literal["left", "right"], along: bool, image: Tensor, axes: Sequence[Axis]
) -> str:
    """The staging of the patches: `along` says that the depth is their window and channel."""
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
    span, count = ("rows", 128) if side == "left" else ("columns", "COLUMNS")
    pixels, columns = (span, "step_depth") if along else ("step_depth", span)
    return f"""TP_UNROLL for (int round = 0; round < {count} / 32; round++) {{
const Copy copy = copy_of(round, {side}_tile, {side.upper()}_ALONG, {span}, step_depth);
Index pixel = copy.i, tap = DIVIDE(copy.j, channels);
Index of_pixel = product * channels, of_tap = copy.j - tap * channels;
int is_inside = copy.i < {pixels}.high && copy.j < {columns}.high;
{"".join(lines)}
if (is_inside) TP_COPY_PIECE(copy.to, image_data + (pixel * image_stride0 + of_pixel + of_tap));
else clear_piece(copy.to);
}}
"""
