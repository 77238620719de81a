"""The last step of a fit: profile the sampled rows, part by part, and judge each batch of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastanom.features.categories import Category
from fastanom.features.inputs import TIME
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.histograms import NEAR_ZERO, place_cuts
from fastanom.model.batches import Batches, choose_clock, cut_batches
from fastanom.model.drift import Excerpt, Profile
from fastanom.model.history import History, Shares, Volume, angle, range_of
from fastanom.model.scan import Scan
from fastanom.model.training import Prepared
from fastanom.stats.order import sorted_columns

_CUTS, _ROWS_FOR_CUTS = 32, 2048
_USUAL = np.array([[0.001], [0.05], [0.95]])
_RUNS, _VALUES_IN_RUNS = 32, 2**17
_MOST_PARTS, _FEWEST_ROWS_OF_A_PART = 512, 50
_STRETCHES = 8  # A median that rises from each to the next does so by chance once in 40,320.
_BATCHES_AHEAD, _NEARLY_ALL = 100, 0.85  # how far new levels may pile up


class _Parts(NamedTuple):
    """What each part of the sample holds."""

    sizes: Floats  # the input rows that it stands for
    shares: Shares  # parts × columns × checks
    rows: Shares  # the sampled rows behind each share
    medians: Matrix
    flags: Floats  # the share of its scored rows
    scored: Floats

    def without(self, part: int) -> "_Parts":
        return _Parts(*(np.delete(array, part, axis=0) for array in self))


def profile_of(
    scan: Scan,
    prepared: Prepared,
    scores: Floats | None = None,
    limit: float = np.nan,
    is_series: bool = False,
) -> Profile:
    """`scores` are those that the sampled rows would get as new rows, or NaN."""
    encoder, sample, _, _, filled = prepared
    # A fit in parts may have had a clock, or files, for only some of its rows.
    logs = {clock: log for clock in scan.clocks if (log := scan.summaries[clock]).rows == scan.rows}
    files = scan.files if sum(rows for _, rows in scan.files) == scan.rows else []
    clock = choose_clock(logs, sample.positions, files)
    log = logs[clock] if clock else None
    batches = cut_batches(scan.plan.settings.batch, log, sample.positions, files)
    rows, stops, sizes = _cut_parts(batches, prepared, scan.rows)
    values, profile = sample.values[rows], _with_cuts(scan, prepared)

    counts = profile.count(values, np.ones(len(rows)), stops)
    inputs = len(encoder.inputs.names)
    counts[:, :inputs, -1] += counts[:, :inputs].sum(axis=2) * (1 / max(filled, NEAR_ZERO) - 1)
    total, (inertia, dwells) = counts.sum(axis=0), _likeness_of_neighbours(values)
    has_order = batches or is_series
    profile = replace(
        profile,
        counts=total[:, :-1].copy(),
        blank_shares=total[:, -1] / total.sum(axis=1),
        blank_rows=len(rows),
        inertia=inertia,
        free=np.union1d(profile.free, _trending(values, profile)) if has_order else profile.free,
    )
    scores = np.full(len(rows), np.nan) if scores is None else scores[rows]
    parts = _measure_parts(profile, counts, values, stops, sizes, scores, limit)
    times = log.at(sample.positions[rows]) if log else np.zeros(1)
    times = np.array([np.fmin.reduce(times), np.fmax.reduce(times)])
    volume = batches and Volume.of(batches)
    history = History(*_ranges(profile, parts), limit, dwells, volume, clock, times, {})
    profile = replace(profile, history=history)
    if batches:
        first_rows = rows[np.append(0, stops[:-1])]
        failed = _back_test(
            profile,
            history,
            parts,
            np.split(values, stops[:-1]),
            batches,
            batches.of_rows[first_rows],
            encoder.inputs.names,
        )
        profile = replace(profile, history=replace(history, failed=failed))
    return profile


def _with_cuts(scan: Scan, prepared: Prepared) -> Profile:
    """A profile that has its bins, but no counts yet."""
    encoder, sample, training, *_ = prepared
    inputs, width = encoder.inputs, sample.values.shape[1]
    levels = [transform for transform in encoder.transforms if isinstance(transform, Category)]
    if scan.groups:
        levels.append(Category.of(len(inputs.names), scan.groups.level_counts()))
    ordered, last = sorted_columns(sample.values[training.subsample(_ROWS_FOR_CUTS)])
    place_cuts(ordered, cuts := np.full((width, _CUTS), np.inf))
    # Further cuts set apart the negative values, and those far beyond all that were seen.
    low, high = ordered[:, 0], ordered[np.arange(width), last]
    with np.errstate(over="ignore", invalid="ignore"):
        far = np.where(low < high, [2 * low - high, 2 * high - low], np.inf)
    cuts = np.sort(np.column_stack([cuts, *far, np.full(width, -NEAR_ZERO)]))
    places = np.rint(last * _USUAL).astype(np.int64)
    # Even in a tiny table, the usual range leaves out the lowest and the highest value.
    places[1:] = np.where(last > 1, places[1:].clip(1, last - 1), places[1:])
    usual = ordered[np.arange(width), places]
    free = np.array([*inputs.places_of(TIME), *range(len(inputs.names), width)], np.int64)
    cuts[[*free, *(level.column for level in levels)]] = np.inf
    return Profile(cuts, cuts[:0], np.empty(0), 0, cuts[:0], usual, levels, free, inputs.keys)


def _cut_parts(
    batches: Batches | None, prepared: Prepared, total: int
) -> tuple[Integers, Integers, Floats]:
    """The sampled rows in the order of their parts, where each part stops, and its input rows."""
    if batches is None or not (batches.of_rows >= 0).any():
        width = prepared.sample.values.shape[1]
        rows = prepared.training.subsample(max(_VALUES_IN_RUNS // width, _ROWS_FOR_CUTS))
        runs = min(max(len(rows) // _FEWEST_ROWS_OF_A_PART, 1), _RUNS)
        return rows, np.arange(1, runs + 1) * len(rows) // runs, np.full(runs, total / runs)
    rows = batches.of_rows.argsort(kind="stable")[np.count_nonzero(batches.of_rows < 0) :]
    sampled = np.bincount(batches.of_rows[rows], minlength=len(batches.sizes))
    least = max(len(rows) // _MOST_PARTS, _FEWEST_ROWS_OF_A_PART)
    # A batch joins the one before it if both begin within the same stretch of so many rows.
    stretches = np.minimum((sampled.cumsum() - sampled) // least, max(len(rows) // least - 1, 0))
    parts = np.unique(stretches, return_inverse=True)[1]
    return (
        rows,
        np.bincount(parts, sampled).cumsum().astype(np.int64),
        np.bincount(parts, batches.sizes),
    )


def _likeness_of_neighbours(values: Matrix) -> tuple[Matrix, Flags]:
    """`Profile.inertia`, which is a correlation here, and `History.dwells`."""
    places = np.arange(0, len(values) - 1, values.size // _VALUES_IN_RUNS * 8 + 1)
    if len(places) < 2:
        return np.zeros((2, values.shape[1])), np.zeros(values.shape[1], np.bool_)
    one, following = values[places], values[places + 1]
    distant = np.roll(one, len(one) // 2, axis=0)
    ordered, last = sorted_columns(one[:: len(one) // 256 + 1])
    median = ordered[np.arange(len(ordered)), last // 2]

    def changes(other: Matrix) -> Matrix:
        crosses = ((one > median) != (other > median)) | ((one < median) != (other < median))
        marks = [crosses, np.isnan(one) != np.isnan(other), (one < other) | (one > other)]
        return np.count_nonzero(marks, axis=1)

    near, far = changes(following), changes(distant)
    likeness = (1 - (near + 2 * np.sqrt(far)) / np.maximum(far, 1)).clip(0) * (far > 0)
    return likeness[:2], likeness[2] > 0.25


def _trending(values: Matrix, profile: Profile) -> Integers:
    """The numbers that rose or fell throughout, as a meter does. They will go on."""
    if len(values) < 2 * _STRETCHES:
        return np.empty(0, np.int64)
    stretches = np.array_split(values[:: len(values) // _ROWS_FOR_CUTS + 1], _STRETCHES)
    medians = np.array([_medians(stretch) for stretch in stretches])
    trends = (medians[1:] > medians[:-1]).all(axis=0) | (medians[1:] < medians[:-1]).all(axis=0)
    return np.setdiff1d(np.flatnonzero(trends), [level.column for level in profile.levels])


def _medians(values: Matrix) -> Floats:
    ordered, last = sorted_columns(values)
    return (
        ordered[np.arange(len(ordered)), last // 2] if len(values) else np.full(len(last), np.nan)
    )


def _measure_parts(
    profile: Profile,
    counts: Shares,
    values: Matrix,
    stops: Integers,
    sizes: Floats,
    scores: Floats,
    limit: float,
) -> _Parts:
    shares, rows = profile.shares_of(counts), np.empty_like(counts)
    rows[..., :-1] = counts[..., :-1].sum(axis=2, keepdims=True)
    rows[..., -1] = counts.sum(axis=2)
    parts = np.repeat(np.arange(len(stops)), np.diff(stops, prepend=0))
    for level in profile.levels if len(stops) > 1 else ():
        own = _has_own_level(level, values[:, level.column].copy(), parts)
        shares[:, level.column, 0] = np.bincount(parts, own, len(stops)) / rows[
            :, level.column, 0
        ].clip(1)
    medians = np.array([_medians(part) for part in np.split(values, stops[:-1])])
    flagged, scored = (
        np.bincount(parts, marks, len(stops)) for marks in (scores > limit, scores == scores)
    )
    return _Parts(sizes, shares, rows, medians, flagged / scored.clip(1), scored)


def _has_own_level(level: Category, codes: Floats, parts: Integers) -> Flags:
    """Whether each row's level may occur in no other part, so that it would have been new."""
    numbers = level.numbers(codes)
    known = numbers >= 0
    first, last = np.zeros((2, len(level.codes)), np.int64)
    first[numbers[known][::-1]], last[numbers[known]] = parts[known][::-1], parts[known]
    sampled = np.bincount(numbers[known], minlength=len(first))
    # The sample may have missed its rows elsewhere, if it has more than the sampled ones stand for.
    is_own = (first == last) & (level.counts * known.sum() <= sampled * level.rows)
    return known & is_own.take(numbers, mode="clip")


