"""For each leading finding: what identifies its example, and a chart against the other rows."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastanom.features.inputs import CATEGORY, NUMBER, TIME, Inputs
from fastanom.features.times import DAY, HOUR
from fastanom.io.blocks import column_values
from fastanom.io.json_values import json_value
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.plot import style
from fastanom.report import figures
from fastanom.stats.sample import Reservoir, Sample

Dots = tuple[int, float, Integers, Matrix]  # a finding's column and group; some rows, and inputs
_OTHER_ROWS = 700
_RELATED = 0.7  # the least rank correlation with a column, to plot against that


def illustrate(
    rows: Rows, inputs: Inputs, examples: Mapping[int, Dots | None], names: Collection[str]
) -> tuple[dict[int, dict[str, Any]], dict[int, str]]:
    """Read the input for each example's values in `names`, and for its chart if it has dots."""
    dots = {row: own for row, own in examples.items() if own}
    width, values = len(inputs.names) + bool(inputs.keys), {}
    others = {own[1]: Reservoir(width, _OTHER_ROWS, 0, usable_only=False) for own in dots.values()}

    def work(chunk: Chunk) -> list[Sample]:
        for row in examples:
            if 0 <= (at := row - chunk.start) < chunk.block.rows:
                values[row] = {name: json_value(chunk.kept[name], at) for name in names}
        codes = column_values(chunk.block, width - 1)
        return [others[code].draw(chunk, among=codes == code if code else None) for code in others]

    for samples in rows.map(work, "Reading the examples", [*names]):
        for reservoir, drawn in zip(others.values(), samples, strict=True):
            reservoir.add(drawn)
    return values, {
        row: figures.of_finding(_draw, inputs, own, others[own[1]].sample())
        for row, own in dots.items()
    }


def _draw(ax: Axes, inputs: Inputs, dots: Dots, others: Sample) -> None:
    (column, _, rows, own), names, kinds = dots, inputs.names, inputs.kinds
    values = np.vstack([others.values, own])[:, : len(names)]
    values[~style.on_scale(values)] = np.nan
    is_own = np.arange(len(values)) >= len(others.values)
    y, measure = _heights(values[:, column], is_own, kinds[column], names[column])
    x, name, kind = np.append(others.positions, rows).astype(float), "row", ""
    if (across := _across(values[~is_own], kinds, column)) is not None:
        x, name, kind = values[:, across], names[across], kinds[across]
    style.axes(ax, "", style.literal(name), measure)
    style.scale_to_fit(ax, "y", y[~np.isnan(y)], float(np.median(np.nan_to_num(y[~is_own]))))
    if kind == NUMBER:
        style.scale_to_fit(ax, "x", x[~np.isnan(x)])
    x, size = x / DAY if kind == TIME else x, 3.5 if len(own) > 20 else 7
    for shown, colour, dot in ((~is_own, style.PALE, 3), (is_own, style.ALERT, size)):
        # As pixels without soft edges, the dots keep the page small.
        ax.plot(x[shown], y[shown], ".", c=colour, ms=dot, rasterized=True, antialiased=False)
    if kind == TIME:
        style.date_ticks(ax, 6)


def _across(values: Matrix, kinds: Sequence[str], column: int) -> int | None:
    """The column for the x axis: a number that this one follows closely, or else a time."""
    if kinds[column] == NUMBER:
        ordered = np.sort(values, axis=0).T
        ranks = np.column_stack([*map(np.searchsorted, ordered, values.T)])
        ranks = (ranks - ranks.mean(axis=0)) * ~np.isnan(values)
        ranks /= np.linalg.norm(ranks, axis=0).clip(1e-9)
        related = np.abs(ranks.T @ ranks[:, column]) * (np.array(kinds) == NUMBER)
        related[column] = 0
        if related.max() > _RELATED:
            return int(related.argmax())
    return column if kinds[column] == TIME else kinds.index(TIME) if TIME in kinds else None


def _heights(values: Floats, is_own: Flags, kind: str, name: str) -> tuple[Floats, str]:
    """The dots' heights, and their label. A level or a blank is shown by how common it is."""
    if kind == CATEGORY or np.isnan(values[is_own]).all():
        levels = np.unique(values if kind == CATEGORY else np.isnan(values), return_inverse=True)[1]
        counts = np.bincount(levels, ~is_own)
        return 100 * counts[levels] / counts.sum(), "% of rows alike"
    if kind == NUMBER:
        return values, style.literal(name, 20)
    if (values % DAY > 0).any():
        return values % DAY / HOUR, "hour of the day"
    return (values // DAY + 3) % 7 + 1, "weekday (1 is Monday)"
