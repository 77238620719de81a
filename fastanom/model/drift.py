"""Drift: a profile of each input column, and how a batch differs from it.

Every check is a share of the batch's rows. A column has drifted if some share lies outside its
range over the training batches, both beyond chance and by enough to matter.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.features.categories import Category
from fastanom.features.inputs import Inputs
from fastanom.io.arrow import arrow_array, take, text_array
from fastanom.io.blocks import slice_columns, take_rows
from fastanom.io.model_file import expect
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Source
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.codes import BLANK
from fastanom.kernels.histograms import NEAR_ZERO
from fastanom.model.batches import CLEAR
from fastanom.model.history import (
    FALSE_ALARMS,
    History,
    Shares,
    angle,
    rounded_percent,
    surprise,
)
from fastanom.records import record
from fastanom.stats.histograms import histograms, thinned, weighted_quantiles
from fastanom.text import between, cell, number

NO_PROFILE = (
    "Drift cannot be checked, as this model has no profile of its training rows. Models saved by "
    "fastanom 0.2.0 have none, nor do streams that began without a fit. Fit it again."
)
_TESTS_PER_COLUMN = 40  # A column's checks overlap, and count as this many independent tests.
_COMMON = 1 / 8  # A value with this share of the rows may last a whole batch without drift.
# A column's checks: one for each bin, and then these.
_BLANKS, _SPAN, _CONSTANT = -3, -2, -1
_NOW, _THEN, _LOW, _HIGH = range(4)  # the batch, all training rows, and their batches' range


class Excerpt(NamedTuple):
    """A few thousand rows at most, that stand for all the rows of a batch."""

    values: Matrix
    weights: Floats
    times: Floats  # NaN without a clock


@record
class Profile:
    """Histograms of the training rows. Text has bins for new, each common, and rare levels."""

    cuts: Matrix  # columns × cuts, rising; infinite where they are spare
    counts: Matrix  # of the sampled values in each bin
    blank_shares: Floats
    blank_rows: int  # the number of rows that `blank_shares` were measured on
    inertia: Matrix  # for values, then for blanks: how much neighbouring rows are alike
    levels: list[Category]
    # the columns of times, meters and groups, where a later value or another mix is no drift
    free: Integers
    keys: list[str]  # of `by`. Together they are the last column.
    history: History | None = None  # Models of format 2 have none.

    def clock_in(self, source: Source) -> list[str]:
        """The clock's name if the source has it. `excerpt` needs that column kept."""
        clock = self.history and self.history.clock
        return [clock.column.name] if clock and clock.column.is_in(source) else []

    def excerpt(self, chunk: Chunk) -> Excerpt:
        rows, weights = thinned(chunk.start, chunk.block.rows)
        clock, times = self.history and self.history.clock, np.full(len(rows), np.nan)
        if clock and clock.column.name in chunk.kept and len(rows):
            times = clock.column.seconds(take(chunk.kept[clock.column.name], rows))
        return Excerpt(
            take_rows(slice_columns(chunk.block, 0, len(self.cuts)), rows), weights, times
        )

    def joined(self, parts: Sequence[Excerpt]) -> Excerpt:
        empty = np.empty((0, len(self.cuts))), np.empty(0), np.empty(0)
        return Excerpt(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def read(self, rows: Rows) -> Excerpt:
        clock = [name for name in self.clock_in(rows.source) if name not in rows.names]
        return self.joined([*rows.map(self.excerpt, "Comparing", codes=clock)])

    def compare(self, batch: Excerpt, names: Sequence[str]) -> pa.Table:
        """The table that `Detector.drift` returns."""
        changes = self._changes(batch, names)
        distances, why = zip(*changes.values(), strict=True)
        drifted = arrow_array(np.array([sentence is not None for sentence in why]))
        columns = text_array([*changes]), arrow_array(np.array(distances)), drifted, text_array(why)
        return pa.table([*columns], ["column", "distance", "drifted", "why"])

    def reasons(self, batch: Excerpt, names: Sequence[str]) -> dict[str, str]:
        """A sentence for each column that has drifted, the most changed first."""
        changes = sorted(self._changes(batch, names).items(), key=lambda change: -change[1][0])
        return {name: why for name, (_, why) in changes if why}

    def _changes(self, batch: Excerpt, names: Sequence[str]) -> dict[str, tuple[float, str | None]]:
        """Each column's distance and sentence. A clock that is far off is added to them."""
        names = [*names, ", ".join(self.keys)][: len(self.cuts)]
        shares, rows, spans = self._measure(batch)
        now, then, low, high = shares
        edge = now.clip(low, high)
        excess = np.abs(angle(now) - angle(edge))
        failed = excess > (self.history.margins(low, high, edge) if self.history else CLEAR)
        failed[:, _CONSTANT] = True  # It matters however common the value was.
        enough = math.log(len(names) * _TESTS_PER_COLUMN / FALSE_ALARMS)
        failed[failed] = surprise(np.array([now, edge])[:, failed], rows[:, failed]) > enough
        distances = (np.abs(now - then) * (rows > 0).all(axis=0)).max(axis=1).tolist()
        why: list[str | None] = [None] * len(names)
        excess *= failed
        for column in np.flatnonzero(failed.any(axis=1)).tolist():
            # A bin has a range to quote, so it goes before a span of bins.
            check = int(excess[column, :_BLANKS].argmax())
            check = check if failed[column, check] else _SPAN
            beyond = np.abs(now - edge)[column] * failed[column]
            check = _BLANKS if beyond[_BLANKS] >= beyond[check] else check
            check = _CONSTANT if failed[column, _CONSTANT] else check
            figures = shares[:2, column, check]
            why[column] = names[column] + self._describe(
                batch, column, check, figures, spans[:, column]
            )
        found = dict(zip(names, zip(distances, why, strict=True), strict=True))
        clock = self.history and self.history.clock
        if clock and (far_off := clock.why_far_off(batch.times, batch.weights)):
            found[clock.column.name] = 1.0, far_off
        return found

    def count(self, values: Matrix, weights: Floats, stops: Integers) -> Shares:
        """Parts × columns × bins, for parts of the rows that end at `stops`. Blanks come last."""
        values, cuts = values.copy() if self.levels else values, self.cuts.copy()
        for level in self.levels:
            numbers = level.numbers(values[:, level.column].copy())
            values[:, level.column] = np.where(numbers == BLANK, np.nan, numbers)
            cuts[level.column] = np.arange(cuts.shape[1]) - 0.5
        return histograms(values, weights, stops, cuts)

    def shares_of(self, counts: Shares) -> Shares:
        """Turn counts into shares, which are cumulative for numbers. The last is of the blanks."""
        reached = counts.cumsum(axis=-1)
        shares, text = reached.copy(), [level.column for level in self.levels]
        shares[..., text, :] = counts[..., text, :]
        shares[..., :-1] /= np.maximum(reached[..., -2:-1], 1)
        shares[..., -1] = counts[..., -1] / np.maximum(reached[..., -1], 1)
        return shares

    @cached_property
    def overall(self) -> Matrix:
        """`shares_of` all the training rows, with the expected share of new levels."""
        shares = self.shares_of(np.pad(self.counts, [(0, 0), (0, 1)]))
        shares[:, -1] = self.blank_shares
        for level in self.levels:
            shares[level.column, 0] = level.new_share
        return shares

    def check(self, inputs: Inputs) -> None:
        width, cuts = len(inputs.names) + bool(inputs.keys), self.cuts.shape[1]
        shapes = [a.shape for a in (self.cuts, self.counts, self.blank_shares, self.inertia)]
        shaped = shapes == [(width, cuts), (width, cuts + 1), (width,), (2, width)]
        expect(shaped and cuts, "its profile is amiss")
        columns = [*self.free, *(level.column for level in self.levels)]
        expect(all(0 <= column < width for column in columns), "its profile has unknown columns")
        for level in self.levels:
            level.check()
        if self.history:
            self.history.check(width, cuts + 2)

    def _measure(self, batch: Excerpt) -> tuple[Shares, Shares, Integers]:
        """Return the shares, the number of rows behind each, and each column's span.

        The first two are indexed by side (`_NOW`, `_THEN`, ...), column and check. A check with no
        rows is skipped. A span is the run of bins whose share has changed most (Kuiper, 1960).
        """
        history, each = self.history, np.arange(len(self.cuts))
        counts = self.count(batch.values, batch.weights, np.array([len(batch.values)]))[0]
        ends = history.ranges.shares[:2] if history else [self.overall] * 2
        fixed = np.array([self.shares_of(counts), self.overall, *ends])
        reached = np.concatenate([np.zeros((4, len(each), 1)), fixed[..., :-1]], axis=2)

        def within(start: Integers, stop: Integers) -> Matrix:
            """The share between two cuts, with the widest range that the cuts' ranges allow."""
            return reached[:, each, stop] - reached[:, each, start][[_NOW, _THEN, _HIGH, _LOW]]

        gaps = (reached[_NOW] - reached[_THEN]).round(12)  # so that the last is 0, as the first
        spans = np.sort([gaps.argmin(axis=1), gaps.argmax(axis=1)], axis=0)
        fullest = counts[:, :-1].argmax(axis=1)
        constant = within(fullest, fullest + 1)
        stuck = self._stuck(batch.values, counts)
        for level in self.levels:
            constant[:, level.column] = fixed[:, level.column, fullest[level.column]]
            if stuck[level.column]:
                code = np.nanmax(batch.values[:, level.column])
                constant[_THEN, level.column] = level.counts[level.codes == code].sum() / level.rows
        is_common = constant[_THEN] > _COMMON
        constant[_LOW:, ~is_common] = constant[_THEN, ~is_common]
        shares = np.dstack([fixed, within(*spans), constant]).clip(0, 1)

        rows = self._rows_behind(batch.weights, shares, is_common)
        rows[_NOW, :, _CONSTANT] *= stuck
        return shares, rows, spans

    def _stuck(self, values: Matrix, counts: Matrix) -> Shares:
        """Whether each column has one value throughout, though it varied from row to row."""
        filled = counts[:, :-1].sum(axis=1)
        stuck = (counts[:, :-1].max(axis=1) == filled) & (filled > 1)
        stuck &= self.counts.max(axis=1) < self.counts.sum(axis=1)
        if self.history:
            stuck &= ~self.history.dwells
        if stuck.any():
            stuck[stuck] = np.nanmin(values[:, stuck], 0) == np.nanmax(values[:, stuck], 0)
        return stuck

    def _rows_behind(self, weights: Floats, shares: Shares, is_common: Shares) -> Shares:
        """The effective sample size of each share, by side, column and check."""
        history, total, rows = self.history, max(weights.sum(), 1), np.empty_like(shares[:2])
        precise = weights.sum() ** 2 / max(weights @ weights, 1)  # Kish, 1965
        # A batch that is smaller than the training parts varies more than their ranges show. So
        # the more alike neighbouring rows are, the fewer it counts as, except in an unseen bin.
        if history:
            alike = precise * self.inertia * max(1 - total / history.ranges.smallest, 0)
            may_wander = (shares[_THEN] > 0) & (shares[_THEN] < 1)
        else:  # Format 2 held the inertia as a number of rows.
            alike, may_wander = precise * self.inertia / total, np.True_
        filled = precise * (1 - shares[_NOW, :, _BLANKS])
        rows[_NOW] = filled[:, None] / (1 + alike[0, :, None] * may_wander)
        rows[_NOW, :, _BLANKS] = precise / (1 + alike[1])
        rows[_NOW, :, _CONSTANT] = filled / (1 + alike[0] * is_common)
        rows[_THEN] = self.counts.sum(axis=1, keepdims=True)
        rows[_THEN, :, _BLANKS] = self.blank_rows

        is_text = np.zeros(len(self.cuts), np.bool_)
        is_text[[level.column for level in self.levels]] = True
        rows[_NOW, is_text, _SPAN] = rows[_NOW, :, _BLANKS - 1] = 0
        rows[_NOW, self.free, 1:_BLANKS] = rows[_NOW, self.free, _SPAN:] = 0
        rows[_NOW, self.free, 0] *= is_text[self.free]
        if not history:
            rows[_NOW, ~is_text, :_BLANKS] = 0
        return rows

    def _describe(
        self, batch: Excerpt, column: int, check: int, shares: Floats, span: Integers
    ) -> str:
        """The part of the sentence that follows the column's name."""
        history, values = self.history, batch.values[:, column]
        earlier = history.earlier if history else ""
        level = next((level for level in self.levels if level.column == column), None)
        median = weighted_quantiles(values, batch.weights, 0.5)
        if history and earlier and not level and check != _BLANKS:
            low, high = history.ranges.medians[:, column]
            usual = between(number(low + 0.0), number(high + 0.0))
            if check == _CONSTANT:
                what = f"is {number(median + 0.0, 7)} throughout"
                return f" {what}; {earlier} it varied, and its median was {usual}."
            if max(low - median, median - high) > high - low:
                return f": the median is {number(median + 0.0)}; {earlier} it was {usual}."
        is_upper = False
        if check == _BLANKS:
            what = "is blank"
        elif level:
            place = level.numbers(np.array([median]))[0] if check == _CONSTANT else check - 1
            name = level.names[place] if 0 <= place < len(level.names) else ""
            what = f"is {cell(name)}" if name else f"has one {'new' if place < 0 else 'rare'} value"
            what = "has a value that was never seen" if check == 0 else what
        elif check == _CONSTANT:
            what = f"is {number(median + 0.0, 7)}"
        else:
            edges = np.concatenate([[-np.inf], self.cuts[column], [np.inf]])
            if check != _SPAN:  # Name the side of the cut that has gained rows.
                is_upper = shares[_NOW] < shares[_THEN]
                span = np.array([check + 1, -1] if is_upper else [0, check + 1])
            what = _lies_between(*edges[span])
        if check == _CONSTANT:
            return f" {what} throughout, though it varied in training."
        seen = history.ranges.shares[2:, column, max(check, -1)] if history else shares
        shares, seen = (1 - shares, 1 - seen[::-1]) if is_upper else (shares, seen)
        among = "non-blank rows" if check != _BLANKS and np.isnan(values).any() else "rows"
        usual = f"{rounded_percent(shares[_THEN])} in training"
        if history and earlier and check != _SPAN:
            usual = f"{between(*map(rounded_percent, seen))} {earlier}"
        return f" {what} in {rounded_percent(shares[_NOW])} of {among}, against {usual}."


def _lies_between(start: float, stop: float) -> str:
    low, high = (number(edge if abs(edge) > NEAR_ZERO else 0) for edge in (start, stop))
    if math.isinf(start):
        return f"is {'below' if stop == -NEAR_ZERO else 'at most'} {high}"
    if math.isinf(stop):
        return f"is {'at least' if start == -NEAR_ZERO else 'above'} {low}"
    return f"is about {low}" if low == high else f"is between {low} and {high}"
