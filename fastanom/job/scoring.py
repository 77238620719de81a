"""`fa.score`: fit if need be, then score, count and write in one pass."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fastanom.detectors.contract import Detector
from fastanom.errors import FastanomError, check_integer
from fastanom.io.arrow import numbers_of
from fastanom.io.atomic import PathLike, check_target
from fastanom.io.inputs import Data, open_source
from fastanom.io.rows import Rows
from fastanom.io.source import Source
from fastanom.io.writers import check_output, open_writer
from fastanom.job.fitting import as_names, feature_names, fit_on, or_default, refuse_left_out
from fastanom.job.labels import Labelled
from fastanom.job.results import Layout, Scored
from fastanom.job.summary import Summary, Tally, describe, rate_against_labels, roles
from fastanom.stats.ranking import Ranking
from fastanom.threads import thread_count

Result = TypeVar("Result")

_REASONS_IN_REPORT = 3


def score(
    data: Data,
    output: PathLike | None = None,
    detector: Detector[Any] | None = None,
    keep: Sequence[str] = (),
    label: str | None = None,
    explain: int = 0,
    *,
    exclude: Sequence[str] = (),
    normal_only: bool = False,
    only_anomalies: bool = False,
    report: PathLike | None = None,
    stream: bool = False,
) -> Summary:
    """Score every row, write the results in input order, and return the summary.

    Args:
        output: A .parquet, .arrow or .csv file. It appears whole or not at all.
        detector: By default `RobustHotelling`. One that is not fitted is fitted on `data` first.
        keep: Columns to copy to the output, which are not scored.
        label: A 0/1 column of known anomalies. It is kept, and the scores are rated against it.
        explain: How many columns to name as the reasons for each flagged row.
        exclude: Columns that are neither scored nor kept.
        normal_only: Fit on the rows labelled 0 only.
        only_anomalies: Write the flagged rows only.
        report: An HTML file to write the report to.
        stream: For `RandomCutForest`: score each row, then learn it.
    """
    started = time.perf_counter()
    detector = or_default(detector)
    fits, jobs = not detector.__sklearn_is_fitted__(), thread_count(detector.n_jobs)
    source = open_source(data, once=(stream or not fits) and report is None)
    explain = check_integer("explain", explain, 0, detector.max_columns)
    keep = list(dict.fromkeys([*as_names(keep), *([] if label is None else [label])]))
    source.require([*keep, *as_names(exclude)])
    _check_outputs(source, output, report)
    page = None if report is None else _open_report(report)
    labelled = source if label is None else Labelled(source, label)
    if normal_only and (stream or not fits):
        raise FastanomError("Only a new batch fit can be limited to the normal rows.")
    if stream and not hasattr(detector, "stream_chunks"):
        raise FastanomError(
            "Only the random cut forest can learn as it scores. Choose that method."
        )
    if fits:
        names: Sequence[str] = feature_names(source, detector, label, exclude, keep)
        if not stream:
            fit_on(source, detector, names, label, normal_only)
    else:
        refuse_left_out(names := detector.columns_in(source), label, exclude)

    layout = Layout(names, explain, detector.signed_parts, only_anomalies)
    tally = Tally(detector, names, explain or (_REASONS_IN_REPORT if page else 0))

    def work(scored: Scored) -> tuple[Any, ...]:
        labels = None if label is None else numbers_of(scored.chunk.kept[label])
        batch = None if output is None else layout.batch(scored)
        return tally.count(scored, labels), batch, labels, scored.scores if page or label else None

    if stream:
        results = _streamed(detector, labelled, names if fits else None, keep, tally.reasons, work)
    else:
        results = _batched(detector, labelled, keep, fits, work)
    with ExitStack() as stack:
        write = None if output is None else stack.enter_context(open_writer(output, jobs))
        ranking = None if label is None else stack.enter_context(Ranking(jobs))
        for counts, batch, labels, scores in results:
            tally.add(counts)
            if write:
                write(batch)
            if ranking:
                ranking.add(labels, scores)
            if page:
                page.add(scores)
        summary = describe(detector, source, names, roles(label, as_names(exclude), keep))
        if fits and not stream:
            summary["threshold"] = detector.fitted_.threshold.own_limit
        summary.update(tally.figures(), label=label, output=None if output is None else str(output))
        summary["stream"] = stream
        if ranking is None:
            del summary["caught"]
        elif not rate_against_labels(summary, ranking):
            ranking = None
        summary["seconds"] = time.perf_counter() - started
        if page:
            page.write(summary, detector, Rows(source, names, jobs), ranking)
    return summary


def _batched(
    detector: Detector[Any],
    source: Source,
    keep: Sequence[str],
    own: bool,
    work: Callable[[Scored], Result],
) -> Iterator[Result]:
    rows, empty = detector.bind(source), True
    for result in rows.map(lambda chunk: work(Scored.by(detector, chunk, own)), "Scoring", keep):
        empty = False
        yield result
    if empty:  # The output still needs its columns.
        yield work(Scored.by(detector, rows.empty_chunk(keep), own))


def _streamed(
    detector: Any,
    source: Source,
    names: Sequence[str] | None,
    keep: Sequence[str],
    reasons: int,
    work: Callable[[Scored], Result],
) -> Iterator[Result]:
    empty = True
    for step in detector.stream_chunks(source, names, keep, explain=reasons > 0):
        empty = False
        yield work(
            Scored(step.chunk, step.scores, step.limit, {}, partial(np.take, step.parts, axis=0))
        )
    if empty:
        raise FastanomError("The input has no rows to stream.")


def _check_outputs(source: Source, output: PathLike | None, report: PathLike | None) -> None:
    if output is not None:
        check_output(output, source)
    if report is not None:
        check_target(report, source.files)
        if output is not None and Path(report).resolve() == Path(output).resolve():
            raise FastanomError(f"The scores and the report cannot both go to {output}.")


def _open_report(path: PathLike) -> Any:
    from fastanom.report import Report  # It needs the `plot` extra.

    return Report(path)
