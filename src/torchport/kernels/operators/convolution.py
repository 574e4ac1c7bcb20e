"""Convolution: by a library if that is switched on, else as an implicit gemm or directly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torchport.kernels.declines import require
from torchport.kernels.generators.elementwise import elementwise
from torchport.kernels.generators.folds import sums
from torchport.kernels.generators.reduction import reduce
from torchport.kernels.operators.copies import copy, dense
from torchport.kernels.operators.direct_convolution import MOST_SETS, DirectConvolution
from torchport.kernels.operators.gemm import suits_tiles
from torchport.kernels.operators.implicit_gemm import ImplicitGemm
from torchport.kernels.operators.windows import Axis
from torchport.kernels.plan import Plan
from torchport.kernels.problems import Convolution, ConvolutionPass, Geometry
from torchport.kernels.registry import serves
from torchport.kernels.tensors import Shape, Tensor, channels_last_order, dense_strides

_LEAST_FILTERS = 16  # of a group in an implicit gemm, whose tiles would else be nearly empty
_LEAST_CHANNELS = 8  # with so many, even such tiles may be quicker


@dataclass(frozen=True)
class _Convolution:
    """A plain convolution of at least two spatial axes. A transposed one is its input gradient."""

    plan: Plan
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int
    order: Shape  # of every tensor in memory

    def run(self, which: ConvolutionPass, image: Tensor, weight: Tensor, output: Tensor) -> None:
        """Writes the one of the three that `which` names."""
        plan = self.plan
        # A library that declines channels-last tensors gets contiguous copies.
        orders = dict.fromkeys((self.order, tuple(reversed(range(image.rank)))))
        if plan.switches.dnn and any(
            self._by_library(which, order, image, weight, output) for order in orders
        ):
            return
        plan.note = "convolution torchport"
        way = self._own_way(which, weight, output)
        if which is ConvolutionPass.FORWARD:
            way.forward(image, weight, output)
        elif which is ConvolutionPass.GRAD_INPUT:
            way.grad_input(image, weight, output)
        else:
            way.grad_weight(image, weight, output)

    def _own_way(
        self, which: ConvolutionPass, weight: Tensor, output: Tensor
    ) -> ImplicitGemm | DirectConvolution:
        plan, filters, channels = self.plan, weight.sizes[0] // self.groups, weight.sizes[1]
        if which is ConvolutionPass.GRAD_INPUT:
            filters, channels = channels, filters
        allows_tf32 = plan.switches.dnn_tf32 if plan.switches.dnn else plan.switches.matmul_tf32
        work = output.numel * math.prod(weight.sizes[1:])
        axes = list(map(Axis, self.stride, self.padding, self.dilation, weight.sizes[2:], output.sizes[2:]))
        direct, in_tiles = (
            DirectConvolution(plan, axes, self.groups),
            ImplicitGemm(plan, axes, self.groups, allows_tf32),
        )
        has_many_sets = which is ConvolutionPass.GRAD_INPUT and math.prod(self.stride) > MOST_SETS
        is_narrow = filters < _LEAST_FILTERS
        if has_many_sets or (is_narrow and channels < _LEAST_CHANNELS):
            return direct
        if not suits_tiles(plan, weight.dtype, allows_tf32, work, max(filters, _LEAST_FILTERS)):
            return direct
        if not is_narrow:
            return in_tiles
        ways = ["direct", "in tiles"] if channels < 4 * _LEAST_CHANNELS else ["in tiles", "direct"]
        subject = f"convolution {which.name} {weight.dtype.name} {self.order} {self.stride} {weight.sizes}"
        return direct if plan.choose(subject, [output.numel], work, ways) == "direct" else in_tiles

    def _by_library(
        self, which: ConvolutionPass, order: Shape, image: Tensor, weight: Tensor, output: Tensor
    ) -> bool:
        plan, switches = self.plan, self.plan.switches
        deterministic = switches.deterministic or switches.dnn_deterministic
        problem = Convolution(
            which=which,
            dtype=image.dtype,
            input=_geometry(image, order),
            weight=_geometry(weight, order),
            output=_geometry(output, order),
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
            allow_tf32=switches.dnn_tf32,
            deterministic=deterministic,
            benchmark=switches.dnn_benchmark and not deterministic and not plan.target.is_capturing,
        )
        if routine := plan.target.routine(problem):
            given = [image, weight, output]
            at = {ConvolutionPass.GRAD_INPUT: 0, ConvolutionPass.GRAD_WEIGHT: 1, ConvolutionPass.FORWARD: 2}[
                which
            ]
            result = written = given.pop(at)
            if not result.is_dense_in(order):
                written = plan.empty_in(order, result.sizes, result.dtype)
            operands = [dense(plan, tensor, order) for tensor in given]
            plan.add_routine(routine, [*operands[:at], written, *operands[at:]], [written])
            if written is not result:
                copy(plan, result, written)
            plan.note = f"convolution {routine.library}"
        return routine is not None


def _geometry(tensor: Tensor, order: Shape) -> Geometry:
    return Geometry(tensor.sizes, dense_strides(tensor.sizes, order))


def _describe(
    plan: Plan,
    x: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    extra: list[int],
    groups: int,
) -> tuple[_Convolution, Shape]:
    """The convolution, and the sizes of the operator's result."""
    if plan.target.shares_memory and plan.switches.dnn:  # there, the CPU's own library is the vendor's
        plan.note = "convolution PyTorch's CPU kernel"
    require(not plan.note, "cuDNN is enabled, which on the virtual GPU means PyTorch's CPU kernel")
    rank = x.rank - 2
    require(
        1 <= rank <= 3 and weight.rank == x.rank, "the input or the weight has the wrong number of dimensions"
    )
    require(x.dtype.kind == "real", "the input is integral or complex")
    require(weight.dtype is x.dtype, "the weight's dtype does not match the input")
    require(x.numel and weight.numel, "the input or the weight is empty")
    require(groups > 0 and weight.sizes[0] % groups == 0, "the groups do not divide the weight's channels")
    stride, padding, dilation, extra = (
        values * rank if len(values) == 1 else values for values in (stride, padding, dilation, extra)
    )
    require(
        len(stride) == len(padding) == len(dilation) == rank,
        "the stride, the padding or the dilation has the wrong length",
    )
    require(
        min(stride + dilation) > 0 and min(padding + extra) >= 0,
        "the stride, the padding or the dilation is out of range",
    )
    reaches = [d * (window - 1) + 1 for d, window in zip(dilation, weight.sizes[2:], strict=True)]
    axes = list(zip(x.sizes[2:], stride, padding, reaches, strict=True))
    if transposed:
        require(x.sizes[1] == weight.sizes[0], "the weight's shape does not match the input")
        require(len(extra) == rank, "the output padding has the wrong length")
        require(
            all(e < s for e, s in zip(extra, stride, strict=True)),
            "the output padding is not smaller than the stride",
        )
        sizes = [
            weight.sizes[1] * groups,
            *((size - 1) * s - 2 * p + reach + e for (size, s, p, reach), e in zip(axes, extra, strict=True)),
        ]
    else:
        require(x.sizes[1] == weight.sizes[1] * groups, "the weight's shape does not match the input")
        sizes = [weight.sizes[0], *((size + 2 * p - reach) // s + 1 for size, s, p, reach in axes)]
    require(min(sizes) > 0, "the output would be empty")
    if rank == 1:
        stride, padding, dilation = [1, *stride], [0, *padding], [1, *dilation]
    channels_last = channels_last_order(x.rank)
    order = (
        channels_last
        if rank > 1 and channels_last in (x.suggested_order, weight.suggested_order)
        else tuple(reversed(range(len(stride) + 2)))
    )
    return _Convolution(plan, stride, padding, dilation, groups, order), (x.sizes[0], *sizes)


def _planar(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(2) if tensor.rank == 3 else tensor


def _new(convolution: _Convolution, sizes: Sequence[int], like: Tensor) -> Tensor:
    return convolution.plan.empty_in((2, 1, 0) if len(sizes) == 3 else convolution.order, sizes, like.dtype)


@serves("convolution _convolution", routines=("convolution", "gemm"), on_shared_memory=True)
def convolution(
    plan: Plan,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    extra: list[int],
    groups: int,
    *switches: bool,
) -> Tensor:
    if switches:
        benchmark, deterministic, enabled, tf32 = switches
        plan.switches = plan.switches._replace(
            dnn=enabled, dnn_tf32=tf32, dnn_deterministic=deterministic, dnn_benchmark=benchmark
        )
    problem, sizes = _describe(plan, x, weight, stride, padding, dilation, transposed, extra, groups)
    require(
        bias is None or (bias.dtype is x.dtype and bias.sizes == sizes[1:2]),
        "the bias's shape or dtype does not match the output",
    )
    out = _new(problem, sizes, x)
    if transposed:
        problem.run(ConvolutionPass.GRAD_INPUT, _planar(out), _planar(weight), _planar(x))
    else:
        problem.run(ConvolutionPass.FORWARD, _planar(x), _planar(weight), _planar(out))
    if bias is not None:
        by_channel = bias.split(0, bias.numel, *[1] * (x.rank - 2))
        elementwise(plan, "add_bias", "out = x + bias;", {"x": out, "bias": by_channel}, {"out": out})
    return out


@serves("convolution_backward", routines=("convolution", "gemm"), on_shared_memory=True)
def convolution_backward(
    plan: Plan,
    grad_output: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: list[int] | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    extra: list[int],
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    problem, sizes = _describe(plan, x, weight, stride, padding, dilation, transposed, extra, groups)
    require(
        grad_output.sizes == sizes and grad_output.dtype is x.dtype,
        "the gradient's shape or dtype does not match the output",
    )
    g = dense(plan, _planar(grad_output), problem.order)
    grad_input = grad_weight = grad_bias = None
    if wanted[0]:
        grad_input = _new(problem, x.sizes, x)
        if transposed:
            problem.run(ConvolutionPass.FORWARD, g, _planar(weight), _planar(grad_input))
        else:
            problem.run(ConvolutionPass.GRAD_INPUT, _planar(grad_input), _planar(weight), g)
    if wanted[1]:
        grad_weight = _new(problem, weight.sizes, x)
        image, output = (g, _planar(x)) if transposed else (_planar(x), g)
        problem.run(ConvolutionPass.GRAD_WEIGHT, image, _planar(grad_weight), output)
    if wanted[2]:
        grad_bias = plan.empty(sizes[1:2], x.dtype)
        total = {"out": grad_bias.view(1, sizes[1], *[1] * (g.rank - 2))}
        reduce(
            plan, "sum", sums(x.dtype, total="x"), {"x": g}, [0, *range(2, g.rank)], "out = a.total;", total
        )
    return grad_input, grad_weight, grad_bias
