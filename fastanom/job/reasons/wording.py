"""The sentence that says what is odd about a cell."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.features.categories import Category
from fastanom.features.codes import as_text
from fastanom.features.encoder import RARE
from fastanom.features.times import DAY, HOUR, Clock, phase_of
from fastanom.io.arrow import arrow_array, take, text_array
from fastanom.io.templates import Cases, Figures, Words, filled
from fastanom.job.reasons.expected import Expectations, relation_of
from fastanom.kernels.arrays import Flags, Floats, Integers
from fastanom.model.model import Model

_HOURS = [f"{hour:02}:00 to {hour:02}:59" for hour in range(24)]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


class Cells(NamedTuple):
    """One cell in each of some rows."""

    columns: Integers  # in a block of inputs
    values: Floats
    expected: Floats  # NaN if it is not known, or is no number
    is_number: Flags
    flagged: Flags  # its row


class Labels(NamedTuple):
    """What there is to say of the cells that hold text or times."""

    value: Words
    expected: Words
    phase: Words  # a time's hour or weekday
    share: Floats  # of the training rows that had the level, hour or weekday; else NaN
    differs: Flags  # from the expected level


class Wording:
    def __init__(self, model: Model, names: Sequence[str]) -> None:
        self._encoder, self._names = model.encoder, names
        lags = reversed(range(model.encoder.inputs.shingle_size))
        self._subjects = text_array([_subject(name, lag) for lag in lags for name in names])
        self._relation = cache(partial(relation_of, model.encoder))

    def labels(
        self, cells: Cells, expectations: Expectations, kept: Mapping[str, pa.Array], rows: Integers
    ) -> Labels:
        """`kept` holds the text columns of the chunk that has these `rows`."""
        count = len(rows)
        words = Words(count), Words(count), Words(count)
        labels = Labels(*words, np.full(count, np.nan), np.zeros(count, np.bool_))
        for transform in self._encoder.transforms:
            at = np.flatnonzero((cells.columns == transform.column) & np.isfinite(cells.values))
            if len(at) and isinstance(transform, Category):
                texts = as_text(take(kept[self._names[transform.column]], rows[at]))
                labels.value.set(at, texts.cast(pa.string()))
                features = expectations.indicators(at, transform.column)
                _label_levels(
                    transform, cells.values[at], transform.likeliest(features), at, labels
                )
            elif len(at) and isinstance(transform, Clock):
                _label_times(transform, cells.values[at], at, labels)
        return labels

    def sentences(self, cells: Cells, expectations: Expectations, labels: Labels) -> pa.Array:
        values, expected, share = cells.values, cells.expected, labels.share
        low, high = expectations.usual(cells.columns)
        is_related, given = self._given(cells, expectations)
        blank, outside = np.isnan(values), (values < low) | (values > high)
        if blank.any() and len(chances := self._encoder.blank_chances):
            share = np.where(blank, chances[cells.columns], share)
        is_time, is_level = labels.phase.places > 0, ~cells.is_number
        with np.errstate(over="ignore", invalid="ignore"):
            gap, spread = np.abs(values - expected), high - low
            surprising = gap > spread / 4
            slots: dict[str, Figures | Words] = {
                "name": Words.of(self._subjects, cells.columns),
                "value": Figures(values, _step_of_value(values, gap)),
                "expected": Figures(expected, np.fmin(_step(expected, spread), gap / 20)),
                "low": Figures(low, _step(low, spread)),
                "high": Figures(high, _step(high, spread)),
                "share": Figures(100 * share, np.where(share < RARE, 100, 10) * share),
                "given": given,
                "label": labels.value,
                "likeliest": labels.expected,
                "phase": labels.phase,
            }
        related = "{name} is {value}; {given}, about {expected} is expected."
        cases: Cases = [
            (blank & (share > 0), "{name} is blank, as in {share}% of rows."),
            (blank, "{name} is blank."),
            (np.isinf(values), "{name} is infinite."),
            (is_time & (share == 0), "{name} is {label}; no row was ever seen {phase}."),
            (is_time, "{name} is {label}; {share}% of rows are {phase}."),
            (is_level & (share == 0), "{name} {label} was never seen."),
            (is_level & (share < RARE), "{name} {label} is rare: {share}% of rows have it."),
            (labels.differs, "{name} is {label}; in such a row, {likeliest} is expected."),
            (is_level, "{name} is {label}, as in {share}% of rows."),
            (np.isnan(expected), "{name} is {value}."),
            (is_related & (cells.flagged | outside | surprising), related),
            (outside & (low == high), "{name} is {value}; it is usually {low}."),
            (outside, "{name} is {value}; it is usually {low} to {high}."),
            (cells.flagged, "{name} is {value}, which is usual by itself but not in such a row."),
            (True, "{name} is {value}, which is usual."),
        ]
        return filled(len(values), cases, slots)

    def _given(self, cells: Cells, expectations: Expectations) -> tuple[Flags, Words]:
        """Where the rest of the row says more than the usual range does, and the words for it."""
        columns, places = np.unique(cells.columns, return_inverse=True)
        relations = [self._relation(column) for column in columns.tolist()]
        is_related = np.array([found.is_strong for found in relations], np.bool_)[places]
        phrases = ["given the rest of the row"] * len(columns)
        for place, (is_strong, partners) in enumerate(relations):
            if self._encoder.inputs.shingle_size > 1:
                phrases[place] = "given the rows around it"
            elif is_strong and partners:
                *others, last = (self._names[partner] for partner in partners)
                phrases[place] = f"with this {', '.join(others)}{' and ' * bool(others)}{last}"
                rows = np.flatnonzero(places == place)
                is_related[rows] = expectations.trusts(rows[:, None], np.array(partners)).all(
                    axis=1
                )
        return is_related, Words.of(text_array(phrases), places)


def _subject(name: str, lag: int) -> str:
    return f"{name}, {lag:,} row{'s' * (lag > 1)} earlier," if lag else name


def _label_levels(
    category: Category, codes: Floats, likeliest: Integers, at: Integers, labels: Labels
) -> None:
    levels = category.numbers(codes)
    labels.expected.set(at, text_array(category.names), likeliest)
    labels.share[at] = np.where(levels < 0, 0, category.counts.take(levels, mode="clip"))
    labels.share[at] /= category.rows
    labels.differs[at] = levels != likeliest


def _label_times(clock: Clock, seconds: Floats, at: Integers, labels: Labels) -> None:
    """Speak of the cycle in which each time is the rarer, as against an even spread."""
    unit = "s" if len(clock.hours) else "D"
    times = np.floor(seconds).astype("M8[s]").astype(f"M8[{unit}]").astype(np.int64)
    stored = times if len(clock.hours) else times.astype(np.int32)
    kind = pa.timestamp("s") if len(clock.hours) else pa.date32()
    labels.value.set(at, arrow_array(stored).view(kind).cast(pa.string()))
    least = np.full(len(at), np.inf)
    cycles = ((HOUR, clock.hours, _HOURS, "from {}"), (DAY, clock.weekdays, _DAYS, "on a {}"))
    for step, counts, names, phrase in cycles:
        if len(counts):
            phases = phase_of(seconds, step, len(counts))
            shares = counts[phases] / counts.sum()
            rarer, least = shares * len(counts) < least, np.minimum(shares * len(counts), least)
            phrases = text_array([phrase.format(name) for name in names])
            labels.phase.set(at[rarer], phrases, phases[rarer])
            labels.expected.set(at[rarer], text_array(names), counts.argmax())
            labels.share[at[rarer]] = shares[rarer]


def _step(numbers: Floats, spread: Floats) -> Floats:
    """Round an estimate to two digits, or to as many as show its place in the usual range."""
    return np.minimum(spread / 16, np.maximum(np.abs(numbers) / 10, spread / 1e4))


def _step_of_value(values: Floats, gap: Floats) -> Floats:
    """Amounts keep their cents. Other values keep four digits, and all before the point."""
    cents = np.abs(np.round(values, 2) - values) <= 1e-7 * np.abs(values)
    return np.fmin(np.minimum(np.abs(values) / 1000, np.where(cents, 0.02, 2)), gap / 20)
