"""Attention as plain tensor code that keeps no matrix of scores, as a GPU's fused kernels keep none.

It goes by blocks of queries. The backward computes the weights again from the saved log-sum-exp, and draws
the same dropout again from a saved seed.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchport.dispatch.composites.support import widened, widened_dtype
from torchport.kernels.generators.attention import Window

_Index = tuple[int | slice, ...]
_SCORES_PER_BLOCK_ON_CPU, _SCORES_PER_BLOCK_ON_DEVICE = 1 << 21, 1 << 25


class _Block(NamedTuple):
    """Its tensors are (heads, positions, ...)."""

    sequence: int
    queries: _Index  # of the whole sequence
    keys: _Index
    rows: slice
    query: Tensor  # already scaled
    key: Tensor
    value: Tensor
    scores: Tensor
    noise: Tensor | None  # 0 where dropped, else the factor that makes up for it

    def rows_of(self, tensor: Tensor) -> Tensor:
        return tensor[self.queries][self.rows].transpose(0, 1)


def draw_seed(query: Tensor, dropout: float, generator: torch.Generator | None) -> Tensor:
    seed = query.new_zeros((), dtype=torch.long)
    return seed.random_(generator=generator) if dropout else seed


@dataclass
class Attention:
    """Tensors are (batch, length, heads, features). With `starts`, the batch is one or is left out."""

    query: Tensor
    key: Tensor
    value: Tensor
    dropout: float
    seed: Tensor
    scale: float | None
    window: Window
    bias: Tensor | None = None  # (batch, heads, queries, keys)
    starts: tuple[Tensor | None, Tensor | None] = None, None  # of packed sequences of queries, and of keys
    key_lengths: Tensor | None = None

    def forward(self, if_nothing_is_seen: float) -> tuple[Tensor, list[Tensor]]:
        """The output, and each sequence's log-sum-exp by head and row."""
        query = self.query
        output = query.new_zeros(*query.shape[:-1], self.value.size(-1))
        pairs = self._sequences()
        shapes = (query[queries].shape[1::-1] for queries, _ in pairs)
        log_sums = [query.new_full(shape, if_nothing_is_seen, dtype=torch.float) for shape in shapes]
        for block in self._blocks(pairs):
            top, weights = block.scores.amax(-1), block.scores.softmax(-1)
            found = top - weights.amax(-1).log_()
            if self.bias is not None or self.window.behind is not None or self.window.aligns_ends:
                sees_nothing = top == -torch.inf
                found.masked_fill_(sees_nothing, if_nothing_is_seen)
                weights.masked_fill_(sees_nothing.unsqueeze(-1), 0)
            log_sums[block.sequence][:, block.rows] = found
            kept = weights if block.noise is None else weights.mul_(block.noise)
            block.rows_of(output).copy_(kept @ block.value)
        return output, log_sums

    def backward(
        self,
        grad: Tensor,
        output: Tensor,
        log_sums: Sequence[Tensor],
        grad_bias: Tensor | None = None,
        grad_log_sums: Sequence[Tensor] = (),
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Ring attention passes an output and log-sums that are over more keys than are here."""
        grad_query, wide = torch.zeros_like(self.query), widened_dtype(self.query.dtype)
        grad_key, grad_value = (torch.zeros_like(tensor, dtype=wide) for tensor in (self.key, self.value))
        for block in self._blocks(self._sequences()):
            weights = block.scores.sub_(log_sums[block.sequence][:, block.rows, None]).exp_()
            grad_output = widened(block.rows_of(grad))
            grad_weights, kept = grad_output @ block.value.mT, weights
            if block.noise is not None:
                grad_weights *= block.noise
                kept = block.noise.mul_(weights)
            level = (grad_output * block.rows_of(output)).sum(-1, True)
            if grad_log_sums:
                level -= grad_log_sums[block.sequence][:, block.rows, None]
            grad_scores = grad_weights.sub_(level).mul_(weights)
            block.rows_of(grad_query).copy_((grad_scores @ block.key).mul_(self._scale))
            for total, part in (
                (grad_key, grad_scores.mT @ block.query),
                (grad_value, kept.mT @ grad_output),
            ):
                total[block.keys] += part.unflatten(0, (self.key.size(-2), -1)).sum(1).transpose(0, 1)
            if grad_bias is not None:
                grad_bias[block.sequence, :, block.rows] = grad_scores
        return grad_query, grad_key.to(self.key.dtype), grad_value.to(self.value.dtype)

    def queries(self) -> list[_Index]:
        """Where each sequence lies."""
        return self._places(self.starts[0])

    @property
    def _scale(self) -> float:
        return float(self.query.size(-1) ** -0.5) if self.scale is None else self.scale

    def _sequences(self) -> list[tuple[_Index, _Index]]:
        return list(zip(self.queries(), self._places(self.starts[1], self.key_lengths), strict=True))

    def _places(self, starts: Tensor | None, lengths: Tensor | None = None) -> list[_Index]:
        if starts is None:
            ends = [None] * len(self.query) if lengths is None else lengths.tolist()
            return [(batch, slice(end)) for batch, end in enumerate(ends)]
        bounds = list(itertools.pairwise(starts.tolist()))
        if lengths is not None:
            bounds = [
                (start, start + length) for (start, _), length in zip(bounds, lengths.tolist(), strict=True)
            ]
        return [(*[0] * (self.query.dim() - 3), slice(*each)) for each in bounds]

    def _blocks(self, sequences: list[tuple[_Index, _Index]]) -> Iterator[_Block]:
        heads = self.query.size(-2)
        generator = torch.Generator(self.query.device).manual_seed(int(self.seed)) if self.dropout else None
        room = _SCORES_PER_BLOCK_ON_CPU if self.query.is_cpu else _SCORES_PER_BLOCK_ON_DEVICE
        for sequence, (queries, keys) in enumerate(sequences):
            key, value = (
                widened(tensor[keys].transpose(0, 1)).repeat_interleave(heads // tensor.size(-2), 0)
                for tensor in (self.key, self.value)
            )
            length, columns = len(self.query[queries]), key.size(1)
            step = max(1, room // max(1, heads * columns))
            for first in range(0, length if columns else 0, step):
                rows = slice(first, min(first + step, length))
                query = widened(self.query[queries][rows].transpose(0, 1)) * self._scale
                scores = query @ key.mT
                if self.bias is not None:
                    scores += self.bias[sequence, :, rows]
                self._hide(scores, first + (columns - length) * self.window.aligns_ends)
                noise = None
                if self.dropout:
                    noise = torch.empty_like(scores).bernoulli_(1 - self.dropout, generator=generator)
                    noise *= 1 / (1 - self.dropout) if self.dropout < 1 else 0
                yield _Block(sequence, queries, keys, rows, query, key, value, scores, noise)

    def _hide(self, scores: Tensor, first_place: int) -> None:
        behind, ahead, _ = self.window
        if ahead is not None and ahead >= 0:
            scores += scores.new_full(scores.shape[1:], -torch.inf).triu_(first_place + ahead + 1)
        if behind is not None and behind >= 0:
            scores += scores.new_full(scores.shape[1:], -torch.inf).tril_(first_place - behind - 1)
