"""What our ways of convolving share. Images are sample x place x group x channel."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchport.kernels.operators.copies import fill
from torchport.kernels.plan import Plan
from torchport.kernels.tensors import Tensor


class Axis(NamedTuple):
    """The output's place o and the window's k read the image at o * stride - padding + k * dilation."""

    stride: int
    padding: int
    dilation: int
    window: int
    places: int  # in the output


def by_group(tensor: Tensor, groups: int) -> Tensor:
    return tensor.move(1, -1).split(tensor.rank - 1, groups, tensor.sizes[1] // groups)


def filters_of(weight: Tensor, groups: int, for_the_input: bool = False) -> Tensor:
    """Group x filter x place in the window x channel. For the input's gradient, the two swap their roles."""
    return weight.split(0, groups, weight.sizes[0] // groups).move(1 if for_the_input else 2, -1)


def sets_of_places(
    plan: Plan, result: Tensor, filters: Tensor, of_forward: Sequence[Axis]
) -> Iterator[tuple[Tensor, Tensor, list[Axis]]]:
    """The input's gradient as convolutions of the output's: the filters, the result and the axes of each.

    The places that lie a stride apart see one part of the window. Those that see none get zeros here.
    """
    for firsts in itertools.product(*(range(axis.stride) for axis in of_forward)):
        places, taps, axes = result, filters, []
        for a, (first, axis) in enumerate(zip(firsts, of_forward, strict=True)):
            step = axis.stride // math.gcd(axis.stride, axis.dilation)
            reach = first + axis.padding
            tap = next((k for k in range(step) if not (reach - k * axis.dilation) % axis.stride), axis.window)
            places, taps = _every(places, 1 + a, first, axis.stride), _every(taps, 2 + a, tap, step)
            padding, dilation = (
                (tap * axis.dilation - reach) // axis.stride,
                -step * axis.dilation // axis.stride,
            )
            axes.append(Axis(1, padding, dilation, taps.sizes[2 + a], places.sizes[1 + a]))
        if places.numel and taps.numel:
            yield taps, places, axes
        else:
            fill(plan, places, 0)


def _every(tensor: Tensor, axis: int, first: int, step: int) -> Tensor:
    """As the slice first::step."""
    sizes, strides = list(tensor.sizes), list(tensor.strides)
    sizes[axis], strides[axis] = max(sizes[axis] - first + step - 1, 0) // step, strides[axis] * step
    return tensor.restrided(sizes, strides, first * tensor.strides[axis])
