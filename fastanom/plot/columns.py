"""Plots of the columns themselves. Large data is shown by a uniform sample of its rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from fastanom.errors import FastanomError
from fastanom.io.blocks import take_rows
from fastanom.io.rows import Columns, Rows, choose_columns
from fastanom.io.source import Chunk
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.plot import style
from fastanom.stats.sample import Reservoir, Sample
from fastanom.text import compact
from fastanom.threads import thread_count

SAMPLED_CELLS = 2**24
_NAMED_TICKS = 60  # more names than these cannot be read along one axis


class Excerpt(NamedTuple):
    """Sampled rows of some columns. What cannot be drawn, such as an infinity, is NaN."""

    names: Sequence[str]
    values: Matrix
    rows: int  # in the input
    marked: Matrix  # the rows that were asked for, as they are

    @classmethod
    def read(cls, rows: Rows, size: int, marked: Sequence[int] = ()) -> "Excerpt":
        width, wanted = len(rows.names), np.array(marked, np.int64)
        reservoir = Reservoir(width, size, seed=0, usable_only=False)
        reservoir.cutoff = min(1.0, reservoir.likely_cutoff(rows.source.rows or 0))
        found, count = np.full((len(wanted), width), np.nan), 0

        def work(chunk: Chunk) -> tuple[int, Sample]:
            here = (chunk.start <= wanted) & (wanted < chunk.start + chunk.block.rows)
            found[here] = take_rows(chunk.block, wanted[here] - chunk.start)
            return chunk.block.rows, reservoir.draw(chunk)

        for chunk_rows, drawn in rows.map(work, "Sampling"):
            count += chunk_rows
            reservoir.add(drawn)
        values = reservoir.sample().values
        values[~style.on_scale(values)] = np.nan
        return cls(rows.names, values, count, found)

    def first(self, count: int) -> "Excerpt":
        return Excerpt(
            self.names[:count], self.values[:, :count], self.rows, self.marked[:, :count]
        )

    def sorted_column(self, place: int) -> Floats:
        column = self.values[:, place]
        return np.sort(column[~np.isnan(column)])

    def title(self, subject: str) -> str:
        sampled = len(self.values)
        return subject if sampled == self.rows else f"{subject} ({sampled:,} sampled rows)"


def histograms(data: Data, columns: Columns = None, *, ax: Any = None) -> NDArray[Any]:
    """Draw a histogram of each column, and return an array of axes, one for each.

    Parameters:
        data: Files, a data frame or an array.
        columns: The columns to draw, by name or place. By default, every numeric one.
        ax: At least as many axes as there are columns. By default, those of a new figure.

    Example:
        >>> axes = fa.plot.histograms({"price": [4, 5, 6, 90], "count": [1, 2, 2, 3]})
    """
    excerpt = _excerpt(data, columns, most=100)
    count = len(excerpt.names)
    if ax is None:
        across = min(count, 4)
        down = math.ceil(count / across)
        figure = style.figure(2.8 * across + 0.6, 2 * down + 0.6)
        ax = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    axes = np.ravel(ax)[:count]
    if len(axes) < count:
        raise FastanomError(f"The {count} columns need as many axes, and `ax` has {len(axes)}.")
    draw_histograms(axes, excerpt)
    return axes


def box_plots(
    data: Data, columns: Columns = None, *, scaled: bool = False, ax: Axes | None = None
) -> Axes:
    """Draw a box plot of each column, with whiskers within Tukey's fences.

    Parameters:
        data, columns: As for `histograms`.
        scaled: Measure each column from its median, in interquartile ranges.
        ax: The axes to draw on. By default, those of a new figure.

    Example:
        >>> ax = fa.plot.box_plots({"price": [4, 5, 6, 90], "count": [1, 2, 2, 3]}, scaled=True)
    """
    excerpt = _excerpt(data, columns, most=500)
    height = 1.6 + 0.22 * min(len(excerpt.names), _NAMED_TICKS)
    return draw_boxes(ax or style.figure(height=height).add_subplot(), excerpt, scaled)


def correlation(data: Data, columns: Columns = None, *, ax: Axes | None = None) -> Axes:
    """Draw the correlation of each pair of columns, over the rows that have both.

    Parameters:
        data, columns: As for `histograms`.
        ax: The axes to draw on. By default, those of a new figure.

    Example:
        >>> ax = fa.plot.correlation({"price": [4, 5, 6, 90], "count": [1, 2, 2, 3]})
    """
    excerpt = _excerpt(data, columns, most=2000)
    return draw_correlation(ax or style.figure(6.4, 5.6).add_subplot(), excerpt)


def draw_histograms(axes: NDArray[Any], excerpt: Excerpt) -> None:
    for place, ax in enumerate(axes):
        style.axes(ax, style.literal(excerpt.names[place], 22))
        if not (column := excerpt.sorted_column(place)).size:
            continue
        marked = excerpt.marked[:, place]
        marked = marked[style.on_scale(marked)]
        edges = style.even_edges(ax, column[0], column[-1], 40)
        style.count_bars(ax, np.diff([*column.searchsorted(edges[:-1]), len(column)]), edges)
        ax.plot(marked, np.full(len(marked), 0.9), "|", color=style.ALERT, markersize=9)
        ax.locator_params("x", nbins=3)
        # Short labels have three digits, which tell the ticks apart only over a wide range.
        if edges[-1] - edges[0] > max(1e4, np.abs(edges).max() / 10):
            ax.xaxis.set_major_formatter(lambda value, _: compact(value))


def draw_boxes(ax: Axes, excerpt: Excerpt, scaled: bool) -> Axes:
    unit = "distance from the median, in interquartile ranges" if scaled else ""
    ax = style.axes(ax, excerpt.title("Spread"), unit)
    places = np.arange(len(excerpt.names))
    boxes = [_Box.of(excerpt, place, scaled) for place in range(len(places))]
    low, q1, median, q3, high = np.array([box.edges for box in boxes]).T
    dots, marks = _points([box.outliers for box in boxes]), _points([box.marked for box in boxes])
    if scaled:
        style.scale_to_fit(ax, "x", np.concatenate([[0, 1], dots[0], marks[0]]), typical=1)
    ax.hlines(places, low, high, color=style.MAIN, linewidth=0.8)
    ax.barh(places, q3 - q1, 0.6, q1, color=style.PALE, edgecolor=style.MAIN, lw=0.8, zorder=2)
    ax.vlines(median, places - 0.3, places + 0.3, color=style.MAIN, zorder=3)
    ax.plot(*dots, ".", color=style.MUTED, markersize=4, alpha=0.7, mew=0, rasterized=True)
    ax.plot(*marks, "|", color=style.ALERT, rasterized=True)
    ax.use_sticky_edges = False
    ax.set_ylim(len(places) - 0.4, -0.6)
    ax.grid(visible=False, axis="y")
    _name_ticks(ax.yaxis, excerpt.names)
    return ax


def draw_correlation(ax: Axes, excerpt: Excerpt) -> Axes:
    ax = style.axes(ax, excerpt.title("Correlation"))
    matrix = _pairwise_correlation(excerpt.values)
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    bar = ax.figure.colorbar(image, ax=ax, shrink=0.7, ticks=[-1, -0.5, 0, 0.5, 1])
    bar.ax.tick_params(labelsize="small")
    bar.ax.set_frame_on(False)
    ax.grid(visible=False)
    _name_ticks(ax.xaxis, excerpt.names, rotation=90)
    _name_ticks(ax.yaxis, excerpt.names)
    return ax


class _Box(NamedTuple):
    edges: Floats  # the lower whisker's end, the three quartiles, and the upper whisker's end
    outliers: Floats
    marked: Floats

    @classmethod
    def of(cls, excerpt: Excerpt, place: int, scaled: bool) -> "_Box":
        if not (column := excerpt.sorted_column(place)).size:
            return cls(np.full(5, np.nan), column, column)
        ranks = np.arange(len(column))
        q1, median, q3 = np.interp(np.array([0.25, 0.5, 0.75]) * ranks[-1], ranks, column)
        start = column.searchsorted(q1 - 1.5 * (q3 - q1))
        stop = column.searchsorted(q3 + 1.5 * (q3 - q1), "right")
        edges = np.array([min(column[start], q1), q1, median, q3, max(column[stop - 1], q3)])
        outliers = np.append(_outermost(column[:start]), _outermost(column[stop:][::-1]))
        centre, spread = (median, q3 - q1 or column.std() or 1) if scaled else (0, 1)
        with np.errstate(over="ignore"):
            parts = (edges, outliers, excerpt.marked[:, place])
            return cls(*((values - centre) / spread for values in parts))


def _points(by_column: Sequence[Floats]) -> tuple[Floats, NDArray[np.int64]]:
    """Each value that can be drawn, and the place of its column."""
    values = np.concatenate(by_column)
    places = np.repeat(np.arange(len(by_column)), [len(part) for part in by_column])
    shown = style.on_scale(values)
    return values[shown], places[shown]


def _pairwise_correlation(values: Matrix) -> Matrix:
    """NaN where a column does not vary in the rows that it shares with the other."""
    known = ~np.isnan(values)
    firsts = values[known.argmax(axis=0), np.arange(values.shape[1])]  # Offsets would cost digits.
    present, shifted = known.astype(np.float64), np.where(known, values - firsts, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        rows, sums = present.T @ present, shifted.T @ present
        squares = (shifted * shifted).T @ present - sums * sums / rows
        return (shifted.T @ shifted - sums * sums.T / rows) / np.sqrt(squares * squares.T)


def _outermost(values: Floats) -> Floats:
    """Thin sorted outliers: keep the outermost, and ever fewer of the rest, which would overlap."""
    places = np.unique(np.geomspace(1, max(len(values), 1), 300).astype(np.int64)) - 1
    return values if len(values) <= 300 else values[places]


def _name_ticks(axis: Any, names: Sequence[str], **options: Any) -> None:
    places = range(0, len(names), math.ceil(len(names) / _NAMED_TICKS))
    axis.set_ticks(places, [style.literal(names[place], 22) for place in places], **options)
    axis.set_tick_params(length=0, labelsize="small" if len(places) <= 20 else "x-small")


def _excerpt(data: Data, columns: Columns, most: int) -> Excerpt:
    source = open_source(data).replayable()
    names = choose_columns(source, columns)
    if len(names) > most:
        raise FastanomError(
            f"This plot shows up to {most:,} columns, and there are {len(names):,}. "
            "Choose some with `columns`."
        )
    excerpt = Excerpt.read(Rows(source, names, thread_count(None)), SAMPLED_CELLS // len(names))
    if not excerpt.rows:
        raise FastanomError("The input has no rows to plot.")
    return excerpt
