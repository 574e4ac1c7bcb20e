"""The measures of attention's tiles, within a card's registers and local memory."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchport.kernels.generators.attention import Attention
from torchport.kernels.generators.tiles import LINE_BYTES, PLAIN
from torchport.kernels.source import is_aligned
from torchport.kernels.tensors import VECTOR_BYTES, ceiling

MOST_FEATURES = 256
_OTHER_REGISTERS = 24  # the fewest that a thread needs beside its fragments


class TileShape(NamedTuple):
    """What a trial chooses. A smaller one is taken where it does not fit."""

    threads: int
    other: int


class Tiling(NamedTuple):
    """Of one launch. See Note [Attention in tiles]."""

    threads: int
    own: int
    other: int
    stages: int
    holds_own: bool
    most_totals: int  # the features of an output that one group computes
    tile_bytes: int
    groups_at_once: int
    stages_bias: bool  # it has a tile too, which is filled in the background


class Tiler:
    def __init__(self, call: Attention, owns_keys: bool = False) -> None:
        self._call, self._units, self._owns_keys = call, call.plan.target.matrix, owns_keys
        dtype = call.query.dtype
        has_unit = dtype.size == 2 and dtype.name in call.plan.target.matrix_dtypes
        self.unit = dtype.name if has_unit else PLAIN
        self.reads_tiles = has_unit and self._units.reads_tiles
        self.may_hold = has_unit and not self.reads_tiles  # the own fragments, in registers
        self._line = LINE_BYTES // dtype.size
        self._fewest_others = 64 if self.reads_tiles else 32 if has_unit else 16

    @property
    def fits(self) -> bool:
        """Forward and backward."""
        widths = self._call.query.sizes[3], self._call.value.sizes[3]
        shape = TileShape(128, self._fewest_others)
        return max(widths) <= MOST_FEATURES and any(
            Tiler(self._call, True)._tilings(shape, widths, widths[:1])
        )

    def shapes(self, owned: int, is_backward: bool) -> list[TileShape]:
        """The first is taken where none has been timed."""
        shapes = [TileShape(256, 64), TileShape(128, 64)][:: -1 if self.reads_tiles else 1]
        if self.unit != PLAIN and not is_backward:
            shapes.append(TileShape(256, 128))
        return [TileShape(128, 64)] if owned <= self._own(128) else shapes

    def depth(self, features: int) -> int:
        """Over which a product goes."""
        return ceiling(features, 32) * 32

    def totals(self, features: int) -> int:
        return self.stored(features) if self.reads_tiles else self.depth(features)

    def stored(self, features: int) -> int:
        return ceiling(features, self._line) * self._line

    def slices(self, features: int, most: int) -> tuple[int, int]:
        """How many groups share an output's features, and how many each takes."""
        count = ceiling(self.totals(features), most)
        return count, self.totals(features) if count == 1 else self.stored(ceiling(features, count))

    def tiling(self, shape: TileShape, factors: Sequence[int], outputs: Sequence[int]) -> Tiling | None:
        """For the widths of the own positions' factors, and of the outputs. Only one output can be sliced."""
        return next(self._tilings(shape, factors, outputs), None)

    @property
    def _has_bias_in_pieces(self) -> bool:
        bias, dtype = self._call.bias, self._call.query.dtype
        if (
            bias is None
            or not self._units.copies_ahead
            or bias.dtype is not dtype
            or self._call.packing.tensors
        ):
            return False
        return bias.strides[3] == 1 and is_aligned(
            bias, [*bias.strides[:3], bias.sizes[3]], VECTOR_BYTES // dtype.size
        )

    def _own(self, threads: int) -> int:
        if self.unit == PLAIN:
            return threads // (4 if self._call.plan.tuning.plain_registers >= 48 else 8)
        return threads if self._units.lanes <= 16 else threads // 2

    def _tilings(self, shape: TileShape, factors: Sequence[int], outputs: Sequence[int]) -> Iterator[Tiling]:
        """The best first. Slices compute the scores again, so they come last."""
        widest = max(map(self.totals, outputs), default=self._line)
        others = [other for other in (128, 64, 32, 16) if self._fewest_others <= other <= shape.other]
        slices = [most for most in (128, 64, 32) if self._line <= most < widest and len(outputs) == 1]
        ways = itertools.product(
            (widest, *slices), (True, False) if self.may_hold else (False,), (shape.threads, 128), others
        )
        tiling = None
        for most, holds, threads, other in ways:
            tiling, has_registers = self._measured(TileShape(threads, other), factors, outputs, holds, most)
            if tiling and has_registers:
                yield tiling
        if tiling and len(outputs) < 2:  # the smallest, though it may spill
            yield tiling

    def _measured(
        self, shape: TileShape, factors: Sequence[int], outputs: Sequence[int], holds: bool, most: int
    ) -> tuple[Tiling | None, bool]:
        """None if it does not fit local memory; and whether it fits the registers."""
        call, units, (threads, other) = self._call, self._units, shape
        own, size, tuning = self._own(threads), call.query.dtype.size, call.plan.tuning
        streamed = sum(self.stored(tensor.sizes[3]) for tensor in (call.key, call.value))
        stage_bytes = ceiling(other * (streamed * size + VECTOR_BYTES * self._owns_keys), 1024) * 1024
        own_bytes = own * sum(map(self.stored, factors)) * size * self.reads_tiles
        passed_bytes = other * (own + 4) * 4 * (self.unit == PLAIN)
        with_bias = 2 * (stage_bytes + own * other * size) + own_bytes + passed_bytes
        stages_bias = (
            self._has_bias_in_pieces and min(own, other) >= self._line and with_bias <= units.tile_bytes
        )
        stage_bytes += own * other * size * stages_bias
        stages = min((units.tile_bytes - own_bytes - passed_bytes) // stage_bytes, 1 + units.copies_ahead)
        if stages < 1 or threads > call.plan.target.most_threads:
            return None, False
        words = sum(min(self.totals(width), most) for width in outputs) + other * len(factors)
        if self.unit != PLAIN:
            words += (other + holds * sum(map(self.depth, factors))) * units.copies // 2
        if self.may_hold:  # compilers also keep addresses, and begin early with notes, bias and dropout
            extras = len(factors) - 1 + 2 * self._owns_keys + (call.bias is not None) + bool(call.dropout)
            words += other * extras // 2
        registers, tile_bytes = words * own // threads, own_bytes + stages * stage_bytes
        by_registers = tuning.registers_per_group // (threads * (registers + _OTHER_REGISTERS))
        at_once = max(min(by_registers, units.tile_bytes // (tile_bytes + passed_bytes), 512 // threads), 1)
        budget = tuning.plain_registers if self.unit == PLAIN else tuning.unit_registers
        return Tiling(
            threads, own, other, stages, holds, most, tile_bytes, at_once, stages_bias
        ), registers <= budget
