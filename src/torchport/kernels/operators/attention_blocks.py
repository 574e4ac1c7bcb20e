"""Attention in blocks of queries, each with two gemms around a row-wise softmax."""

from collections.abc import Iterator

from torchport.kernels.dtypes import FLOAT, INT
from torchport.kernels.generators.attention import DROPOUT, Attention, Draws
from torchport.kernels.generators.folds import sums
from torchport.kernels.generators.fused_attention import Saved
from torchport.kernels.generators.rowwise import Pass, RowProgram, rowwise
from torchport.kernels.operators.attention_heads import add_up_heads
from torchport.kernels.operators.copies import copy, fill, merged
from torchport.kernels.operators.matmul import matmul
from torchport.kernels.operators.softmax import softmax_passes
from torchport.kernels.tensors import VECTOR_BYTES, Tensor, Value, ceiling

_BLOCK_ROWS = 64  # a block has a multiple of these
_BYTES_OF_A_SCORE = 12  # in the backward, which needs the most


def _by_head(call: Attention, tensor: Tensor) -> Tensor:
    """A batch of matrices, one for each head of the queries."""
    repeats = call.heads // tensor.sizes[1]
    grouped = tensor.unsqueeze(2).expand((*tensor.sizes[:2], repeats, *tensor.sizes[2:]))
    return merged(call.plan, grouped, 0, 3)


def _blocks(call: Attention) -> Iterator[tuple[int, int, int]]:
    """Each block's first row, its rows, and the keys that it sees."""
    affordable = call.plan.tuning.workspace_bytes // (
        call.batches * call.heads * call.columns * _BYTES_OF_A_SCORE
    )
    rows = max(1, ceiling(affordable, _BLOCK_ROWS)) * _BLOCK_ROWS
    for first in range(0, call.rows, rows):
        yield (
            first,
            min(rows, call.rows - first),
            min(call.columns, first + rows) if call.is_causal else call.columns,
        )


