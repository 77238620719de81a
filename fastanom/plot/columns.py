"""Plots of the columns themselves. Large data is shown by a uniform sample of its rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from fastanom.errors import FastanomError
from fastanom.io.blocks import take_rows
from fastanom.io.inputs import Data, open_source
from fastanom.io.rows import Columns, Rows, choose_columns
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.sorting import sort
from fastanom.plot import style
from fastanom.stats.sample import Reservoir, Sample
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
        reservoir = Reservoir(width, size, seed=0, complete_only=False)
        reservoir.cutoff = min(1.0, 1.2 * size / (rows.source.rows or 1))
        found, count = np.full((len(wanted), width), np.nan), 0

        def work(chunk: Chunk) -> tuple[int, Sample]:
            here = (chunk.start <= wanted) & (wanted < chunk.start + chunk.block.rows)
            found[here] = take_rows(chunk.block, wanted[here] - chunk.start)
            return chunk.block.rows, reservoir.draw(chunk)

        for chunk_rows, drawn in rows.map(work, "Sampling"):
            count += chunk_rows
            reservoir.add(drawn)
        values = reservoir.sample().values
        values[np.abs(values) > style.DRAWABLE] = np.nan
        return cls(rows.names, values, count, found)

    def first(self, count: int) -> "Excerpt":
        return Excerpt(
            self.names[:count], self.values[:, :count], self.rows, self.marked[:, :count]
        )

    def sorted_column(self, place: int) -> Floats:
        column = self.values[:, place]
        column = column[~np.isnan(column)]
        sort(column)
        return column

    def title(self, subject: str) -> str:
        sampled = len(self.values)
        return subject if sampled == self.rows else f"{subject} ({sampled:,} sampled rows)"


def histograms(data: Data, columns: Columns = None, *, ax: Any = None) -> NDArray[Any]:
    """A histogram of each column. It takes and returns an array of axes, one for each."""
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
    """A box plot of each column, with whiskers within Tukey's fences.

    With `scaled`, each column is measured from its median in interquartile ranges.
    """
    excerpt = _excerpt(data, columns, most=500)
    height = 1.6 + 0.22 * min(len(excerpt.names), _NAMED_TICKS)
    return draw_boxes(ax or style.figure(height=height).add_subplot(), excerpt, scaled)


def correlation(data: Data, columns: Columns = None, *, ax: Axes | None = None) -> Axes:
    """The correlation of each pair of columns, over the rows that have both."""
    excerpt = _excerpt(data, columns, most=2000)
    return draw_correlation(ax or style.figure(6.4, 5.6).add_subplot(), excerpt)


def draw_histograms(axes: NDArray[Any], excerpt: Excerpt) -> None:
    for place, ax in enumerate(axes):
        style.axes(ax, style.literal(excerpt.names[place], 22))
        if not (column := excerpt.sorted_column(place)).size:
            continue
        marked = excerpt.marked[:, place]
        marked = marked[np.abs(marked) <= style.DRAWABLE]
        edges = style.even_edges(ax, column[0], column[-1], 40)
        style.count_bars(ax, np.diff([*column.searchsorted(edges[:-1]), len(column)]), edges)
        ax.plot(marked, np.full(len(marked), 0.9), "|", color=style.ALERT, markersize=9)
        ax.locator_params("x", nbins=3)


def draw_boxes(ax: Axes, excerpt: Excerpt, scaled: bool) -> Axes:
    unit = "distance from the median, in interquartile ranges" if scaled else ""
    ax = style.axes(ax, excerpt.title("Spread"), unit)
    boxes, outliers, marked = [], [], []
    for place in range(len(excerpt.names)):
        if not (column := excerpt.sorted_column(place)).size:
            continue
        q1, median, q3 = np.interp(
            np.array([1, 2, 3]) * (len(column) - 1) / 4, _ranks(column), column
        )
        inside = column[(column >= q1 - 1.5 * (q3 - q1)) & (column <= q3 + 1.5 * (q3 - q1))]
        centre, spread = (median, q3 - q1 or column.std() or 1) if scaled else (0, 1)
        boxes.append(
            [place, *((v - centre) / spread for v in (inside[0], q1, median, q3, inside[-1]))]
        )
        for side in (column[column < inside[0]], column[column > inside[-1]][::-1]):
            outliers += [((value - centre) / spread, place) for value in _outermost(side)]
        marked += [((value - centre) / spread, place) for value in excerpt.marked[:, place]]
    places, low, q1, median, q3, high = np.reshape(boxes, (-1, 6)).T
    dots, marks = (style.drawable(np.reshape(points, (-1, 2))).T for points in (outliers, marked))
    if scaled:  # The boxes are then of size 1.
        extremes = [np.abs(np.nan_to_num(np.append(dots[0], marks[0]))).max(initial=0), -1, 1]
        style.scale_to_fit(ax, "x", np.array(extremes))
    ax.hlines(places, low, high, color=style.MAIN, linewidth=0.8)
    ax.barh(places, q3 - q1, 0.6, q1, color=style.PALE, edgecolor=style.MAIN, lw=0.8, zorder=2)
    ax.vlines(median, places - 0.3, places + 0.3, color=style.MAIN, zorder=3)
    ax.plot(*dots, ".", color=style.MUTED, markersize=3, alpha=0.5, mew=0, rasterized=True)
    if marks.size:
        ax.plot(*marks, "|", color=style.ALERT, label="highest-scoring rows", rasterized=True)
    ax.use_sticky_edges = False
    ax.set_ylim(len(excerpt.names) - 0.4, -0.6)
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


def _pairwise_correlation(values: Matrix) -> Matrix:
    """NaN where a column does not vary in the rows that it shares with the other."""
    known = ~np.isnan(values)
    present, firsts = known.astype(np.float64), values[known.argmax(axis=0), _ranks(values.T)]
    shifted = np.where(known, values - firsts, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        rows, sums = present.T @ present, shifted.T @ present
        squares = (shifted * shifted).T @ present - sums * sums / rows
        return (shifted.T @ shifted - sums * sums.T / rows) / np.sqrt(squares * squares.T)


def _outermost(values: Floats) -> Floats:
    """The first hundred or so, and ever fewer of the rest, which would hide one another."""
    places = np.unique(np.geomspace(1, max(len(values), 1), 300).astype(np.int64)) - 1
    return values if len(values) <= 300 else values[places]


def _ranks(values: NDArray[Any]) -> NDArray[np.int64]:
    return np.arange(len(values))


def _name_ticks(axis: Any, names: Sequence[str], **options: Any) -> None:
    places = range(0, len(names), math.ceil(len(names) / _NAMED_TICKS))
    axis.set_ticks(places, [style.literal(names[place], 22) for place in places], **options)
    axis.set_tick_params(length=0, labelsize="small" if len(places) <= 20 else "x-small")


def _excerpt(data: Data, columns: Columns, most: int) -> Excerpt:
    source = open_source(data)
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
