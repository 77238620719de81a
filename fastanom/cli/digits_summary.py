"""The results of `fastanom digits`, for a person at a terminal."""

from typing import TYPE_CHECKING, Any

from fastanom.cli.terminal import show, show_facts, show_table
from fastanom.text import cell, number, percent

if TYPE_CHECKING:
    from fastanom.digits import Benford, TrainedClassifier
    from fastanom.digits.made_up import Classified

TOP = 10


def show_benford(result: "Benford", by: str | None, groups: list[dict[str, Any]]) -> None:
    apart = f"{result.zeros:,} zero, {result.nulls:,} missing, {result.too_short:,} too short"
    show_facts(
        [
            ("Test", result.test),
            ("Values", f"{result.count:,} (apart: {apart})"),
            ("MAD", f"{number(result.mad)}: {result.conformity}"),
            ("Chi-squared", f"{number(result.chi2)}, p-value {number(result.p_value, 3)}"),
        ]
    )
    if not result.count:
        return
    rows, wide = result.table.to_pylist(), len(result.digits) > TOP
    show()
    if wide:
        show("The digits that depart most", "bold")
        rows = sorted(rows, key=lambda row: -abs(row["z"]))[:TOP]
    show_table(
        ["digits" if wide else "digit", "observed", "expected", "share", "Benford", "z"],
        (
            [
                f"{row['digits']:0{1 + wide}}",
                number(row["observed"]),
                number(row["expected"]),
                percent(row["observed"] / result.count),
                percent(row["expected"] / result.count),
                f"{row['z']:+.1f}",
            ]
            for row in rows
        ),
    )
    if by:
        show()
        show("The groups that depart most beyond chance", "bold")
        figures = ("count", "mad", "excess_mad", "p_value")
        show_table(
            [by, "values", "MAD", "excess", "p", "verdict"],
            (
                [_shown(g["group"]), *(number(g[k], 3) for k in figures), g["conformity"]]
                for g in groups
            ),
            left=[0, 5],
        )


def show_training(training: "TrainedClassifier") -> None:
    found, classes = training.as_dict(), [str(name) for name in training.model.classes_]
    rows = f"{training.fitted_rows:,} fitted, {training.confusion.rows:,} held out"
    show_facts(
        [
            ("Rows", f"{rows}, {training.left_out:,} without a number or a label"),
            ("Positive", classes[1]),
            *(
                (k.capitalize(), f"{found[k]:.3f}")
                for k in ("accuracy", "precision", "recall", "f1")
            ),
        ]
    )
    show()
    show_table(
        ["held out", *(f"called {name}" for name in classes)],
        ([name, *map(number, row)] for name, row in zip(classes, found["confusion"], strict=True)),
        left=[0],
    )
    show()
    shares = training.importances.items()
    show_table(["feature", "importance"], ([k, f"{share:.3f}"] for k, share in shares), left=[0])


def show_classes(found: "Classified") -> None:
    classified = sum(found.predicted.values())
    facts = [("Rows", f"{found.rows:,}, of which {found.rows - classified:,} have no number")]
    facts += [(name, f"{count:,}") for name, count in found.predicted.items()]
    if found.unfamiliar:
        reason = "have a length or a digit that training did not see; do not trust their class"
        facts.append(("Unfamiliar", f"{found.unfamiliar:,} {reason}"))
    show_facts(facts)


def _shown(group: Any) -> str:
    return "(missing)" if group is None else cell(group, 24)
