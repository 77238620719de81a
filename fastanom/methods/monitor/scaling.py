"""Puts a row's T² and the three statistics of lasting faults on one scale, by held-out rows."""

import numpy as np

from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.monitor.forecast import Dynamics
from fastanom.kernels.monitor.records import LONG_PAUSE, WINDOW, Limits, Readings
from fastanom.methods.monitor.dynamics import symmetric
from fastanom.methods.monitor.follower import Follower, Forecaster
from fastanom.methods.monitor.readings import take
from fastanom.methods.monitor.season import FOLDS, Cycle
from fastanom.stats.apart import Gap, apart_limit
from fastanom.stats.distributions import chi2_quantile

CLEAR_GAP = Gap(1.5)  # The scores are on the scale of T².
_MANY_WINDOWS, _MANY_IN_A_SERIES = 50, 4  # So many show how far a window strays.
_WINDOWS_FOR_LEVELS = 32  # Levels move slowly, so fewer windows have not shown their range.
_FEWEST_DRAWS = 2**13  # of Gaussian scores
_FEWEST_ABOVE = 5  # Fewer rows cannot show a quantile.
_SPIKE_CHANCE = 0.002  # A T² that Gaussian errors reach so seldom is a spike.
_WILD = 3.0  # standard deviations, beyond which a column is part of that spike
# Lasting faults matter most. So the share of ordinary windows that may score above 99% of the rows
# grows by the first figure with each window that the fit has seen, up to the second.
_CHANCE_PER_WINDOW, _MOST_CHANCE = 0.002, 0.05


def scale_statistics(
    rows: Readings,
    folds: Integers,
    fair: Flags,
    dynamics: list[Dynamics],
    steps: Floats,
    series_rows: float,
) -> tuple[Limits, Floats]:
    """Return the `Limits`, and scores in rising order that are distributed as those of new rows.

    The rows hold z-scores under the baseline without their fold, and only the `fair` ones count.
    `series_rows` is the mean length of a series. The limits for gaps and stuck values are left
    infinite. The whitening in `dynamics` is adjusted in place.
    """
    series, width = dynamics[0].noise.shape
    standard, never = Cycle().standard(series, width), np.full((series, width), np.inf)
    zeros, high = np.zeros(3), chi2_quantile(width, _SPIKE_CHANCE)
    limits = Limits(float(width), high, zeros, zeros, 0.0, steps, never[:, 0].copy(), never)
    limits = limits._replace(wild=_WILD, hindsight=1.0)
    counted = fair & ~np.isnan(rows.values[:, :width]).all(axis=1)

    def held_out(limits: Limits, explain: bool = False) -> Matrix:
        """Each row's statistics, or else its columns' parts."""
        found = np.empty((len(folds), width if explain else 4))
        follower = Follower(Forecaster(standard, dynamics[0], limits))
        for fold in range(FOLDS):
            follower.use(dynamics[fold])
            own = np.flatnonzero(folds == fold)
            verdicts = follower.follow(take(rows, own), explain, statistics=True)
            found[own] = verdicts.parts[:, :width] if explain else verdicts.statistics
        return found[counted]

    # The first two rows after a long pause have no forecast, and a short series has many such.
    seams = rows.elapsed > LONG_PAUSE * steps[rows.series]
    fresh = (seams | np.roll(seams, 1))[counted]
    forecast = ~fresh | fresh.all()
    if width > 1:
        _temper_heavy_tails(held_out(limits, explain=True)[forecast], dynamics)
    squared = held_out(limits)[forecast, 0]
    middle, upper, top = np.quantile(squared, [0.5, 0.9, 0.99])
    typical = float(np.mean(np.minimum(squared, high)))
    limits = limits._replace(typical=typical, spike_cap=typical)

    # Few rows hold few windows, and seldom show how far one strays. So a quantile that is below
    # that of Gaussian errors is drawn up towards it.
    def drawn_up(found: Matrix, ideal: Matrix) -> Matrix:
        share = WINDOW * max(_MANY_WINDOWS / len(squared), _MANY_IN_A_SERIES / series_rows)
        return found + min(share, 1) * np.maximum(ideal - found, 0)

    found, varying = held_out(limits), np.count_nonzero(dynamics[-1].noise.max(axis=0) > 1e-6)
    ideal = _gaussian(max(len(found), _FEWEST_DRAWS), int(varying) or 1, typical, series_rows)
    # This is a row's 99th percentile, unless gross errors have raised that.
    anchor = max(min(top, middle + 4 * (upper - middle)), np.quantile(ideal[:, 0], 0.99))
    marks = drawn_up(*(np.quantile(table[:, 1:], [0.5, 0.9], axis=0) for table in (found, ideal)))
    gains = (anchor - middle) / _reaches(marks, ideal[:, 1:], len(found) / WINDOW)
    offsets = middle - gains * marks[0]
    found_scores, ideal_scores = (
        np.maximum(table[:, 0], (offsets + gains * table[:, 1:]).max(axis=1))
        for table in (found, ideal)
    )
    ideal_scores.sort()
    ordinary = _extended(np.sort(found_scores[~_in_lasting_faults(found_scores)]), ideal_scores)
    scores = drawn_up(ordinary, ideal_scores)
    event = 4 * max(2.5 * anchor, np.quantile(scores, 0.995, method="lower"))
    return limits._replace(offsets=offsets, gains=gains, event=float(event)), scores


