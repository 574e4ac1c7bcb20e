"""The flash, memory-efficient and cuDNN attention kernels, as they are called by name."""

from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend

from torchport.dispatch.composites.attention import Attention, draw_seed
from torchport.dispatch.composites.binding import call_private
from torchport.dispatch.composites.registry import composite, gpu_only
from torchport.kernels.declines import Decline, require
from torchport.kernels.generators.attention import Window

aten = torch.ops.aten
_ROWS_ALIGNED_TO = 32  # of the memory-efficient kernel's log-sum-exp
_FROM_TOP_LEFT, _FROM_BOTTOM_RIGHT = 1, 2  # custom_mask_type
# On the device these come first: see kernels/operators/attention_by_name.py. They decline the same calls.
_FUSED = _ATTEND, _ATTEND_BACKWARD = "torchport::attend", "torchport::attend_backward"


def _turned(*tensors: Tensor) -> Any:
    """Between (batch, heads, length, features) and (batch, length, heads, features)."""
    return tuple(tensor.transpose(1, 2) for tensor in tensors)


def _cpu_kernel_serves(query: Tensor, key: Tensor, value: Tensor, dropout: float) -> bool:
    """The CPU's own fused kernel has no dropout, and no grad for the bias."""
    return query.is_cpu and not dropout and query.size(1) == key.size(1) and query.size(3) == value.size(3)


@gpu_only("_scaled_dot_product_efficient_attention")
def efficient_by_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batches, heads, length, _ = query.shape
    seed = draw_seed(query, dropout, generator)
    log_sums = query.new_zeros(batches, heads, length + -length % _ROWS_ALIGNED_TO, dtype=torch.float)
    if _cpu_kernel_serves(query, key, value, dropout):
        output, log_sums[:, :, :length] = aten._scaled_dot_product_flash_attention_for_cpu(
            query, key, value, 0.0, causal, attn_mask=bias, scale=scale
        )
    else:
        query, key, value = _turned(query, key, value)
        window = Window(ahead=0 if causal else None)
        output, parts = Attention(query, key, value, dropout, seed, scale, window, bias).forward(0)
        output = output.transpose(1, 2)
        for batch, part in enumerate(parts):
            log_sums[batch, :, :length] = part
    return output, log_sums, seed, torch.zeros_like(seed)


@gpu_only("_scaled_dot_product_efficient_attention_backward")
def efficient_by_head_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    output: Tensor,
    log_sums: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout: float,
    wanted: list[bool],
    causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    grad_bias = bias.new_empty(bias.shape) if bias is not None and wanted[3] else None
    if grad_bias is None and _cpu_kernel_serves(query, key, value, dropout):
        by_row = log_sums[:, :, : query.size(2)].transpose(1, 2).contiguous().transpose(1, 2)
        grads = aten._scaled_dot_product_flash_attention_for_cpu_backward(
            grad, query, key, value, output, by_row, 0.0, causal, attn_mask=bias, scale=scale
        )
        return *grads, None
    grad, query, key, value, output = _turned(grad, query, key, value, output)
    attention = Attention(query, key, value, dropout, seed, scale, Window(ahead=0 if causal else None), bias)
    return *_turned(*attention.backward(grad, output, log_sums.unbind(), grad_bias)), grad_bias


def _efficient_window(mask_type: int, size: int | None) -> Window:
    if mask_type not in (0, _FROM_TOP_LEFT, _FROM_BOTTOM_RIGHT):
        raise RuntimeError("invalid value for `custom_mask_type`")
    return Window(size - 1 if size else None, 0 if mask_type else None, mask_type == _FROM_BOTTOM_RIGHT)


