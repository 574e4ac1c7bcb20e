"""flex_attention as tensor code: a block of queries at a time, on only the keys that the BlockMask leaves.

It takes any score and mask functions. The backward computes the weights again from the saved log-sum-exp.
"""

import functools
import importlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchport.dispatch import naming, releases
from torchport.dispatch.composites.support import widened, widened_dtype

SCORES_PER_BLOCK = 1 << 23
_ROWS_PER_BLOCK = 512  # unless the mask has shorter blocks
HIDDEN, PARTIAL, FULL = range(3)  # what the BlockMask says of a cell of scores


def unit_of(kernel_options: Mapping[str, Any]) -> float:
    """In which the operator gives the log-sum-exp and the largest score."""
    return 1 if kernel_options.get("BACKEND") == "FLASH" and releases.since(2, 13) else math.log(2)


def _mapped(function: Callable[..., Any], before: int, after: Sequence[int | None], out: Any = 0) -> Any:
    """A function of one score, for a block. `before` arguments precede its four indices."""
    for axis in reversed(range(4)):
        indices = [0 if axis == other else None for other in range(4)]
        function = torch.vmap(function, (*[0] * before, *indices, *after), out)

    def run(*arguments: object) -> Any:
        with importlib.import_module(
            "torch._dynamo._trace_wrapped_higher_order_op"
        ).TransformGetItemToIndex():
            return function(*arguments)

    return run


def _like(tensor: Tensor, *sizes: int) -> Tensor:
    """Zeros with the order of axes that PyTorch's tracing expects."""
    operators = importlib.import_module("torch._higher_order_ops.flex_attention")
    strides = operators._permute_strides(torch.empty(sizes, device="meta"), tensor.stride()).stride()
    return tensor.new_empty_strided(sizes, strides).zero_()


class _Block(NamedTuple):
    batches: slice
    heads: slice  # of the queries
    shared_heads: slice
    rows: slice
    columns: list[slice]

    def queries_of(self, tensor: Tensor) -> Tensor:
        return tensor[self.batches, self.heads, self.rows]

    def keys_of(self, tensor: Tensor) -> Tensor:
        runs = [self._planes(tensor)[:, :, run] for run in self.columns]
        return runs[0] if len(runs) == 1 else torch.cat(runs, 2)

    def grouped(self, tensor: Tensor) -> Tensor:
        """The heads that share a key, as the rows of one."""
        shared = self.shared_heads.stop - self.shared_heads.start
        return torch.unflatten(tensor, 1, (shared, -1)).flatten(2, 3)

    def ungrouped(self, tensor: Tensor) -> Tensor:
        return torch.unflatten(tensor, 2, (-1, self.rows.stop - self.rows.start)).flatten(1, 2)

    def add_to_keys(self, total: Tensor, part: Tensor) -> None:
        part = part.sum(0, True, dtype=total.dtype) if len(part) > len(total) else part
        pieces = part.split([run.stop - run.start for run in self.columns], 2)
        for run, piece in zip(self.columns, pieces, strict=True):
            self._planes(total)[:, :, run] += piece

    def _planes(self, tensor: Tensor) -> Tensor:
        return tensor[self.batches if len(tensor) > 1 else slice(None), self.shared_heads]