def _scores(call: Attention, rows: int, columns: int, is_exact: bool) -> Tensor:
    pitch = ceiling(columns, VECTOR_BYTES // 2) * (VECTOR_BYTES // 2)
    sizes = (call.batches * call.heads, rows, columns)
    return call.plan.empty(sizes, FLOAT if is_exact else call.query.dtype, (rows * pitch, pitch, 1))


def _split(call: Attention, tensor: Tensor) -> Tensor:
    return tensor.split(0, call.batches, call.heads)


def _softmax(
    call: Attention,
    name: str,
    block: tuple[int, int, int],
    draws: Draws,
    inputs: dict[str, Tensor],
    outputs: dict[str, Tensor],
    write: str,
    then: str = "",
    more: tuple[Pass, ...] = (),
    row_outputs: dict[str, Tensor] | None = None,
) -> None:
    """The statements may use WEIGHT, and KEPT: 0 where dropped, else the factor that makes up for it."""
    first, rows, columns = block
    values = {
        "first_row": Value(first, INT),
        "block_rows": Value(rows, INT),
        "all_rows": Value(call.rows, INT),
        **call.dropout_values,
    }
    operands: dict[str, Tensor | Value] = {**inputs, **values}
    if call.bias is not None:
        operands["bias"] = call.bias.narrow(2, first, rows).narrow(3, 0, columns)
    score = "s" if call.bias is None else "(s + bias)"
    if call.is_causal:
        score = f"(column > first_row + own_row ? -TP_INFINITY : {score})"
    declarations = f"#define WEIGHT ({call.exp}({score} - top) * share)\n"
    start = "const Index own_row = row % block_rows;"
    if call.dropout:
        declarations += f"{DROPOUT}\n#define KEPT (word_for(row_key, column) < limit ? 0 : boost)"
        of_all = "(u64)(row / block_rows) * all_rows + first_row + own_row"
        start += f" const u32 row_key = key_of_row(seed, offset, {of_all});"
    else:
        declarations += "#define KEPT 1"
    ending = f" const float share = total == 0 ? 0 : 1 / total; {then}"
    held, streamed = (
        [*passes[:-1], Pass(passes[-1].fold, passes[-1].then + ending), *more]
        for passes in softmax_passes(FLOAT, score, call.exp)
    )
    rowwise(
        call.plan,
        name,
        RowProgram(
            held,
            write,
            operands,
            outputs,
            draws._asdict() if call.dropout else {},
            row_outputs or {},
            streamed,
            start,
            declarations,
        ),
    )


def forward(call: Attention, results: Saved) -> None:
    plan, (out, log_sums, draws) = call.plan, results
    queries, keys, values = (_by_head(call, each) for each in (call.query, call.key, call.value))
    by_head = out.merged(0, 2) or plan.empty((call.batches * call.heads, *out.sizes[2:]), out.dtype)
    for block in _blocks(call):
        first, rows, columns = block
        scores, weights = _scores(call, rows, columns, True), _scores(call, rows, columns, False)
        matmul(
            plan, scores, queries.narrow(1, first, rows), keys.narrow(1, 0, columns).transposed, call.scale
        )
        _softmax(
            call,
            "attention_weights",
            block,
            draws,
            {"s": _split(call, scores)},
            {"out": _split(call, weights)},
            "out = WEIGHT * KEPT;",
            "log_sum = total == 0 ? 0 : top + log(total);",
            row_outputs={"log_sum": log_sums.narrow(2, first, rows)},
        )
        matmul(plan, by_head.narrow(1, first, rows), weights, values.narrow(1, 0, columns))
    if by_head.slot != out.slot:
        copy(plan, out, _split(call, by_head))


def backward(
    call: Attention,
    grad_output: Tensor,
    draws: Draws,
    results: list[Tensor],
    grad_bias: Tensor | None,
) -> None:
    plan, query, key, value = call.plan, call.query, call.key, call.value
    queries, keys, values, grad_outputs = (_by_head(call, each) for each in (query, key, value, grad_output))
    grad_queries = plan.empty(queries.sizes, query.dtype)
    grad_keys, grad_values = (plan.empty(tensor.sizes, FLOAT) for tensor in (keys, values))
    blocks = list(_blocks(call))[::-1]  # the last sees the most keys, so its matmuls start the sums
    for total in (grad_keys, grad_values):
        fill(plan, total.narrow(1, blocks[0][2], call.columns), 0)
    for number, block in enumerate(blocks):
        first, rows, columns = block
        own_queries, own_grads = queries.narrow(1, first, rows), grad_outputs.narrow(1, first, rows)
        seen_keys, seen_values = keys.narrow(1, 0, columns), values.narrow(1, 0, columns)
        scores, grad_weights, weights, grad_scores = (
            _scores(call, rows, columns, exact) for exact in (True, True, False, False)
        )
        matmul(plan, scores, own_queries, seen_keys.transposed, call.scale)
        matmul(plan, grad_weights, own_grads, seen_values.transposed)
        _softmax(
            call,
            "attention_backward",
            block,
            draws,
            {"s": _split(call, scores), "g": _split(call, grad_weights)},
            {"kept": _split(call, weights), "out": _split(call, grad_scores)},
            "kept = WEIGHT * KEPT; out = kept * g - WEIGHT * level;",
            more=(Pass(sums(FLOAT, level="WEIGHT * KEPT * g"), "const float level = whole.level;"),),
        )
        matmul(plan, grad_queries.narrow(1, first, rows), grad_scores, seen_keys, call.scale)
        matmul(
            plan,
            grad_keys.narrow(1, 0, columns),
            grad_scores.transposed,
            own_queries,
            call.scale,
            min(number, 1),
        )
        matmul(plan, grad_values.narrow(1, 0, columns), weights.transposed, own_grads, 1, min(number, 1))
        if grad_bias is not None:
            copy(plan, grad_bias.narrow(2, first, rows).narrow(3, 0, columns), _split(call, grad_scores))
    copy(plan, results[0], _split(call, grad_queries))
    for result, total in zip(results[1:], (grad_keys, grad_values), strict=True):
        add_up_heads(plan, result, _split(call, total))
