"""The sentence that says what is odd about a cell."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.features.categories import RARE, Category
from fastanom.features.inputs import DURATION, TIME
from fastanom.features.times import DAY, HOUR, Clock, phase_of, spelled_durations, spelled_times
from fastanom.io.arrow import text_array, validity_of
from fastanom.io.blocks import matrix_block
from fastanom.kernels.arrays import Flags, Floats, Integers
from fastanom.kernels.cells import NONE
from fastanom.model.model import Model
from fastanom.model.reasons.evidence import Evidence
from fastanom.model.reasons.expected import Expectations, Expected, blank_shares
from fastanom.model.reasons.sentences import Cases, Figures, Words, filled

_HOURS = [f"{hour:02}:00 to {hour:02}:59" for hour in range(24)]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_ONLY_HERE = "{name} is {value}, which is usual by itself but not in such a row."
Slots = dict[str, Figures | Words]


class ReasonCells(NamedTuple):
    """One cell in each of some rows."""

    evidence: Evidence
    columns: Integers  # in a block of inputs
    values: Floats
    expected: Expected  # rounded like the column's values
    is_cause: Flags  # It is the first reason of a flagged row.


class Labels(NamedTuple):
    """What there is to say of the cells that hold levels, times or durations."""

    value: Words
    expected: Words
    phase: Words  # a time's hour or weekday
    share: Floats  # of the training rows that had the level, hour or weekday; else NaN
    differs: Flags  # from the expected level
    is_misspelt: Flags
    is_common: Flags  # Its hour and weekday are each at least half as common as the average one.


class Wording:
    def __init__(self, model: Model) -> None:
        self._encoder, self._names = model.encoder, model.names
        self._blank_shares, self._is_like_anomalies = blank_shares(model), model.is_like_anomalies
        self._subjects, self._sentences = text_array(model.names), model.scorer.sentences
        # Only a method that weighs columns together can find a usual value odd for its row.
        self._is_joint = model.encoder.inputs.width > 1 and not model.scorer.signed_parts
        self._kinds, columns = np.array(model.encoder.inputs.kinds), model.encoder.columns
        self._is_level = np.array([isinstance(own, Category) for own in columns])
        self._is_running = np.isin(np.arange(len(columns)), model.encoder.running)

    def labels(self, cells: ReasonCells) -> Labels:
        count = len(cells.columns)
        words = Words(count), Words(count), Words(count)
        labels = Labels(*words, np.full(count, np.nan), *np.zeros((3, count), np.bool_))
        self._spell_times(labels.value, cells.values, cells.columns)
        self._spell_times(labels.expected, cells.expected.values, cells.columns)
        for column in self._encoder.transforms:
            at = np.flatnonzero((cells.columns == column.column) & np.isfinite(cells.values))
            if len(at) and isinstance(column, Category):
                _label_levels(
                    column, cells, cells.evidence.texts.get(self._names[column.column]), at, labels
                )
            elif len(at) and isinstance(column, Clock):
                _label_cycles(column, cells, at, labels)
        return labels

    def sentences(self, cells: ReasonCells, expectations: Expectations, labels: Labels) -> pa.Array:
        values, expected, columns = cells.values, cells.expected.values, cells.columns
        (low, high), doubts = expectations.usual(columns), cells.expected.doubts
        blank, outside = np.isnan(values), (values < low) | (values > high)
        share = np.where(blank, self._blank_shares[columns], labels.share)
        is_level, is_running = self._is_level[columns], self._is_running[columns]
        with np.errstate(over="ignore", invalid="ignore"):
            gap, spread = np.abs(values - expected), high - low
            beyond = np.maximum(low - values, values - high)
            # The rest of the row has the word unless it, too, expects an unusual value.
            is_broken = (gap > 0) & np.where(
                outside, gap > beyond / 2, (gap > spread / 4) | cells.is_cause
            )
            is_far = is_running & expectations.doubtful[np.arange(len(columns)), columns]
            slots: Slots = {
                "name": Words.of(self._subjects, columns),
                "value": labels.value.or_else(Figures(values, _step_of_value(values, gap))),
                "expected": labels.expected.or_else(
                    Figures(expected, np.fmin(np.fmin(_step(expected, spread), gap / 20), doubts))
                ),
                "low": self._spelled(
                    low, columns, np.fmin(_step_of_value(low, spread), np.abs(values - low) / 2)
                ),
                "high": self._spelled(
                    high, columns, np.fmin(_step_of_value(high, spread), np.abs(values - high) / 2)
                ),
                "share": Figures(100 * share, np.where(share < RARE, 100, 10) * share),
                "phase": labels.phase,
                "given": Words.of(
                    text_array([*map(self._given, expectations.partners), ""]),
                    cells.expected.given % (len(expectations.partners) + 1),
                ),
            }
        in_context, is_given = cells.is_cause & self._is_joint, cells.expected.given != NONE
        is_alike = self._is_like_anomalies(matrix_block(cells.evidence.values))
        has_phase = labels.phase.places > 0
        cases: Cases = [
            *self._context_cases(cells, slots),
            (blank & (share > 0), "{name} is blank, as in {share}% of rows."),
            (blank & (share == 0), "{name} is blank, which it hardly ever is."),
            (blank, "{name} is blank."),
            ((values == np.inf) & self._encoder.inputs.takes_words, "{name} is not a number."),
            (np.isinf(values), "{name} is infinite."),
            (labels.is_misspelt, "{name} is {value}; the common spelling is {expected}."),
            (is_level & (share == 0), "{name} {value} was never seen."),
            (labels.differs & is_given, "{name} is {value}; {given}, {expected} is expected."),
            (is_level & (share < RARE), "{name} {value} is rare: {share}% of rows have it."),
            (
                is_alike & cells.is_cause & ~outside,
                "{name} is {value}, in a row like the known anomalies.",
            ),
            (
                labels.differs & self._is_joint,
                "{name} is {value}; in such a row, {expected} is expected.",
            ),
            (is_level & in_context, _ONLY_HERE),
            (is_level, "{name} is {value}, as in {share}% of rows."),
            (is_given & is_broken, "{name} is {value}; {given}, about {expected} is expected."),
            (is_far & (low == high), "{name} is {value}; in training it was {low}."),
            (is_far, "{name} is {value}; in training it ran from {low} to {high}."),
            (has_phase & (share == 0), "{name} is {value}; no row was ever seen {phase}."),
            (labels.is_common & in_context, _ONLY_HERE),
            (has_phase, "{name} is {value}; {share}% of rows are {phase}."),
            *self._group_cases(cells, expectations, slots, outside, low == high),
            (np.isnan(low) & (gap > 0), "{name} is {value}; about {expected} is expected."),
            (np.isnan(low), "{name} is {value}."),
            (outside & (low == high), "{name} is {value}; it is usually {low}."),
            (outside, "{name} is {value}; it is usually {low} to {high}."),
            (in_context, _ONLY_HERE),
            (cells.is_cause, "{name} is {value}, which is uncommon."),
            (True, "{name} is {value}, which is usual."),
        ]
        return filled(len(values), cases, slots)

    def _spelled(self, numbers: Floats, columns: Integers, step: Floats) -> Figures | Words:
        self._spell_times(words := Words(len(numbers)), numbers, columns)
        return words.or_else(Figures(numbers, step))

    def _spell_times(self, words: Words, seconds: Floats, columns: Integers) -> None:
        for kind, spelled in ((TIME, spelled_times), (DURATION, spelled_durations)):
            if (at := np.flatnonzero((self._kinds == kind)[columns] & np.isfinite(seconds))).size:
                words.set(at, text_array(spelled(seconds[at])))

    def _given(self, partners: Sequence[int]) -> str:
        if not partners:
            return "given the rest of the row"
        *others, last = (self._names[partner] for partner in partners)
        return f"with this {', '.join(others)}{' and ' * bool(others)}{last}"

    def _context_cases(self, cells: ReasonCells, slots: Slots) -> Cases:
        """For a scorer that goes by earlier rows, and so has sentences of its own."""
        if not (context := cells.evidence.context):
            return []
        each = np.arange(len(cells.columns))
        slots["detail"] = Words.of(text_array(context.details[each, cells.columns].tolist()), each)
        chosen = context.sentences[each, cells.columns]
        return [(chosen == place, sentence) for place, sentence in enumerate(self._sentences)]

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
        by_group, opening = np.isin(cells.columns, baselines.columns), "{name} is {value}; "
        if not baselines.usual.size:
            return [(by_group, opening + "for {group}, about {expected} is expected.")]
        has_range = ~np.isnan(expectations.usual_in_group(cells.columns)[0])
        is_new = baselines.numbers.find(expectations.values[:, -1].copy()) < 0
        others = ", and others usually have {low} to {high}."
        return [
            (by_group & outside & is_new, opening + "{group} is unknown" + others),
            (by_group & outside & ~has_range, opening + "{group} has few rows" + others),
            (by_group & outside & fixed, opening + "{group} usually has {low}."),
            (by_group & outside, opening + "{group} usually has {low} to {high}."),
        ]


def _label_levels(
    category: Category, cells: ReasonCells, texts: pa.Array | None, at: Integers, labels: Labels
) -> None:
    codes, names = cells.values[at], np.array([*category.names, ""], object)
    if texts is None:
        labels.value.set(at, Figures(codes, grouped=False).texts(np.arange(len(at))))
    else:
        labels.value.set(at, texts, at)
    levels, meant = category.numbers(codes), category.meant(codes)
    expected = np.where(meant < 0, np.nan_to_num(cells.expected.values[at], nan=-1), meant)
    expected = expected.astype(np.int64).clip(max=len(names) - 1)
    is_named = names[expected] != ""  # Of very many rare levels, no name was kept.
    labels.expected.set(at[is_named], text_array(category.names), expected[is_named])
    labels.share[at] = np.where(levels < 0, 0, category.counts.take(levels, mode="clip"))
    labels.share[at] /= category.rows
    labels.differs[at], labels.is_misspelt[at] = (levels != expected) & is_named, meant >= 0


def _label_cycles(clock: Clock, cells: ReasonCells, at: Integers, labels: Labels) -> None:
    """Label each time by its hour or its weekday, whichever is rarer against an even spread."""
    least = np.full(len(at), np.inf)
    cycles = ((HOUR, clock.hours, _HOURS, "from {}"), (DAY, clock.weekdays, _DAYS, "on a {}"))
    for step, counts, names, phrase in cycles:
        if len(counts):
            phases = phase_of(cells.values[at], step, len(counts))
            shares = counts[phases] / counts.sum()
            rarer, least = shares * len(counts) < least, np.minimum(shares * len(counts), least)
            phrases = text_array([phrase.format(name) for name in names])
            labels.phase.set(at[rarer], phrases, phases[rarer])
            labels.share[at[rarer]] = shares[rarer]
            unpredicted = at[rarer & (cells.expected.given[at] == NONE)]
            labels.expected.set(unpredicted, text_array(names), counts.argmax())
    labels.is_common[at] = least > 0.5


def _step(numbers: Floats, spread: Floats) -> Floats:
    """Round an estimate to two digits, or to as many as show its place in the usual range."""
    return np.fmin(spread / 16, np.fmax(np.abs(numbers) / 10, spread / 1e4))


def _step_of_value(values: Floats, gap: Floats) -> Floats:
    """Amounts keep their cents. Other values keep four digits, and all before the point."""
    cents = np.abs(np.round(values, 2) - values) <= 1e-7 * np.abs(values)
    step = np.minimum(np.abs(values) / 1000, np.where(cents, 0.02, 2))
    return np.fmin(step, np.where(gap > 0, gap / 20, np.nan))
