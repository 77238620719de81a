"""Drift: a profile of each input column, and how a batch differs from it.

Every check compares a share of the batch's rows with the same share of the training rows. A column
has drifted if some share has changed both beyond chance and by enough to matter.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.features.categories import Category
from fastanom.features.inputs import TIME, Inputs
from fastanom.io.arrow import arrow_array, text_array
from fastanom.io.blocks import matrix_block, slice_columns, take_rows
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.codes import BLANK
from fastanom.kernels.histograms import place_cuts
from fastanom.kernels.tiles import Block
from fastanom.records import record
from fastanom.stats.histograms import Histograms, thinned
from fastanom.text import cell, number, percent

NO_PROFILE = (
    "Drift cannot be checked, as this model has no profile of its training rows. Models saved by "
    "fastanom 0.2.0 have none, nor do streams that began without a fit. Fit it again."
)
PROFILED_ROWS = 2048
_CUTS = 32
# Cohen's h. It is reached by a change from 0% to 3% of rows, or from 50% to 67%, and by a normal
# column that moves 0.45 standard deviations.
_LEAST_EFFECT = 0.35
_FALSE_ALARMS = 0.005  # of batches, over all their columns
_LOOKS = 40  # A column's checks, with the choice among its ranges, are worth so many single tests.
_CONSTANT, _BLANKS, _NEW, _RANGE = range(4)


class Shares(NamedTuple):
    """For each check and column: a share, and the rows that it was measured on."""

    share: Matrix
    rows: Matrix


@record
class Profile:
    """The training rows, coarsely. A text column's bins are: new, each common level, the rest."""

    cuts: Matrix  # columns × _CUTS, rising; infinite where they are spare
    counts: Matrix  # of the sampled values in each bin
    blank_shares: Floats
    blank_rows: float  # that those were measured on
    levels: list[Category]
    free: Integers  # Times and groups: a later date, or another mix of known groups, is no drift.
    keys: list[str]  # of `by`. Together they are the last column.
    first: int  # Where a block's own row begins: a shingle has earlier rows before it.

    @classmethod
    def of(
        cls, inputs: Inputs, values: Matrix, levels: list[Category], blanks: Histograms
    ) -> "Profile":
        """`values` are a sample. It lacks the empty rows, so `blanks` must count all rows."""
        first, width = inputs.width - len(inputs.names), len(inputs.names) + bool(inputs.keys)
        values, cuts = values[:, first:], np.full((width, _CUTS), np.inf)
        ordered = values.T.copy()
        ordered.sort()
        place_cuts(ordered, cuts)
        free = np.array([*inputs.places_of(TIME), *range(len(inputs.names), width)], np.int64)
        cuts[[*free, *(level.column for level in levels)]] = np.inf
        rows = np.arange(len(values))
        found = _histograms(matrix_block(values), rows, np.ones(len(rows)), cuts, levels)
        counts = found.counts[:, :-1].copy()
        return cls(
            cuts,
            counts,
            blanks.blank_shares,
            blanks.effective_rows,
            levels,
            free,
            inputs.keys,
            first,
        )

    def count(self, block: Block, start: int) -> Histograms:
        """Summarise a block of inputs that begins at position `start`."""
        block = slice_columns(block, self.first, self.first + len(self.cuts))
        return _histograms(block, *thinned(start, block.rows), self.cuts, self.levels)

    def of_no_rows(self) -> Histograms:
        return self.count(matrix_block(np.empty((0, self.first + len(self.cuts)))), 0)

    def compare(self, batch: Histograms, names: Sequence[str]) -> pa.Table:
        """The table that `Detector.drift` returns."""
        names = [*names, ", ".join(self.keys)][: len(self.cuts)]
        spans = self._most_changed_bins(batch)
        now, then = self._shares(batch, spans)
        beyond_chance = _surprise(now, then) > math.log(len(names) * _LOOKS / _FALSE_ALARMS)
        matters = _effect(now.share, then.share) > _LEAST_EFFECT
        matters[_CONSTANT] = True
        failed = beyond_chance & matters
        changes = np.abs(now.share - then.share) * ((now.rows > 0) & (then.rows > 0))
        checks = np.argmax((changes + (np.arange(4) == _CONSTANT)[:, None]) * failed, axis=0)
        drifted: Flags = np.any(failed, axis=0)
        why: list[str | None] = [None] * len(names)
        for column in np.flatnonzero(drifted).tolist():
            check = int(checks[column])
            what = self._describe(check, column, batch.ends[0, column], spans[:, column])
            after, before = (percent(shares.share[check, column], 2) for shares in (now, then))
            rows = "non-blank rows" if check != _BLANKS and batch.counts[column, -1] else "rows"
            extent = f"in {after} of {rows}, against {before}"
            extent = "throughout, though it varied" if check == _CONSTANT else extent
            why[column] = f"{names[column]} {what} {extent} in training."
        columns = text_array(names), arrow_array(changes.max(axis=0)), arrow_array(drifted)
        return pa.table([*columns, text_array(why)], ["column", "distance", "drifted", "why"])

    def check(self, inputs: Inputs) -> None:
        width = len(inputs.names) + bool(inputs.keys)
        expect(self.first == inputs.width - len(inputs.names), "its profile is misplaced")
        shapes = self.cuts.shape, self.counts.shape, self.blank_shares.shape
        expect(shapes == ((width, _CUTS), (width, _CUTS + 1), (width,)), "its profile is misshapen")
        columns = [*self.free, *(level.column for level in self.levels)]
        expect(all(0 <= column < width for column in columns), "its profile has unknown columns")
        for level in self.levels:
            level.check()

    def _most_changed_bins(self, batch: Histograms) -> Integers:
        """The start and stop of each column's run of bins whose share differs most (Kuiper, 1960).

        Levels have no order, so there the run is one level.
        """
        now, then = _normalised(batch.counts[:, :-1]), _normalised(self.counts)
        gaps = np.zeros((len(now), _CUTS + 2))
        np.cumsum(now - then, axis=1, out=gaps[:, 1:])
        spans = np.sort([gaps.argmin(axis=1), gaps.argmax(axis=1)], axis=0)
        if text := [level.column for level in self.levels]:
            most = _effect(now[text], then[text])[:, 1:-1].argmax(axis=1)
            spans[:, text] = most + 1, most + 2
        return spans

    def _shares(self, batch: Histograms, spans: Integers) -> tuple[Shares, Shares]:
        """What each check finds in the batch and in training. No rows means that it is not made."""
        bins, (low, high) = np.arange(_CUTS + 1), batch.ends
        inside = (spans[0, :, None] <= bins) & (bins < spans[1, :, None])
        counts, rows = batch.counts[:, :-1], batch.effective_rows

        def measure(counts: Matrix, values: Floats, blanks: Floats, rows: float) -> Shares:
            shares = _normalised(counts)
            at_low = shares[np.arange(len(low)), (self.cuts < low[:, None]).sum(axis=1)]
            found = np.array([at_low, blanks, shares[:, 0], (shares * inside).sum(axis=1)])
            return Shares(
                found.clip(0, 1), np.array([values, 0 * values + rows, 0 * values, values])
            )

        now = measure(counts, rows * (1 - batch.blank_shares), batch.blank_shares, rows)
        then = measure(self.counts, self.counts.sum(axis=1), self.blank_shares, self.blank_rows)
        now.share[_CONSTANT] = 1
        for level in self.levels:
            column, own = level.column, level.counts[level.codes == low[level.column]]
            then.share[[_CONSTANT, _NEW], column] = own.sum() / level.rows, level.new_share
            now.rows[_NEW, column] = now.rows[_RANGE, column]
            then.rows[_NEW, column] = then.rows[_RANGE, column] / 2  # Its estimate varies more.
        now.rows[_CONSTANT, (low != high) | (now.rows[_CONSTANT] < 2)] = 0
        now.rows[[[_CONSTANT], [_RANGE]], self.free] = 0
        # A column that was constant already has not gone constant, whatever its value.
        now.rows[_CONSTANT, self.counts.max(axis=1) == self.counts.sum(axis=1)] = 0
        return now, then

    def _describe(self, check: int, column: int, low: float, span: Integers) -> str:
        if check in (_BLANKS, _NEW):
            return "is blank" if check == _BLANKS else "has a value that was never seen"
        if level := next((level for level in self.levels if level.column == column), None):
            place = level.numbers(np.array([low]))[0] if check == _CONSTANT else span[0] - 1
            name = level.names[place] if 0 <= place < len(level.names) else ""
            return f"is {cell(name)}" if name else "has one and the same value"
        if check == _CONSTANT:
            return f"is {number(low + 0.0, 7)}"
        edges = np.concatenate([[-np.inf], self.cuts[column], [np.inf]])[span].tolist()
        start, stop = (number(edge if abs(edge) > 1e-300 else 0) for edge in edges)
        if math.isinf(edges[0]):
            return f"is {'below' if edges[1] == -1e-300 else 'at most'} {stop}"
        if math.isinf(edges[1]):
            return f"is {'at least' if edges[0] == -1e-300 else 'above'} {start}"
        return f"is about {start}" if start == stop else f"is between {start} and {stop}"


