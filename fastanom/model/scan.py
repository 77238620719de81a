"""The one pass over the training rows. What it keeps is bounded, and mergeable across shards."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastanom.errors import FastanomError, listing
from fastanom.features.categories import LevelCounts
from fastanom.features.group_sample import GroupSample
from fastanom.features.inputs import CATEGORY, choose_inputs, choose_keys
from fastanom.io.arrow import take
from fastanom.io.blocks import column_values, matrix_block, slice_columns, take_rows
from fastanom.io.source import Chunk, Source
from fastanom.kernels.arrays import Flags, Integers
from fastanom.model.batches import Batches, check_unit, cut_batches
from fastanom.model.clocks import ClockLog, RunningClock, time_columns
from fastanom.model.protocols import Plan
from fastanom.stats.histograms import EmptyRows
from fastanom.stats.sample import Reservoir, Sample


class Mask(NamedTuple):
    """Which rows a fit may use, going by one column."""

    column: str
    of: Callable[[Chunk], Flags]


class Scan:
    """A sample of the rows, the method's summary of them all, and the counts of text levels."""

    def __init__(self, plan: Plan, source: Source, left_out: Iterable[str] = ()) -> None:
        """Choose the columns of `source`. No rows are scanned until `read` is called."""
        method, settings = plan.method, plan.settings
        self.plan = plan
        keys = choose_keys(source, settings.by, settings.columns)
        inputs, self.skipped = choose_inputs(
            source, settings.columns, [*left_out, *keys], settings.prepare
        )
        self.inputs = replace(inputs, keys=keys)
        check_width(plan, len(self.inputs.names))
        capacity = method.sample_size(self.inputs.width, source.rows, settings)
        self._start_samples(capacity, shard=0)
        self.rows = 0  # all that were read, used or not
        self.clocks = [*time_columns(source, self.inputs)]
        self.files: list[tuple[str, int]] = []  # the name and the rows of each
        check_unit(settings.batch, self.clocks)
        # by "method", "empty", the place of each text column, and each of the clocks
        self.summaries: dict[Any, Any] = {}

    @property
    def has_named_columns(self) -> bool:
        """Whether the user chose the columns, by naming them or by passing a bare array."""
        return self.plan.settings.columns is not None or self.inputs.array_width > 0

    def read(self, source: Source, mask: Mask | None = None) -> "Scan":
        """Return a new scan with these rows added. This one does not change, even on an error."""
        if source.rows is None:
            return self.read_below(source, mask, 1.0)
        return self.fill(partial(self.read_below, source, mask), self.rows + source.rows)

    def batches(self, positions: Integers) -> tuple[RunningClock | None, Batches | None]:
        """A fit in parts may have had a clock, or files, for only some rows. Those do not count."""
        logs = {at: log for at in self.clocks if (log := self.summaries[at]).rows == self.rows}
        files = self.files if sum(rows for _, rows in self.files) == self.rows else []
        return cut_batches(self.plan.settings.batch, logs, files, positions)

    def read_below(self, source: Source, mask: Mask | None, cutoff: float) -> "Scan":
        """Like `read`, but only the rows whose priority is below `cutoff` are copied."""
        extended = self._copy()
        reservoir = extended.reservoir
        reservoir.cutoff = min(reservoir.cutoff, cutoff)
        reservoir.reserve(source.rows or 0)

        def work(chunk: Chunk) -> tuple[int, dict[Any, Any], Sample, Any]:
            used = mask.of(chunk) if mask else None
            summaries = dict(self._summarise(only(chunk, used)))
            summaries["empty"] = EmptyRows.of(
                slice_columns(chunk.block, 0, self.inputs.width), self.rows + chunk.start
            )
            drawn = reservoir.draw(chunk, self.rows, used)
            sampled = drawn.positions - self.rows - chunk.start
            for clock in clocks:
                summaries[clock] = ClockLog.of(clock.in_chunk(chunk, self.inputs), sampled)
            # Only the groups need the block later, so otherwise its memory is freed here.
            return chunk.block.rows, summaries, drawn, (chunk.block, used) if self.groups else None

        rows = self.inputs.rows(source, self.plan.settings.jobs)
        keep = [mask.column] if mask else []
        clocks = [clock for clock in self.clocks if clock.name in source.names]
        others = [clock.name for clock in clocks if clock.name not in self.inputs.names]
        results = rows.map(work, "Fitting", keep, codes=others, holds_rows=bool(self.groups))
        for count, summaries, drawn, grouped in results:
            if extended.groups:
                extended.groups.add(extended.rows, *grouped)
            extended._absorb(count, summaries, drawn)
        extended.files = [*self.files, *source.file_rows]
        return extended

    def fill(self, read: Callable[[float], "Scan"], total_rows: int) -> "Scan":
        """Call `read(cutoff)`, and again with a higher cutoff if the sample did not fill.

        A low cutoff saves copying the rows that could never stay in the sample.
        """
        capacity, cutoff = self.reservoir.capacity, self.reservoir.likely_cutoff(total_rows)
        while True:
            scan = read(cutoff)
            held = len(scan.reservoir.sample().positions)
            if held == capacity or cutoff >= self.reservoir.cutoff:
                return scan
            cutoff *= 1.5 * capacity / max(held, 1)  # Many rows could not be used.

    def merge(self, other: "Scan") -> Self:
        """A scan of the rows of both. Neither changes."""
        ours, theirs = self.inputs, other.inputs
        if (ours.needed, ours.kinds) != (theirs.needed, theirs.kinds):
            raise FastanomError(
                "Only fits of the same columns, in the same order, can be merged. "
                f"One has {listing(ours.needed)} and the other {listing(theirs.needed)}."
            )
        merged = self._copy()
        drawn = merged.reservoir.redraw(other.reservoir, self.rows)
        merged._absorb(other.rows, copy.deepcopy(other.summaries), drawn)
        merged.files = [*self.files, *other.files]
        if merged.groups and other.groups:
            merged.groups.merge(other.groups)
        return merged

    def for_shard(self, shard: int, jobs: int) -> Self:
        """An empty scan like this one, which draws its own sample. Those of all shards merge."""
        twin = self.with_plan(self.plan._replace(settings=self.plan.settings._replace(jobs=jobs)))
        twin._start_samples(self.reservoir.capacity, shard)
        return twin

    def with_plan(self, plan: Plan) -> Self:
        """The same scan, to be continued under parameters that may have changed."""
        twin = copy.copy(self)
        twin.plan = plan
        return twin

    def _start_samples(self, capacity: int, shard: int) -> None:
        width, keys, seed = self.inputs.width, self.inputs.keys, self.plan.settings.seed
        self.reservoir = Reservoir(width + bool(keys), capacity, seed, shard)
        self.groups = GroupSample(width, seed, shard) if keys else None

    def _summarise(self, chunk: Chunk) -> Iterator[tuple[Any, Any]]:
        if (summarise := self.plan.method.summarise) and not self.groups:
            yield "method", summarise(chunk.block)
        for place in self.inputs.places_of(CATEGORY):
            texts = chunk.kept[self.inputs.names[place]]
            yield place, LevelCounts.of(column_values(chunk.block, place), texts)

    def _absorb(self, rows: int, summaries: dict[Any, Any], drawn: Sample) -> None:
        self.rows += rows
        # An input of unknown length is refused as soon as it proves too long for the method.
        self.plan.method.sample_size(self.inputs.width, self.rows, self.plan.settings)
        for key, summary in summaries.items():
            earlier = self.summaries.get(key)
            self.summaries[key] = summary if earlier is None else earlier.merge(summary)
        self.reservoir.add(drawn)

    def _copy(self) -> Self:
        twin = copy.copy(self)
        twin.summaries, twin.reservoir = copy.deepcopy(self.summaries), copy.copy(self.reservoir)
        twin.groups = self.groups and self.groups.copy()
        return twin


def check_width(plan: Plan, columns: int) -> None:
    if columns > plan.method.most_columns:
        raise FastanomError(
            f"{plan.name} takes up to {plan.method.most_columns:,} columns, "
            f"and the input has {columns:,}. Choose fewer."
        )


def only(chunk: Chunk, used: Flags | None) -> Chunk:
    """The chunk with just the used rows."""
    if used is None or used.all():
        return chunk
    rows = np.flatnonzero(used)
    kept = {name: take(array, rows) for name, array in chunk.kept.items()}
    return Chunk(chunk.start, matrix_block(take_rows(chunk.block, rows)), kept)
