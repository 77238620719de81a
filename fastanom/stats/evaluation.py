"""The metrics of a scores file, in one pass and in bounded memory."""

import math
import sys
from typing import Any

import numpy as np

from fastanom.errors import FastanomError, listing
from fastanom.io.blocks import column_values
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Source
from fastanom.kernels.arrays import Floats
from fastanom.stats.confusion import Confusion, Costs, check_threshold, not_binary
from fastanom.stats.labels import labels_in
from fastanom.stats.ranking import Ranking
from fastanom.threads import thread_count


def evaluate_scores(
    source: Source, label: str, costs: Costs | None, threshold: float | None, n_jobs: int | None
) -> dict[str, Any]:
    """Rate the column `score`, and the flags: `score > threshold`, or else `is_anomaly`."""
    if "score" not in source.names:
        raise FastanomError(
            f"The input has no column 'score', only {listing(source.names)}. "
            "Give the output of `fastanom score`."
        )
    if label in ("score", "is_anomaly"):
        raise FastanomError(
            f"{label!r} is a result, not a label. Name the column of known anomalies. "
            f"`fastanom score` writes a label of that name as 'input_{label}'."
        )
    if threshold is not None:
        check_threshold(threshold)
    has_flags = threshold is None and "is_anomaly" in source.names
    names = ["score", *(["is_anomaly"] if has_flags else [])]
    source.require([label])
    source.require_numeric(names)

    def read(chunk: Chunk) -> tuple[Floats, Floats, list[Confusion]]:
        labels = labels_in(chunk, label)
        scores, *flags = (column_values(chunk.block, c) for c in range(len(names)))
        return labels, scores, [_rate_flags(labels, scores, column) for column in flags]

    outcomes: list[Confusion] = []
    with Ranking(n_jobs) as ranking:
        rows = Rows(source, names, thread_count(n_jobs))
        for labels, scores, more in rows.map(read, "Reading", [label]):
            ranking.add(labels, scores)
            outcomes += more
        outcome = Confusion.total(outcomes) if has_flags else None
        if threshold is not None:
            outcome = ranking.confusion(threshold)
        return _figures(ranking, outcome, costs)


def _rate_flags(labels: Floats, scores: Floats, flags: Floats) -> Confusion:
    if (odd := not_binary(flags)).size:
        raise FastanomError(
            f"'is_anomaly' holds {odd[0]:g}, not true or false. Give a --threshold."
        )
    flags[np.isnan(scores)] = np.nan
    return Confusion.of(labels, flags, 0.5)


def _figures(ranking: Ranking, outcome: Confusion | None, costs: Costs | None) -> dict[str, Any]:
    best = costs and ranking.best_threshold(costs)  # First, as its sweep also yields the areas.
    names = ("rows", "unscored", "unlabelled", "positives", "negatives")
    figures = {name: getattr(ranking, name) for name in names}
    figures.update(
        roc_auc=ranking.roc_auc(),
        average_precision=ranking.average_precision(),
        notes=ranking.notes(),
    )
    if outcome:
        figures["confusion"] = _described(outcome, costs)
        if outcome.flagged == outcome.rows and not ranking.unlabelled:
            figures["notes"].append(
                "Every row is flagged. If the file was written with --only-anomalies, these "
                "figures leave out all the other rows: score again without it."
            )
    if best:
        limit = best.threshold
        if limit == -math.inf:
            limit = math.nextafter(ranking.lowest_score(), -math.inf)
            figures["notes"].append(
                "It pays to flag every row that has a label, so the cheapest threshold may be "
                "lower still. Label some rows of lower scores to find it."
            )
        # JSON has no infinity, and the largest floats flag the same finite scores.
        limit = float(np.clip(limit, -sys.float_info.max, sys.float_info.max))
        figures["best_threshold"] = {"threshold": limit} | _described(best.confusion, costs)
    return figures


def _described(outcome: Confusion, costs: Costs | None) -> dict[str, float]:
    return outcome.as_dict() | ({"cost": outcome.cost(costs)} if costs else {})
