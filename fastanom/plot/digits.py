"""Charts of a Benford test and of a classifier's features."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from fastanom.plot import style
from fastanom.text import number

if TYPE_CHECKING:
    from fastanom.digits import Benford, TrainedClassifier
    from fastanom.digits.forest.classifier import RandomForestClassifier

_FAR = 3  # in z; among 100 digits, a lower limit marks several by chance


def benford(result: "Benford", *, ax: Axes | None = None) -> Axes:
    """Draw each digit's share of the values, beside the share that Benford's law gives it.

    Parameters:
        result: What `fastanom.digits.benford` returned.
        ax: The axes to draw on. By default, those of a new figure.

    Example:
        >>> ax = fa.plot.benford(fa.digits.benford([2**power for power in range(50)]))
    """
    title = f"{result.count:,} values, MAD {number(result.mad, 3)}: {result.conformity}"
    digits, total = result.digits, max(result.count, 1)
    name = result.test.replace("-", " ") + (" digits" if len(digits) > 10 else " digit")
    ax = style.axes(ax, title, x=name, y="share of values")
    shares, far = result.observed / total, result.z > _FAR
    for chosen, colour, label in (
        (~far, style.PALE, "observed"),
        (far, style.ALERT, "too common (z > 3)"),
    ):
        if chosen.any():
            ax.bar(digits[chosen], shares[chosen], color=colour, label=label)
    ax.plot(digits, result.expected / total, color=style.MAIN, label="Benford's law")
    ax.set_xticks(digits[:: 10 if len(digits) > 10 else 1])
    ax.grid(False, axis="x")
    style.as_percent(ax, "y")
    style.legend(ax)
    return ax


def importances(
    model: "RandomForestClassifier | TrainedClassifier", most: int = 15, *, ax: Axes | None = None
) -> Axes:
    """Draw the features that remove the most impurity, the highest on top.

    Parameters:
        model: A fitted `RandomForestClassifier`, or what `fastanom.digits.train` returned.
        most: How many features to show.
        ax: The axes to draw on. By default, those of a new figure.

    Example:
        >>> forest = fa.RandomForestClassifier().fit([[0, 5], [1, 5], [8, 5], [9, 5]], [0, 0, 1, 1])
        >>> ax = fa.plot.importances(forest)
    """
    model = model.model if isinstance(model, tuple) else model
    shares = model.feature_importances_
    order = np.argsort(-shares, kind="stable")[:most][::-1]
    ax = style.axes(ax, "Feature importance", x="share of the impurity removed")
    ax.barh(range(len(order)), shares[order], color=style.MAIN)
    ax.set_yticks(range(len(order)), [style.literal(n) for n in model.feature_names_in_[order]])
    ax.grid(False, axis="y")
    style.as_percent(ax, "x")
    return ax
