"""The summary of a job, for a person at a terminal."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

from fastanom.cli.terminal import show, show_facts, show_table
from fastanom.text import cell, compact, number, percent

_ROWS_SHOWN = 10
_KEPT_SHOWN = 3


def show_summary(summary: Mapping[str, Any]) -> None:
    show_facts(_facts(summary))
    if incidents := summary.get("incidents"):
        _show_incidents(incidents, summary["incident_count"])
    if top := summary.get("top", [])[:_ROWS_SHOWN]:
        label = summary["label"]
        others = [name for name in top[0]["kept"] if name != label]
        kept = others[:_KEPT_SHOWN] if label is None else [*others[: _KEPT_SHOWN - 1], label]
        explained = any(row["reasons"] for row in top)
        header = ["row", *kept, "score", "flag", *(["reasons"] if explained else [])]
        show()
        show("Highest scores", style="bold")
        show_table(header, (_cells(row, kept)[: len(header)] for row in top), left=[len(kept) + 3])


def _show_incidents(incidents: list[dict[str, Any]], count: int) -> None:
    highest = sorted(incidents, key=lambda incident: -incident["score"])[:_ROWS_SHOWN]
    keys = list(highest[0]["series"])
    rows = (
        [*map(cell, [*one["series"].values(), one["start"], one["end"], one["rows"], one["why"]])]
        for one in highest
    )
    show()
    show(f"Incidents: the highest {len(highest)} of {count:,}", style="bold")
    show_table([*keys, "start", "end", "rows", "why"], rows, left=[len(keys) + 3])


def _facts(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for why in summary.get("drift_reasons", {}).values():
        yield "Drift", why
    details = (
        f"{name.replace('_', ' ')} {number(value, 6) if isinstance(value, float) else value}"
        for name, value in summary["details"].items()
        if not isinstance(value, list | dict | None)
    )
    yield "Method", ", ".join([summary["method"], *details])
    yield "Columns", f"{len(summary['columns']):,}: {_some(summary['columns'], 30)}"
    if skipped := summary["skipped"]:
        yield "Skipped", _some([f"{name} ({why})" for name, why in skipped.items()], 12)
    yield "Rows", f"{summary['rows']:,}"
    if summary.get("unscored"):
        at_fault = _some([f"{name} ({n:,})" for name, n in summary["missing"].items()], 8)
        yield (
            "Unscored",
            f"{summary['unscored']:,}" + (at_fault and f", for missing values in {at_fault}"),
        )
    rate = "" if summary["alpha"] is None else f", alpha {summary['alpha']:.3g}"
    yield "Threshold", f"{number(summary['threshold'], 6)} ({summary['rule']}{rate})"
    if "flagged" in summary:
        yield (
            "Flagged",
            f"{summary['flagged']:,} ({percent(summary['flagged_rate'])} of scored rows)",
        )
    if rates := summary.get("column_rates"):
        ranked = sorted(rates, key=rates.get, reverse=True)
        yield "By column", _some([f"{name} {percent(rates[name])}" for name in ranked], 30)
    if summary.get("roc_auc") is not None:
        yield "Caught", f"{summary['caught']:,} of {summary['positives']:,} labelled anomalies"
        area, precision = summary["roc_auc"], summary["average_precision"]
        yield "Quality", f"ROC AUC {area:.4f}, average precision {precision:.4f}"
    for note in summary["notes"]:
        yield "Note", note
    if summary["output"]:
        yield "Written", summary["output"]


def _cells(row: Mapping[str, Any], kept: list[str]) -> list[str]:
    reasons = (f"{why['column']} ({compact(why['contribution'])})" for why in row["reasons"])
    return [
        str(row["row"]),
        *(cell(row["kept"][name], 40) for name in kept),
        number(row["score"]) if row["score"] < 1e7 else compact(row["score"]),
        "yes" if row["is_anomaly"] else "no",
        ", ".join(reasons),
    ]


def _some(items: Collection[str], most: int) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(islice(items, most)) + more
