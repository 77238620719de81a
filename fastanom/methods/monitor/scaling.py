"""Puts a row's T², and its window's shift and noise, on one scale, using held-out rows."""

import numpy as np

from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.monitor.follow import LONG_PAUSE, WINDOW, Limits, Readings
from fastanom.kernels.monitor.forecast import Dynamics
from fastanom.methods.monitor.follower import Follower, Forecaster
from fastanom.methods.monitor.readings import take
from fastanom.methods.monitor.season import FOLDS, Cycle
from fastanom.stats.apart import Gap, apart_limit
from fastanom.stats.distributions import chi2_quantile

CLEAR_GAP = Gap(1.5)  # The scores are on the scale of T².
_FEW_FAULTS, _ROWS_FOR_A_FAULT = 4, 5000
_MANY_WINDOWS, _MANY_IN_A_SERIES = 50, 4


def scale_statistics(
    rows: Readings,
    folds: Integers,
    fair: Flags,
    dynamics: list[Dynamics],
    steps: Floats,
    series_rows: float,
) -> tuple[Limits, Floats, Flags]:
    """Return the `Limits`, the held-out scores in rising order, and which rows those cover.

    The rows hold z-scores under the baseline without their fold, and only the `fair` ones count.
    `series_rows` is the mean length of a series. The limits for gaps and stuck values are left
    infinite. The whitening for rows without history is rescaled in place, in `dynamics`.
    """
    series, width = dynamics[0].noise.shape
    standard, never = Cycle().standard(series, width), np.full((series, width), np.inf)
    zeros = np.zeros(2)
    limits = Limits(float(width), np.inf, zeros, zeros, 0.0, steps, never[:, 0].copy(), never)

    counted = fair & ~np.isnan(rows.values[:, :width]).all(axis=1)

    def held_out(limits: Limits, rows: Readings) -> Matrix:
        found = np.empty((len(folds), 3))
        follower = Follower(Forecaster(standard, dynamics[0], limits))
        for fold in range(FOLDS):
            follower.use(dynamics[fold])
            own = np.flatnonzero(folds == fold)
            found[own] = follower.follow(take(rows, own), statistics=True).statistics
        # A window across two folds averages two fits' errors, where new rows meet one fit's.
        found[:, 1] *= 1 + WINDOW * FOLDS / (2 * series_rows)
        return found[counted]

    # The first two rows after a long pause have no forecast, and a short series has many such.
    seams = rows.elapsed > LONG_PAUSE * steps[rows.series]
    fresh = (seams | np.roll(seams, 1))[counted]
    squared = held_out(limits, rows)[~fresh | fresh.all(), 0]
    without_history = held_out(limits, rows._replace(elapsed=np.full(len(folds), np.inf)))[:, 0]
    middle, upper, top = np.quantile(squared, [0.5, 0.9, 0.99])
    for learned in dynamics:
        learned.whiten[1] /= max(np.quantile(without_history, 0.9) / max(upper, width), 1) ** 0.5
    high = chi2_quantile(width, 1e-5) * max(middle / chi2_quantile(width, 0.5), 1)
    limits = limits._replace(typical=float(np.mean(squared[squared <= high])), high=float(high))

    # Few rows hold few windows, and seldom show how far one strays. So a quantile that is below
    # that of Gaussian errors is drawn up towards it.
    def drawn_up(found: Matrix, ideal: Matrix) -> Matrix:
        share = WINDOW * max(_MANY_WINDOWS / len(squared), _MANY_IN_A_SERIES / series_rows)
        return found + min(share, 1) * np.maximum(ideal - found, 0)

    found, varying = held_out(limits, rows), np.count_nonzero(dynamics[-1].noise.max(axis=0) > 1e-6)
    ideal = _gaussian(len(found), int(varying) or 1, limits.typical, 1 + 2 * WINDOW / series_rows)
    anchor = max(min(top, middle + 4 * (upper - middle)), np.quantile(ideal[:, 0], 0.99))
    # A window's 90th percentile is matched with a row's 99th, since lasting changes matter more.
    marks = drawn_up(*(np.quantile(table[:, 1:], [0.5, 0.9], axis=0) for table in (found, ideal)))
    # The errors of a switch repeat exactly, and its windows may then all be alike.
    least = np.ptp(np.quantile(ideal[:, 1:], [0.5, 0.9], axis=0), axis=0) / 10
    gains = (anchor - middle) / np.maximum(marks[1] - marks[0], least)
    offsets = middle - gains * marks[0]
    found_scores, ideal_scores = (
        np.maximum(table[:, 0], (offsets + gains * table[:, 1:]).max(axis=1))
        for table in (found, ideal)
    )
    counted[counted] = usual = ~_in_lasting_faults(found_scores)
    scores = drawn_up(np.sort(found_scores[usual]), np.sort(ideal_scores[usual]))
    event = 4 * max(2.5 * anchor, np.quantile(scores, 0.995, method="lower"))
    return limits._replace(offsets=offsets, gains=gains, event=float(event)), scores, counted


def _in_lasting_faults(scores: Floats) -> Flags:
    """The rows of each long stretch of raised scores whose peak stands apart from the others.

    Such scores rise and fade with the window, so the rows themselves show no gap.
    """
    raised = scores > np.quantile(scores, 0.75)
    starts = np.flatnonzero(np.diff(raised, prepend=~raised[0]))
    peaks, sizes = np.maximum.reduceat(scores, starts), np.diff(starts, append=len(scores))
    long = sizes >= WINDOW // 2
    # Lone spikes are left to the limit's own rule, and must not fill the gap here.
    spikes = ~long & (peaks > apart_limit(peaks[~long], CLEAR_GAP))
    limit = apart_limit(peaks[raised[starts] & ~spikes], CLEAR_GAP)
    faults = long & raised[starts] & (peaks > limit)
    recur = faults.sum() > _FEW_FAULTS + len(scores) / _ROWS_FOR_A_FAULT  # Then they are ordinary.
    return (faults & ~recur).repeat(sizes)


def _gaussian(rows: int, width: int, typical: float, doubt: float) -> Matrix:
    """Draws of T², shift and noise. `doubt` widens the windows, as estimated parameters do."""
    draw, unit = np.random.default_rng(0).chisquare, max(typical / width, 0.1)
    noise = (draw(width * WINDOW, rows) / WINDOW - width) * doubt**0.5
    return unit * np.column_stack([draw(width, rows), draw(width, rows) * doubt / WINDOW, noise])
