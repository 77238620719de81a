"""What one pass over the training rows keeps: bounded, and mergeable across shards."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, Self

from fastanom.errors import FastanomError, listing
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.tiles import Block
from fastanom.stats.sample import EVERY_ROW, Reservoir, Sample


class Mergeable(Protocol):
    def merge(self, other: Any) -> Self: ...


Summarise = Callable[[Block], Mergeable | None]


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

    @property
    def holds_every_row(self) -> bool:
        return self.reservoir.capacity == EVERY_ROW

    def read(self, rows: Rows, summarise: Summarise) -> "Training":
        """This training extended by more rows. It stays as it was if reading them fails."""
        if rows.source.rows is None:
            return self.read_below(rows, summarise, 1.0)
        return self.fill(partial(self.read_below, rows, summarise), self.rows + rows.source.rows)

    def read_below(self, rows: Rows, summarise: Summarise, cutoff: float) -> "Training":
        """Like `read`, but only the rows whose lot is below `cutoff` are copied."""
        extended = self._copy()
        reservoir = extended.reservoir
        reservoir.cutoff = min(reservoir.cutoff, cutoff)
        reservoir.reserve(rows.source.rows or 0)

        def work(chunk: Chunk) -> tuple[int, Mergeable | None, Sample]:
            return chunk.block.rows, summarise(chunk.block), reservoir.draw(chunk, self.rows)

        for part in rows.map(work, "Fitting"):
            extended._absorb(*part)
        return extended

    def fill(self, read: Callable[[float], "Training"], total_rows: int) -> "Training":
        """Call `read(cutoff)` with a cutoff that fills the sample, and copies few rows more."""
        capacity, cutoff = self.reservoir.capacity, self.reservoir.likely_cutoff(total_rows)
        while True:
            training = read(cutoff)
            held = len(training.sample.lots)
            if held == capacity or cutoff >= self.reservoir.cutoff:
                return training
            cutoff *= 1.5 * capacity / max(held, 1)  # Many rows were incomplete.

    def merge(self, other: "Training") -> Self:
        """A training over the rows of both. Neither changes."""
        if other.names != self.names:
            raise FastanomError(
                "Only fits of the same columns, in the same order, can be merged. "
                f"One has {listing(self.names)} and the other {listing(other.names)}."
            )
        merged = self._copy()
        drawn = merged.reservoir.redraw(other.reservoir, self.rows)
        merged._absorb(other.rows, copy.deepcopy(other.summary), drawn)
        return merged

    def _absorb(self, rows: int, summary: Mergeable | None, drawn: Sample) -> None:
        self.rows += rows
        if summary is not None:
            self.summary = summary if self.summary is None else self.summary.merge(summary)
        self.reservoir.add(drawn)

    def _copy(self) -> Self:
        twin = copy.copy(self)
        twin.summary, twin.reservoir = copy.deepcopy(self.summary), copy.copy(self.reservoir)
        return twin
