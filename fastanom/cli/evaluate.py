"""`fastanom evaluate`."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from fastanom.cli.command import AsJson, Jobs, command
from fastanom.cli.options import Option
from fastanom.cli.terminal import show, show_facts, show_json, show_table
from fastanom.errors import FastanomError
from fastanom.text import number, percent


@command
def evaluate(
    source: Any,
    label: Annotated[
        str,
        Option(metavar="COL", help="The column of verdicts: 1 or anomaly, 0 or fine, or blank."),
    ],
    review_cost: Annotated[
        float | None, Option(metavar="F", help="What it costs to review one flagged row.")
    ] = None,
    miss_cost: Annotated[
        float | None,
        Option(
            metavar="G",
            help="What one missed anomaly costs. With both costs, find the cheapest threshold.",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="T", help="Rate the flags score > T, instead of is_anomaly."),
    ] = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Rate scores against labels, and choose a threshold by cost."""
    from fastanom.stats.confusion import Costs
    from fastanom.stats.evaluation import evaluate_scores

    if review_cost is not None and miss_cost is not None:
        costs = Costs.checked(review_cost, miss_cost)
    elif review_cost is None and miss_cost is None:
        costs = None
    else:
        raise FastanomError("Give both --review-cost and --miss-cost, or neither.")
    (show_json if as_json else _show)(evaluate_scores(source, label, costs, threshold, jobs))


def _show(result: Mapping[str, Any]) -> None:
    show_facts(_facts(result))
    columns = {"confusion": "as flagged", "best_threshold": "cheapest"}
    outcomes = {title: result[key] for key, title in columns.items() if key in result}
    if outcomes:
        show()
        rows = (
            [title, *(text(outcome[key]) for outcome in outcomes.values())]
            for key, title, text in _OUTCOME
            if all(key in outcome for outcome in outcomes.values())
        )
        show_table(["", *outcomes], rows, left=[0])


def _facts(result: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Rows", f"{result['rows']:,}"
    if result["unscored"] or result["unlabelled"]:
        yield "Left out", f"{result['unscored']:,} unscored, {result['unlabelled']:,} unlabelled"
    share = result["positives"] / (result["positives"] + result["negatives"])
    yield "Anomalies", f"{result['positives']:,} ({percent(share)})"
    yield "ROC AUC", f"{result['roc_auc']:.4f}"
    yield "Average precision", f"{result['average_precision']:.4f}"
    if best := result.get("best_threshold"):
        # Every digit is shown, since a rounded threshold would flag other rows.
        rule = f"flag scores above {best['threshold']!r}" if best["flagged"] else "flag nothing"
        yield "Cheapest", rule
    for note in result["notes"]:
        yield "Note", note


_OUTCOME = (
    ("flagged", "Flagged", number),
    ("true_positives", "Anomalies caught", number),
    ("false_negatives", "Anomalies missed", number),
    ("false_positives", "False alarms", number),
    ("true_negatives", "Normal, not flagged", number),
    ("precision", "Precision", percent),
    ("recall", "Recall", percent),
    ("f1", "F1", number),
    ("accuracy", "Accuracy", percent),
    ("cost", "Cost per row", number),
)
