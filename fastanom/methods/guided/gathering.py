"""Gather the rows that `Guided` learns from: those with a verdict, and a sample of the input."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from fastanom.features.row_codes import row_codes
from fastanom.io.blocks import take_rows
from fastanom.io.source import Chunk, Source
from fastanom.kernels.arrays import Flags, Floats, Matrix
from fastanom.kernels.tiles import Block
from fastanom.model.model import Model
from fastanom.model.protocols import Settings, sample_for_limit
from fastanom.stats.sample import Reservoir, Sample, among_lowest

_MOST_CLEARED = 2048


class Labels(NamedTuple):
    """The verdicts on the input's own rows."""

    keep: Sequence[str]  # the columns that `of` reads
    of: Callable[[Chunk], Floats]


class Gathered(NamedTuple):
    """Rows of the model's input columns."""

    anomalies: Matrix  # all that are known
    cleared: Matrix  # the strangest of those that are known to be fine
    sampled: Matrix  # a sample of the rows that are not known anomalies, in a random order
    cleared_count: int
    reviewed: Floats  # the codes of all the cleared rows among the examples


class _Cleared(NamedTuple):
    rows: Matrix
    scores: Floats
    total: int

    def merge(self, other: Self) -> Self:
        scores = np.append(self.scores, other.scores)
        kept = _strangest(scores)
        rows = np.concatenate([self.rows, other.rows])[kept]
        return type(self)(rows, scores[kept], self.total + other.total)


def _strangest(scores: Floats) -> Flags:
    return among_lowest(np.fmin(-scores, 0), _MOST_CLEARED)  # A row without a score comes last.


def gather(
    auto: Model,
    source: Source,
    labels: Labels,
    examples: Iterable[tuple[Block, Floats]],
    settings: Settings,
) -> Gathered:
    """`auto` was fitted on `source`. The `examples` are further rows, with their verdicts."""
    width = auto.encoder.inputs.width + bool(auto.encoder.inputs.keys)
    size = sample_for_limit(max(len(auto.encoder.owners), width), auto.rows, settings)
    reservoir = Reservoir(width, size, settings.seed)
    reservoir.cutoff = min(reservoir.likely_cutoff(auto.rows), 1)

    def judged(block: Block, verdicts: Floats) -> tuple[Matrix, _Cleared]:
        fine, scores = np.flatnonzero(verdicts == 0), np.empty(block.rows)
        if len(fine):
            auto.score_block(block, scores)
        kept = fine[_strangest(scores[fine])]
        cleared = _Cleared(take_rows(block, kept), scores[kept], len(fine))
        return take_rows(block, np.flatnonzero(verdicts == 1)), cleared

    def work(chunk: Chunk) -> tuple[Matrix, _Cleared, Sample]:
        verdicts = labels.of(chunk)
        return *judged(chunk.block, verdicts), reservoir.draw(chunk, among=verdicts != 1)

    anomalies, reviewed = [], [np.empty(0)]
    cleared = _Cleared(np.empty((0, width)), np.empty(0), 0)
    for block, verdicts in examples:
        found, more = judged(block, verdicts)
        anomalies.append(found)
        cleared = cleared.merge(more)
        reviewed.append(row_codes(block)[verdicts == 0])
    rows = auto.rows_of(source, settings.jobs)
    for found, more, drawn in rows.map(work, "Reading the labels", labels.keep):
        anomalies.append(found)
        cleared = cleared.merge(more)
        reservoir.add(drawn)
    sample = reservoir.sample()
    sampled = sample.values[sample.priorities.argsort()]
    return Gathered(
        np.concatenate(anomalies), cleared.rows, sampled, cleared.total, np.concatenate(reviewed)
    )