@gpu_only("_efficient_attention_forward", private=_FUSED)
def efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    longest_query: int | None,
    longest_key: int | None,
    dropout: float,
    mask_type: int,
    compute_log_sumexp: bool = False,
    *,
    generator: torch.Generator | None = None,
    scale: float | None = None,
    seqlen_k: Tensor | None = None,
    window_size: int | None = None,
) -> tuple[Any, ...]:
    window, starts = _efficient_window(mask_type, window_size), (query_starts, key_starts)
    if query_starts is None or longest_query is None:
        longest_query, longest_key = query.size(1), key.size(1)
    if not query.is_cpu:
        with suppress(Decline):
            lengths = *starts, seqlen_k, longest_query, longest_key or key.size(1)
            output, log_sums, state = call_private(
                _ATTEND, query, key, value, bias, *lengths, dropout, scale, *window, False
            )
            log_sums = log_sums if compute_log_sumexp else log_sums.new_empty(*log_sums.shape[:2], 0)
            return output, log_sums, state[0].clone(), state[1].clone(), longest_query, longest_key or 0
    seed = draw_seed(query, dropout, generator)
    output, parts = Attention(
        query, key, value, dropout, seed, scale, window, bias, starts, seqlen_k
    ).forward(0)
    rows = longest_query + -longest_query % _ROWS_ALIGNED_TO if compute_log_sumexp else 0
    log_sums = torch.stack([F.pad(part, (0, rows - part.size(1))) for part in parts])
    return output, log_sums, seed, torch.zeros_like(seed), longest_query, longest_key or 0


@gpu_only("_efficient_attention_backward", private=_FUSED)
def efficient_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    output: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    longest_query: int,
    longest_key: int,
    log_sums: Tensor,
    dropout: float,
    seed: Tensor,
    offset: Tensor,
    mask_type: int,
    bias_requires_grad: bool,
    *,
    scale: float | None = None,
    window_size: int | None = None,
    **tuning: object,
) -> tuple[Tensor | None, ...]:
    window, starts = _efficient_window(mask_type, window_size), (query_starts, key_starts)
    if not query.is_cpu:
        with suppress(Decline):
            given = query, key, value, bias, *starts, None, longest_query, longest_key or key.size(1)
            if not log_sums.numel():
                log_sums = call_private(_ATTEND, *given, 0.0, scale, *window, False)[1]
            saved = output, log_sums, None, *((seed, offset) if dropout else (None, None)), bias_requires_grad
            return tuple(call_private(_ATTEND_BACKWARD, grad, *saved, *given, dropout, scale, *window, False))
    attention = Attention(query, key, value, dropout, seed, scale, window, bias, starts)
    grad_bias = bias.new_empty(bias.shape) if bias is not None and bias_requires_grad else None
    parts = log_sums.unbind() if log_sums.numel() else attention.forward(0)[1]
    return *attention.backward(grad, output, parts, grad_bias), grad_bias


@gpu_only("_flash_attention_forward", private=_FUSED)
def flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    longest_query: int,
    longest_key: int,
    dropout: float,
    causal: bool,
    return_debug_mask: bool,
    *,
    generator: torch.Generator | None = None,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Tensor | None = None,
    num_splits: int | None = None,
    **others: Tensor | None,
) -> tuple[Tensor, ...]:
    if query.dtype not in (torch.half, torch.bfloat16):
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    lacking = [name for name, given in others.items() if given is not None]
    if lacking := lacking + ["return_debug_mask"] * (return_debug_mask and dropout > 0):
        raise NotImplementedError(f"torchport's flash attention has no {lacking[0]}. Use `--driver native`.")
    starts = query_starts, key_starts
    window = Window(window_size_left, 0 if causal else window_size_right, aligns_ends=True)
    if not query.is_cpu:
        with suppress(Decline):
            lengths = *starts, seqused_k, longest_query, longest_key
            output, log_sums, state = call_private(
                _ATTEND, query, key, value, None, *lengths, dropout, scale, *window, True
            )
            unused = state.new_zeros(()).view(torch.uint64)
            return output, log_sums, state.view(torch.uint64), unused, query.new_empty(0)
    seed = draw_seed(query, dropout, generator)
    attention = Attention(query, key, value, dropout, seed, scale, window, None, starts, seqused_k)
    output, parts = attention.forward(torch.inf)
    if query_starts is None:
        log_sums = torch.stack(parts)
    else:
        log_sums = F.pad(joined := torch.cat(parts, 1), (0, len(query) - joined.size(1)))
    offset = torch.zeros_like(seed)
    state = torch.stack([seed, offset]).view(torch.uint64)
    return output, log_sums, state, offset.view(torch.uint64), query.new_empty(0)