def _reaches(marks: Matrix, ideal: Matrix, windows: float) -> Floats:
    """How far each window statistic must lie above its median to score like a row's top 1%.

    `marks` has their medians and 90th percentiles, and the Gaussian draws give the rest of the way.
    """
    chance = min(_CHANCE_PER_WINDOW * windows, _MOST_CHANCE)
    low, usual, far = np.quantile(ideal, [0.5, 0.9, 1 - chance], axis=0)
    # The errors of a switch repeat exactly, and its windows may then all be alike.
    reaches = (far - low) * np.maximum((marks[1] - marks[0]) / (usual - low), 0.1)
    return reaches * [1, 1, max(_WINDOWS_FOR_LEVELS / windows, 1)]


def _temper_heavy_tails(parts: Matrix, dynamics: list[Dynamics]) -> None:
    """Weigh each column down until it would take no more than its share of the flags."""
    chance = max(_SPIKE_CHANCE / parts.shape[1], _FEWEST_ABOVE / len(parts))
    usual = (own[own <= apart_limit(own, CLEAR_GAP)] for own in np.nan_to_num(parts.T))
    marks = np.array([np.quantile(own, 1 - min(chance, 0.5)) for own in usual])
    wider = np.sqrt(np.maximum(marks / chi2_quantile(1, min(chance, 0.5)), 1))
    # The weight applies after the whitening, so that relations between the columns still hold.
    for _, noise, cross, whiten in dynamics if wider.max() > 1 else ():
        noise *= wider
        cross /= wider
        whiten[:] = [symmetric(one / wider) for one in (wider[:, None] * whiten[0], *whiten[1:])]


def _extended(found: Floats, ideal: Floats) -> Floats:
    """The quantiles of `found` at the ranks of `ideal`, whose tail goes on where those run out."""
    found = found[found <= apart_limit(found, CLEAR_GAP)]
    shown = 1 - min(_FEWEST_ABOVE / len(found), 0.5)
    last = int(shown * len(ideal))
    body = np.interp(np.linspace(0, shown * len(found), last + 1), np.arange(len(found)), found)
    return np.append(body[:-1], ideal[last:] * body[-1] / ideal[last])


def _in_lasting_faults(scores: Floats) -> Flags:
    """The rows of each long stretch of raised scores whose peak stands apart from the others.

    Such scores rise and fade with the window, so the rows themselves show no gap.
    """
    raised = scores > np.quantile(scores, 0.75)
    starts = np.flatnonzero(np.diff(raised, prepend=~raised[0]))
    peaks, sizes = np.maximum.reduceat(scores, starts), np.diff(starts, append=len(scores))
    long = raised[starts] & (sizes >= WINDOW // 2)
    return (long & (peaks > apart_limit(peaks[raised[starts]], CLEAR_GAP))).repeat(sizes)


def _gaussian(count: int, width: int, typical: float, rows: float) -> Matrix:
    """Draws of the four statistics, for Gaussian errors whose mean and spread came from `rows`."""
    draw, doubt = np.random.default_rng(0).chisquare, 1 + 2 * WINDOW / rows
    noise = (draw(width * WINDOW, count) / WINDOW - width) * doubt**0.5
    squared = draw(width, count) * (width * rows) / draw(width * rows, count)
    table = [squared, draw(width, count) * doubt / WINDOW, noise, noise]
    return max(typical / width, 0.1) * np.column_stack(table)
