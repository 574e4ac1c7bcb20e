"""The flash and memory-efficient kernels as they are called by name, with windows and packed sequences.

Composites call these two operators, as PyTorch's own also return numbers.
"""

from typing import Any

from torchport.kernels.declines import require
from torchport.kernels.dtypes import FLOAT, LONG
from torchport.kernels.generators.attention import Attention, Draws, Packing, Window
from torchport.kernels.generators.fused_attention import Saved
from torchport.kernels.operators.attention import (
    ROUTINES,
    ROWS_ALIGNED_TO,
    plan_backward,
    plan_forward,
    saved_log_sums,
)
from torchport.kernels.operators.copies import zeros
from torchport.kernels.plan import Plan
from torchport.kernels.registry import serves
from torchport.kernels.tensors import Number, Tensor, ceiling

# Tensors are (batch, position, head, feature). With starts, the batch is one or is left out.
_CALL = (
    "Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor? query_starts, Tensor? key_starts, "
    "Tensor? key_lengths, int longest_query, int longest_key, float dropout, float? scale, int? behind, "
    "int? ahead, bool aligns_ends, bool is_flash"
)


def _by_head(tensor: Tensor, packing: Packing) -> Tensor:
    if not packing.query_starts:
        require(tensor.rank == 4, "the query, the key or the value is not 4-D")
        return tensor.move(1, 2)
    require(tensor.rank == 3 or tensor.sizes[:-3] == (1,), "packed sequences have a batch")
    packed = tensor.without(*range(tensor.rank - 3)).move(0, 1)
    return packed.expand((packing.query_starts.numel - 1, *packed.sizes))


def _call(
    plan: Plan,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    key_lengths: Tensor | None,
    longest_query: int,
    longest_key: int,
    dropout: Number,
    scale: Number | None,
    behind: int | None,
    ahead: int | None,
    aligns_ends: bool,
    is_flash: bool,
) -> Attention:
    require(bool(query_starts) == bool(key_starts), "only the queries or only the keys are packed")
    if query_starts:
        require(query_starts.numel > 1 and min(longest_query, longest_key) > 0, "the sequences are empty")
    if not dropout.equals(0):  # the saved state could not tell the backward that the library drew
        plan.switches = plan.switches._replace(dnn_attention=False)
    packing = Packing(query_starts, key_starts, key_lengths, longest_query, longest_key, not is_flash)
    query, key, value = (_by_head(tensor, packing) for tensor in (query, key, value))
    window = Window(behind, ahead, aligns_ends)
    return Attention.checked(plan, (query, key, value), bias, dropout, scale, window, packing)


def _new(call: Attention, *sizes: int, like: Tensor) -> Tensor:
    """With zeros for the positions that are in no sequence."""
    return zeros(call.plan, sizes, like.dtype) if call.packing.tensors else call.plan.empty(sizes, like.dtype)


def _sums_by_head(call: Attention, log_sums: Tensor) -> Tensor:
    if call.is_packed and not call.packing.has_sums_apart:
        require(log_sums.sizes == call.query.sizes[1:3], "the saved log-sum-exp does not match the query")
        log_sums = log_sums.expand(call.query.sizes[:3])
    return saved_log_sums(call, log_sums)


@serves("torchport::attend", schema=f"({_CALL}) -> (Tensor, Tensor, Tensor)", routines=ROUTINES)
def attend(plan: Plan, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """The output, the log-sum-exp as that kernel lays it out, and the generator's seed and offset."""
    call, is_flash = _call(plan, query, key, value, *rest), rest[-1]
    out = _new(call, *query.sizes[:-1], value.sizes[-1], like=query)
    sizes = call.query.sizes[call.is_packed : 3]
    if not is_flash:
        rows = call.packing.longest_query if call.is_packed else call.rows
        sizes = call.batches, call.heads, ceiling(rows, ROWS_ALIGNED_TO) * ROWS_ALIGNED_TO
    log_sums = zeros(plan, sizes, FLOAT) if call.is_packed or not is_flash else plan.empty(sizes, FLOAT)
    state = plan.empty((2,), LONG) if call.dropout else zeros(plan, (2,), LONG)
    draws = Draws(state.without(0), state.narrow(0, 1, 1).without(0))
    results = Saved(_by_head(out, call.packing), _sums_by_head(call, log_sums), draws)
    plan_forward(call, results, float("inf") if is_flash else 0, True)
    return out, log_sums, state


@serves(
    "torchport::attend_backward",
    schema="(Tensor grad, Tensor out, Tensor log_sums, Tensor? grad_log_sums, Tensor? seed, Tensor? offset, "
    f"bool wants_grad_bias, {_CALL}) -> (Tensor, Tensor, Tensor, Tensor)",
    routines=ROUTINES,
)
def attend_backward(
    plan: Plan,
    grad: Tensor,
    out: Tensor,
    log_sums: Tensor,
    grad_log_sums: Tensor | None,
    seed: Tensor | None,
    offset: Tensor | None,
    wants_grad_bias: bool,
    *rest: Any,
) -> tuple[Tensor | None, ...]:
    call = _call(plan, *rest)
    draws = Draws(seed or plan.empty((), LONG), offset or plan.empty((), LONG))
    saved = Saved(_by_head(out, call.packing), _sums_by_head(call, log_sums), draws)
    results = [_new(call, *tensor.sizes, like=tensor) for tensor in rest[:3]]
    grad, *by_head = (_by_head(tensor, call.packing) for tensor in (grad, *results))
    grad_log_sums = grad_log_sums and _sums_by_head(call, grad_log_sums)
    return *results, plan_backward(call, saved, grad, by_head, wants_grad_bias, grad_log_sums)