def _histograms(
    block: Block, rows: Integers, weights: Floats, cuts: Matrix, levels: Sequence[Category]
) -> Histograms:
    found = Histograms.of(block, rows, weights, cuts)
    for level in levels:
        codes = take_rows(slice_columns(block, level.column, level.column + 1), rows)[:, 0]
        numbers = level.numbers(codes)
        bins = np.where(numbers == BLANK, _CUTS + 1, np.minimum(numbers + 1, _CUTS))
        found.counts[level.column] = np.bincount(bins, weights, _CUTS + 2)
    return found


def _normalised(counts: Matrix) -> Matrix:
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def _effect(now: Matrix, then: Matrix) -> Matrix:
    """The size of a change in a share, on a scale where chance moves all shares alike."""
    return 2 * np.abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(then)))


def _surprise(now: Shares, then: Shares) -> Matrix:
    """About minus the log of the chance that two samples of one kind of rows differ so much.

    It is the log-likelihood ratio of the two shares, so it allows for the error of both.
    """
    shares, rows = np.array([now.share, then.share]), np.array([now.rows, then.rows])
    both = np.array([shares, 1 - shares])
    pooled = (both * rows).sum(axis=1, keepdims=True) / np.maximum(rows.sum(axis=0), 1e-300)
    ratios = np.divide(both, pooled, out=np.ones_like(both), where=both * pooled > 0)
    surprise: Matrix = (rows * both * np.log(ratios)).sum(axis=(0, 1))
    return surprise
