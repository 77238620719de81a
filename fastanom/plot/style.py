"""The look of all plots. It is set on each axes, so matplotlib's own settings stay as they are."""

from typing import Any, Literal

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastanom.kernels.arrays import Floats
from fastanom.text import compact, number, printable, shortened

MAIN = "#2f6690"
ALERT = "#d1392f"  # anomalies and thresholds
ACCENT = "#e29400"
MUTED = "#7d8791"
PALE = "#b9cfe2"

# Axes overflow on values near the largest float, which a score may take.
DRAWABLE = 1e30
_FIRST_DAY, _LAST_DAY = -350_000, 2_500_000  # matplotlib fails on ticks beyond the years 1 to 9999.


def figure(width: float = 6.4, height: float = 4.2) -> Figure:
    from matplotlib import pyplot  # It picks a backend, so callers with their own axes avoid it.

    return pyplot.figure(figsize=(width, height), layout="constrained")


def axes(ax: Axes | None, title: str = "", x: str = "", y: str = "") -> Axes:
    """Style the given axes, or those of a new figure. Pass users' text through `literal`."""
    ax = ax or figure().add_subplot()
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.set(xlabel=x, ylabel=y, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(MUTED)
    ax.tick_params(which="both", color=MUTED, labelsize="small")
    ax.grid(color=MUTED, alpha=0.18, linewidth=0.6)
    return ax


def legend(ax: Axes, **options: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", edgecolor="none", **options)


def legend_above(ax: Axes) -> None:
    """Put the legend beside the title, where it hides no point."""
    legend(ax, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, frameon=False)


def literal(text: object, most: int = 28) -> str:
    """Users' text, short enough for a label and never read as mathtext."""
    return shortened(printable(str(text)), most).replace("$", r"\$")


def on_scale(values: Any) -> Any:
    return np.abs(values) <= DRAWABLE


def scale_to_fit(ax: Axes, which: Literal["x", "y"], values: Floats, typical: float = 0) -> None:
    """Values with a long tail get a logarithmic axis, which is linear near 0 if they come close.

    The tail is measured against a `typical` size, by default their median.
    """
    if not (sizes := np.abs(values[np.abs(values) > 1 / DRAWABLE])).size:
        return
    typical = abs(typical) if sizes.min() <= abs(typical) <= DRAWABLE else float(np.median(sizes))
    if sizes.max() <= 12 * typical:
        return
    if np.nanmin(values) > typical / 100:
        logarithmic(ax, which)
        return
    linear = 10.0 ** np.floor(np.log10(typical))
    getattr(ax, f"set_{which}scale")("asinh", linear_width=linear / 2)
    axis = getattr(ax, f"{which}axis")
    locator = ticker.SymmetricalLogLocator(base=10, linthresh=linear)
    locator.set_params(numticks=9)
    axis.set(major_locator=locator, minor_locator=ticker.NullLocator())
    axis.set_major_formatter(_plain)


def even_edges(ax: Axes, low: float, high: float, bins: int) -> Floats:
    """Edges of bins that look equally wide on the x axis."""
    margin = 0 if high - low > 1e-12 * max(abs(low), 1 / DRAWABLE) else max(abs(low) / 100, 0.5)
    transform = ax.xaxis.get_transform()
    start, stop = transform.transform(np.array([low - margin, high + margin]))
    edges = transform.inverted().transform(np.linspace(start, stop, bins + 1))
    edges[[0, -1]] = low - margin, high + margin
    return np.sort(edges)


def count_bars(ax: Axes, counts: Any, edges: Floats) -> None:
    """Bars on a logarithmic axis, where a single stray row still shows."""
    logarithmic(ax, "y")
    ax.stairs(np.maximum(counts, 0.5), edges, baseline=0.5, fill=True, color=PALE)
    ax.set_ylim(0.6, max(3 * counts.max(), 12))


def logarithmic(ax: Axes, which: Literal["x", "y"]) -> None:
    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    axis.set_major_formatter(_plain)
    axis.set_minor_locator(ticker.NullLocator())


def date_ticks(ax: Axes, most: int) -> None:
    """Label an x axis of days since 1970 with dates."""
    if all(_FIRST_DAY < end < _LAST_DAY for end in ax.get_xlim()):
        untyped: Any = dates
        locator = untyped.AutoDateLocator(minticks=3, maxticks=most + 1)
        ax.xaxis.set(major_locator=locator, major_formatter=untyped.ConciseDateFormatter(locator))
        ax.xaxis.get_offset_text().set_fontsize("small")


def as_percent(ax: Axes, which: Literal["x", "y"]) -> None:
    getattr(ax, f"{which}axis").set_major_formatter(lambda share, _: f"{100 * share:g}%")


def mark_threshold(ax: Axes, threshold: float | None, across: bool = False) -> None:
    if threshold is not None and on_scale(threshold):
        line = ax.axhline if across else ax.axvline
        label = f"threshold {number(float(threshold))}"
        line(threshold, color=ALERT, linewidth=1.1, linestyle="--", label=label)


def _plain(value: float, _: object) -> str:
    return compact(value)
