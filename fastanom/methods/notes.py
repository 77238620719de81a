"""Sentences for `notes_` that several detectors share."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fastanom.errors import listing
from fastanom.kernels.arrays import Floats
from fastanom.stats.thresholds import DEFAULT_ALPHA, Threshold


def constant_columns(names: Sequence[str], places: Iterable[int]) -> list[str]:
    """One note on the columns at these places, or none if there are none."""
    found = listing([names[place] for place in places])
    return [f"Constant in training: {found}. A row with another value is flagged."] if found else []


def threshold_notes(threshold: Threshold, own: Floats, alpha: float | None) -> Iterator[str]:
    """Why the rate of flags may not be the one expected."""
    if alpha is None and threshold.alpha > DEFAULT_ALPHA:
        yield (
            f"The rows are too few for alpha {DEFAULT_ALPHA}, so the limit is the "
            f"most extreme that they support: alpha {threshold.alpha:.3g}."
        )
    tied = np.count_nonzero(own == threshold.own_limit) / max(len(own), 1)
    if threshold.rule == "empirical" and tied > max(threshold.alpha / 2, 2 / len(own)):
        yield (
            f"{tied:.1%} of the training rows tie at the limit. Only higher scores are "
            "flagged, so the rate may be below alpha."
        )