@dataclass
class _Call:
    query: Tensor
    key: Tensor
    score_mod: Callable[..., Tensor]
    block_mask: Sequence[Any]  # as BlockMask.as_tuple gives it
    scale: float
    score_tensors: Sequence[Any]
    mask_tensors: Sequence[Any]

    def blocks(self) -> Iterator[_Block]:
        (batches, heads, length, _), (_, shared, keys, _) = self.query.shape, self.key.shape
        if len(self.key) not in (1, batches):
            raise RuntimeError(f"Bq and Bkv must broadcast. Got Bq={batches} and Bkv={len(self.key)}")
        if not batches * heads * length * keys:
            return
        repeats, (height, width) = heads // shared, self.block_mask[-3:-1]
        # Looking at the mask makes the CPU wait, which a capture forbids and a small call does not repay.
        is_small = batches * heads * length * keys <= SCORES_PER_BLOCK
        looks = width < keys and not is_small and not naming.device_module().is_current_stream_capturing()
        seen = (self._cells != HIDDEN).cpu() if looks else None
        rows = length if is_small else min(_ROWS_PER_BLOCK, max(height, 64) if looks else length)
        rows = max(1, min(rows, SCORES_PER_BLOCK // (repeats * keys)))
        planes = max(1, SCORES_PER_BLOCK // (repeats * rows * keys))
        for some, sharing, queries in itertools.product(
            _cut(batches, max(1, planes // shared)), _cut(shared, planes), _cut(length, rows)
        ):
            own = slice(sharing.start * repeats, sharing.stop * repeats)
            columns = [slice(0, keys)]
            if seen is not None:
                cells = self._of_planes(seen, some, own)[
                    :, :, queries.start // height : (queries.stop - 1) // height + 1
                ]
                columns = _runs(cells.flatten(0, 2).any(0).tolist(), width, keys)
            if columns:
                yield _Block(some, own, sharing, queries, columns)

    def scores(
        self, block: _Block, query: Tensor, key: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """As they are, and as the functions leave them; which are seen; and the four indices."""
        plain = block.ungrouped(widened(query) @ widened(key).mT).mul_(self.scale)
        count = functools.partial(torch.arange, device=plain.device)
        indices = [count(part.start, part.stop) for part in (block.batches, block.heads, block.rows)]
        indices.append(torch.cat([count(run.start, run.stop) for run in block.columns]))
        height, width = self.block_mask[-3:-1]
        cells = self._of_planes(self._cells, block.batches, block.heads)
        cells = cells.index_select(2, indices[2] // height).index_select(3, indices[3] // width)
        allows = _mapped(self.block_mask[-1], 0, [None] * len(self.mask_tensors))(
            *indices, *self.mask_tensors
        )
        is_seen = (cells == FULL) | (cells == PARTIAL) & allows.bool()
        changed = _mapped(self.score_mod, 1, [None] * len(self.score_tensors))(
            plain, *indices, *self.score_tensors
        )
        return plain, torch.where(is_seen, changed.to(plain.dtype), -math.inf), is_seen, indices

    @functools.cached_property
    def _cells(self) -> Tensor:
        """By batch, head, block of queries and block of keys."""
        partial, full = self.block_mask[2:4], self.block_mask[4:6]
        across = -(-self.key.size(2) // self.block_mask[-2])
        # One more column takes the places that are not in use.
        cells: Tensor = partial[0].new_zeros(*partial[0].shape, across + 1, dtype=torch.uint8)
        for (counts, places), kind in ((partial, PARTIAL), (full, FULL)):
            if counts is not None:
                is_used = torch.arange(places.size(-1), device=places.device) < counts[..., None]
                cells.scatter_(-1, torch.where(is_used, places.long(), across).clamp_(max=across), kind)
        return cells[..., :across]

    @staticmethod
    def _of_planes(cells: Tensor, *planes: slice) -> Tensor:
        """A mask with fewer batches or heads than the queries repeats."""
        for axis, part in enumerate(planes):
            if (size := cells.size(axis)) >= part.stop:
                cells = cells.narrow(axis, part.start, part.stop - part.start)
            elif size > 1:
                cells = cells.index_select(
                    axis, torch.arange(part.start, part.stop, device=cells.device) % size
                )
        return cells


def _cut(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def _runs(is_seen: Sequence[bool], width: int, end: int) -> list[slice]:
    found, start = [], 0
    for is_kept, cells in itertools.groupby(is_seen):
        stop = min(start + width * len(list(cells)), end)
        found += [slice(start, stop)] * is_kept
        start = stop
    return found


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: Sequence[Any],
    scale: float,
    kernel_options: Mapping[str, Any],
    score_mod_other_buffers: Sequence[Any] = (),
    mask_mod_other_buffers: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    call = _Call(query, key, score_mod, block_mask, scale, score_mod_other_buffers, mask_mod_other_buffers)
    out = _like(query, *query.shape[:3], value.size(3))
    log_sums, tops = (
        query.new_full(query.shape[:3], -math.inf, dtype=widened_dtype(query.dtype)) for _ in "ab"
    )
    for block in call.blocks():
        scores = call.scores(block, block.grouped(block.queries_of(query)), block.keys_of(key))[1]
        top = scores.amax(-1, True)
        weights = (scores - top.masked_fill(top == -math.inf, 0)).exp_()
        total = weights.sum(-1, True)
        block.queries_of(tops).copy_(top[..., 0])
        block.queries_of(log_sums).copy_((top + total.log())[..., 0])
        weights = block.grouped(weights.div_(total.masked_fill_(total == 0, 1)).to(query.dtype))
        block.queries_of(out).copy_(block.ungrouped(weights @ block.keys_of(value).to(query.dtype)))
    return out, log_sums.div_(unit_of(kernel_options)), tops.div_(unit_of(kernel_options))


def backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    grad_out: Tensor | None,
    grad_logsumexp: Tensor | None,
    fw_graph: Callable[..., Tensor],
    joint_graph: Callable[..., Any] | None,
    block_mask: Sequence[Any],
    scale: float,
    kernel_options: Mapping[str, Any],
    score_mod_other_buffers: Sequence[Any] = (),
    mask_mod_other_buffers: Sequence[Any] = (),
) -> tuple[Any, ...]:
    if not query.dtype == key.dtype == value.dtype:
        raise ValueError("Backward pass with mixed query, key, and value dtype is not supported")
    captured, unit, wide = score_mod_other_buffers, unit_of(kernel_options), widened_dtype(query.dtype)
    if joint_graph is None:
        example = (
            query.new_zeros((), requires_grad=True),
            *(query.new_zeros((), dtype=torch.int) for _ in "bhqk"),
        )
        operators = importlib.import_module("torch._higher_order_ops.flex_attention")
        joint_graph = operators.create_fw_bw_graph(fw_graph, example, captured)[1]
    call = _Call(query, key, fw_graph, block_mask, scale, captured, mask_mod_other_buffers)
    grad_out = torch.zeros_like(out) if grad_out is None else grad_out
    grad_query = _like(query, *query.shape)
    grad_key, grad_value = (torch.zeros_like(tensor, dtype=wide) for tensor in (key, value))
    totals: dict[int, Tensor] = {}
    for block in call.blocks():
        queries, keys = block.grouped(block.queries_of(query)), block.keys_of(key)
        plain, scores, is_seen, indices = call.scores(block, queries, keys)
        log_sums = block.queries_of(logsumexp)[..., None] * unit
        weights = (scores - log_sums.masked_fill_(log_sums == -math.inf, 0)).exp_()
        grad = block.queries_of(grad_out)
        level = (widened(grad) * block.queries_of(out)).sum(-1, True)
        if grad_logsumexp is not None:
            level -= block.queries_of(grad_logsumexp)[..., None] / unit
        block.add_to_keys(grad_value, block.grouped(weights.to(query.dtype)).mT @ block.grouped(grad))
        slopes = block.ungrouped(block.grouped(widened(grad)) @ widened(block.keys_of(value)).mT)
        slopes = _through(joint_graph, plain, indices, slopes.sub_(level).mul_(weights), captured, totals)
        slopes = block.grouped(torch.where(is_seen, slopes * scale, 0).to(query.dtype))
        block.queries_of(grad_query).copy_(block.ungrouped(slopes @ keys))
        block.add_to_keys(grad_key, slopes.mT @ queries)

    def gradient(place: int, tensor: Any) -> Tensor | None:
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            return None
        return (
            tensor.new_zeros(tensor.shape)
            if place not in totals
            else totals[place].to(tensor.dtype).contiguous()
        )

    grad_key, grad_value = (
        _like(t, *t.shape).copy_(grad) for t, grad in ((key, grad_key), (value, grad_value))
    )
    return grad_query, grad_key, grad_value, tuple(itertools.starmap(gradient, enumerate(captured)))


def _through(
    joint: Callable[..., Any],
    scores: Tensor,
    indices: Sequence[Tensor],
    slopes: Tensor,
    captured: Sequence[Any],
    totals: dict[int, Tensor],
) -> Tensor:
    """The gradient of the scores before their function. Those of its tensors are added to `totals`."""

    def of_one_score(score: Tensor, *rest: object) -> tuple[Tensor, dict[int, Tensor], dict[int, Tensor]]:
        """The rule for indexing has summed a gradient over the block already. Any other is one score's."""
        slope, _, _, _, _, *others = joint(score, *rest)
        given = {place: grad for place, grad in enumerate(others) if isinstance(grad, Tensor)}
        apart = {place: grad for place, grad in given.items() if torch._C._functorch.is_batchedtensor(grad)}
        summed = {place: grad for place, grad in given.items() if place not in apart}
        return torch.zeros_like(score) if slope is None else slope, apart, summed

    mapped = _mapped(of_one_score, 1, [0, *[None] * len(captured)], (0, 0, None))
    results: tuple[Tensor, dict[int, Tensor], dict[int, Tensor]] = mapped(scores, *indices, slopes, *captured)
    slopes, apart, summed = results
    summed |= {place: widened(grad).sum((0, 1, 2, 3)) for place, grad in apart.items()}
    for place, grad in summed.items():
        totals[place] = totals[place].add_(grad) if place in totals else widened(grad).clone()
    return slopes
