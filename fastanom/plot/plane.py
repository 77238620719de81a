"""A detector's scores and threshold over the plane of two columns."""

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes

from fastanom.errors import FastanomError
from fastanom.features.inputs import NUMBER
from fastanom.io.arrow import arrow_array
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats
from fastanom.model.detector import Detector
from fastanom.plot import style
from fastanom.plot.columns import Excerpt

_GRID = 200
_MOST_POINTS = 20_000


def boundary(detector: Detector, data: Data, *, ax: Axes | None = None) -> Axes:
    """Draw a detector's scores and threshold around 2-D data, with the rows that it flags.

    Parameters:
        detector: A detector that was fitted on two number columns.
        data: The rows to draw.
        ax: The axes to draw on. By default, those of a new figure.

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(200, 2))
        >>> ax = fa.plot.boundary(fa.Hotelling().fit(rows), rows)
    """
    model = detector.model_
    inputs = model.encoder.inputs
    if inputs.width != 2 or inputs.kinds != [NUMBER] * 2 or inputs.keys or detector.needs_order:
        raise FastanomError(
            "The boundary can be drawn for a detector fitted on two number columns, without "
            "shingles, groups or a time."
        )
    rows = inputs.rows(open_source(data).replayable(), 1)
    excerpt = Excerpt.read(rows._replace(task_rows=None), _MOST_POINTS)
    x, y = excerpt.values[~np.isnan(excerpt.values).any(axis=1)].T
    if not x.size:
        raise FastanomError("The input has no complete row to plot.")

    def score(*coordinates: Floats) -> Floats:
        columns = [arrow_array(values.ravel()) for values in coordinates]
        scores = detector.anomaly_score(pa.table(columns, model.names))
        return scores.clip(max=style.DRAWABLE)

    title = excerpt.title(type(detector).__name__)
    ax = style.axes(ax, title, *map(style.literal, rows.names))
    grid, limit = np.meshgrid(_around(x), _around(y)), detector.threshold_
    surface = score(*grid).reshape(_GRID, _GRID)
    # Levels at quantiles give each shade an equal area, whatever the scale of the scores.
    if len(levels := np.unique(np.quantile(surface, np.linspace(0, 1, 10)))) > 1:
        shades = [(style.MAIN, alpha) for alpha in np.linspace(0, 0.45, len(levels) - 1)]
        ax.contourf(*grid, surface, levels, colors=shades, antialiased=False)
    if surface.min() <= limit < surface.max():
        ax.contour(*grid, surface, [limit], colors=style.ALERT, linewidths=1.4)
    flagged = score(x, y) > limit
    ax.scatter(x[~flagged], y[~flagged], 8, "#1d2730", linewidths=0)
    ax.scatter(x[flagged], y[flagged], 18, style.ALERT, edgecolors="white", lw=0.5, label="flagged")
    ax.grid(visible=False)
    style.legend_above(ax)
    return ax


def _around(values: Floats) -> Floats:
    margin = 0.15 * np.ptp(values) or max(abs(values[0]) / 100, 1.0)
    return np.linspace(values.min() - margin, values.max() + margin, _GRID)
