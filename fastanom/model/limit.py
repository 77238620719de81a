"""From the held-out scores to a threshold, by the rule that the user chose."""

from collections.abc import Callable, Iterator

import numpy as np

from fastanom.kernels.arrays import Flags, Floats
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
    wrong: Flags | None = None,
    own_wrong: Flags | None = None,
) -> Threshold:
    """A method's own `rule`, or its `conventional` limit, replaces the empirical rule.

    The held-out rows that are known to be `wrong`, and the own ones, stand apart without a gap.
    """
    (apart, usual), (own_apart, own_usual) = (
        _apart(held_out, wrong, gap),
        _apart(own, own_wrong, gap),
    )
    held_out, own = np.sort(held_out[np.isfinite(held_out)]), own[np.isfinite(own)]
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
        threshold = thresholds.empirical(
            held_out, own, None, len(held_out) - usual, len(own) - own_usual
        )
    return threshold._replace(apart=apart, own_apart=own_apart)


def _apart(scores: Floats, wrong: Flags | None, gap: Gap) -> tuple[float, int]:
    """The score above which rows stand apart, and how many rows are neither apart nor wrong."""
    known = np.isfinite(scores)
    wrong = known & (wrong if wrong is not None and (known & ~wrong).any() else False)
    others, theirs = scores[known & ~wrong], scores[wrong]
    apart = apart_limit(others, gap)
    usual = others[others <= apart]
    # Wrong rows that score above all the usual ones stand apart too.
    least = theirs.min(where=theirs > usual.max(initial=0), initial=np.inf)
    return min(apart, float(np.nextafter(least, 0))), len(usual)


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
