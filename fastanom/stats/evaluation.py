"""The metrics of a scores file, in one pass and in bounded memory."""

import sys
from typing import Any

import numpy as np

from fastanom.errors import FastanomError, listing
from fastanom.io.column import column_values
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
            f"{label!r} is a result, not a label. Name the column of known anomalies."
        )
    if threshold is not None:
        check_threshold(threshold)
    has_flags = threshold is None and "is_anomaly" in source.names
    names = ["score", *(["is_anomaly"] if has_flags else [])]
    source.require([label])
    source.require_numeric(names)

    def read(chunk: Chunk) -> tuple[Floats, Floats, tuple[int, ...]]:
        labels = labels_in(chunk, label)
        scores, *flags = (column_values(chunk.block, c) for c in range(len(names)))
        return labels, scores, _count_outcomes(labels, scores, *flags) if flags else (0, 0, 0, 0)

    counts = np.zeros(4, np.int64)
    with Ranking(n_jobs) as ranking:
        rows = Rows(source, names, thread_count(n_jobs))
        for labels, scores, more in rows.map(read, "Reading", [label]):
            ranking.add(labels, scores)
            counts += more
        outcome = Confusion(*counts.tolist()) if has_flags else None
        if threshold is not None:
            outcome = ranking.confusion(threshold)
        return _figures(ranking, outcome, costs)


def _count_outcomes(labels: Floats, scores: Floats, flags: Floats) -> tuple[int, ...]:
    """The four counts, in the order of `Confusion`."""
    if (odd := not_binary(flags)).size:
        raise FastanomError(
            f"'is_anomaly' holds {odd[0]:g}, not true or false. Give a --threshold."
        )
    scored = ~np.isnan(scores)
    classes, verdicts = ((labels == 1) & scored, (labels == 0) & scored), (flags == 1, flags == 0)
    return tuple(int(np.count_nonzero(said & truth)) for said in verdicts for truth in classes)


def _figures(ranking: Ranking, outcome: Confusion | None, costs: Costs | None) -> dict[str, Any]:
    best = costs and ranking.best_threshold(costs)  # First, as its sweep also yields the areas.
    names = ("rows", "unscored", "unlabelled", "positives", "negatives")
    figures = {name: getattr(ranking, name) for name in names}
    figures.update(
        roc_auc=ranking.roc_auc(), average_precision=ranking.average_precision(), notes=[]
    )
    if outcome:
        figures["confusion"] = _described(outcome, costs)
        if outcome.flagged == outcome.rows:
            figures["notes"].append(
                "Every row is flagged. If the file was written with --only-anomalies, these "
                "figures leave out all the other rows: score again without it."
            )
    if best:
        # JSON has no infinity, and the largest floats flag the same finite scores.
        limit = float(np.clip(best.threshold, -sys.float_info.max, sys.float_info.max))
        figures["best_threshold"] = {"threshold": limit} | _described(best.confusion, costs)
    return figures


def _described(outcome: Confusion, costs: Costs | None) -> dict[str, float]:
    return outcome.as_dict() | ({"cost": outcome.cost(costs)} if costs else {})
