"""What the report says, gathered for its template."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import jinja2

import fastanom
from fastanom import progress, text
from fastanom.io.atomic import PathLike, check_target, replacing
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Floats
from fastanom.model.detector import Detector
from fastanom.plot.columns import Excerpt
from fastanom.plot.evaluation import Evaluation
from fastanom.report import figures
from fastanom.stats.confusion import Costs
from fastanom.stats.ranking import Ranking
from fastanom.stats.score_profile import Distribution, ScoreProfile

_COLUMNS_PLOTTED = 30
_ROWS_SAMPLED = 50_000
_COSTS = [Costs(1.0, miss) for miss in (10.0, 100.0, 1000.0)]
_TOP_SHARES = (0.0001, 0.001, 0.01, 0.05, 0.1, 0.5)
_SHOWN_ELSEWHERE = ("columns", "alpha", "threshold", "n_jobs")


class Report:
    """`add` each chunk's scores in input order, then `write` the page."""

    def __init__(self, path: PathLike) -> None:
        check_target(path)
        self._path, self._profile = path, ScoreProfile()

    def add(self, scores: Floats) -> None:
        self._profile.add(scores)

    def write(
        self,
        summary: Mapping[str, Any],
        detector: Detector,
        rows: Rows,
        ranking: Ranking | None,
    ) -> None:
        """`rows` are the scored columns, of which some are read again for a sample."""
        content = {
            "summary": summary,
            "files": [Path(file).name for file in rows.source.files],
            "settings": {
                name: value
                for name, value in (detector.get_params() | summary["details"]).items()
                if name not in _SHOWN_ELSEWHERE and isinstance(value, str | int | float)
            },
            "version": fastanom.__version__,
            "date": datetime.now().astimezone(),
        }
        if summary["rows"] > summary["unscored"]:
            content |= self._findings(summary, rows, ranking)
        page = _template().render(content)
        with replacing(self._path) as draft:
            draft.write_text(page, encoding="utf-8")

    def _findings(
        self, summary: Mapping[str, Any], rows: Rows, ranking: Ranking | None
    ) -> dict[str, Any]:
        threshold = summary["threshold"]
        # Where each column is judged alone, one inside its limits is no reason for a flag.
        least = threshold if "column_rates" in summary else 0
        top = [{**entry, "reasons": _strong(entry["reasons"], least)} for entry in summary["top"]]
        plotted = rows._replace(names=_most_blamed(rows.names, top), task_rows=None)
        excerpt = Excerpt.read(plotted, _ROWS_SAMPLED, [entry["row"] for entry in top])
        findings: dict[str, Any] = {
            "excerpt": excerpt,
            "top": list(_with_values(top, excerpt)),
            "levels": list(_levels(self._profile.distribution())),
        }
        progress.report("Drawing the report", 0, None)
        with figures.own_settings():
            dimension = summary["details"].get("degrees_of_freedom")
            images = figures.of_scores(self._profile, dimension, threshold)
            images |= figures.of_columns(excerpt)
            if ranking:
                evaluation = Evaluation.of(ranking, threshold)
                cheapest = {costs: ranking.best_threshold(costs) for costs in _COSTS}
                images |= figures.of_labels(evaluation, cheapest)
                findings |= {"outcome": evaluation.outcome, "cheapest": cheapest}
        return findings | {"images": images}


def _strong(reasons: Sequence[Mapping[str, Any]], least: float) -> list[Mapping[str, Any]]:
    """The reasons that count for more than `least`, and the first if it counts at all."""
    return [
        reason
        for place, reason in enumerate(reasons)
        if abs(reason["contribution"]) > (max(least, 0) if place else 0)
    ]


def _most_blamed(names: Sequence[str], top: Sequence[Mapping[str, Any]]) -> list[str]:
    """The columns that are most often reasons for the top rows, then the others in order."""
    blame = Counter(reason["column"] for entry in top for reason in entry["reasons"])
    return sorted(names, key=lambda name: -blame[name])[:_COLUMNS_PLOTTED]


def _with_values(top: Sequence[Mapping[str, Any]], excerpt: Excerpt) -> Iterator[dict[str, Any]]:
    """Give each reason the row's value in its column, and the length of its bar."""
    for entry, row in zip(top, excerpt.marked.tolist(), strict=True):
        values = dict(zip(excerpt.names, row, strict=True))
        reasons = entry["reasons"]
        sizes = [min(abs(reason["contribution"]), 1e300) for reason in reasons]
        shown = [
            {**reason, "value": values.get(reason["column"]), "bar": size / max(sizes)}
            for reason, size in zip(reasons, sizes, strict=True)
        ]
        yield {**entry, "reasons": shown}


def _levels(distribution: Distribution) -> Iterator[tuple[float, int, float]]:
    """For some shares of the rows: how many they are, and the score that they reach."""
    rows = int(distribution.counts.sum())
    for share in _TOP_SHARES:
        if count := math.floor(share * rows):
            yield share, count, distribution.quantile((rows - count + 0.5) / rows)


def _score(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e13 else f"{value:,.5g}"


def _rough(value: float) -> str:
    return _score(float(f"{value:.3g}"))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fastanom.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = (text.cell, text.compact, text.number, text.percent, text.printable, _rough, _score)
    environment.filters.update({function.__name__.lstrip("_"): function for function in formats})
    return environment.get_template("page.html")
