"""For each leading finding: what identifies its example, and a chart against the other rows."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastanom.features.inputs import CATEGORY, NUMBER, TIME, Inputs
from fastanom.features.times import DAY, HOUR
from fastanom.io.blocks import column_values
from fastanom.io.json_values import json_value
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats
from fastanom.plot import style
from fastanom.stats.sample import Reservoir, Sample

_OTHER_ROWS = 700
_RELATED = 0.7  # the least correlation with a column, to plot against that


def read_examples(
    rows: Rows, width: int, examples: Sequence[int], names: Sequence[str], groups: Collection[float]
) -> tuple[dict[int, dict[str, Any]], dict[float, Sample]]:
    """Each example's values in `names`, and a sample of each group. Group 0 is all rows."""
    reservoirs = {group: Reservoir(width, _OTHER_ROWS, 0, usable_only=False) for group in groups}
    values = {}

    def work(chunk: Chunk) -> list[Sample]:
        for row in examples:
            if 0 <= (at := row - chunk.start) < chunk.block.rows:
                values[row] = {name: json_value(chunk.kept[name], at) for name in names}
        codes = column_values(chunk.block, width - 1)
        return [
            own.draw(chunk, 0, codes == code if code else None) for code, own in reservoirs.items()
        ]

    for samples in rows.map(work, "Reading the examples", names):
        for reservoir, drawn in zip(reservoirs.values(), samples, strict=True):
            reservoir.add(drawn)
    return values, {group: reservoir.sample() for group, reservoir in reservoirs.items()}


def draw_finding(ax: Axes, inputs: Inputs, column: int, own: Sample, others: Sample) -> None:
    """Plot the column against the one that it follows most, or else against a time or the row."""
    values = np.vstack([others.values, own.values])[:, : len(inputs.names)]
    values[~style.on_scale(values)] = np.nan
    is_own = np.arange(len(values)) >= len(others.values)
    across = _across(values[~is_own], inputs.kinds, column)
    y, measure = _measure(values[:, column], is_own, inputs.kinds[column], inputs.names[column])
    x = np.append(others.positions, own.positions) if across is None else values[:, across]
    style.axes(ax, "", "row" if across is None else style.literal(inputs.names[across]), measure)
    style.scale_to_fit(ax, "y", y[~np.isnan(y)], float(np.median(np.nan_to_num(y[~is_own], nan=0))))
    if across is not None and inputs.kinds[across] == NUMBER:
        style.scale_to_fit(ax, "x", x[~np.isnan(x)])
    x = x / DAY if (is_dated := across is not None and inputs.kinds[across] == TIME) else x
    size = 3.5 if len(own.values) > 20 else 7
    for rows, colour, dot in ((~is_own, style.PALE, 3), (is_own, style.ALERT, size)):
        # Dots as pixels without soft edges keep the page small.
        ax.plot(x[rows], y[rows], ".", c=colour, ms=dot, rasterized=True, antialiased=False)
    if is_dated:
        style.date_ticks(ax, 6)


def _across(values: Any, kinds: Sequence[str], column: int) -> int | None:
    if kinds[column] == NUMBER and len(values) > 2:
        blank = np.isnan(values)
        ranks = np.where(blank, np.inf, values).argsort(axis=0).argsort(axis=0)
        ranks = (ranks - ranks.mean(axis=0)) * ~blank
        related = np.abs(ranks.T @ ranks[:, column]) / np.square(ranks[:, column]).sum().clip(1)
        related[(np.array(kinds) != NUMBER) | (np.arange(len(kinds)) == column)] = 0
        if related.max() > _RELATED:
            return int(related.argmax())
    return column if kinds[column] == TIME else kinds.index(TIME) if TIME in kinds else None


def _measure(values: Floats, is_own: Any, kind: str, name: str) -> tuple[Floats, str]:
    """The heights of the dots, and their label. A level or a blank is shown by how common it is."""
    if kind == NUMBER and not np.isnan(values[is_own]).all():
        return values, style.literal(name, 20)
    if kind == TIME and (values % DAY > 0).any():
        return values % DAY / HOUR, "hour of the day"
    if kind == TIME and not np.isnan(values[is_own]).all():
        return (values // DAY + 3) % 7 + 1, "weekday (1 is Monday)"
    levels = np.unique(np.isnan(values) if kind != CATEGORY else values, return_inverse=True)[1]
    counts = np.bincount(levels, ~is_own)
    return 100 * counts[levels] / max(counts.sum(), 1), "% of rows alike"
