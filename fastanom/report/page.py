"""What the report says, gathered for its template."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

import fastanom
from fastanom import progress, text
from fastanom.features.inputs import NUMBER
from fastanom.io.arrow import numbers_of
from fastanom.io.atomic import PathLike, replacing
from fastanom.io.rows import Rows
from fastanom.io.source import Source
from fastanom.kernels.arrays import Flags, Floats
from fastanom.methods.monitor.model import SeriesModel
from fastanom.model.detector import Detector
from fastanom.model.model import Model, Scored
from fastanom.plot.columns import Excerpt
from fastanom.plot.evaluation import Evaluation
from fastanom.report import figures
from fastanom.report.findings import Dots, illustrate
from fastanom.report.series import choose_panels, draw_panel, read_lines
from fastanom.stats.confusion import Confusion, Costs
from fastanom.stats.ranking import Ranking
from fastanom.stats.score_profile import Distribution, ScoreProfile

_COLUMNS_PLOTTED, _FINDINGS_PLOTTED = 30, 10
_ROWS_SAMPLED = 50_000
_WEAK = 0.2  # of the strongest reason's part in the score
_COSTS = [Costs(1.0, miss) for miss in (10.0, 100.0, 1000.0)]
_TOP_SHARES = (0.0001, 0.001, 0.01, 0.05, 0.1, 0.5)
_SHOWN_ELSEWHERE = ("columns", "by", "alpha", "threshold", "n_jobs")


class Shown(NamedTuple):
    """What the report takes from one chunk. The flags are those that the job wrote."""

    scores: Floats
    flags: Flags
    outcome: Confusion | None


class Report:
    """`look` at each chunk on any thread, `add` the results in input order, then `write`."""

    def __init__(
        self, path: PathLike, model: Model, source: Source, label: str | None, jobs: int
    ) -> None:
        self._path, self._model, self._source, self._jobs = path, model, source, jobs
        self._scores, self._flagged, self._label = ScoreProfile(), ScoreProfile(), label
        self._outcome, self._inputs = Confusion(0, 0, 0, 0), model.bound_to(source).encoder.inputs
        self._numbers = [self._inputs.names[place] for place in self._inputs.places_of(NUMBER)]

    def look(self, scored: Scored) -> Shown:
        scores, limit, outcome = scored.scores, scored.threshold.limit, None
        if self._label is not None:
            outcome = Confusion.of(numbers_of(scored.chunk.kept[self._label]), scores, limit)
        return Shown(scores, scores > limit, outcome)

    def add(self, shown: Shown) -> None:
        self._scores.add(shown.scores)
        self._flagged.add(np.where(shown.flags, shown.scores, np.nan))
        if shown.outcome:
            self._outcome = Confusion.total([self._outcome, shown.outcome])

    def write(
        self,
        summary: Mapping[str, Any],
        detector: Detector,
        ranking: Ranking | None,
        dots: Mapping[int, Dots],
        named: Sequence[str],
    ) -> None:
        """This reads the source again, for the examples, a sample of its rows and its series.

        `dots` has some rows of each finding, by its example. `named` are columns to show.
        """
        content = {
            "summary": summary,
            "files": [Path(file).name for file in self._source.files],
            "settings": {
                name: value
                for name, value in detector.get_params().items()
                if name not in _SHOWN_ELSEWHERE and isinstance(value, str | int | float)
            },
            "version": fastanom.__version__,
            "date": datetime.now().astimezone(),
        }
        if summary["rows"] > summary["unscored"]:
            with figures.own_settings():
                progress.report("Drawing the report", 0, None)
                content |= self._findings(summary, dots, named)
                content |= self._scores_and_columns(summary, ranking)
        page = _template().render(content)
        with replacing(self._path) as draft:
            draft.write_text(page, encoding="utf-8")

    def _findings(
        self, summary: Mapping[str, Any], dots: Mapping[int, Dots], named: Sequence[str]
    ) -> dict[str, Any]:
        """The leading findings' examples and charts, and for `Monitor` some whole series."""
        model, source, keys = self._model, self._source, self._model.keys_in(self._source)
        # A row is known by its text and times, by its ids, and by what the fit left out.
        running = [self._inputs.names[place] for place in model.encoder.running]
        shown = {*keys, *named, *model.skipped, *running} | (
            {*self._inputs.names} - {*self._numbers}
        )
        names = [n for n in source.names if n in shown and summary["skipped"].get(n) != "excluded"]
        rows = [one["example"] for one in summary["findings"] if one["example"] is not None]
        examples = {0: None} | {row: dots.get(row) for row in rows[:_FINDINGS_PLOTTED]}
        blocks, series = model.encoder.inputs.rows(source, self._jobs), {}
        values, charts = illustrate(blocks, self._inputs, examples, names)
        if isinstance(model, SeriesModel) and self._numbers:
            first = tuple(
                None if (key := values[0].get(name)) is None else str(key) for name in keys
            )
            leading = [
                one for one in summary["incidents"] if one["first_row"] in rows[:_FINDINGS_PLOTTED]
            ]
            panels = choose_panels({**summary, "incidents": leading}, self._numbers, first)
            lines, is_dated = (
                read_lines(model, source, self._jobs, panels),
                not model.scorer.timeline.is_number,
            )
            for panel, line in zip(panels, lines, strict=True):
                arguments = panel, line, summary["incidents"], is_dated
                if panel.incident:
                    charts[panel.incident["first_row"]] = figures.of_finding(draw_panel, *arguments)
                else:
                    series[panel.title] = figures.of_series(draw_panel, *arguments)
        return {"examples": values, "charts": charts, "series": series}

    def _scores_and_columns(
        self, summary: Mapping[str, Any], ranking: Ranking | None
    ) -> dict[str, Any]:
        # Where each column is judged alone, one inside its limits is no reason for a flag.
        least = summary["threshold"] if "column_rates" in summary else 0
        top = [{**entry, "reasons": _strong(entry["reasons"], least)} for entry in summary["top"]]
        content: dict[str, Any] = {"top": top, "levels": [*_levels(self._scores.distribution())]}
        threshold = None if summary["stream"] else summary["threshold"]  # A stream has had many.
        dimension = summary["details"].get("degrees_of_freedom")
        images = figures.of_scores(self._scores, self._flagged, dimension, threshold)
        if self._numbers:
            rows = Rows(self._source, _most_blamed(self._numbers, top), self._jobs)
            content["excerpt"] = Excerpt.read(rows, _ROWS_SAMPLED, [entry["row"] for entry in top])
            images |= figures.of_columns(content["excerpt"])
        if ranking:
            evaluation = Evaluation.of(ranking, threshold)._replace(outcome=self._outcome)
            cheapest = {costs: ranking.best_threshold(costs) for costs in _COSTS}
            images |= figures.of_labels(evaluation, cheapest)
            content |= {"outcome": self._outcome, "cheapest": cheapest}
        return content | {"images": images}


def _strong(reasons: Sequence[Mapping[str, Any]], least: float) -> list[Mapping[str, Any]]:
    """The first reason, and those that count for more than `least` and are not far behind it."""
    sizes = [abs(reason["contribution"]) for reason in reasons]
    least = max(least, _WEAK * min(max(sizes, default=0), 1e300))
    return [*reasons[:1], *(r for r in reasons[1:5] if abs(r["contribution"]) > least)]


def _most_blamed(names: Sequence[str], top: Sequence[Mapping[str, Any]]) -> list[str]:
    """The columns that are most often reasons for the top rows, then the others in order."""
    blame = Counter(reason["column"] for entry in top for reason in entry["reasons"])
    return sorted(names, key=lambda name: -blame[name])[:_COLUMNS_PLOTTED]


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
    formats = text.cell, text.counted, text.number, text.percent, text.printable, _rough, _score
    environment.filters.update({function.__name__.lstrip("_"): function for function in formats})
    return environment.get_template("page.html")
