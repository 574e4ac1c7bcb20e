"""Where a GPU's results have other strides or dtypes than the CPU's, or only one of them has a result."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from torchport.dispatch import releases
from torchport.dispatch.card.rules import Call, When, rule
from torchport.dispatch.composites.support import widened
from torchport.kernels.operators.fft_library import strides_from_real, strides_to_real
from torchport.profiles import Profile

aten = torch.ops.aten
_16_BITS = torch.half, torch.bfloat16
_PARAMETERS = "weight bias running_mean running_var mean rstd save_mean save_invstd save_var".split()


def register(profile: Profile) -> None:
    rule("roll")(lambda call: call.run().contiguous())
    rule("native_dropout_backward")(
        lambda call: call.run().contiguous(memory_format=suggest_memory_format(call.first))
    )
    rule("channel_shuffle")(_shuffle_channels)
    rule("linalg_eig")(lambda call: tuple(result.contiguous() for result in call.run()))
    rule("linalg_lstsq")(_least_squares)
    rule("_fft_r2c")(_from_real)
    rule("_fft_c2r")(_to_real)
    rule("native_layer_norm", When.IF_NARROW)(_normalize_layer)
    rule("native_batch_norm", When.IF_NARROW)(_normalize)
    rule("_native_batch_norm_legit _native_batch_norm_legit.no_stats")(_normalize_batch)
    rule("_batch_norm_with_update")(_normalize_by_cudnn if profile.vendor == "NVIDIA" else _normalize_batch)
    backward = "native_layer_norm_backward native_batch_norm_backward batch_norm_backward"
    rule(backward, When.IF_NARROW)(_normalize_backward)
    rule("fill_.Scalar", When.IF_NARROW)(_fill)
    rule("nansum")(_sum_numbers)
    rule("max_unpool2d max_unpool3d")(_unpool)
    rule("scatter_reduce.two scatter_reduce_.two scatter_reduce.two_out")(_refuse_reduction)


def _with_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    pairs = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if all(size == 1 or has == wanted for size, has, wanted in pairs):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _shuffle_channels(call: Call) -> Any:
    """A GPU has only PyTorch's composite, which needs a view of the input."""
    if call.self.dim() <= 2 or not call.self.numel() or call.groups <= 0 or call.self.size(1) % call.groups:
        return None
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return aten.native_channel_shuffle.default._op_dk(composite, call.self, call.groups)


def _least_squares(call: Call) -> Any:
    if call.driver is not None and call.driver.lower() != "gels":
        raise RuntimeError("torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA")
    try:
        return call.run(driver="gels")
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        # For a matrix without full rank a GPU gives some result, and no error.
        solution, residuals, rank, values = call.run(driver="gelsy")
        return solution, residuals, rank.new_empty(0), values


def _from_real(call: Call) -> Tensor:
    x = call.self
    if x.dtype == torch.bfloat16 and not releases.since(2, 12):
        raise RuntimeError("cuFFT doesn't support tensor of type: BFloat16")
    result = call.run()
    return _with_strides(result, strides_from_real(x.stride(), tuple(result.shape), call.dim, call.onesided))


def _to_real(call: Call) -> Tensor:
    x, result = call.self, call.run()
    return _with_strides(result, strides_to_real(x.stride(), tuple(x.shape), call.dim, call.last_dim_size))


def _widened_parameters(call: Call) -> dict[str, Tensor]:
    wide = {name: widened(given) for name in _PARAMETERS if (given := call.arguments.get(name)) is not None}
    if call.input.dtype in _16_BITS and call.weight is None:  # the CPU's kernels go by its dtype
        shape = call.arguments.get("normalized_shape", call.input.shape[1:2])
        wide["weight"] = call.input.new_ones(shape, dtype=torch.float)
    return wide


def _normalize(call: Call) -> Any:
    """A GPU keeps the statistics of 16-bit values in 32 bits. So does the CPU, if its parameters have 32."""
    wide = _widened_parameters(call)
    results = call.run(**wide)
    for name in ("running_mean", "running_var") if call.arguments.get("training", True) else ():
        if name in wide and wide[name] is not call.arguments[name]:
            call.arguments[name].data.copy_(wide[name])
    return results


def _normalize_layer(call: Call) -> Any:
    if any(each is not None and each.dtype == torch.float for each in (call.weight, call.bias)):
        name = "Half" if call.input.dtype == torch.half else "BFloat16"
        raise RuntimeError(f"expected scalar type {name} but found Float")
    return _normalize(call)


def _normalize_backward(call: Call) -> Any:
    grad_input, *grads = call.run(**_widened_parameters(call))
    like = next((t for t in (call.weight, call.arguments.get("bias")) if t is not None), call.input)
    return grad_input, *(None if grad is None else grad.to(like.dtype) for grad in grads)


def _normalize_batch(call: Call) -> Any:
    x, (output, mean, inverse_deviation, *reserve) = call.input, _normalize(call)
    if not call.arguments.get("training", True) and call.arguments.get("running_mean") is not None:
        mean = widened(call.running_mean).clone()
        inverse_deviation = (widened(call.running_var) + call.eps).rsqrt()
    return (
        _with_strides(output, torch.empty_like(x, device="meta").stride()),
        mean,
        inverse_deviation,
        *reserve,
    )


def _normalize_by_cudnn(call: Call) -> Any:
    x, has_parameters = call.input, call.weight is not None and call.bias is not None
    if (
        not releases.since(2, 12)
        and x.dim() > 2
        and has_parameters
        and call.weight.dtype == torch.float
        and torch.backends.cudnn.is_acceptable(x)
        and not x.is_contiguous(memory_format=suggest_memory_format(x))
    ):
        raise RuntimeError("cudnn_batch_norm expects an input that is contiguous, or has its channels last")
    return _normalize_batch(call)


def _fill(call: Call) -> None:
    """The CPU tests that the number fits only if there is more than one element."""
    if call.self.numel() == 1:
        torch.empty(2, dtype=call.self.dtype).fill_(call.value)


def _sum_numbers(call: Call) -> Any:
    x = call.self
    return (
        x.masked_fill(x.isnan(), 0).sum(call.dim, call.keepdim, dtype=call.dtype) if x.is_complex() else None
    )


def _unpool(call: Call) -> Any:
    """The CPU's kernel moves only floats."""
    x = call.self
    if x.is_floating_point() or x.is_complex() or x.dtype == torch.bool:
        return None
    return call.run(self=x.long().view(torch.double)).view(torch.long).to(x.dtype)


def _refuse_reduction(call: Call) -> None:
    dtype, reduce = call.self.dtype, call.reduce
    lacks = (
        reduce in ("prod", "amin", "amax") if dtype == torch.bool else dtype.is_complex and reduce != "sum"
    )
    if lacks and call.index.numel():
        raise NotImplementedError(f'"scatter_reduce" by {reduce} not implemented for {dtype} on a GPU')
