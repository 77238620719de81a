"""A bounded, mergeable, uniform sample of rows.

Each row's position draws a random priority, and the rows with the lowest are kept. So the sample
depends on the seed and the shard alone: not on values, chunks or threads.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastanom.io.blocks import matrix_block
from fastanom.io.source import Chunk
from fastanom.kernels import tiles
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.chance import draw_priorities

EVERY_ROW = 2**62


class Sample(NamedTuple):
    """Sampled rows in input order. Those of lowest priority form a smaller uniform sample."""

    values: Matrix
    positions: Integers
    priorities: Floats
    has_blanks: bool = False  # False guarantees that there is none. True only allows some.

    @classmethod
    def room(cls, rows: int, width: int) -> "Sample":
        return cls(np.empty((rows, width)), np.empty(rows, np.int64), np.empty(rows))

    def first(self, count: int) -> "Sample":
        values, positions, priorities, has_blanks = self
        return Sample(values[:count], positions[:count], priorities[:count], has_blanks)

    def thinned(self, count: int) -> "Sample":
        """A uniform sample of `count` rows, and one more for each column left all blank."""
        if count >= len(self.priorities):
            return self
        kept, blank = among_lowest(self.priorities, count), np.isnan(self.values)
        priorities = self.priorities.clip(max=self.priorities[kept].max())
        kept[blank[:, blank[kept].all(axis=0)].argmin(axis=0)] = True
        has_blanks = self.has_blanks and bool(blank[kept].any())
        return self._replace(priorities=priorities, has_blanks=has_blanks).only(kept)

    def only(self, kept: Flags) -> "Sample":
        if kept.all():
            return self
        return Sample(
            self.values[kept], self.positions[kept], self.priorities[kept], self.has_blanks
        )

    def select(self, columns: Integers, width: int) -> "Sample":
        """A copy with these columns, less the rows that have no value in them.

        Columns beyond the first `width` come along, but count as neither values nor blanks.
        """
        values = self.values.take([*columns, *range(width, self.values.shape[1])], axis=1)
        if not self.has_blanks:
            return self._replace(values=values)
        chosen = Sample(values, self.positions.copy(), self.priorities.copy())
        chosen = _compact(chosen, ~np.all(np.isnan(values[:, : len(columns)]), axis=1))
        return chosen._replace(has_blanks=bool(np.isnan(chosen.values[:, : len(columns)]).any()))


class Reservoir:
    """`draw` from each chunk, on any thread; then `add` what was drawn, in input order."""

    def __init__(
        self, width: int, capacity: int, seed: int, shard: int = 0, usable_only: bool = True
    ) -> None:
        self.capacity = capacity
        self.cutoff = 1.0  # no higher priority can enter the sample
        self._stream = (seed, shard)
        self._usable_only = usable_only
        self._rows, self._held = Sample.room(0, width), 0

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the spare room, so that a copy allocates its own memory before it changes."""
        rows = self.sample()  # This also sets the cutoff.
        return vars(self) | {"_rows": rows}

    def likely_cutoff(self, rows: int) -> float:
        """A cutoff that almost surely fills the sample from `rows` rows, even with 10% unusable."""
        return (1.11 * self.capacity + 6 * math.sqrt(self.capacity) + 30) / max(rows, 1)

    def reserve(self, rows: int) -> None:
        """Make room for what so many more rows will bring, so that the sample need not move."""
        expected = min(int(1.05 * self.cutoff * rows) + 64, rows, 2 * self.capacity)
        self._grow(self._held + expected)

    def draw(self, chunk: Chunk, offset: int = 0, among: Flags | None = None) -> Sample:
        """The candidates `among` the chunk's rows. `offset` counts the rows of earlier inputs."""
        start = chunk.start + offset
        rows, priorities = np.empty(chunk.block.rows, np.int64), np.empty(chunk.block.rows)
        count = draw_priorities(*self._stream, start, self.cutoff, rows, priorities)
        values = np.empty((count, self._rows.values.shape[1]))
        tiles.take_rows(chunk.block, rows[:count], values)
        drawn = Sample(values, start + rows[:count], priorities[:count].copy())
        if among is not None:
            drawn = _compact(drawn, among[rows[:count]])
        return _usable(drawn) if self._usable_only else drawn

    def redraw(self, other: "Reservoir", offset: int) -> Sample:
        """The other's rows as candidates that follow `offset` rows.

        They get new priorities: shards with one seed would all offer the same positions.
        """
        values, positions, _, has_blanks = other.sample()
        rows, priorities = np.empty(len(positions), np.int64), np.empty(len(positions))
        draw_priorities(*self._stream, offset, 1.0, rows, priorities)
        return Sample(values, positions + offset, priorities * other.cutoff, has_blanks)

    def add(self, drawn: Sample) -> None:
        if not len(drawn.priorities):
            return
        # The rows are thinned only once they exceed the capacity by a quarter.
        held, crowded = self._held + len(drawn.priorities), self.capacity * 5 // 4
        if held > len(self._rows.priorities):
            self._grow(max(held, min(2 * self._held, crowded + 2 * len(drawn.priorities))))
        for array, added in zip(self._rows[:3], drawn[:3], strict=True):
            array[self._held : held] = added
        self._held = held
        self._rows = self._rows._replace(has_blanks=self._rows.has_blanks or drawn.has_blanks)
        if held > crowded:
            self.sample()

    def sample(self) -> Sample:
        rows = self._rows.first(self._held)
        if self._held > self.capacity:
            rows = _compact(rows, among_lowest(rows.priorities, self.capacity))
            self._held = self.capacity
        if self._held == self.capacity:
            self.cutoff = float(rows.priorities.max())
        return rows

    def _grow(self, size: int) -> None:
        if size > len(self._rows.priorities):
            held = self._rows.first(self._held)
            self._rows = Sample.room(size, held.values.shape[1])._replace(
                has_blanks=held.has_blanks
            )
            for array, earlier in zip(self._rows[:3], held[:3], strict=True):
                array[: self._held] = earlier


def _usable(sample: Sample) -> Sample:
    """In place: without the rows that have an infinite value, or no value at all."""
    if (finite := np.isfinite(sample.values)).all():
        return sample
    usable = _compact(sample, np.any(finite, axis=1) & ~np.any(np.isinf(sample.values), axis=1))
    return usable._replace(has_blanks=bool(np.isnan(usable.values).any()))


def _compact(sample: Sample, kept: Flags) -> Sample:
    """Move the kept rows to the front, in place."""
    rows = np.flatnonzero(kept)
    front = sample.first(len(rows))
    tiles.take_rows(matrix_block(sample.values), rows, front.values)
    front.positions[:], front.priorities[:] = sample.positions[rows], sample.priorities[rows]
    return front


def among_lowest(priorities: Floats, count: int) -> Flags:
    """Mark the `count` lowest values. Of equal ones, the earlier wins."""
    if count >= len(priorities):
        return np.ones(len(priorities), np.bool_)
    first_out = np.partition(priorities, count)[count]
    kept = priorities < first_out
    kept[np.flatnonzero(priorities == first_out)[: count - np.count_nonzero(kept)]] = True
    return kept
