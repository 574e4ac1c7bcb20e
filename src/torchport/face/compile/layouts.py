"""Compiled code allocates on our runtime, and gets the strides that it expects from our operators."""

from typing import Any

import torch
from torch import Tensor
from torch._inductor import config, ir
from torch._prims_common import suggest_memory_format
from torch._subclasses import fake_impls

from torchport.dispatch import naming
from torchport.face.patching import get, replace, wrap

aten = torch.ops.aten
_ROWS_ALIGNED_TO = 32  # of attention's log-sum-exp


def install() -> None:
    """A result with other strides than Inductor expects is copied."""
    guards: Any = torch._C._dynamo.guards
    assert_layout, write_assertions = guards.assert_size_stride, ir.ExternKernel.codegen_size_asserts

    def ensure_layout(tensor: torch.Tensor, size: tuple[int, ...], stride: tuple[int, ...], *op: str) -> Any:
        try:
            return assert_layout(tensor, size, stride, *op)
        except AssertionError:
            if not (op and op[0] != "input" and naming.is_on_device(tensor) and tensor.shape == size):
                raise
        tensor.data = tensor.new_empty_strided(size, stride).copy_(tensor)
        return True

    def always_write_assertions(self: ir.ExternKernel, wrapper: Any) -> None:
        with config.patch(size_asserts=True):
            write_assertions(self, wrapper)

    def empty(size: tuple[int, ...], stride: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(size, stride, dtype=dtype, device=device)

    device = torch.device(naming.device_type())
    replace(guards, assert_size_stride=ensure_layout, **{f"_empty_strided_{device.type}": empty})
    replace(ir.ExternKernel, codegen_size_asserts=always_write_assertions)


def describe_our_kernels() -> None:
    """Tracing takes a result's shape and strides from rules that were written for the vendors' kernels."""

    @wrap(torch._C, "_conv_determine_backend_memory_format")
    def convolution_format(original: Any, x: Tensor, weight: Tensor, backend: object) -> Any:
        if not naming.is_on_device(x):
            return original(x, weight, backend)
        formats = (suggest_memory_format(each) for each in (x, weight))
        return next((each for each in formats if each != torch.contiguous_format), torch.contiguous_format)

    rules = get(fake_impls, "op_implementations_dict")
    rules[aten._scaled_dot_product_efficient_attention.default] = _attention
    rules[aten._scaled_dot_product_efficient_attention_backward.default] = _attention_backward


def _by_position(like: Tensor, features: int) -> Tensor:
    batches, heads, length, _ = like.shape
    return like.new_empty(batches, length, heads, features).transpose(1, 2)


def _attention(mode: Any, op: object, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Any:
    rows = (query.size(2) + _ROWS_ALIGNED_TO - 1) // _ROWS_ALIGNED_TO * _ROWS_ALIGNED_TO
    with mode:
        log_sums = query.new_empty(*query.shape[:2], rows, dtype=torch.float)
        seed, offset = (query.new_empty((), dtype=torch.long) for _ in range(2))
        return _by_position(query, value.size(3)), log_sums, seed, offset


def _attention_backward(mode: Any, op: object, grad: Tensor, *saved: Any, **_: Any) -> Any:
    """The keys and values may have fewer heads than the queries."""
    inputs, bias, wanted = saved[:3], saved[3], saved[9]
    with mode:
        grad_bias = bias.new_empty(bias.shape) if bias is not None and wanted[3] else None
        return *(_by_position(each, each.size(3)) for each in inputs), grad_bias
