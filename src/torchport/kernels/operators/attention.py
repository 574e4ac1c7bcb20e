"""Attention in memory that is linear in the length: no call keeps a whole matrix of scores.

The DNN library's fused kernel runs where it takes the call, and else our tiled kernels. But those do
not use matrix units, so a large call for which the BLAS does goes in blocks of queries, each with two
gemms around a row-wise softmax. Every backward computes the weights, and draws the dropout, again.
"""

from collections.abc import Iterator

from torchport.kernels.declines import require
from torchport.kernels.dtypes import BITS, FLOAT, INT, LONG
from torchport.kernels.generators import attention as kernels
from torchport.kernels.generators.folds import sums
from torchport.kernels.generators.reduction import reduce
from torchport.kernels.generators.rowwise import Pass, RowProgram, rowwise
from torchport.kernels.operators.copies import copy, dense, fill, merged, zeros
from torchport.kernels.operators.matmul import has_gemm, matmul
from torchport.kernels.operators.softmax import softmax_passes
from torchport.kernels.plan import Plan
from torchport.kernels.problems import Attention, Geometry
from torchport.kernels.registry import serves
from torchport.kernels.source import Writer, is_aligned
from torchport.kernels.structs import PreparedRoutine
from torchport.kernels.target import source_file
from torchport.kernels.tensors import VECTOR_BYTES, Number, Shape, Tensor, Value, ceiling, dense_strides

_ROWS_ALIGNED_TO = 32  # of the log-sums
_BLOCK_ROWS = 64  # a block has a multiple of these
_BYTES_OF_A_SCORE = 12  # in the backward, which needs the most
_FEW_QUERIES, _FEW_KEYS = 4, 2048
_BY_POSITION = (3, 1, 2, 0)  # the order in memory that models want back
# The library's dropout is not ours, so the dtype of the saved offset tells the backward whose it was.
_DRAWN_BY_THE_LIBRARY = BITS[8]


