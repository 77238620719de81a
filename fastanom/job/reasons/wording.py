"""The sentence that says what is odd about a cell."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.features.categories import RARE, Category
from fastanom.features.times import DAY, HOUR, Clock, phase_of
from fastanom.io.arrow import arrow_array, text_array, validity_of
from fastanom.job.reasons.evidence import Evidence
from fastanom.job.reasons.expected import Expectations, blank_shares, relation_of
from fastanom.job.reasons.sentences import Cases, Figures, Words, filled
from fastanom.kernels.arrays import Flags, Floats, Integers
from fastanom.model.model import Model

_HOURS = [f"{hour:02}:00 to {hour:02}:59" for hour in range(24)]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
Slots = dict[str, Figures | Words]


class ReasonCells(NamedTuple):
    """One cell in each of some rows."""

    evidence: Evidence
    columns: Integers  # in a block of inputs
    values: Floats
    expected: Floats  # NaN if it is not known, or is no number
    is_number: Flags
    is_cause: Flags  # It is the first reason of a flagged row.


class Labels(NamedTuple):
    """What there is to say of the cells that hold text or times."""

    value: Words
    expected: Words
    phase: Words  # a time's hour or weekday
    share: Floats  # of the training rows that had the level, hour or weekday; else NaN
    differs: Flags  # from the expected level
    is_common: Flags  # Its hour and weekday are each at least half as common as the average one.


class Wording:
    def __init__(self, model: Model) -> None:
        self._encoder, self._names = model.encoder, model.names
        self._blank_shares = blank_shares(model)
        self._subjects, self._sentences = text_array(model.names), model.scorer.sentences
        # Only a method that weighs columns together can find a usual value odd for its row.
        self._is_joint = model.encoder.inputs.width > 1 and not model.scorer.signed_parts
        self._relation = cache(partial(relation_of, model.encoder))

    def labels(self, cells: ReasonCells, expectations: Expectations) -> Labels:
        count = len(cells.columns)
        words = Words(count), Words(count), Words(count)
        labels = Labels(*words, np.full(count, np.nan), *np.zeros((2, count), np.bool_))
        for transform in self._encoder.transforms:
            at = np.flatnonzero((cells.columns == transform.column) & np.isfinite(cells.values))
            if len(at) and isinstance(transform, Category):
                labels.value.set(at, cells.evidence.texts[self._names[transform.column]], at)
                features = expectations.indicators(at, transform.column)
                _label_levels(
                    transform, cells.values[at], transform.likeliest(features), at, labels
                )
            elif len(at) and isinstance(transform, Clock):
                _label_times(transform, cells.values[at], at, labels)
        return labels

    def sentences(self, cells: ReasonCells, expectations: Expectations, labels: Labels) -> pa.Array:
        values, expected, share = cells.values, cells.expected, labels.share
        low, high = expectations.usual(cells.columns)
        blank, outside = np.isnan(values), (values < low) | (values > high)
        share = np.where(blank, self._blank_shares[cells.columns], share)
        is_time, is_level = labels.phase.places > 0, ~cells.is_number
        with np.errstate(over="ignore", invalid="ignore"):
            gap, spread = np.abs(values - expected), high - low
            slots: Slots = {
                "name": Words.of(self._subjects, cells.columns),
                "value": Figures(values, _step_of_value(values, gap)),
                "expected": Figures(expected, np.fmin(_step(expected, spread), gap / 20)),
                "low": Figures(low, _step(low, spread)),
                "high": Figures(high, _step(high, spread)),
                "share": Figures(100 * share, np.where(share < RARE, 100, 10) * share),
                "label": labels.value,
                "likeliest": labels.expected,
                "phase": labels.phase,
            }
        in_context = cells.is_cause & self._is_joint
        only_here = ", which is usual by itself but not in such a row."
        cases: Cases = [
            *self._context_cases(cells, slots),
            (blank & (share > 0), "{name} is blank, as in {share}% of rows."),
            (blank & (share == 0), "{name} is blank, which it hardly ever is."),
            (blank, "{name} is blank."),
            (np.isinf(values), "{name} is infinite."),
            (is_time & (share == 0), "{name} is {label}; no row was ever seen {phase}."),
            (labels.is_common & in_context, "{name} is {label}" + only_here),
            (is_time, "{name} is {label}; {share}% of rows are {phase}."),
            (is_level & (share == 0), "{name} {label} was never seen."),
            (is_level & (share < RARE), "{name} {label} is rare: {share}% of rows have it."),
            (
                labels.differs & self._is_joint,
                "{name} is {label}; in such a row, {likeliest} is expected.",
            ),
            (is_level & in_context, "{name} is {label}" + only_here),
            (is_level, "{name} is {label}, as in {share}% of rows."),
            (np.isnan(expected), "{name} is {value}."),
            *self._relation_cases(cells, expectations, slots, outside | (gap > spread / 4)),
            *self._group_cases(cells, expectations, slots, outside, low == high),
            (outside & (low == high), "{name} is {value}; it is usually {low}."),
            (outside, "{name} is {value}; it is usually {low} to {high}."),
            (in_context, "{name} is {value}" + only_here),
            (cells.is_cause, "{name} is {value}, which is uncommon."),
            (True, "{name} is {value}, which is usual."),
        ]
        return filled(len(values), cases, slots)

    def _context_cases(self, cells: ReasonCells, slots: Slots) -> Cases:
        """For a scorer that goes by earlier rows, and so has sentences of its own."""
        if not (context := cells.evidence.context):
            return []
        each = np.arange(len(cells.columns))
        slots["detail"] = Words.of(text_array(context.details[each, cells.columns].tolist()), each)
        chosen = context.sentences[each, cells.columns]
        return [(chosen == place, sentence) for place, sentence in enumerate(self._sentences)]

    def _relation_cases(
        self, cells: ReasonCells, expectations: Expectations, slots: Slots, is_odd: Flags
    ) -> Cases:
        """For cells of which the rest of the row says more than the usual range."""
        columns, places = np.unique(cells.columns, return_inverse=True)
        relations = [self._relation(column) for column in columns.tolist()]
        is_related = np.array([found.is_strong for found in relations], np.bool_)[places]
        phrases = ["given the rest of the row"] * len(columns)
        for place, (is_strong, partners) in enumerate(relations):
            if is_strong and partners:
                *others, last = (self._names[partner] for partner in partners)
                phrases[place] = f"with this {', '.join(others)}{' and ' * bool(others)}{last}"
                rows = np.flatnonzero(places == place)
                is_related[rows] = expectations.trusts(rows[:, None], np.array(partners)).all(
                    axis=1
                )
        slots["given"] = Words.of(text_array(phrases), places)
        template = "{name} is {value}; {given}, about {expected} is expected."
        return [(is_related & (is_odd | cells.is_cause), template)]

    def _group_cases(
        self,
        cells: ReasonCells,
        expectations: Expectations,
        slots: Slots,
        outside: Flags,
        fixed: Flags,
    ) -> Cases:
        if not (baselines := self._encoder.baselines):
            return []
        each, group = np.arange(len(outside)), Words(len(outside))
        for place, key in enumerate(self._encoder.inputs.keys):
            texts = cells.evidence.texts[key]
            own: Slots = {
                "before": group,
                "key": Words.of(text_array([", " * bool(place) + key]), 0 * each),
                "level": Words.of(texts, each),
            }
            cases: Cases = [
                (validity_of(texts), "{before}{key} {level}"),
                (True, "{before}{key} (blank)"),
            ]
            group = Words.of(filled(len(each), cases, own), each)
        slots["group"] = group
        is_new = baselines.numbers.find(expectations.values[:, -1].copy()) < 0
        alike = "{name} is {value}; {group} usually has {low} to {high}."
        others = "{name} is {value}; {group} is unknown, and others usually have {low} to {high}."
        same = "{name} is {value}; {group} usually has {low}."
        return [(outside & is_new, others), (outside & fixed, same), (outside, alike)]


def _label_levels(
    category: Category, codes: Floats, likeliest: Integers, at: Integers, labels: Labels
) -> None:
    levels = category.numbers(codes)
    labels.expected.set(at, text_array(category.names), likeliest)
    labels.share[at] = np.where(levels < 0, 0, category.counts.take(levels, mode="clip"))
    labels.share[at] /= category.rows
    is_named = np.array(category.names) != ""  # Of very many rare levels, no name was kept.
    labels.differs[at] = (levels != likeliest) & is_named[likeliest]


def _label_times(clock: Clock, seconds: Floats, at: Integers, labels: Labels) -> None:
    """Label each time by its hour or its weekday, whichever is rarer against an even spread."""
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
    labels.is_common[at] = least > 0.5


def _step(numbers: Floats, spread: Floats) -> Floats:
    """Round an estimate to two digits, or to as many as show its place in the usual range."""
    return np.minimum(spread / 16, np.maximum(np.abs(numbers) / 10, spread / 1e4))


def _step_of_value(values: Floats, gap: Floats) -> Floats:
    """Amounts keep their cents. Other values keep four digits, and all before the point."""
    cents = np.abs(np.round(values, 2) - values) <= 1e-7 * np.abs(values)
    return np.fmin(np.minimum(np.abs(values) / 1000, np.where(cents, 0.02, 2)), gap / 20)
