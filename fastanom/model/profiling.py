"""The last step of a fit: profile the sampled rows, part by part, and judge each batch of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastanom.features.categories import Category
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.histograms import NEAR_ZERO, place_cuts
from fastanom.model.batches import Batches
from fastanom.model.drift import Excerpt, Profile
from fastanom.model.history import History, Ranges, Shares, angle, error_of, range_of
from fastanom.model.scan import Scan
from fastanom.model.training import Prepared
from fastanom.stats.order import sorted_columns

_CUTS, _ROWS_FOR_CUTS = 32, 2048
_RUNS, _VALUES_IN_RUNS = 32, 2**17
_MOST_PARTS, _FEWEST_ROWS_OF_A_PART = 512, 50
_STRETCHES = 8  # A median that rises from each to the next does so by chance once in 40,320.
_BATCHES_AHEAD, _MOST_NEW = 100, 0.75  # how far new levels may pile up
_DWELLS = 0.25  # A column whose neighbouring rows are so often equal may be so throughout.
_MINOR = 0.03  # of the rows


class _Parts(NamedTuple):
    """What each part of the sample holds. A part is a batch, a few small ones, or a run of rows."""

    sizes: Floats  # the input rows that it stands for
    angles: Shares  # of its shares: parts × columns × checks
    errors: Shares
    medians: Matrix
    new_levels: Matrix  # parts × columns: for text, the share of rows whose level no other part has
    flagged: Floats  # the share of its scored rows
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
    sample, names = prepared.sample, prepared.encoder.inputs.names
    clock, batches = scan.batches(sample.positions)
    rows, stops, sizes = _cut_parts(batches, prepared, scan.rows)
    values, steps = sample.values[rows], np.diff(batches.of_rows[rows] if batches else rows * 0)
    inertia, dwells = _likeness_of_neighbours(values, np.flatnonzero(steps <= 1))
    per_batch = dwells & bool(batches) & (steps == 0).any()
    per_batch[per_batch] = ~(np.abs(np.diff(values[:, per_batch], axis=0)[steps == 0]) > 0).any(
        axis=0
    )
    profile = _with_cuts(scan, prepared, per_batch)
    counts = profile.count(values, np.ones(len(rows)), stops)
    # Rows that are blank throughout were never sampled.
    empty = counts[:, : len(names)].sum(axis=2) * (1 / max(prepared.filled, NEAR_ZERO) - 1)
    counts[:, : len(names), -1] += empty
    total = counts.sum(axis=0)
    profile = replace(
        profile,
        counts=total[:, :-1].copy(),
        blank_shares=total[:, -1] / total.sum(axis=1),
        blank_rows=len(rows),
        inertia=inertia,
    )
    if batches or is_series:
        profile = replace(profile, free=np.union1d(profile.free, _trending(values, profile)))

    scores = np.full(len(rows), np.nan) if scores is None else scores[rows]
    parts = _measure_parts(profile, counts, values, stops, sizes, scores, limit)
    history = History(_ranges(profile, parts), limit, dwells, clock, batches and batches.volume())
    if batches:
        starts = batches.of_rows[rows[np.append(0, stops[:-1])]].tolist()
        failures = [*batches.unusual_sizes()]
        for part in _suspects(parts):
            others = replace(history, ranges=_ranges(profile, parts.without(part)))
            others = replace(others, volume=batches.volume(without=starts[part]))
            own = np.split(values, stops)[part]
            found = _judge(replace(profile, history=others), own, parts, part, names)
            failures += [(starts[part], why) for why in found]
        # Each batch keeps its first reason, as the others mostly follow from that one.
        failed = {str(batches.labels[at]): why for at, why in sorted(dict(failures[::-1]).items())}
        history = replace(history, failed=failed)
    return replace(profile, history=history)


def _with_cuts(scan: Scan, prepared: Prepared, per_batch: Flags) -> Profile:
    """A profile that has its bins, but no counts yet.

    A column with one value `per_batch`, such as the day's rate, is checked for far values only.
    """
    encoder, sample, training, *_ = prepared
    inputs, width = encoder.inputs, sample.values.shape[1]
    levels = [own for own in encoder.transforms if isinstance(own, Category) and own.width]
    if scan.groups:
        levels.append(Category.of(len(inputs.names), scan.groups.level_counts()))
    ordered, last = sorted_columns(sample.values[training.subsample(_ROWS_FOR_CUTS)])
    place_cuts(ordered, cuts := np.full((width, _CUTS), np.inf))
    cuts[per_batch] = np.inf
    # Further cuts set apart the negative values, and those far beyond all that were seen.
    low, high = ordered[:, 0], ordered[np.arange(width), last]
    with np.errstate(over="ignore", invalid="ignore"):
        far = np.where(low < high, [2 * low - high, 2 * high - low], np.inf)
    cuts = np.sort(np.column_stack([cuts, *far, np.full(width, -NEAR_ZERO)]))
    free = np.array([*encoder.running, *range(len(inputs.names), width)], np.int64)
    cuts[[*free, *(level.column for level in levels)]] = np.inf
    return Profile(cuts, cuts[:0], np.empty(0), 0, cuts[:0], levels, free, inputs.keys)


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
        np.bincount(parts, batches.sizes) * 1.0,
    )


def _likeness_of_neighbours(values: Matrix, places: Integers) -> tuple[Matrix, Flags]:
    """`Profile.inertia`, which is a correlation here, and `History.dwells`.

    The rows at `places` are followed by one of the same batch, or of the next.
    """
    places = places[:: len(places) * values.shape[1] * 4 // _VALUES_IN_RUNS + 1]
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
    return likeness[:2], likeness[2] > _DWELLS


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
    rows[..., :-1] = (filled := counts[..., :-1].sum(axis=2))[..., None]
    rows[..., -1] = filled + counts[..., -1]
    parts = np.repeat(np.arange(len(stops)), np.diff(stops, prepend=0))
    for level in profile.levels if len(stops) > 1 else ():
        own = _has_own_level(level, values[:, level.column].copy(), parts)
        shares[:, level.column, 0] = np.bincount(parts, own, len(stops)) / filled[
            :, level.column
        ].clip(1)
    angles = angle(np.where(rows > 0, shares, profile.overall))
    medians = np.array([_medians(part) for part in np.split(values, stops[:-1])])
    flagged, scored = (
        np.bincount(parts, marks, len(stops)) for marks in (scores > limit, scores == scores)
    )
    return _Parts(
        sizes,
        angles,
        error_of(rows),
        medians,
        shares[..., 0],
        flagged / scored.clip(1),
        scored * 1.0,
    )


def _has_own_level(level: Category, codes: Floats, parts: Integers) -> Flags:
    """Whether each row's level may occur in no other part, so that it would have been new."""
    numbers = level.numbers(codes)
    known = numbers >= 0
    first, last = np.zeros((2, len(level.codes)), np.int64)
    first[numbers[known][::-1]], last[numbers[known]] = parts[known][::-1], parts[known]
    sampled = np.bincount(numbers[known], minlength=len(first))
    # A level's other rows, which the sample missed, are in the same part only if rows come in
    # clusters, as the lines of an invoice do.
    pairs = (first == last)[sampled == 2]
    is_own = (first == last) & (
        (level.counts == sampled) | (pairs.sum() * parts[-1] > 2 * len(pairs))
    )
    return known & is_own.take(numbers, mode="clip")


