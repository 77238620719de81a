"""Plots of scores that need no labels."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastanom.errors import FastanomError, check_number
from fastanom.io.column import one_column
from fastanom.kernels.arrays import Floats
from fastanom.kernels.mahalanobis import BROKEN
from fastanom.plot import style
from fastanom.stats.confusion import check_threshold
from fastanom.stats.score_profile import Distribution, ScoreProfile
from fastanom.stats.thresholds import Chi2Tail, match_moments
from fastanom.text import compact


def score_histogram(
    scores: Any,
    *,
    dimension: float | None = None,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how many rows have each score.

    Parameters:
        scores: One column of scores.
        dimension: For T² scores, the detector's `rank_`. It adds the counts expected under the
            nominal χ², and under the scaled χ² with the scores' own mean and variance.
        threshold: A threshold to mark.
        ax: The axes to draw on. By default, those of a new figure.

    Example:
        >>> ax = fa.plot.score_histogram([1, 4, 3, 8], threshold=5)
    """
    if dimension is not None:
        check_number("dimension", dimension, 0, math.inf)
    return draw_histogram(ax, _profile(scores, threshold).distribution(), dimension, threshold)


def score_sequence(scores: Any, *, threshold: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw the scores in input order. For many rows, it shows the highest score in each stretch.

    Parameters:
        scores, threshold, ax: As for `score_histogram`.

    Example:
        >>> ax = fa.plot.score_sequence([1, 4, 3, 8], threshold=5)
    """
    return draw_sequence(ax, _profile(scores, threshold), threshold)


def draw_histogram(
    ax: Axes | None, distribution: Distribution, dimension: float | None, threshold: float | None
) -> Axes:
    ax = style.axes(ax, "Distribution of the scores", "score", "rows")
    shown = distribution.where(style.on_scale(distribution.scores))
    if beyond := int(distribution.counts.sum() - shown.counts.sum()):
        ax.set_xlabel(f"score ({beyond:,} off the scale)")
    if not shown.scores.size:
        return ax
    style.scale_to_fit(ax, "x", np.array([shown.quantile(q) for q in np.linspace(0, 1, 41)]))
    bins = int(np.clip(2 * math.sqrt(shown.counts.sum()), 10, 70))
    edges = style.even_edges(ax, shown.scores[0], shown.scores[-1], bins)
    style.count_bars(ax, np.histogram(shown.scores, edges, weights=shown.counts)[0], edges)
    if dimension:
        _draw_chi2(ax, shown.where(shown.scores < BROKEN), dimension, edges)
    style.mark_threshold(ax, threshold)
    style.legend(ax, loc="upper right")
    return ax


def draw_sequence(
    ax: Axes | None,
    profile: ScoreProfile,
    threshold: float | None,
    flags: ScoreProfile | None = None,
) -> Axes:
    """Draw the peaks. A stream has no single threshold, so `flags` has its flagged rows' scores."""
    stretch, peaks = profile.rows_per_peak, profile.peaks
    measure = "score" if stretch == 1 else f"highest score per {stretch:,} rows"
    ax = style.axes(ax, "In input order", "row", measure)
    rows, finite = stretch * np.arange(len(peaks)), style.on_scale(peaks)
    flagged = peaks > (math.inf if threshold is None else threshold)
    style.scale_to_fit(ax, "y", peaks[finite])
    if flags:
        flagged, peaks = ~np.isnan(flags.peaks), np.where(np.isnan(flags.peaks), peaks, flags.peaks)
    for chosen, colour in ((~flagged, style.MAIN), (flagged, style.ALERT)):
        ax.plot(rows[chosen & finite], peaks[chosen & finite], ".", color=colour, markersize=3)
    if (beyond := rows[peaks > style.DRAWABLE]).size:
        options: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot(beyond, np.ones(beyond.size), "^", c=style.ALERT, label="off the scale", **options)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.locator_params("x", nbins=5, integer=True)
    style.mark_threshold(ax, threshold, across=True)
    style.legend_above(ax)
    return ax


def _draw_chi2(ax: Axes, scores: Distribution, dimension: float, edges: Floats) -> None:
    if len(scores.scores) < 2 or scores.scores[0] < 0:
        return
    mean = np.average(scores.scores, weights=scores.counts)
    spread = math.sqrt(np.average((scores.scores - mean) ** 2, weights=scores.counts))
    matched = match_moments(np.array([mean - spread, mean + spread]))  # The same two moments.
    for tail, colour, label in (
        (Chi2Tail(dimension, 1.0), style.MAIN, f"nominal χ²({dimension:g})"),
        (matched, style.ACCENT, f"matched {compact(matched.scale)} × χ²({matched.dimension:.3g})"),
    ):
        expected = -np.diff(tail.probability(edges)) * scores.counts.sum()
        ax.plot((edges[:-1] + edges[1:]) / 2, expected.clip(1e-3), color=colour, label=label)


def _profile(scores: Any, threshold: float | None) -> ScoreProfile:
    if threshold is not None:
        check_threshold(threshold)
    profile = ScoreProfile().add(one_column(scores, "scores"))
    if np.isnan(profile.peaks).all():
        raise FastanomError("There is no score to plot.")
    return profile
