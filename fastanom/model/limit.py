"""From the held-out scores to a threshold, by the rule that the user chose."""

from collections.abc import Callable, Iterator

import numpy as np

from fastanom.kernels.arrays import Floats, Integers
from fastanom.model.protocols import Settings
from fastanom.stats import thresholds
from fastanom.stats.apart import Gap, apart_limit
from fastanom.stats.thresholds import DEFAULT_ALPHA, Threshold

Rule = Callable[[Floats, Floats], Threshold]


def choose_threshold(
    settings: Settings,
    gap: Gap,
    held_out: Floats,
    own: Floats,
    rule: Rule | None = None,
    conventional: float | None = None,
    lone: Integers | None = None,
) -> Threshold:
    """A method's own `rule`, or its `conventional` limit, replaces the empirical rule."""
    same = own is held_out
    apart = None if lone is None else _apart_with_lone(held_out, lone, gap)
    held_out, own = np.sort(held_out[np.isfinite(held_out)]), own[np.isfinite(own)]
    apart = apart_limit(held_out, gap) if apart is None else apart
    own_apart = apart if same else apart_limit(own, gap)
    if settings.fixed_limit is not None:
        threshold = thresholds.fixed(settings.fixed_limit, held_out)
    elif settings.rule == "apart":
        threshold = thresholds.fixed(apart, held_out, "apart")._replace(own_limit=own_apart)
    elif rule:
        threshold = rule(held_out, own)
    elif conventional is not None:
        threshold = thresholds.fixed(conventional, held_out, "conventional")
    elif settings.asks_for_rate:
        threshold = thresholds.empirical(held_out, own, settings.alpha)
    else:
        threshold = thresholds.empirical(held_out, own, None, apart, own_apart)
    return threshold._replace(apart=apart, own_apart=own_apart)


def _apart_with_lone(held_out: Floats, lone: Integers, gap: Gap) -> float:
    """Rows that break a constant column stand apart, however many they are."""
    theirs, others = held_out[lone], np.delete(held_out, lone)
    others = others[np.isfinite(others)]
    least = theirs.min(where=theirs > others.max(initial=0), initial=np.inf)
    return min(apart_limit(others, gap), float(np.nextafter(least, 0))) if len(others) else np.inf


def threshold_notes(threshold: Threshold, own: Floats, settings: Settings) -> Iterator[str]:
    """Why the rate of flags may not be the one expected."""
    if settings.alpha is None and threshold.alpha > DEFAULT_ALPHA:
        yield (
            f"The rows are too few for alpha {DEFAULT_ALPHA}, so the limit is the "
            f"most extreme that they support: alpha {threshold.alpha:.3g}."
        )
    tied = np.count_nonzero(own == threshold.own_limit) / len(own)
    if threshold.rule == "empirical" and tied > max(threshold.alpha / 2, 2 / len(own)):
        yield (
            f"{tied:.1%} of the training rows tie at the limit. Only higher scores are "
            "flagged, so the rate may be below alpha."
        )
