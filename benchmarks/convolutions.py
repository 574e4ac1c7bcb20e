"""Our own convolution beside stock PyTorch's cuDNN, on the shapes of real models, in bfloat16.

A time is that of one call on the card, from replays of a graph. The difference is the largest between the
two results, as a share of the largest value.
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
from operators_beside_stock import Cases, compare, randn
from torch import Tensor

# The input's shape, the filters, the window's edge, the stride and the groups.
LAYERS = {
    "ResNet-50 stem": ((64, 3, 224, 224), 64, 7, 2, 1),
    "ResNet-50 3x3 of 64": ((64, 64, 56, 56), 64, 3, 1, 1),
    "ResNet-50 3x3, strided": ((64, 128, 56, 56), 128, 3, 2, 1),
    "ResNet-50 1x1": ((64, 1024, 14, 14), 256, 1, 1, 1),
    "ResNet-50 3x3 of 512": ((64, 512, 7, 7), 512, 3, 1, 1),
    "VGG-16 3x3": ((32, 256, 56, 56), 256, 3, 1, 1),
    "Stable Diffusion U-Net": ((8, 320, 64, 64), 320, 3, 1, 1),
    "RegNetY-16GF grouped": ((64, 448, 28, 28), 448, 3, 1, 4),
    "Whisper-large 1-D": ((8, 1280, 3000), 1280, 3, 2, 1),
    "3-D U-Net": ((2, 128, 32, 32, 32), 128, 3, 1, 1),
}
NARROW_GROUPS = {
    "EfficientNet-B0 3x3": ((64, 144, 56, 56), 144, 3, 1, 144),
    "EfficientNet-B0 5x5, strided": ((64, 144, 56, 56), 144, 5, 2, 144),
    "MobileNetV2 3x3": ((64, 576, 14, 14), 576, 3, 1, 576),
    "ConvNeXt-T 7x7": ((64, 96, 56, 56), 96, 7, 1, 96),
    "Conformer 1-D": ((16, 512, 500), 512, 31, 1, 512),
    "ResNeXt-50, groups of 4": ((64, 128, 56, 56), 128, 3, 1, 32),
    "ResNeXt-50, groups of 8": ((64, 256, 28, 28), 256, 3, 1, 32),
    "ResNeXt-50, groups of 16": ((64, 512, 14, 14), 512, 3, 1, 32),
}


def picked(call: Callable[[], tuple[Tensor, ...]], index: int) -> Tensor:
    return call()[index]


def passes(family: str, layer: str) -> Cases:
    sizes, filters, edge, stride, groups = (LAYERS | NARROW_GROUPS)[layer]
    rank = len(sizes) - 2

    def laid_out(x: Tensor) -> Tensor:
        is_last = family.endswith("channels last") and rank > 1
        return x.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else x

    x, weight = laid_out(randn(*sizes)), laid_out(randn(filters, sizes[1] // groups, *[edge] * rank))
    options = [stride] * rank, [edge // 2] * rank, [1] * rank, False, [0] * rank, groups
    forward = partial(torch.convolution, x, weight, None, *options)
    yield f"{family}: {layer}", forward
    grad = laid_out(randn(*forward().shape))
    for index, name in enumerate(("input", "weight")):
        wanted = [index == which for which in range(3)]
        backward = partial(torch.ops.aten.convolution_backward, grad, x, weight, None, *options, wanted)
        yield f"{family}: {layer}, {name}'s grad", partial(picked, backward, index)


def cases() -> Cases:
    for family in ("channels last", "contiguous"):
        for layer in LAYERS:
            yield from passes(family, layer)
        for layer in NARROW_GROUPS:
            yield from passes(f"narrow groups, {family}", layer)


if __name__ == "__main__":
    sys.exit(compare(__file__, __doc__, cases, "opencl"))
