"""Attention for a few queries on few keys, as early in decoding, in one launch."""

from torchport.kernels.dtypes import FLOAT
from torchport.kernels.generators.attention import LOWEST, Attention, Kernel
from torchport.kernels.generators.folds import Fold, sums
from torchport.kernels.source import Writer
from torchport.kernels.tensors import Tensor, Value, power_of_two


def by_query(call: Attention, out: Tensor, log_sums: Tensor, if_nothing_is_seen: float) -> None:
    """A group takes one query, and each thread one key of a tile."""
    inputs = {"query": call.query, "key": call.key, "value": call.value}
    inputs |= {"bias": call.bias} if call.bias else {}
    writer = Writer(call.plan, "attention_by_query")
    kernel = Kernel(call, writer, inputs, {"out": out, "log_sums": log_sums})
    writer.operands({"scale": Value(call.scale, FLOAT), "nothing": Value(if_nothing_is_seen, FLOAT)}, {})
    load = kernel.load
    Fold({"top": (FLOAT, "0")}, "", "a.top = fmax(a.top, b.top);").declare(writer, "Top", writer.threads)
    sums(FLOAT, total="0").declare(writer, "Total", writer.threads)
    across = power_of_two(out.sizes[3])
    body = f"""TP_SHARED float weights[TP_THREADS];
TP_SHARED Top tops[TP_SHARED_FOLDS];
TP_SHARED Total totals[TP_SHARED_FOLDS];
const Index row = (Index)TP_GROUP % all_rows, plane = (Index)TP_GROUP / all_rows;
{kernel.enter("plane")}
const Index end = {"TP_MIN(columns, row + 1)" if call.is_causal else "columns"};
const int feature = TP_MIN(TP_THREAD % {across}, results - 1), slice = TP_THREAD / {across};
float top = {LOWEST}, sum = 0;
Total mine = Total_start();
for (Index first = 0; first < end; first += TP_THREADS) {{
const Index column = TP_MIN(first + TP_THREAD, end - 1);
float score = 0;
_Pragma("unroll 16") for (Index i = 0; i < features; i++)
score += {load("query", "row", "i")} * {load("key", "column", "i")};
score = score * scale + {load("bias", "row", "column") if call.bias else 0};
if (first + TP_THREAD >= end) score = -TP_INFINITY;
Top seen; seen.top = fmax(top, score);
seen = Top_across(seen, tops);
const float shrink = {call.exp}(top - seen.top), weight = {call.exp}(score - seen.top);
top = seen.top; mine.total = mine.total * shrink + weight; sum *= shrink;
weights[TP_THREAD] = weight;
TP_BARRIER;
const int present = TP_MIN(end - first, TP_THREADS);
_Pragma("unroll 16") for (int i = slice; i < present; i += TP_THREADS / {across})
sum += weights[i] * {load("value", "first + i", "feature")};
TP_BARRIER;
}}
const float total = Total_across(mine, totals).total;
weights[TP_THREAD] = sum;
TP_BARRIER;
if (TP_THREAD >= results) return;
for (int i = TP_THREAD + {across}; i < TP_THREADS; i += {across}) sum += weights[i];
{kernel.store("out", "total == 0 ? 0 : sum / total", "row", "feature")}
if (TP_THREAD == 0) {kernel.store("log_sums", "total == 0 ? nothing : top + log(total)", "row")}"""
    writer.launch(body, call.batches * call.heads * call.rows, cooperates=True)
