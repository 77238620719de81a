"""What one pass over the training rows keeps: bounded, and mergeable across shards."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

from fastanom.errors import FastanomError, listing
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.tiles import Block
from fastanom.stats.sample import Reservoir, Sample


class Summary(Protocol):
    def merge(self, other: Any) -> Self: ...


class Training:
    def __init__(self, names: Sequence[str], array_width: int, reservoir: Reservoir) -> None:
        self.names = list(names)
        self.array_width = array_width  # of the NumPy array that was fitted; 0 for named data
        self.rows = 0  # all that were read, complete or not
        self.summary: Any = None  # what the detector's `_summarise` gives, merged over all rows
        self.reservoir = reservoir

    @property
    def sample(self) -> Sample:
        return self.reservoir.sample()

    def read(self, rows: Rows, summarise: Callable[[Block], Summary | None]) -> Self:
        """This training extended by more rows. It stays as it was if reading them fails."""
        expected, capacity = self.rows + (rows.source.rows or 0), self.reservoir.capacity
        # Lots far above capacity / rows will hardly enter the sample, so their rows are not copied.
        likely = (1.05 * capacity + 6 * math.sqrt(capacity) + 30) / max(expected, 1)
        if likely < self.reservoir.cutoff:
            extended = self._read(rows, summarise, likely)
            if len(extended.sample.lots) == capacity:
                return extended
            # Many rows were incomplete. Their share tells how far to raise the cutoff.
            likely *= 1.5 * capacity / max(extended.reservoir.held, 1)
            extended = self._read(rows, summarise, likely)
            if likely >= 1 or len(extended.sample.lots) == capacity:
                return extended
        return self._read(rows, summarise, 1.0)

    def merge(self, other: "Training") -> Self:
        """A training over the rows of both. Neither changes."""
        if other.names != self.names:
            raise FastanomError(
                "Only fits of the same columns, in the same order, can be merged. "
                f"One has {listing(self.names)} and the other {listing(other.names)}."
            )
        merged = self._copy()
        merged.reservoir.capacity = min(self.reservoir.capacity, other.reservoir.capacity)
        shifted = other.sample._replace(positions=other.sample.positions + self.rows)
        merged._absorb(other.rows, copy.deepcopy(other.summary), shifted)
        return merged

    def _read(
        self, rows: Rows, summarise: Callable[[Block], Summary | None], cutoff: float
    ) -> Self:
        extended = self._copy()
        reservoir = extended.reservoir
        reservoir.cutoff = min(reservoir.cutoff, cutoff)

        def work(chunk: Chunk) -> tuple[int, Summary | None, Sample]:
            return chunk.block.rows, summarise(chunk.block), reservoir.draw(chunk, self.rows)

        for part in rows.map(work, "Fitting"):
            extended._absorb(*part)
        return extended

    def _absorb(self, rows: int, summary: Summary | None, drawn: Sample) -> None:
        self.rows += rows
        if summary is not None:
            self.summary = summary if self.summary is None else self.summary.merge(summary)
        self.reservoir.add(drawn)

    def _copy(self) -> Self:
        twin = copy.copy(self)
        twin.summary, twin.reservoir = copy.deepcopy(self.summary), self.reservoir.copy()
        return twin
