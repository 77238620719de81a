"""A bounded, mergeable, uniform sample of rows.

Each row's position draws a lot, and the rows with the lowest lots are kept. So the sample
depends on the seed and the shard alone: not on values, chunks or threads.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from fastanom.io.blocks import take_rows
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.chance import draw_lots

EVERY_ROW = 2**62


class Sample(NamedTuple):
    """Rows in input order. Those with the lowest lots are a uniform sample in their turn."""

    values: Matrix
    positions: Integers
    lots: Floats

    def lowest(self, count: int) -> "Sample":
        if count >= len(self.lots):
            return self
        return self.subset(np.flatnonzero(among_lowest(self.lots, count)))

    def subset(self, rows: Integers) -> "Sample":
        return Sample(self.values.take(rows, axis=0), self.positions[rows], self.lots[rows])


class Reservoir:
    """`draw` from each chunk, on any thread; then `add` what was drawn, in input order."""

    def __init__(
        self, width: int, capacity: int, seed: int, shard: int = 0, complete_only: bool = True
    ) -> None:
        self.capacity = capacity
        self.cutoff = 1.0  # no higher lot can enter the sample
        self._stream = (seed, shard)
        self._complete_only = complete_only
        self._parts = [Sample(np.empty((0, width)), np.empty(0, np.int64), np.empty(0))]
        self.held = 0

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._parts = list(self._parts)
        return twin

    def draw(self, chunk: Chunk, offset: int = 0) -> Sample:
        """The chunk's candidates. `offset` counts the rows of earlier inputs."""
        start = chunk.start + offset
        rows, lots = np.empty(chunk.block.rows, np.int64), np.empty(chunk.block.rows)
        count = draw_lots(*self._stream, start, self.cutoff, rows, lots)
        drawn = Sample(
            take_rows(chunk.block, rows[:count]), start + rows[:count], lots[:count].copy()
        )
        if self._complete_only and not (finite := np.isfinite(drawn.values)).all():
            return drawn.subset(np.flatnonzero(finite.all(axis=1)))
        return drawn

    def add(self, drawn: Sample) -> Self:
        self._parts.append(drawn)
        self.held += len(drawn.lots)
        if self.held > 1.5 * self.capacity:
            self.sample()
        return self

    def sample(self) -> Sample:
        if len(self._parts) > 1:
            lots = np.concatenate([part.lots for part in self._parts])
            kept = among_lowest(lots, self.capacity)
            positions = np.concatenate([part.positions for part in self._parts])[kept]
            values = np.empty((len(positions), self._parts[0].values.shape[1]))
            seen = filled = 0
            self._parts.reverse()
            while self._parts:  # Each part is freed as it is copied, to halve the peak.
                part = self._parts.pop().values
                rows = np.flatnonzero(kept[seen : seen + len(part)])
                part.take(rows, axis=0, out=values[filled : filled + len(rows)], mode="clip")
                seen, filled = seen + len(part), filled + len(rows)
            self._parts, self.held = [Sample(values, positions, lots[kept])], filled
            if filled == self.capacity:
                self.cutoff = float(self._parts[0].lots.max())
        return self._parts[0]


def among_lowest(lots: Floats, count: int) -> Flags:
    """Mark the `count` lowest values. Of equal ones, the earlier wins."""
    if count >= len(lots):
        return np.ones(len(lots), np.bool_)
    first_out = np.partition(lots, count)[count]
    kept = lots < first_out
    kept[np.flatnonzero(lots == first_out)[: count - np.count_nonzero(kept)]] = True
    return kept
