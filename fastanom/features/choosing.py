"""Describing each column: its values decide its role, and with that its features."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastanom.errors import TooFewRowsError, listing
from fastanom.features.categories import Category, LevelCounts
from fastanom.features.encoder import Column, Encoder
from fastanom.features.inputs import CATEGORY, DURATION, NUMBER, TIME, Inputs
from fastanom.features.marginal import Marginal
from fastanom.features.quantities import Quantity, dawn_of, in_a_sum, log_unit, rounding_steps
from fastanom.features.relations import follows_closely
from fastanom.features.running import (
    IDENTIFIER,
    MOST_PERIODS,
    PERIOD,
    RISING,
    Running,
    is_unix_time,
    meters,
    repeats_clock,
    running_numbers,
    stay_together,
)
from fastanom.features.times import Clock
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.stats.apart import MOST_SHARE
from fastanom.stats.order import sorted_columns
from fastanom.stats.sample import Sample

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 8192, 1024, 2**18  # of the sample, to describe it by
_MOSTLY_NEW = 0.5  # Text whose level is new in more rows than this is a key, or free text.
_MOST_KEYS = 3  # Without `by`, so many labels are tried as the owners of meters.
_SMALL_SHARE = 0.025
_STRAYS = 0.004  # Even rows that are said to be normal may have this share of gross values.
_FAR_IN_SERIES = 100  # spreads, from which one value is a placeholder and no level of the series
_YEAR = re.compile(r"(?<!\d)20\d\d")
_SERIAL = re.compile(r"\d|\.\w{2,7}$")  # a number, or a file's ending


class Options(NamedTuple):
    named: bool  # The user chose the columns, so that none is skipped or taken to be running.
    prepare: bool
    is_series: bool  # The method follows trends and changes of level, so they are kept.
    is_clean: bool  # The rows are known to be normal.


class Choice(NamedTuple):
    encoder: Encoder  # so far without its Gaussian
    columns: Integers  # the sample's columns that it reads
    skipped: dict[str, str]  # why, for each other input


def describe_columns(
    inputs: Inputs, sample: Sample, levels: Mapping[int, LevelCounts], options: Options
) -> Choice:
    """Describe the inputs by a sample. With `by`, its last column has the groups' codes."""
    width = inputs.width
    rows = sample.thinned(min(max(_MOST_VALUES // width, _FEWEST_ROWS), _MOST_ROWS)).values
    ordered, last = sorted_columns(rows[:, :width])
    skipped = dict.fromkeys(np.flatnonzero(last < 0).tolist(), "no values")
    if skipped and (options.named or len(skipped) == width):
        raise TooFewRowsError(
            f"Every value is missing or infinite in {listing([inputs.names[at] for at in skipped])}"
            ", so there is nothing to fit. Leave out the columns that are empty."
        )
    values = {at: ordered[at, : last[at] + 1] for at in range(width) if at not in skipped}
    columns: dict[int, Column] = {}
    for at, own in values.items():
        if inputs.kinds[at] == CATEGORY:
            label = Category.of(at, levels[at]).with_checks(is_text=True)
            columns[at] = label.with_turnover(sample.values[:, at].copy())
        elif inputs.kinds[at] == TIME:
            columns[at] = _clock(at, own, rows, inputs.places_of(TIME))
    numbers = [at for at in values if at not in columns]
    if not options.named:
        changed, unwanted = _running(inputs, rows, values, columns, options)
        others = {at: changed.get(at) or columns.get(at) for at in values if at not in unwanted}
        if any(own is None or own.width for own in others.values()):  # Something must be left.
            columns, skipped = columns | changed, skipped | unwanted
    numbers = [at for at in numbers if at not in columns and at not in skipped]
    if options.prepare and not (inputs.array_width or options.is_series):
        codes = (Category.of_codes(at, values[at]) for at in numbers if inputs.kinds[at] == NUMBER)
        columns |= {own.column: own.with_checks(is_text=False) for own in codes if own}
    groups = rows[:, width] if inputs.keys else None
    columns |= _quantities(
        inputs, rows, {at: values[at] for at in numbers if at not in columns}, groups, options
    )
    places = sorted(columns.keys() - skipped.keys())
    if not any(columns[at].width for at in places):
        raise TooFewRowsError(
            f"The times in {listing([inputs.names[at] for at in places])} span under two days, or "
            "are dates that span under two weeks, so they show no daily or weekly pattern. Give "
            "other columns too."
        )
    kept = [_moved(columns[at], new) for new, at in enumerate(places)]
    optional = [inputs.names[at] for at in places if not columns[at].width]
    chances = _blank_chances(sample, places, kept) if options.prepare else np.empty(0)
    encoder = Encoder.of(replace(inputs.select(places), optional=optional), kept, chances)
    reasons = {inputs.names[at]: skipped[at] for at in sorted(skipped)}
    return Choice(encoder, np.array(places, np.int64), reasons)


def _moved(column: Column, place: int) -> Column:
    return column if column.column == place else replace(column, column=place)


def _clock(column: int, ordered: Floats, rows: Matrix, times: Sequence[int]) -> Clock:
    """A time that closely follows another gets no cycles, which would part at midnight."""
    clock, earlier = Clock.of(column, ordered), times[: times.index(column)]
    if any(follows_closely(rows[:, column], rows[:, at]) for at in earlier):
        return replace(clock, hours=clock.hours[:0], weekdays=clock.weekdays[:0])
    return clock


def _running(
    inputs: Inputs,
    rows: Matrix,
    values: Mapping[int, Floats],
    columns: Mapping[int, Column],
    options: Options,
) -> tuple[dict[int, Column], dict[int, str]]:
    """Describe the running columns anew, and say why some columns are not to be read at all."""
    numbers = [at for at in values if inputs.kinds[at] == NUMBER]
    times = [rows[:, at] for at in values if inputs.kinds[at] == TIME]
    names, ordered = [inputs.names[at] for at in numbers], [values[at] for at in numbers]
    found, orders = running_numbers(figures := rows[:, numbers], ordered, names, times)
    labels = [at for at in values if inputs.kinds[at] == CATEGORY][:_MOST_KEYS]
    for key in [inputs.width] if inputs.keys else labels:
        found = dict.fromkeys(meters(figures, rows[:, key], orders[bool(times)]), RISING) | found
    for at, number in enumerate(numbers) if options.is_series else ():
        if any(repeats_clock(rows[:, number], own) for own in times):
            found[at] = PERIOD
        elif is_unix_time(ordered[at]):  # It may be an amount, and a clock is only a trend.
            found.pop(at, None)
    reasons = {
        numbers[at]: why for at, why in found.items() if not _is_kept(why, ordered[at], options)
    }
    changed: dict[int, Column] = {at: Running.of(at, values[at], is_time=False) for at in reasons}
    skipped = {}
    for at, label in columns.items():
        if not isinstance(label, Category):
            if options.is_series or not label.width:
                reasons[at] = RISING
        elif label.new_share > _MOSTLY_NEW:
            skipped[at] = "free text or unique key"
        elif _is_running_label(label, rows[:, at], orders, len(times)):
            changed[at], reasons[at] = replace(label, is_running=True), RISING
    if options.prepare and not options.is_series:
        return changed, skipped
    return {}, skipped | reasons  # Only the cell check can judge a running column.


def _is_kept(why: str, ordered: Floats, options: Options) -> bool:
    """Whether a running number stays a quantity all the same."""
    if options.is_series:  # A series may trend, as a meter does.
        return why == RISING or (why == IDENTIFIER and options.prepare)
    # Without the cell check to watch it, only a whole number is left out for rising.
    return why == RISING and not options.prepare and bool((ordered % 1).any())


def _is_running_label(label: Category, codes: Floats, orders: list[Integers], times: int) -> bool:
    """Whether the levels are periods, files or orders, each of which comes and goes."""
    names = [name for name, count in zip(label.names, label.counts, strict=False) if count > 1]
    if _most(_YEAR.search, names):
        return True
    is_serial = _most(_SERIAL.search, names)
    if len(names) < 3 and not is_serial:
        return False
    if times and (not is_serial or label.levels > MOST_PERIODS):
        # A table may be sorted by any words or codes. Its times tell those from months and files.
        orders = orders[1 : times + 1]
    return any(stay_together(codes[order]) for order in orders)


def _most(matches: Callable[[str], object], names: Sequence[str]) -> bool:
    return 2 * sum(bool(matches(name)) for name in names) > len(names)


def _quantities(
    inputs: Inputs,
    rows: Matrix,
    values: Mapping[int, Floats],
    groups: Floats | None,
    options: Options,
) -> dict[int, Quantity]:
    steps = rounding_steps([*values.values()]).tolist()
    marginals = _marginals(rows, values, groups, options)
    found = {
        at: Quantity(at, marginals[at], step=step) for at, step in zip(values, steps, strict=True)
    }
    for at, quantity in found.items() if options.prepare and not options.is_series else ():
        folded = values[at] if quantity.is_plain else np.sort(quantity.folded(values[at]))
        dawn, day = dawn_of(values[at], inputs.kinds[at] == DURATION)
        if dawn:
            found[at] = replace(quantity, marginal=Marginal.of(values[at]), dawn=dawn, day=day)
        elif unit := log_unit(folded[~np.isnan(folded)]):
            found[at] = replace(quantity, unit=unit)
    if any(own.unit for own in found.values()):
        for at in in_a_sum(rows[:: len(rows) // 2048 + 1], [*found]):
            found[at] = replace(found[at], unit=0.0)
    return found


def _marginals(
    rows: Matrix, values: Mapping[int, Floats], groups: Floats | None, options: Options
) -> dict[int, Marginal]:
    def described(at: int, least_share: float) -> Marginal:
        marginal = Marginal.of(values[at], least_share, most_gross)
        # A series may switch between levels, and groups may be what the populations are.
        if options.is_series:
            is_explained = _has_near_levels(marginal)
        else:
            is_explained = groups is not None and marginal.follows(groups, rows[:, at])
        return Marginal.of(values[at], most_gross=most_gross) if is_explained else marginal

    most_gross = _STRAYS if options.is_clean else MOST_SHARE
    if not options.prepare:
        return {at: Marginal.of(own, most_gross=most_gross) for at, own in values.items()}
    found = {at: described(at, MOST_SHARE) for at in values}
    gross = {at: own.is_gross(rows[:, at]) for at, own in found.items()}
    if gross and np.logical_or.reduce([*gross.values()]).mean() > MOST_SHARE:
        # The small clusters of all columns together are too many rows to flag.
        found |= {
            at: described(at, _SMALL_SHARE) for at in values if gross[at].mean() > _SMALL_SHARE
        }
    return found


def _has_near_levels(marginal: Marginal) -> bool:
    """Whether some population beside the main one is more than a far placeholder."""
    *others, main = marginal.populations
    reach = _FAR_IN_SERIES * main.spread
    return any(own.spread or abs(own.centre - main.centre) < reach for own in others)


def _blank_chances(sample: Sample, places: list[int], columns: Sequence[Column]) -> Floats:
    """A column without features may be absent from a later batch, so its blanks are no surprise."""
    blanks = np.isnan(sample.values).sum(axis=0)[places] if sample.has_blanks else 0
    chances = (blanks + 1) / (len(sample.values) + 1)
    return np.where([column.width > 0 for column in columns], chances, 1.0)
