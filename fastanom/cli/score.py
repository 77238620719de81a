"""`fastanom score` and `fastanom fit`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import fastanom
from fastanom.catalog import METHODS, default_method, detector_class
from fastanom.cli.command import AsJson, Jobs, command, names_option, split_names
from fastanom.cli.options import Option
from fastanom.cli.terminal import show_json, show_notice
from fastanom.errors import CheckFailed, FastanomError

Method = Annotated[
    str | None,
    Option(metavar="NAME", help=f"{', '.join(METHODS)}. By default the first."),
]
Time = Annotated[
    str | None,
    Option(metavar="COL", help="The rows are series in this time: use the method monitor."),
]
Params = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="A parameter of the method, such as trim=0.1. Repeatable."),
]
Columns = Annotated[
    list[str] | None, names_option("Columns to score. By default, all that suit the method.")
]
By = Annotated[
    list[str] | None, names_option("Key columns. Each row is judged against its own group.")
]
Exclude = Annotated[list[str] | None, names_option("Columns to leave out.")]
Label = Annotated[
    str | None,
    Option(metavar="COL", help="A column of known anomalies: 1 for those, else 0."),
]
NormalOnly = Annotated[bool, Option("--normal-only", help="Do not fit on rows labelled 1.")]
Examples = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="Reviewed rows with a column verdict, to learn from. Repeatable."),
]
Alpha = Annotated[
    float | None,
    Option(
        metavar="A",
        help="The share of new rows to flag. Without it: all that stand apart, and 1% of the rest.",
    ),
]
Batch = Annotated[
    str | None,
    Option(
        metavar="UNIT",
        help="What one batch is, for --fail-on: hour, day, week or file. By default a day if a "
        "clock spans a week, or else a file if there are seven.",
    ),
]
Rule = Annotated[
    str | None,
    Option(
        metavar="RULE",
        help="A number, or a rule: apart, to flag only the rows that stand apart; empirical; for "
        "the Hotellings also chi2, moment and, for the plain one, exact.",
    ),
]


@command
def score(
    source: Any,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write to a .parquet, .arrow, .csv or .xlsx file.",
        ),
    ] = None,
    method: Method = None,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Score with a saved model, without fitting.")
    ] = None,
    time: Time = None,
    param: Params = None,
    columns: Columns = None,
    by: By = None,
    exclude: Exclude = None,
    keep: Annotated[
        list[str] | None, names_option("Columns to copy to the output, and not to score.")
    ] = None,
    keep_all: Annotated[
        bool, Option("--keep-all", help="Copy every column to the output, and still score them.")
    ] = False,
    label: Label = None,
    normal_only: NormalOnly = False,
    examples: Examples = None,
    alpha: Alpha = None,
    threshold: Rule = None,
    explain: Annotated[
        int | None, Option(metavar="K", help="Say why each row is flagged, with up to K columns.")
    ] = None,
    only_anomalies: Annotated[
        bool, Option("--only-anomalies", help="Write the flagged rows only.")
    ] = False,
    top: Annotated[
        int | None, Option(metavar="N", help="Write only the N highest rows, the highest first.")
    ] = None,
    per_finding: Annotated[
        int | None, Option(metavar="K", help="With --top: at most K rows of each finding.")
    ] = None,
    unique: Annotated[
        list[str] | None, names_option("Also flag each row that repeats an earlier one in these.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a report to pass on.")
    ] = None,
    history: Annotated[
        list[str] | None,
        Option(
            metavar="FILE", help="monitor: earlier rows, as context. Without --model, fit on them."
        ),
    ] = None,
    stream: Annotated[
        bool, Option("--stream", help="random-cut-forest: score each row, then learn it.")
    ] = False,
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="CHECKS",
            help="Write everything, then exit with status 3 if one of these holds: drift, volume, "
            "empty, flagged, 'flagged>5%', 'flagged>100' or 'stale>36h'.",
        ),
    ] = None,
    allow_drift: Annotated[
        list[str] | None, names_option("Columns whose drift fails nothing.")
    ] = None,
    save_model: Annotated[
        Path | None, Option(metavar="FILE", help="Also save the model, as it is at the end.")
    ] = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Score and flag every row.

    Fits on the input first, unless there is a --model. Without -o, only prints the summary.
    """
    from fastanom.cli.summary import show_summary
    from fastanom.io.atomic import check_distinct
    from fastanom.io.model_file import check_model_target
    from fastanom.io.sources.inputs import open_source

    if model is None:
        method = method or default_method(time, examples)
        detector = _new_detector(source, method, time, param, columns, by, alpha, threshold, jobs)
    else:
        fitting = {"method": method, "time": time, "param": param, "columns": columns, "by": by}
        detector = _saved_detector(model, fitting | {"examples": examples}, alpha, threshold, jobs)
    for kept in (model, save_model):
        check_distinct(model=kept, output=output, report=report)
    if save_model:
        check_model_target(save_model, source.files)
    try:
        summary = fastanom.score(
            source,
            output,
            detector,
            keep=split_names(keep, source.names),
            label=label,
            explain=explain,
            exclude=split_names(exclude, source.names),
            normal_only=normal_only,
            examples=examples,
            history=open_source(history, source.csv_options) if history else None,
            keep_all=keep_all,
            only_anomalies=only_anomalies,
            top=top,
            per_finding=per_finding,
            unique=split_names(unique, source.names),
            report=report,
            stream=stream,
            fail_on=fail_on or (),
            allow_drift=split_names(allow_drift, source.names),
        )
    except CheckFailed as failure:
        summary = failure.summary
    if save_model:
        detector.save(save_model)
    (show_json if as_json else show_summary)(summary)
    if summary.failed:
        show_notice(f"Check failed: {' '.join(summary.failed)}")
        raise SystemExit(3)


