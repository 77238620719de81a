"""A stream's limit. It is revised at fixed counts of rows, so that chunks change nothing."""

from fastanom.errors import TooFewRowsError
from fastanom.methods.random_cut.scorer import CutScorer
from fastanom.methods.random_cut.trees import CutTrees
from fastanom.model.limit import choose_threshold
from fastanom.model.protocols import Settings
from fastanom.stats import thresholds
from fastanom.stats.thresholds import DEFAULT_ALPHA, Threshold


def record_size(settings: Settings) -> int:
    """How many of the latest scores set the limit."""
    return thresholds.sample_size(settings.alpha, 1)


def revision_after(seen: int, capacity: int, settings: Settings) -> int:
    """Revise four times as the rows double, at least 8 times a record, and when the trees fill."""
    step = 1 << max(min(seen // 4, record_size(settings) // 8).bit_length() - 1, 0)
    due = (seen // step + 1) * step
    return min(due, capacity) if seen < capacity else due


def threshold_of(trees: CutTrees, settings: Settings) -> Threshold:
    try:
        if len(trees.record) or settings.fixed_limit is not None:
            return choose_threshold(settings, CutScorer.gap, trees.record, trees.record)
    except TooFewRowsError:  # Unlike a fit, a stream may yet bring enough.
        pass
    return pending(trees)


def pending(trees: CutTrees) -> Threshold:
    """A limit that no finite row reaches, as none can displace more rows than a tree holds."""
    return thresholds.fixed(trees.capacity + 1.0, trees.record, "pending")


def is_as_asked(threshold: Threshold, settings: Settings) -> bool:
    """Whether there have been rows enough for the limit that was asked for."""
    return threshold.rule != "pending" and not threshold.alpha > (settings.alpha or DEFAULT_ALPHA)
