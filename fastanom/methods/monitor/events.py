"""What Monitor has found in one chunk, for the reasons, the incidents and the report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastanom.features.encoder import Encoder
from fastanom.features.quantities import Quantity
from fastanom.io.blocks import take_rows
from fastanom.kernels.arrays import Integers, Matrix
from fastanom.kernels.monitor.records import GAP, SPIKE, Verdicts
from fastanom.methods.monitor.reader import Timed
from fastanom.methods.monitor.watch import Watch
from fastanom.model.model import Context
from fastanom.records import record

KINDS = ("spike", "shift", "noise", "stuck", "gap", "shift", "shift")
SENTENCES = (
    "{name} is {value}; at this time, about {expected} is expected.",
    "{name} has shifted to {value}; about {expected} is usual.",
    "{name} is noisier than usual.",
    "{name} is stuck at {value}.",
    "A gap of {detail} comes before this row.",
    "{name} has lately been higher than usual.",
    "{name} has lately been lower than usual.",
)


@record
class Events:
    watch: Watch
    timed: Timed
    verdicts: Verdicts
    earlier: Sequence[Any] = ()  # The first chunk brings the flagged stretches of the history.

    @property
    def encoder(self) -> Encoder:
        return self.watch.reader.encoder

    def __call__(self, rows: Integers) -> Context:
        values, expected = take_rows(self.timed.chunk.block, rows), self.expected(rows)
        kinds, each = self.verdicts.kinds[rows], np.arange(len(rows))
        sentences, details = np.full(values.shape, SPIKE), np.full(values.shape, "", object)
        sentences[each, self.blamed(rows)] = kinds
        sentences[~(np.isfinite(values) & np.isfinite(expected))] = -1
        for row in np.flatnonzero(kinds == GAP):
            pause = self.timed.readings.elapsed[rows[row]]
            sentences[row], details[row] = GAP, self.watch.reader.timeline.duration(pause)
        return Context(values, expected, sentences, details, kinds != GAP)

    def blamed(self, rows: Integers) -> Integers:
        """The input with the largest part in each row's score."""
        return self.parts(rows).argmax(axis=1)

    def parts(self, rows: Integers) -> Matrix:
        """Parts that add up to the score. A blank has none, and an infinite value takes all."""
        width, scores = len(self.encoder.owners), self.verdicts.scores[rows, None]
        values = self.timed.readings.values[rows, :width]
        parts = np.where(np.isnan(values), 0, self.verdicts.parts[rows, :width])
        shares = parts / np.maximum(parts.sum(axis=1, keepdims=True), 1e-300)
        infinite = np.isinf(scores)
        parts = np.where(np.isinf(values), np.inf, shares * np.where(infinite, 0, scores))
        return self.encoder.parts_by_input(parts)

    def expected(self, rows: Integers) -> Matrix:
        """For these rows and each input column. It is NaN for text."""
        firsts = self.encoder.owners.searchsorted(np.arange(len(self.encoder.inputs.names)))
        expected = self.verdicts.expected[rows][:, firsts]
        for transform in self.encoder.transforms:
            own = expected[:, transform.column]
            own[:] = transform.decode(own) if isinstance(transform, Quantity) else np.nan
        return expected