@gpu_only("_flash_attention_backward", private=_FUSED)
def flash_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sums: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    longest_query: int,
    longest_key: int,
    dropout: float,
    causal: bool,
    state: Tensor,
    unused: Tensor,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    grad_logsumexp: Tensor | None = None,
) -> tuple[Tensor, ...]:
    seed, offset = state.view(torch.long).unbind() if dropout else (None, None)
    starts = query_starts, key_starts
    window = Window(window_size_left, 0 if causal else window_size_right, aligns_ends=True)
    if not query.is_cpu:
        with suppress(Decline):
            saved = output, log_sums, grad_logsumexp, seed, offset, False
            given = query, key, value, None, *starts, None, longest_query, longest_key
            return tuple(
                call_private(_ATTEND_BACKWARD, grad, *saved, *given, dropout, scale, *window, True)[:3]
            )
    attention = Attention(
        query, key, value, dropout, state if seed is None else seed, scale, window, None, starts
    )
    by_sequence, grad_sums = (
        [] if sums is None else [sums.mT[place].T for place in attention.queries()]
        for sums in (log_sums, grad_logsumexp)
    )
    return attention.backward(grad, output, by_sequence, None, grad_sums)


@gpu_only("_scaled_dot_product_flash_attention", private=_FUSED)
def flash_by_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_debug_mask: bool = False,
    *,
    generator: torch.Generator | None = None,
    scale: float | None = None,
) -> tuple[Any, ...]:
    q, k, v = _turned(query, key, value)
    output, log_sums, *rest = flash(
        q, k, v, None, None, 0, 0, dropout, causal, return_debug_mask, generator=generator, scale=scale
    )
    return output.transpose(1, 2), log_sums, None, None, query.size(2), key.size(2), *rest


@gpu_only("_scaled_dot_product_flash_attention_backward", private=_FUSED)
def flash_by_head_backward(*arguments: Any, scale: float | None = None) -> Any:
    return _turned(*flash_backward(*_turned(*arguments[:5]), *arguments[5:], scale=scale))


def _full_bias(bias: Tensor | None, query: Tensor, key: Tensor) -> Tensor | None:
    return None if bias is None else bias.expand(*query.shape[:3], key.size(2))


@gpu_only("_scaled_dot_product_cudnn_attention")
def cudnn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout: float = 0.0,
    causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
    generator: torch.Generator | None = None,
) -> tuple[object, ...]:
    arguments = query, key, value, _full_bias(bias, query, key), True, dropout, causal
    if query.is_cpu:
        output, log_sums, seed, offset = efficient_by_head(*arguments, scale=scale, generator=generator)
    else:
        output, log_sums, seed, offset = aten._scaled_dot_product_efficient_attention(*arguments, scale=scale)
    by_row = log_sums[:, :, : query.size(2), None].contiguous()
    return output, by_row, None, None, query.size(2), key.size(2), seed, offset, None


@gpu_only("_scaled_dot_product_cudnn_attention_backward")
def cudnn_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *saved: Any, scale: float | None = None
) -> tuple[Tensor | None, ...]:
    output, log_sums, seed, offset, bias, *_, dropout, causal = saved
    inputs = query, key, value, _full_bias(bias, query, key)
    wanted = [True, True, True, False]
    run = (
        efficient_by_head_backward if query.is_cpu else aten._scaled_dot_product_efficient_attention_backward
    )
    kept = output, log_sums.flatten(2), seed, offset
    return tuple(run(grad, *inputs, *kept, dropout, wanted, causal, scale=scale)[:3])


@composite("scaled_dot_product_attention", on_shared_memory=True, above_autograd=True, face="xpu")
def choose_kernel(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """A wheel without XPU never asks which attention to use there, and takes the quadratic one."""
    choice = aten._fused_sdp_choice.default._op_dk(  # past the compiler's modes, which lack it
        torch._C.DispatchKey.XPU, query, key, value, mask, dropout, causal, scale=scale, enable_gqa=enable_gqa
    )
    require(choice != SDPBackend.MATH.value, "no fused kernel that is switched on takes the call")
    require(query.dtype == key.dtype == value.dtype, "the query, key and value differ in dtype")
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -torch.inf)
        mask = mask.expand(*query.shape[:3], key.shape[2])
    if query.shape[1] != key.shape[1]:
        key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], 1) for each in (key, value))
    for_backward = torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (query, key, value, mask)
    )
    return aten._scaled_dot_product_efficient_attention(
        query, key, value, mask, for_backward, dropout, causal, scale=scale
    )[0]
