"""A summary in words, as the terminal, the workbook and the notebook show it."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

from fastanom.text import counted, number, percent


def headline(summary: Mapping[str, Any]) -> str:
    flagged = f"{summary['flagged']:,} of {counted(summary['rows'], 'row')} flagged"
    share = f" ({percent(summary['flagged_rate'])})" if summary["flagged"] else ""
    if (apart := summary["apart"]) is None or not (apart or share):
        return f"{flagged}{share}."
    return f"{flagged}{share}. {number(apart) if apart else 'None'} stand{'s' * (apart < 2)} apart."


def facts(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """How the run went and how it was made, each fact under a short title."""
    if summary.get("roc_auc") is not None:
        yield "Caught", f"{summary['caught']:,} of {summary['positives']:,} labelled anomalies"
        area, precision = summary["roc_auc"], summary["average_precision"]
        yield "Quality", f"ROC AUC {area:.4f}, average precision {precision:.4f}"
    if rates := summary.get("column_rates"):
        ranked = sorted(rates, key=rates.get, reverse=True)
        yield "By column", some([f"{name} {percent(rates[name])}" for name in ranked], 30)
    if "flagged" not in summary:
        yield "Rows", f"{summary['rows']:,}"
    if summary.get("unscored"):
        yield "Unscored", counted(summary["unscored"], "row")
    if blanks := summary.get("missing"):
        ranked = sorted(blanks, key=blanks.get, reverse=True)
        yield "Blanks", some([f"{name} ({blanks[name]:,})" for name in ranked], 8)
    yield "Columns", f"{len(summary['columns']):,}: {some(summary['columns'], 30)}"
    if skipped := summary["skipped"]:
        yield "Skipped", some([f"{name} ({why})" for name, why in skipped.items()], 12)
    yield "Method", summary["method"] + (f", by {some(summary['by'], 8)}" if summary["by"] else "")
    rate = "" if summary["alpha"] is None else f", alpha {summary['alpha']:.3g}"
    when = ", at the end of the stream" if summary.get("stream") else ""
    yield "Threshold", f"{number(summary['threshold'], 6)} ({summary['rule']}{rate}){when}"
    for note in summary["notes"]:
        yield "Note", note


def some(items: Collection[str], most: int) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(islice(items, most)) + more