class _Attention(kernels.Attention):
    @property
    def goes_in_tiles(self) -> bool:
        dtype = self.query.dtype
        has_fast_gemm = dtype.name in self.plan.target.matrix_dtypes or has_gemm(self.plan, dtype)
        is_small = self.score_count <= self.plan.tuning.tiled_scores
        return kernels.fits_in_tiles(self) and (is_small or not has_fast_gemm)

    @property
    def score(self) -> str:
        score = "s" if self.bias is None else "(s + bias)"
        return f"(column > first_row + own_row ? -TP_INFINITY : {score})" if self.causal else score

    def by_head(self, tensor: Tensor) -> Tensor:
        """A batch of matrices, one for each head of the queries."""
        repeats = self.heads // tensor.sizes[1]
        grouped = tensor.unsqueeze(2).expand((*tensor.sizes[:2], repeats, *tensor.sizes[2:]))
        return merged(self.plan, grouped, 0, 3)

    def blocks(self) -> Iterator[tuple[int, int, int]]:
        """Each block's first row, its rows, and the keys that it sees."""
        affordable = self.plan.tuning.workspace_bytes // (
            self.batches * self.heads * self.columns * _BYTES_OF_A_SCORE
        )
        rows = max(1, ceiling(affordable, _BLOCK_ROWS)) * _BLOCK_ROWS
        for first in range(0, self.rows, rows):
            yield (
                first,
                min(rows, self.rows - first),
                min(self.columns, first + rows) if self.causal else self.columns,
            )

    def scores(self, rows: int, columns: int, is_exact: bool) -> Tensor:
        pitch = ceiling(columns, VECTOR_BYTES // 2) * (VECTOR_BYTES // 2)
        sizes = (self.batches * self.heads, rows, columns)
        return self.plan.empty(sizes, FLOAT if is_exact else self.query.dtype, (rows * pitch, pitch, 1))

    def split(self, tensor: Tensor) -> Tensor:
        return tensor.split(0, self.batches, self.heads)

    def softmax(
        self,
        name: str,
        block: tuple[int, int, int],
        state: dict[str, Tensor],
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
            "all_rows": Value(self.rows, INT),
            **self.dropout_values,
        }
        operands: dict[str, Tensor | Value] = {**inputs, **values}
        if self.bias is not None:
            operands["bias"] = self.bias.narrow(2, first, rows).narrow(3, 0, columns)
        declarations = f"#define WEIGHT ({self.exp}({self.score} - top) * share)\n#define KEPT 1"
        if self.dropout:
            draw = kernels.dropout_draw(
                "((u64)(row / block_rows) * all_rows + first_row + own_row)", "column"
            )
            word = "(column & 2 ? (column & 1 ? {0}[3] : {0}[2]) : (column & 1 ? {0}[1] : {0}[0]))".format(
                f"{draw}.at"
            )
            declarations = (
                f"{source_file('generators/philox.inc')}\n{declarations[:-1]}({word} < limit ? 0 : boost)"
            )
        ending = f" const float share = total == 0 ? 0 : 1 / total; {then}"
        held, streamed = (
            [*passes[:-1], Pass(passes[-1].fold, passes[-1].then + ending), *more]
            for passes in softmax_passes(FLOAT, self.score, self.exp)
        )
        start = "const Index own_row = row % block_rows;"
        rowwise(
            self.plan,
            name,
            RowProgram(
                held,
                write,
                operands,
                outputs,
                state if self.dropout else {},
                row_outputs or {},
                streamed,
                start,
                declarations,
            ),
        )

    def fused(self, is_backward: bool, deterministic: bool) -> PreparedRoutine | None:
        """The library's kernel. It sees a key and a value for each head in the backward."""
        query = self.query
        inputs = (query, self.key, self.value)
        is_laid_out = all(
            t.strides[3] == 1 and 0 not in t.strides and is_aligned(t, t.strides[:3], VECTOR_BYTES)
            for t in inputs
        )
        if self.bias is not None or self.dropout == 1 or not is_laid_out or not self._repays_compiling():
            return None
        repeats_heads = is_backward and self.key.sizes[1] != self.heads
        key, value = (
            _by_position(self.for_all_heads(t)) if repeats_heads else Geometry(t.sizes, t.strides)
            for t in (self.key, self.value)
        )
        problem = Attention(
            backward=is_backward,
            dtype=query.dtype,
            query=Geometry(query.sizes, query.strides),
            key=key,
            value=value,
            output=_by_position(self.result_sizes),
            log_sums=Geometry(query.sizes[:3], dense_strides(query.sizes[:3])),
            scale=self.scale,
            dropout=self.dropout,
            causal=self.causal,
            deterministic=deterministic,
        )
        return self.plan.target.routine(problem)

    def _repays_compiling(self) -> bool:
        """The library compiles for each shape. Odd lengths may be fixed, as of an image, or new each time."""
        tuning, seen = self.plan.tuning, self.plan.target.ragged_attentions
        if self.score_count < tuning.fused_scores or self.query.dtype.size != 2:
            return False
        if not self.rows % _BLOCK_ROWS and not self.columns % _BLOCK_ROWS:
            return True
        shape = self.query.sizes, self.columns
        if len(seen) < tuning.ragged_shapes and min(self.rows, self.columns) >= _BLOCK_ROWS:
            seen.add(shape)
        return shape in seen

    @property
    def result_sizes(self) -> Shape:
        return (*self.query.sizes[:3], self.value.sizes[3])

    def for_all_heads(self, tensor: Tensor) -> Shape:
        return self.batches, self.heads, *tensor.sizes[2:]

    def add_up_heads(self, result: Tensor, by_head: Tensor) -> None:
        """The gradient of a key or a value, from that of each head that shares it."""
        grouped = by_head.split(1, result.sizes[1], self.heads // result.sizes[1])
        if grouped.sizes[2] == 1:
            copy(self.plan, result, by_head)
        else:
            outputs = {"out": result.unsqueeze(2)}
            reduce(self.plan, "sum", sums(FLOAT, total="x"), {"x": grouped}, [2], "out = a.total;", outputs)


def _by_position(sizes: Shape) -> Geometry:
    return Geometry(sizes, dense_strides(sizes, _BY_POSITION))


def _save_generator(plan: Plan, seed: Tensor, offset: Tensor, count: int) -> None:
    writer = Writer(plan, "save_generator")
    writer.operands({}, {"saved_seed": seed, "saved_offset": offset})
    writer.draws(count)
    writer.launch_each("saved_seed_data[0] = seed; saved_offset_data[0] = first_draw * 4;", 1)


@serves("_scaled_dot_product_efficient_attention", routines=("attention", "gemm"))
def forward(
    plan: Plan,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    keeps_log_sums: bool,
    dropout: Number,
    causal: bool,
    scale: Number | None,
) -> tuple[Tensor, ...]:
    call = _Attention(plan, query, key, value, bias, dropout, causal, scale)
    out = plan.empty_in(_BY_POSITION, call.result_sizes, query.dtype)
    padded = plan.empty((*query.sizes[:2], ceiling(call.rows, _ROWS_ALIGNED_TO) * _ROWS_ALIGNED_TO), FLOAT)
    log_sums, state = (
        padded.narrow(2, 0, call.rows),
        {"seed": plan.empty((), LONG), "offset": plan.empty((), LONG)},
    )
    deterministic = plan.switches.deterministic
    routine = call.fused(False, deterministic) if plan.switches.dnn_attention else None
    if call.dropout and keeps_log_sums and routine and not call.fused(True, deterministic):
        routine = None
    if call.dropout and routine:
        state["offset"] = plan.empty((), _DRAWN_BY_THE_LIBRARY)
    results = out, padded, *state.values()
    plan.note = f"attention {routine.library if routine else 'torchport'}"
    if call.dropout:
        _save_generator(
            plan,
            state["seed"],
            state["offset"],
            query.numel // query.sizes[3] * call.columns if routine else 4,
        )
    if routine:
        packed = log_sums if log_sums.is_contiguous else plan.empty(log_sums.sizes, FLOAT)
        plan.add_routine(routine, [query, key, value, out, packed, *state.values()], [out, packed])
        copy(plan, log_sums, packed)
        return results
    if (
        not call.dropout
        and call.rows <= _FEW_QUERIES
        and call.columns <= _FEW_KEYS
        and value.sizes[3] <= min(plan.tuning.threads, plan.target.most_threads)
    ):
        kernels.by_query(call, out, log_sums)
    elif call.goes_in_tiles:
        kernels.in_tiles(call, out, log_sums, state)
    else:
        _in_blocks(call, out, log_sums, state)
    return results


def _in_blocks(call: _Attention, out: Tensor, log_sums: Tensor, state: dict[str, Tensor]) -> None:
    plan = call.plan
    queries, keys, values = map(call.by_head, (call.query, call.key, call.value))
    by_head = out.merged(0, 2) or plan.empty((call.batches * call.heads, *out.sizes[2:]), out.dtype)
    for block in call.blocks():
        first, rows, columns = block
        scores, weights = call.scores(rows, columns, True), call.scores(rows, columns, False)
        matmul(
            plan, scores, queries.narrow(1, first, rows), keys.narrow(1, 0, columns).transposed, call.scale
        )
        call.softmax(
            "attention_weights",
            block,
            state,
            {"s": call.split(scores)},
            {"out": call.split(weights)},
            "out = WEIGHT * KEPT;",
            "log_sum = total == 0 ? 0 : top + log(total);",
            row_outputs={"log_sum": log_sums.narrow(2, first, rows)},
        )
        matmul(plan, by_head.narrow(1, first, rows), weights, values.narrow(1, 0, columns))
    if by_head.slot != out.slot:
        copy(plan, out, call.split(by_head))


@serves("_scaled_dot_product_efficient_attention_backward", routines=("attention", "gemm"))
def backward(
    plan: Plan,
    grad_output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    out: Tensor,
    log_sums: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout: Number,
    wanted: list[bool],
    causal: bool,
    scale: Number | None,
) -> tuple[Tensor | None, ...]:
    call = _Attention(plan, query, key, value, bias, dropout, causal, scale)
    require(
        grad_output.sizes == out.sizes == call.result_sizes and grad_output.dtype is query.dtype,
        "the gradient's shape or dtype does not match the output",
    )
    require(
        log_sums.rank == 3 and log_sums.dtype is FLOAT, "the saved log-sum-exp is not a 3-D float32 tensor"
    )
    log_sums, state = log_sums.narrow(2, 0, call.rows), {"seed": seed, "offset": offset}
    require(log_sums.sizes == query.sizes[:3], "the saved log-sum-exp does not match the query")
    results = [plan.empty_in(_BY_POSITION, tensor.sizes, tensor.dtype) for tensor in (query, key, value)]
    plan.note = "attention torchport"
    is_bound = bool(call.dropout) and offset.dtype is _DRAWN_BY_THE_LIBRARY
    if is_bound or (plan.switches.dnn_attention and not call.dropout):
        if routine := call.fused(True, plan.switches.deterministic and not is_bound):
            _fused_backward(call, routine, grad_output, out, log_sums, state, results)
            plan.note = f"attention {routine.library}"
            return *results, None
        if is_bound:
            raise RuntimeError(
                "attention's backward needs the query, key and value laid out as its forward had them"
            )
    grad_bias = zeros(plan, call.bias.sizes, call.bias.dtype) if call.bias is not None and wanted[3] else None
    if call.goes_in_tiles:
        named = zip(("grad_query", "grad_key", "grad_value", "grad_bias"), (*results, grad_bias), strict=True)
        outputs = {name: result for name, result in named if result is not None}
        kernels.backward_in_tiles(call, grad_output, out, log_sums, state, outputs)
    else:
        _backward_in_blocks(call, grad_output, state, results, grad_bias)
    return *results, grad_bias


def _fused_backward(
    call: _Attention,
    routine: PreparedRoutine,
    grad_output: Tensor,
    out: Tensor,
    log_sums: Tensor,
    state: dict[str, Tensor],
    results: list[Tensor],
) -> None:
    plan, inputs, outputs = call.plan, [call.query, call.key, call.value], list(results)
    shared_heads = call.key.sizes[1]
    for place in (1, 2) if shared_heads != call.heads else ():
        shared, sizes = inputs[place], call.for_all_heads(inputs[place])
        inputs[place], outputs[place] = (plan.empty_in(_BY_POSITION, sizes, shared.dtype) for _ in range(2))
        copy(plan, inputs[place].split(1, shared_heads, call.heads // shared_heads), shared.unsqueeze(2))
    words = [dense(plan, word) if call.dropout else plan.empty((), LONG) for word in state.values()]
    saved = [
        dense(plan, out, _BY_POSITION),
        dense(plan, log_sums),
        *words,
        dense(plan, grad_output, _BY_POSITION),
    ]
    plan.add_routine(routine, [*inputs, *saved, *outputs], outputs)
    for result, output in zip(results, outputs, strict=True):
        if output is not result:
            call.add_up_heads(result, output)


def _backward_in_blocks(
    call: _Attention,
    grad_output: Tensor,
    state: dict[str, Tensor],
    results: list[Tensor],
    grad_bias: Tensor | None,
) -> None:
    plan, query, key, value = call.plan, call.query, call.key, call.value
    queries, keys, values, grad_outputs = map(call.by_head, (query, key, value, grad_output))
    grad_queries = plan.empty(queries.sizes, query.dtype)
    grad_keys, grad_values = (plan.empty(tensor.sizes, FLOAT) for tensor in (keys, values))
    blocks = list(call.blocks())[::-1]  # the last sees the most keys, so its matmuls start the sums
    for total in (grad_keys, grad_values):
        fill(plan, total.narrow(1, blocks[0][2], call.columns), 0)
    for number, block in enumerate(blocks):
        first, rows, columns = block
        own_queries, own_grads = queries.narrow(1, first, rows), grad_outputs.narrow(1, first, rows)
        seen_keys, seen_values = keys.narrow(1, 0, columns), values.narrow(1, 0, columns)
        scores, grad_weights, weights, grad_scores = (
            call.scores(rows, columns, exact) for exact in (True, True, False, False)
        )
        matmul(plan, scores, own_queries, seen_keys.transposed, call.scale)
        matmul(plan, grad_weights, own_grads, seen_values.transposed)
        call.softmax(
            "attention_backward",
            block,
            state,
            {"s": call.split(scores), "g": call.split(grad_weights)},
            {"kept": call.split(weights), "out": call.split(grad_scores)},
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
            copy(plan, grad_bias.narrow(2, first, rows).narrow(3, 0, columns), call.split(grad_scores))
    copy(plan, results[0], call.split(grad_queries))
    for result, total in zip(results[1:], (grad_keys, grad_values), strict=True):
        call.add_up_heads(result, call.split(total))
