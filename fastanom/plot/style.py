"""The look of all plots. It is set on each axes, so matplotlib's own settings stay as they are."""

from typing import Any, Literal

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastanom.kernels.arrays import Floats
from fastanom.text import number, printable, shortened

MAIN = "#2f6690"
ALERT = "#d1392f"  # anomalies and thresholds
ACCENT = "#e29400"
MUTED = "#7d8791"
PALE = "#b9cfe2"

# Axes overflow on values near the largest float, which a score may take.
DRAWABLE = 1e30


def figure(width: float = 6.4, height: float = 4.2) -> Figure:
    from matplotlib import pyplot  # It picks a backend, so callers with their own axes avoid it.

    return pyplot.figure(figsize=(width, height), layout="constrained")


def axes(ax: Axes | None, title: str = "", x: str = "", y: str = "") -> Axes:
    """Dress the given axes, or those of a new figure. Pass users' text through `literal`."""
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


def literal(text: object, most: int = 28) -> str:
    """Users' text, short enough for a label and never read as mathtext."""
    return shortened(printable(str(text)), most).replace("$", r"\$")


def drawable(values: Any) -> Floats:
    return np.clip(values, -DRAWABLE, DRAWABLE)


def scale_scores(ax: Axes, which: Literal["x", "y"], low: float, high: float) -> None:
    """Make room for scores from `low` to `high`. A long upper tail gets a logarithmic axis."""
    if high > 30 * low > 0:
        logarithmic(ax, which)
    elif high > 30 and -1 <= low <= 0:
        ax.set(**{f"{which}scale": "symlog"})
        getattr(ax, f"{which}axis").set_major_formatter(_plain)


def logarithmic(ax: Axes, which: Literal["x", "y"]) -> None:
    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    axis.set_major_formatter(_plain)
    axis.set_minor_locator(ticker.NullLocator())


def as_percent(ax: Axes, which: Literal["x", "y"]) -> None:
    getattr(ax, f"{which}axis").set_major_formatter(lambda share, _: f"{100 * share:g}%")


def mark_threshold(ax: Axes, threshold: float | None, across: bool = False) -> None:
    if threshold is not None and abs(threshold) < DRAWABLE:
        line = ax.axhline if across else ax.axvline
        label = f"threshold {number(float(threshold))}"
        line(threshold, color=ALERT, linewidth=1.1, linestyle="--", label=label)


def _plain(value: float, _: object) -> str:
    return number(float(value))