@command
def fit(
    source: Any,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    method: Method = None,
    time: Time = None,
    param: Params = None,
    columns: Columns = None,
    by: By = None,
    exclude: Exclude = None,
    label: Label = None,
    normal_only: NormalOnly = False,
    examples: Examples = None,
    alpha: Alpha = None,
    threshold: Rule = None,
    batch: Batch = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Fit a detector and save it, for score --model."""
    from fastanom.cli.summary import show_summary
    from fastanom.io.model_file import check_model_target
    from fastanom.job.roles import Roles
    from fastanom.job.summary import describe

    check_model_target(output, source.files)
    method = method or default_method(time, examples)
    detector = _new_detector(source, method, time, param, columns, by, alpha, threshold, jobs)
    excluded = split_names(exclude, source.names)
    fastanom.fit(
        source,
        detector,
        label=label,
        exclude=excluded,
        normal_only=normal_only,
        examples=examples,
        batch=batch,
    )
    detector.save(output)
    summary = describe(
        detector, source, detector.model_.names, Roles.checked(source, label, excluded)
    )
    summary.notes.extend(own["why"] for own in detector.model_.populations())
    summary.update(rows=detector.model_.rows, output=str(output), batches=detector.batches_)
    (show_json if as_json else show_summary)(summary)


def _new_detector(
    source: Any,
    method: str,
    time: str | None,
    params: list[str] | None,
    columns: list[str] | None,
    by: list[str] | None,
    alpha: float | None,
    threshold: str | None,
    jobs: int | None,
) -> Any:
    settings = {}
    for param in params or ():
        name, equals, text = param.partition("=")
        if not equals:
            raise FastanomError(f"--param takes NAME=VALUE, not {param!r}.")
        settings[name.strip().replace("-", "_")] = _value(text)
    shared = {
        "columns": None if columns is None else split_names(columns, source.names),
        "by": None if by is None else split_names(by, source.names),
        "time": time,
        "alpha": alpha,
        "threshold": None if threshold is None else _value(threshold),
        "n_jobs": jobs,
    }
    settings |= {name: value for name, value in shared.items() if value is not None}
    method = method.lower()
    if time and method != "monitor":
        raise FastanomError(f"--time belongs to the method monitor. Leave out --method {method}.")
    return detector_class(method)().set_params(**settings)


def _saved_detector(
    path: Path,
    fitting: dict[str, Any],
    alpha: float | None,
    threshold: str | None,
    jobs: int | None,
) -> Any:
    from fastanom.job.fitting import or_default

    limit = None if threshold is None else _value(threshold)
    given = [name for name, value in fitting.items() if value is not None]
    if given or (isinstance(limit, str) and limit != "apart"):
        option = given[0] if given else f"threshold {limit}"
        raise FastanomError(
            f"--{option} belongs to fitting, and --model is fitted already. "
            "Give it to `fastanom fit`. Here the threshold can only be a number or apart."
        )
    detector = or_default(fastanom.load(path)).set_params(n_jobs=jobs)
    if limit is not None:
        return detector.with_limit(limit)
    return detector if alpha is None else detector.with_alpha(alpha)


def _value(text: str) -> Any:
    """A number, true, false or none, and otherwise the text itself."""
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False, "none": None}.get(text.strip().lower(), text.strip())