def _ranges(profile: Profile, parts: _Parts) -> Ranges:
    shares = range_of(parts.angles, parts.errors, profile.overall)
    for level in profile.levels:
        low, high, least, _ = shares[:, level.column, :-2]
        # A level that comes and goes, as a customer does, may have as large a day as any other.
        high[1:][least[1:] == 0] = high[1:][least[1:] == 0].max(initial=0)
        # Levels that accrue by nature pile up, until most rows have a new one.
        piled = _BATCHES_AHEAD * parts.new_levels[:, level.column].mean()
        high[0] = max(high[0], min(piled, _MOST_NEW))
        low[0] = 0
        if len(level.codes) > len(low):  # Among many levels, a minor one may well go.
            low[low < _MINOR] = 0
    medians = np.array([np.fmin.reduce(parts.medians), np.fmax.reduce(parts.medians)])
    flags = np.empty(0)
    if parts.scored.any():
        overall = np.array(np.average(parts.flagged, weights=parts.scored))
        flags = range_of(angle(parts.flagged), error_of(parts.scored), overall)
    smallest, typical = float(parts.sizes.min()), float(np.median(parts.sizes))
    return Ranges(len(parts.sizes), smallest, typical, shares, medians, flags)


def _suspects(parts: _Parts) -> list[int]:
    """The parts that lie beyond chance outside the range of all others, in any share."""
    count, found = len(parts.sizes), set()
    angles = np.column_stack([parts.angles.reshape(count, -1), angle(parts.flagged)])
    error = np.column_stack([parts.errors.reshape(count, -1), error_of(parts.scored)])
    for outward in (angles, -angles) if count > 1 else ():
        sure = outward - error
        top = sure.argmax(axis=0), np.arange(angles.shape[1])
        sure[top] = -np.inf
        found |= {*top[0][outward[top] - sure.max(axis=0) > 2 * error[top]].tolist()}
    return sorted(found)


def _judge(
    others: Profile, values: Matrix, parts: _Parts, part: int, names: list[str]
) -> list[str]:
    """Why a part fails against a profile whose ranges leave it out."""
    weights = np.full(len(values), parts.sizes[part] / max(len(values), 1))
    reasons = [*others.reasons(Excerpt(values, weights, weights * np.nan), names).values()]
    flags = others.history and others.history.why_many_flags(
        parts.flagged[part], parts.scored[part]
    )
    return [*reasons, flags] if flags else reasons
