"""`fastanom digits`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import fastanom
from fastanom.cli.command import AsJson, Jobs, Output, command, names_option, split_names
from fastanom.cli.digits_summary import TOP, show_benford, show_classes, show_training
from fastanom.cli.options import Group, Option
from fastanom.cli.terminal import show, show_json
from fastanom.errors import FastanomError

_PICTURES = (".png", ".svg", ".pdf")

Column = Annotated[
    str | None,
    Option(metavar="COL", help="The column of numbers, if the input has several."),
]
Width = Annotated[
    int | None, Option(metavar="N", help="Pad whole numbers to N digits with leading zeros.")
]
Keep = Annotated[list[str] | None, names_option("Columns to copy to the output.")]
Plot = Annotated[
    Path | None, Option(metavar="FILE", help="Draw a chart in a .png, .svg or .pdf file.")
]


@command
def features(
    source: Any,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="A .parquet, .arrow or .csv file."),
    ],
    column: Column = None,
    width: Width = None,
    keep: Keep = None,
    jobs: Jobs = None,
) -> None:
    """Write the digit features of each number, in input order."""
    kept = split_names(keep, source.names)
    rows = fastanom.digits.write_features(
        source, output, column=column, width=width, keep=kept, n_jobs=jobs
    )
    show(f"Wrote the features of {rows:,} rows to {output}.")


@command
def benford(
    source: Any,
    column: Column = None,
    test: Annotated[
        str, Option(metavar="NAME", help="first, second, first-two or last-two.")
    ] = "first",
    by: Annotated[
        str | None, Option(metavar="COL", help="Rank this column's groups by departure.")
    ] = None,
    output: Output = None,
    plot: Plot = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Test digits against Benford's law.

    --output gets a row for every digit or, with --by, for every group.
    """
    from fastanom.io.writers.output import check_output, open_writer

    draw = _painter(plot, "benford", source, output)
    if output:
        check_output(output, source, ["observed", "conformity"])
    result = fastanom.digits.benford(source, test, column=column, by=by, n_jobs=jobs)
    groups = result.groups
    if output:
        with open_writer(output) as write:
            write((result.table if groups is None else groups).to_batches()[0])
    draw(result)
    top = [] if groups is None else groups.slice(0, TOP).to_pylist()
    if as_json:
        labelled = [row | {"group": _label(row["group"])} for row in top]
        show_json(result.as_dict() | ({"groups": labelled} if by else {}))
    else:
        show_benford(result, by, top)


@command
def train(
    source: Any,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Save the model.")
    ] = None,
    column: Column = None,
    label: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="Each number's class, of two. Without it, all are taken as people's numbers, and "
            "random ones are generated to match.",
        ),
    ] = None,
    group: Annotated[
        str | None,
        Option(metavar="COL", help="Who gave each number. A group is held out whole."),
    ] = None,
    width: Width = None,
    use_number: Annotated[
        bool, Option("--use-number", help="Make the number itself a feature too.")
    ] = False,
    trees: Annotated[int, Option(metavar="N", help="Trees in the forest.")] = 100,
    seed: Annotated[int, Option(metavar="N", help="Decides all that is random.")] = 0,
    plot: Plot = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Learn to tell made-up numbers from random ones. A held-out 20% tests that."""
    from fastanom.io.model_file import check_model_target

    draw = _painter(plot, "importances", source, output)
    if output:
        check_model_target(output, source.files)
    training = fastanom.digits.train(
        source,
        label,
        column=column,
        group=group,
        width=width,
        use_number=use_number,
        n_estimators=trees,
        random_state=seed,
        n_jobs=jobs,
    )
    if output:
        training.model.save(output)
    draw(training.model)
    if as_json:
        show_json(training.as_dict())
    else:
        show_training(training)


@command
def classify(
    source: Any,
    model: Annotated[Path, Option(metavar="FILE", help="A model from `digits train`.")],
    output: Output = None,
    column: Column = None,
    keep: Keep = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Give each number a class, with a trained model."""
    from fastanom.io.atomic import check_distinct

    check_distinct(model=model, output=output)
    kept = split_names(keep, source.names)
    found = fastanom.digits.write_classes(
        source, output, fastanom.load(model), column=column, keep=kept, n_jobs=jobs
    )
    if as_json:
        show_json(found._asdict())
    else:
        show_classes(found)


def _painter(
    path: Path | None, chart: str, source: Any, output: Path | None
) -> Callable[[Any], None]:
    """Check the chart's file before any work, and return the function that draws it."""
    if path is None:
        return lambda _: None
    from fastanom.io.atomic import check_distinct, check_target, replacing

    if path.suffix.lower() not in _PICTURES:
        raise FastanomError(f"Cannot draw in {path}. End its name with {', '.join(_PICTURES)}.")
    check_distinct(plot=path, output=output)
    check_target(path, source.files)
    plot = getattr(fastanom.plot, chart)

    def draw(subject: Any) -> None:
        from matplotlib.figure import Figure

        figure = Figure((7.2, 4.4), layout="constrained")
        plot(subject, ax=figure.add_subplot())
        with replacing(path) as draft:
            figure.savefig(draft, format=path.suffix[1:].lower(), dpi=150)

    return draw


def _label(group: Any) -> Any:
    return group if isinstance(group, str | int | float | None) else str(group)


DIGITS = Group(
    "Digit features, Benford tests and a classifier of numbers.",
    {"features": features, "benford": benford, "train": train, "classify": classify},
)
