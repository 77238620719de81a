"""Monitor's series against what was expected: whole, and close up around the highest incidents."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes

from fastanom.features.codes import codes_in, group_codes
from fastanom.io.arrow import text_array
from fastanom.io.blocks import column_values
from fastanom.io.source import Source
from fastanom.kernels.arrays import Matrix
from fastanom.methods.monitor.events import Events
from fastanom.model.model import Model, Scored
from fastanom.plot import style
from fastanom.text import cell

_WHOLE, _CLOSE_UPS, _MARKED = 3, 10, 100
_STRETCHES = 400  # A longer line keeps only the lowest and the highest point of so many.
_DAY = 86_400
Incident = Mapping[str, Any]


class Panel(NamedTuple):
    """One column of one series, between two times."""

    keys: tuple[str | None, ...]
    column: str
    start: float = -math.inf
    end: float = math.inf
    incident: Incident | None = None  # of a close-up

    @property
    def title(self) -> str:
        return ", ".join([self.column, *(cell(key) or "blank" for key in self.keys)])


def choose_panels(
    summary: Mapping[str, Any], numbers: Sequence[str], first: tuple[str | None, ...]
) -> list[Panel]:
    """Without incidents, it is the series with the keys `first`. `numbers` can be plotted."""
    highest = sorted(summary["incidents"], key=lambda incident: -incident["score"])
    step, period = summary["details"]["step"], summary["details"]["period"] or 0
    panels = []
    for incident in highest:
        start, end = _clock(incident["start"]), _clock(incident["end"])
        margin = max(min(1.5 * period, 150 * step), 30 * step, end - start)
        column = incident["column"] if incident["column"] in numbers else numbers[0]
        keys = tuple(incident["series"].values())
        panels.append(Panel(keys, column, start - margin, end + margin, incident))
    whole = dict.fromkeys(Panel(panel.keys, panel.column) for panel in panels)
    whole = whole or dict.fromkeys(Panel(first, name) for name in numbers)
    return [*[*whole][:_WHOLE], *panels[:_CLOSE_UPS]]


def read_lines(model: Model, source: Source, jobs: int, panels: Sequence[Panel]) -> list[Matrix]:
    """Score the rows again. Each panel gets rows of time, value, expected value and flag."""
    names, lines = [*model.encoder.inputs.names_in(source)], [np.empty((0, 4)) for _ in panels]

    def work(scored: Scored) -> list[Matrix]:
        events, codes = cast(Events, scored.context), codes_in(scored.chunk, model.keys_in(source))
        clock, found = events.timed.readings.clock, []
        for keys, name, start, end, _ in panels:
            code = np.fmax(group_codes([text_array([key]) for key in keys]), 0) if keys else 0
            rows = np.flatnonzero((codes == code) & (start <= clock) & (clock <= end))
            values = column_values(scored.chunk.block, names.index(name))[rows]
            expected = events.expected(rows)[:, names.index(name)]
            flags = scored.scores[rows] > scored.threshold.limit
            found.append(np.column_stack([clock[rows], values, expected, flags]))
        return found

    for found in model.map(source, jobs, work):
        lines = [_thinned(np.vstack(parts)) for parts in zip(lines, found, strict=True)]
    return lines


def draw_panel(
    ax: Axes, panel: Panel, line: Matrix, incidents: Sequence[Incident], is_dated: bool
) -> None:
    style.axes(ax, "" if panel.incident else style.literal(panel.title, 30))
    unit = _DAY if is_dated else 1  # matplotlib counts days since 1970.
    times, (values, expected) = line[:, 0] / unit, line[:, 1:3].T
    values, expected = (np.where(style.on_scale(y), y, np.nan) for y in (values, expected))
    style.scale_to_fit(ax, "y", values[~np.isnan(values)])
    ax.plot(times, values, color=style.MAIN, linewidth=1, label="value", zorder=3)
    ax.plot(times, expected, color=style.ACCENT, linewidth=1, label="expected")
    own = [panel.incident] if panel.incident else _incidents_of(panel, incidents)
    for incident in own:
        start, end = (_clock(incident[key]) / unit for key in ("start", "end"))
        ax.axvspan(start, end, color=style.ALERT, alpha=0.18, linewidth=2.5)
        marked = (line[:, 3] > 0) & (start <= times) & (times <= end)
        ax.plot(times[marked], values[marked], ".", color=style.ALERT, markersize=5, zorder=4)
    ax.margins(x=0.01)
    if is_dated:
        style.date_ticks(ax, 6 if panel.incident else 13)
    style.legend_above(ax)


def _incidents_of(panel: Panel, incidents: Sequence[Incident]) -> list[Incident]:
    """The highest of this series and column. A gap belongs to every column."""
    own = [
        incident
        for incident in incidents
        if tuple(incident["series"].values()) == panel.keys
        and incident["column"] in (panel.column, None)
    ]
    return sorted(own, key=lambda incident: -incident["score"])[:_MARKED]


def _thinned(line: Matrix) -> Matrix:
    if len(line) <= 4 * _STRETCHES:
        return line
    times = line[:, 0]
    stretches = np.linspace(times.min(), times.max(), _STRETCHES).searchsorted(times)
    kept = []
    for rank in (line[:, 1], -line[:, 1], -line[:, 3]):  # the lowest, the highest, and a flag
        order = np.lexsort([rank, stretches])
        kept.append(order[np.unique(stretches[order], return_index=True)[1]])
    return line[np.unique(np.concatenate(kept))]


def _clock(time: str | float) -> float:
    """Seconds by the wall clock."""
    if isinstance(time, str):
        return datetime.fromisoformat(time).replace(tzinfo=UTC).timestamp()
    return time