def _ranges(profile: Profile, parts: _Parts) -> tuple[int, float, float, Shares, Matrix, Floats]:
    """The first fields of a `History`."""
    shares = range_of(parts.shares, parts.rows, profile.overall)
    for level in profile.levels:
        _, high, least, _ = shares[:, level.column, :-2]
        # A level that comes and goes, as a customer does, may have as large a day as any other.
        high[1:][least[1:] == 0] = high[1:][least[1:] == 0].max(initial=0)
        # Levels that accrue by nature pile up, until nearly all are new.
        piled = _BATCHES_AHEAD * parts.shares[:, level.column, 0].mean()
        high[0] = max(high[0], min(piled, _NEARLY_ALL))
        shares[0, level.column, 0] = 0
    medians = np.array([np.fmin.reduce(parts.medians), np.fmax.reduce(parts.medians)])
    flags = np.empty(0)
    if parts.scored.any():
        flags = range_of(parts.flags, parts.scored, np.average(parts.flags, weights=parts.scored))
    sizes = float(parts.sizes.min()), float(np.median(parts.sizes))
    return len(parts.sizes), *sizes, shares, medians, flags


def _back_test(
    profile: Profile,
    history: History,
    parts: _Parts,
    values: list[Matrix],
    batches: Batches,
    first_batches: Integers,
    names: list[str],
) -> dict[str, str]:
    """Why each batch would have failed if the fit had not seen it."""
    failed: dict[int, list[str | None]] = {}
    for batch in {int(batches.sizes.argmin()), int(batches.sizes.argmax())}:
        failed[batch] = [Volume.of(batches, [batch]).why_unusual(int(batches.sizes[batch]), 1)]
    for part in _suspects(history, parts) if len(values) > 1 else ():
        others = History(*_ranges(profile, parts.without(part)), *[*vars(history).values()][6:])
        others = replace(others, volume=Volume.of(batches, [first_batches[part]]))
        count = len(values[part])
        weights = np.full(count, parts.sizes[part] / max(count, 1))
        changes = replace(profile, history=others).changes(
            Excerpt(values[part], weights, np.full(count, np.nan)), names
        )
        changes.sort(key=lambda change: -change.distance)
        flags = others.why_many_flags(parts.flags[part], parts.scored[part])
        failed.setdefault(int(first_batches[part]), []).extend([*(c.why for c in changes), flags])
    said = {str(batches.labels[b]): [*filter(None, failed[b])] for b in sorted(failed)}
    return {label: " ".join(why[:2]) for label, why in said.items() if why}


def _suspects(history: History, parts: _Parts) -> list[int]:
    """Only the part that holds an end of some range can lie outside the range of the others."""
    shares = np.column_stack([parts.shares.reshape(len(parts.sizes), -1), parts.flags])
    error = 2 / np.sqrt(
        np.column_stack([parts.rows.reshape(len(shares), -1), parts.scored]) + NEAR_ZERO
    )
    found = set()
    for angles in (angle(shares), -angle(shares)):
        sure = angles - error
        top, each = sure.argmax(axis=0), np.arange(shares.shape[1])
        sure[top, each] = -np.inf
        gap = angles[top, each] - sure.max(axis=0)
        found |= {*top[gap > 2.5 * error[top, each]].tolist()}
    return sorted(found)
