"""Giving a call of attention the form that our fused kernels take, and running them."""

from dataclasses import replace

from torchport.kernels.generators import fused_attention as kernels
from torchport.kernels.generators.attention import Attention, Window
from torchport.kernels.generators.attention_masks import survey
from torchport.kernels.generators.attention_tiles import count_parts
from torchport.kernels.generators.attention_tiling import TileShape
from torchport.kernels.generators.fused_attention import Saved
from torchport.kernels.operators.attention_heads import BY_POSITION, add_up_heads
from torchport.kernels.operators.copies import fill, padded_rows
from torchport.kernels.plan import Plan
from torchport.kernels.source import is_aligned
from torchport.kernels.tensors import VECTOR_BYTES, Tensor


def _distinct(tensor: Tensor) -> Tensor:
    """Once, where all sequences of the batch have the same memory."""
    return tensor if tensor.strides[0] else tensor.narrow(0, 0, 1)


def _in_pieces(plan: Plan, tensor: Tensor) -> Tensor:
    """`tensor`, or a copy whose features fill whole pieces of 16 bytes."""
    unit = VECTOR_BYTES // tensor.dtype.size
    strides = [stride for size, stride in zip(tensor.sizes[:3], tensor.strides, strict=False) if size > 1]
    if tensor.strides[3] == 1 and not tensor.sizes[3] % unit and is_aligned(tensor, strides, unit):
        return tensor
    padded = padded_rows(plan, _distinct(tensor), unit)
    return padded.expand((*tensor.sizes[:3], padded.sizes[3]))


def _padded(call: Attention) -> Attention:
    query, key, value = (_in_pieces(call.plan, tensor) for tensor in (call.query, call.key, call.value))
    return replace(call, query=query, key=key, value=value)


def as_rows_of_shared_heads(call: Attention, results: Saved) -> tuple[Attention, Saved]:
    """In decoding, the heads that share a key can be the rows of one head, which reads that key once."""
    shared, (behind, ahead) = call.key.sizes[1], call.window.limits
    sees_all = behind is None and (ahead is None or call.window.aligns_ends)
    if call.rows > 1 or shared == call.heads or call.dropout or call.is_packed or not sees_all:
        return call, results

    def regrouped(tensor: Tensor) -> Tensor:
        return tensor.without(2).split(1, shared, call.heads // shared)

    call, out, log_sums = (
        replace(call, query=regrouped(call.query), bias=call.bias and regrouped(call.bias), window=Window()),
        regrouped(results.out),
        regrouped(results.log_sums),
    )
    return call, Saved(out, log_sums, results.draws)


def forward(call: Attention, shape: TileShape, results: Saved, if_nothing_is_seen: float) -> None:
    kernels.forward(_padded(call), shape, survey(call), results, if_nothing_is_seen)


def backward(
    call: Attention,
    shapes: tuple[TileShape, TileShape],
    saved: Saved,
    grad_output: Tensor,
    grad_log_sums: Tensor | None,
    results: list[Tensor],
    grad_bias: Tensor | None,
) -> None:
    """`shapes` are for the queries and for the keys. Positions that are in no sequence stay as they are."""
    plan, cells, call = call.plan, None if grad_bias else survey(call), _padded(call)
    grad_output, saved = _in_pieces(plan, grad_output), saved._replace(out=_in_pieces(plan, saved.out))
    notes = kernels.take_notes(call, shapes[0], cells, saved, grad_output, grad_log_sums)
    of_queries = {"grad_query": results[0]} | ({"grad_bias": grad_bias} if grad_bias else {})
    if grad_bias and (call.window.hides_keys or call.packing.tensors):
        fill(plan, grad_bias, 0)
    kernels.backward_for_queries(call, shapes[0], cells, notes, grad_output, of_queries)

    wanted = {"grad_key": results[1], "grad_value": results[2]}
    for names, tiling in kernels.launches_for_keys(call, shapes[1]):
        parts = count_parts(call, tiling, True)
        outputs = {name: _by_head(call, wanted[name], parts) for name in names}
        kernels.backward_for_keys(call, tiling, cells, notes, grad_output, outputs, parts)
        for name, output in outputs.items():
            if output is not wanted[name]:
                add_up_heads(plan, _distinct(wanted[name]), _distinct(output))


def _by_head(call: Attention, result: Tensor, parts: int) -> Tensor:
    """Where the kernel can write a gradient of the keys or the values."""
    if parts > 1:
        output = kernels.by_position(call, result, result.sizes[3], parts)
    elif result.sizes[1] < call.heads:
        sizes, seen = call.per_position(result, result.sizes[3])
        output = call.plan.empty_in(BY_POSITION, sizes, result.dtype).expand(seen)
    else:
        return result
    if call.packing.tensors:
        fill(call.plan, _distinct(output), 0)
    return output
