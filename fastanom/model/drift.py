"""Drift: a profile of each input column, and how a batch differs from it.

Every check compares a share of the batch's rows with the same share of the training rows. A column
has drifted if some share has changed both beyond chance and by enough to matter.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa

from fastanom.features.categories import Category
from fastanom.features.inputs import TIME, Inputs
from fastanom.io.arrow import arrow_array, text_array
from fastanom.io.blocks import matrix_block, slice_columns, take_rows
from fastanom.io.model_file import expect
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.codes import BLANK
from fastanom.kernels.histograms import NEAR_ZERO, place_cuts
from fastanom.kernels.tiles import Block
from fastanom.records import record
from fastanom.stats.histograms import Histograms, thinned
from fastanom.stats.order import sorted_columns
from fastanom.text import cell, number, percent

NO_PROFILE = (
    "Drift cannot be checked, as this model has no profile of its training rows. Models saved by "
    "fastanom 0.2.0 have none, nor do streams that began without a fit. Fit it again."
)
PROFILED_ROWS = 2048
_CUTS, _STRETCHES = 32, 16
_USUAL = np.array([[0.001], [0.05], [0.95]])
# Cohen's h. It is reached by a change from 0% to 3% of rows, or from 50% to 67%, and by a normal
# column that moves 0.45 standard deviations.
_LEAST_EFFECT = 0.35
_FALSE_ALARMS = 0.005  # of batches, over all their columns
_LOOKS = 40  # A column's checks, with the choice among its ranges, are worth so many single tests.
_CONSTANT, _BLANKS, _NEW, _RANGE = range(4)  # the checks
_NOW, _THEN = range(2)  # the batch, and the training rows


@record
class Profile:
    """The training rows, coarsely. A text column's bins are: new, each common level, the rest."""

    cuts: Matrix  # columns × _CUTS, rising; infinite where they are spare
    counts: Matrix  # of the sampled values in each bin
    blank_shares: Floats
    blank_rows: int  # that those were measured on
    inertia: Matrix  # For values, then for blanks: how many more rows of a series are alike.
    usual: Matrix  # for the reasons: each column's 0.1%, 5% and 95% quantiles
    levels: list[Category]
    # the columns of times, meters and groups, where a later value or another mix is no drift
    free: Integers
    keys: list[str]  # of `by`. Together they are the last column.

    @classmethod
    def of(cls, inputs: Inputs, values: Matrix, levels: list[Category], filled: float) -> Self:
        """Profile a sample. `filled` is the share of the input's rows that were not empty."""
        width = len(inputs.names) + bool(inputs.keys)
        cuts = np.full((width, _CUTS), np.inf)
        ordered, last = sorted_columns(values)
        place_cuts(ordered, cuts)
        places = np.rint(last * _USUAL).astype(np.int64)
        # Even in a tiny table, the usual range leaves out the lowest and the highest value.
        places[1:] = np.where(last > 1, places[1:].clip(1, last - 1), places[1:])
        usual = ordered[np.arange(width), places]
        free = np.array([*inputs.places_of(TIME), *range(len(inputs.names), width)], np.int64)
        cuts[[*free, *(level.column for level in levels)]] = np.inf
        rows = np.arange(len(values))
        found = _histograms(matrix_block(ordered.T), rows, np.ones(len(rows)), cuts, levels)
        blanks = found.blank_shares
        blanks[: len(inputs.names)] += (1 - filled) * (1 - blanks[: len(inputs.names)])
        counted = found.counts[:, :-1].copy(), blanks, len(values)
        return cls(cuts, *counted, np.zeros((2, width)), usual, levels, free, inputs.keys)

    def of_series(self, values: Matrix, rows: int) -> Self:
        """The profile of a series of so many `rows`, of which `values` are a sample in order.

        One summer day is unlike the year, and yet no drift. So a batch counts as fewer rows, by
        as much as stretches of the training rows differ beyond chance (the method of batch means).
        """
        middle = np.abs(_normalised(self.counts).cumsum(axis=1)[:, :-1] - 0.5).argmin(axis=1)
        marks = np.stack([values > self.cuts[range(len(middle)), middle], np.isnan(values)], axis=1)
        shares = [part.mean(axis=0) for part in np.array_split(marks, min(_STRETCHES, len(marks)))]
        overall = marks.mean(axis=0)
        ratio = np.var(shares, axis=0) / np.maximum(overall * (1 - overall), NEAR_ZERO)
        inertia = (ratio * rows / _STRETCHES - rows / len(values)).clip(0)
        # A meter rose from each stretch to the next, so higher readings are no drift either.
        stretches = np.array_split(values, min(_STRETCHES, len(values)))
        steps = np.diff([np.fmax.reduce(part) for part in stretches], axis=0)
        trends = (len(stretches) == _STRETCHES) & (
            (steps > 0).all(axis=0) | (steps < 0).all(axis=0)
        )
        return replace(self, inertia=inertia, free=np.union1d(self.free, np.flatnonzero(trends)))

    def count(self, block: Block, start: int) -> Histograms:
        """Summarise a block of inputs that begins at position `start`."""
        block = slice_columns(block, 0, len(self.cuts))
        return _histograms(block, *thinned(start, block.rows), self.cuts, self.levels)

    def read(self, rows: Rows, offset: int = 0) -> Histograms:
        """Summarise rows of inputs. `offset` counts the batch's rows before these."""
        parts = rows.map(lambda chunk: self.count(chunk.block, offset + chunk.start), "Comparing")
        return reduce(Histograms.merge, parts, self.of_no_rows())

    def of_no_rows(self) -> Histograms:
        return self.count(matrix_block(np.empty((0, len(self.cuts)))), 0)

    def compare(self, batch: Histograms, names: Sequence[str]) -> pa.Table:
        """The table that `Detector.drift` returns."""
        names = [*names, ", ".join(self.keys)][: len(self.cuts)]
        spans = self._most_changed_bins(batch)
        shares, rows = self._measure(batch, spans)
        failed = _surprise(shares, rows) > math.log(len(names) * _LOOKS / _FALSE_ALARMS)
        failed[_BLANKS:] &= _effect(*shares[:, _BLANKS:]) > _LEAST_EFFECT  # A constant always does.
        changes = np.abs(shares[_NOW] - shares[_THEN]) * (rows > 0).all(axis=0)
        checks = np.where(failed[_CONSTANT], _CONSTANT, (changes * failed).argmax(axis=0))
        drifted = np.any(failed, axis=0)
        why: list[str | None] = [None] * len(names)
        for column in np.flatnonzero(drifted).tolist():
            check = int(checks[column])
            what = self._describe(check, column, batch.ends[0, column], spans[:, column])
            now, then = (percent(round(share, 3), 2) for share in shares[:, check, column])
            among = "non-blank rows" if check != _BLANKS and batch.counts[column, -1] else "rows"
            extent = f"in {now} of {among}, against {then}"
            extent = "throughout, though it varied" if check == _CONSTANT else extent
            why[column] = f"{names[column]} {what} {extent} in training."
        columns = text_array(names), arrow_array(changes.max(axis=0)), arrow_array(drifted)
        return pa.table([*columns, text_array(why)], ["column", "distance", "drifted", "why"])

    def check(self, inputs: Inputs) -> None:
        width = len(inputs.names) + bool(inputs.keys)
        shapes = [a.shape for a in (self.cuts, self.counts, self.blank_shares, self.inertia)]
        shaped = shapes == [(width, _CUTS), (width, _CUTS + 1), (width,), (2, width)]
        expect(shaped, "its profile is amiss")
        expect(self.usual.shape == (3, width), "its usual ranges are misshapen")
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
        gaps[:, 1:] = (now - then).cumsum(axis=1).round(12)  # so that the last is 0, as the first
        spans = np.sort([gaps.argmin(axis=1), gaps.argmax(axis=1)], axis=0)
        if text := [level.column for level in self.levels]:
            most = _effect(now[text], then[text])[:, 1:-1].argmax(axis=1)
            spans[:, text] = most + 1, most + 2
        return spans

    def _measure(self, batch: Histograms, spans: Integers) -> tuple[Matrix, Matrix]:
        """By side, check and column: a share, and the rows behind it. No rows means no check."""
        width, bins, (low, high) = len(self.cuts), np.arange(_CUTS + 1), batch.ends
        by_bin = np.array([_normalised(batch.counts[:, :-1]), _normalised(self.counts)])
        shares, rows = np.ones((2, 2, 4, width))
        rows[_NOW], rows[_THEN] = (
            batch.effective_rows * (1 - batch.blank_shares),
            self.counts.sum(1),
        )
        shares[:, _BLANKS] = batch.blank_shares, self.blank_shares
        rows[_NOW, _BLANKS], rows[_THEN, _BLANKS] = batch.effective_rows, self.blank_rows
        shares[:, _RANGE] = (
            by_bin * ((spans[0, :, None] <= bins) & (bins < spans[1, :, None]))
        ).sum(2)
        shares[_THEN, _CONSTANT] = by_bin[_THEN, range(width), (self.cuts < low[:, None]).sum(1)]
        for level in self.levels:
            column = level.column
            shares[:, _NEW, column] = by_bin[_NOW, column, 0], level.new_share
            shares[_THEN, _CONSTANT, column] = (
                level.counts[level.codes == low[column]].sum() / level.rows
            )
        rows[_THEN, _NEW] /= 2  # The estimate of new levels varies more than a count does.

        # A series may dwell in a range or on a common value, but not on just any value.
        alike = self.inertia * batch.effective_rows / max(float(batch.counts[0].sum()), 1)
        rows[_NOW, [_RANGE, _BLANKS]] /= 1 + alike
        rows[_NOW, _CONSTANT] /= 1 + alike[0] * (shares[_THEN, _CONSTANT] > 4 / _CUTS)
        varied = self.counts.max(axis=1) < self.counts.sum(axis=1)
        rows[_NOW, _CONSTANT] *= varied & (low == high) & (batch.counts[:, :-1].sum(axis=1) > 1)
        rows[_NOW, _CONSTANT, self.free] = rows[_NOW, _RANGE, self.free] = 0
        return shares.clip(0, 1), rows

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
        start, stop = (number(edge if abs(edge) > NEAR_ZERO else 0) for edge in edges)
        if math.isinf(edges[0]):
            return f"is {'below' if edges[1] == -NEAR_ZERO else 'at most'} {stop}"
        if math.isinf(edges[1]):
            return f"is {'at least' if edges[0] == -NEAR_ZERO else 'above'} {start}"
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


def _surprise(shares: Matrix, rows: Matrix) -> Matrix:
    """About minus the log of the chance that two samples of one kind of rows differ so much.

    It is the log-likelihood ratio of the two shares, so it allows for the error of both.
    """
    both = np.array([shares, 1 - shares])
    pooled = (both * rows).sum(axis=1, keepdims=True) / np.maximum(rows.sum(axis=0), NEAR_ZERO)
    ratios = np.divide(both, pooled, out=np.ones_like(both), where=both * pooled > 0)
    surprise: Matrix = (rows * both * np.log(ratios)).sum(axis=(0, 1))
    return surprise
