"""`fa.score`: fit if need be, then score, count and write in one pass."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Protocol

from fastanom.blas import on_one_blas_thread
from fastanom.errors import CheckFailed, FastanomError, check_integer
from fastanom.io.atomic import PathLike, check_distinct, check_target
from fastanom.io.formats import names_data
from fastanom.io.source import Source
from fastanom.io.sources.inputs import Data, open_source
from fastanom.job.findings.tally import Findings, Found
from fastanom.job.fitting import or_default
from fastanom.job.gate import Gate
from fastanom.job.labels import Labelled
from fastanom.job.mode import Mode
from fastanom.job.output import Output
from fastanom.job.repeats import Repeats
from fastanom.job.results import Draft, OutputColumns
from fastanom.job.roles import Roles
from fastanom.job.summary import Summary, Tally, describe, rate_against_labels
from fastanom.model.detector import Detector
from fastanom.model.model import Model, Scored
from fastanom.model.reasons.columns import MOST_REASONS
from fastanom.stats.ranking import Ranking
from fastanom.threads import thread_count

_REASONS_IN_REPORT = 3


class _Observer(Protocol):
    """It looks at each scored chunk on any thread, and adds up what it saw in input order."""

    def look(self, scored: Scored) -> Any: ...

    def add(self, seen: Any, /) -> None: ...


@on_one_blas_thread
def score(
    data: Data,
    output: PathLike | None = None,
    detector: Detector | None = None,
    keep: Sequence[str] = (),
    label: str | None = None,
    explain: int | None = None,
    *,
    exclude: Sequence[str] = (),
    normal_only: bool = False,
    examples: Data = None,
    history: Data = None,
    keep_all: bool = False,
    only_anomalies: bool = False,
    top: int | None = None,
    per_finding: int | None = None,
    unique: Sequence[str] = (),
    report: PathLike | None = None,
    stream: bool = False,
    fail_on: Sequence[str] = (),
    allow_drift: Sequence[str] = (),
) -> Summary:
    """Score every row, write the results in input order, and return the summary.

    Parameters:
        data: Files, folders, globs or URIs; a data frame, an array or an Arrow stream.
        output: A .parquet, .arrow or .csv file, or an .xlsx review list, which is sorted by score.
            It appears whole or not at all.
        detector: By default `Auto`, or with `examples` `Guided`. One that is not fitted is fitted
            on `data` first.
        keep: Columns to copy to the output, which are not scored.
        label: A 0/1 column of known anomalies. It is kept, and the scores are rated against it.
        explain: How many columns to name as the reasons for each flagged row. By default one
            with `top`, `unique` or a review list, and else none.
        exclude: Columns that are neither scored nor kept.
        normal_only: Leave the rows that are labelled 1 out of the fit.
        examples: Reviewed rows with a column `verdict`, or a list of such tables, for `Guided`.
        keep_all: Copy every column that is not excluded, and score as without this.
        only_anomalies: Write the flagged rows only.
        top: Write only so many rows, the highest first, each with its reasons.
        per_finding: With `top`: write only flagged rows, and at most so many of each finding.
        unique: Also flag each row that repeats an earlier one in all of these columns.
        history: For `Monitor`: earlier rows, which are read as context and not scored. A detector
            that is not fitted is fitted on them.
        report: An HTML file to write the report to.
        stream: For `RandomCutForest`: score each row, then learn it.
        fail_on: Checks among "drift", "volume", "empty", "flagged", "flagged>5%", "flagged>100" and
            "stale>36h". If one fails, all is still written, and then `CheckFailed` is raised.
        allow_drift: Columns whose drift fails nothing, such as those with seasons.

    Example:
        >>> rows = {"amount": [40, 50, 60] * 20 + [9000]}
        >>> summary = fa.score(rows, "scores.parquet", fa.ZScore(), explain=1)
        >>> summary.flagged, summary.findings[0]["why"]
        (1, 'amount is 9,000; it is usually 40 to 60.')
    """
    started, detector = time.perf_counter(), or_default(detector, examples)
    mode = Mode.checked(detector, stream, normal_only, examples)
    jobs = thread_count(detector.n_jobs)
    top, per_finding = _checked_top(top, per_finding)
    source = open_source(data)
    roles = Roles.checked(source, label, exclude, keep, unique)
    mode = mode.with_history(history, roles)
    gate = Gate(fail_on, allow_drift, detector, source)
    keep = roles.with_all(source) if keep_all and output is not None else roles.keep
    if mode.fits or report is not None or roles.unique:
        source = source.replayable([*keep, *roles.unique])
    file = None if output is None else Output(output, source, top, per_finding, only_anomalies)
    is_sheet = file is not None and file.is_sheet
    explain = int(bool(top or is_sheet or roles.unique)) if explain is None else explain
    explain = check_integer("explain", explain, 0, MOST_REASONS)
    _check_report(source, output, report)
    if mode.files and output is not None:
        check_target(output, mode.files)
    label, open_report = roles.label, None if report is None else _report_type()
    labelled = source if label is None else Labelled(source, label)
    reasons = explain or (_REASONS_IN_REPORT if open_report else mode.default_reasons)
    needs_causes = bool(per_finding or roles.unique)
    model = mode.model(source, roles, reasons > 0 or needs_causes)
    roles.require_allowed(model.encoder.inputs.names_in(source))

    page = open_report and open_report(report, model, source, label, jobs)
    profiled = replace(detector.model_, is_own=model.is_own) if mode.fits else model
    profiled = profiled.bound_to(source)
    if is_sheet:
        keep = _for_review(source, profiled, [*keep, *roles.shown])
    repeats = Repeats.find(source, roles.unique, jobs) if roles.unique else None
    layout = OutputColumns(profiled, keep, explain, only_anomalies, repeats=repeats)
    findings = Findings(model, layout, roles.keep, source.rows, reasons > 0, needs_causes)
    with ExitStack() as stack:
        if file:
            file.open(stack, layout, jobs)
        ranking = None if label is None else stack.enter_context(Ranking(jobs))
        tally = Tally(model, layout, roles, reasons, ranking)
        observers: list[_Observer] = [tally, gate, *([page] if page else [])]

        def work(scored: Scored) -> tuple[Found, Draft | None, list[Any]]:
            scored, found = findings.look(scored)
            draft = file.draft(scored, found.flagged) if file else None
            return found, draft, [observer.look(scored) for observer in observers]

        for found, draft, looks in model.map(labelled, jobs, work, gate.with_clock(keep, model)):
            findings.add(found)
            if file and draft:
                file.add(draft, found.flagged)
            for observer, seen in zip(observers, looks, strict=True):
                observer.add(seen)
        tally.require_scores()
        model = model.finish()
        names = model.encoder.inputs.names_in(source)
        summary = describe(detector, source, names, roles)
        summary.update(tally.figures() | gate.drift(names), threshold=model.threshold.limit)
        summary.update(output=output and str(output), stream=stream, unique=roles.unique)
        if math.isinf(model.threshold.apart) and not summary.apart:
            summary["apart"] = None  # A model of format 1 cannot tell.
        summary.notes.extend([*tally.notes(), *gate.notes()])
        summary = Summary(findings.figures(summary) | summary)
        summary["failed"] = list(gate.failures(summary))
        rated = ranking is not None and rate_against_labels(summary, ranking)
        if file:
            file.finish(summary)
        summary["seconds"] = time.perf_counter() - started
        if page:
            page.write(summary, detector, ranking if rated else None, findings.dots, roles.shown)
    if summary.failed:
        raise CheckFailed(" ".join(summary.failed), summary)
    return summary


def _for_review(source: Source, model: Model, named: Sequence[str]) -> list[str]:
    """All that the fit read. A later fit may score a skipped column, and ask `examples` for it."""
    shown = {*named, *model.names, *model.keys_in(source), *model.skipped}
    return [name for name in source.names if name in shown]


def _checked_top(top: int | None, per_finding: int | None) -> tuple[int | None, int | None]:
    if top is None and per_finding is not None:
        raise FastanomError(
            "per_finding limits the top rows, so also say how many, as with --top 100 or top=100."
        )
    return (
        None if top is None else check_integer("top", top, 1, 2**31 - 1),
        None if per_finding is None else check_integer("per_finding", per_finding, 1, 2**31 - 1),
    )


def _check_report(source: Source, output: PathLike | None, report: PathLike | None) -> None:
    if report is not None:
        check_target(report, source.files)
        check_distinct(output=output, report=report)
        if names_data(report, source.files):  # as in `--report day*.csv`, taking it for a flag
            raise FastanomError(f"{report} names a data file. End the report's name in .html.")


def _report_type() -> Any:
    from fastanom.report import Report  # It needs the `plot` extra.

    return Report
