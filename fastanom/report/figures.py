"""The report's plots, as images that the page can hold."""

import base64
import io
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from fastanom.plot.columns import Excerpt, draw_boxes, draw_correlation, draw_histograms
from fastanom.plot.evaluation import (
    Evaluation,
    draw_costs,
    draw_cumulative,
    draw_precision_recall,
    draw_roc,
)
from fastanom.plot.scores import draw_histogram, draw_sequence
from fastanom.stats.confusion import BestThreshold, Costs
from fastanom.stats.score_profile import ScoreProfile

_WIDTH, _HEIGHT = 5.2, 3.3  # inches, for half the page
_MARGINS = {"left": 0.14, "right": 0.96, "bottom": 0.15, "top": 0.9}
_HISTOGRAMS = 4
# Text stays text, so the browser finds a font for any script. The salt makes pages repeatable.
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "fastanom", "text.color": "#1d2730"}
_drawing = threading.Lock()


@contextmanager
def own_settings() -> Iterator[None]:
    """Draw with the report's settings and not the user's, which are put back afterwards."""
    with _drawing, matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def of_scores(
    profile: ScoreProfile, flags: ScoreProfile, dimension: int | None, threshold: float | None
) -> dict[str, str]:
    distribution = profile.distribution()
    return {
        "histogram": _plot(lambda ax: draw_histogram(ax, distribution, dimension, threshold)),
        "sequence": _plot(lambda ax: draw_sequence(ax, profile, threshold, flags)),
    }


def of_labels(evaluation: Evaluation, cheapest: Mapping[Costs, BestThreshold]) -> dict[str, str]:
    drawings: dict[str, Callable[..., Any]] = {
        "precision_recall": draw_precision_recall,
        "roc": draw_roc,
        "cumulative": draw_cumulative,
        "costs": partial(draw_costs, cheapest=cheapest),
    }
    return {name: _plot(partial(draw, evaluation=evaluation)) for name, draw in drawings.items()}


def of_finding(draw: Callable[..., object], *arguments: object) -> str:
    figure = Figure((4.4, 1.9))
    figure.subplots_adjust(0.15, 0.24, 0.97, 0.87)
    with matplotlib.rc_context({"font.size": 9}):
        draw(figure.add_subplot(), *arguments)
        return _image(figure, dpi=130)


def of_series(draw: Callable[..., object], *arguments: object) -> str:
    figure = Figure((2 * _WIDTH, 2.4))
    figure.subplots_adjust(0.06, 0.19, 0.98, 0.87)
    draw(figure.add_subplot(), *arguments)
    return _image(figure)


def of_columns(excerpt: Excerpt) -> dict[str, str]:
    width, count = len(excerpt.names), min(len(excerpt.names), _HISTOGRAMS)
    strip = Figure((2 * _WIDTH, 2.1))
    strip.subplots_adjust(left=0.06, right=0.98, bottom=0.2, top=0.86, wspace=0.3)
    draw_histograms(strip.subplots(1, count, squeeze=False)[0], excerpt)
    size = (_WIDTH, min(2.2 + 0.16 * width, 4.9))
    boxes, matrix = Figure(size, layout="tight"), Figure(size, layout="tight")
    draw_boxes(boxes.add_subplot(), excerpt, scaled=True)
    images = {"histograms": _image(strip), "boxes": _image(boxes)}
    if width > 1:
        draw_correlation(matrix.add_subplot(), excerpt)
        images["correlation"] = _image(matrix)
    return images


def _plot(draw: Callable[[Any], object]) -> str:
    figure = Figure((_WIDTH, _HEIGHT))
    figure.subplots_adjust(**_MARGINS)  # An automatic layout would draw everything twice.
    draw(ax := figure.add_subplot())
    for line in ax.get_lines():  # A long line is smaller as pixels.
        line.set_rasterized(np.size(line.get_xdata()) > 200)
    return _image(figure)


def _image(figure: Figure, dpi: int = 200) -> str:
    """As an image, an SVG can neither run a script nor touch the page."""
    file = io.BytesIO()
    figure.savefig(file, format="svg", dpi=dpi, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
