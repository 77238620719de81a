"""A summary in words, as the terminal, the workbook and the notebook show it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from fastanom.text import cell, compact, counted, number, percent

Finding = Mapping[str, Any]
_LEADING = 10


def headline(summary: Mapping[str, Any]) -> str:
    flagged = f"{summary['flagged']:,} of {counted(summary['rows'], 'row')} flagged"
    share = f" ({percent(summary['flagged_rate'])})" if summary["flagged"] else ""
    if (apart := summary["apart"]) is None or not (apart or share):
        return f"{flagged}{share}."
    return f"{flagged}{share}. {number(apart) if apart else 'None'} stand{'s' * (apart < 2)} apart."


def leading(findings: Sequence[Finding]) -> list[Finding]:
    """The findings to show first. Drift in many columns must not crowd out the rows."""
    drift = [finding for finding in findings if finding["kind"] == "drift"]
    return [*drift[:_LEADING], *findings[len(drift) :][:_LEADING]]


def left_over(findings: Sequence[Finding]) -> str:
    count = len(findings) - len(leading(findings))
    return f"And {counted(count, 'more finding')}." if count else ""


def finding_cells(finding: Finding) -> list[str]:
    """Its rows, its example, its score and its sentence, with the example's first kept values."""
    kept = [f"{cell(name, 40)} {cell(value, 40)}" for name, value in finding["kept"].items()]
    why = f"{finding['why']} [{some(kept, 4)}]" if kept else finding["why"]
    score = finding["score"]
    shown = "" if score is None else number(score) if score < 1e7 else compact(score)
    return [number(finding["rows"]), cell(finding["example"]), shown, why]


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
    for role, title in (("quantity", "Quantities"), ("label", "Labels"), ("running", "Running")):
        if names := [name for name, own in summary["roles"].items() if own == role]:
            yield title, some(names, 30)
    if skipped := summary["skipped"]:
        yield "Skipped", some([f"{name} ({why})" for name, why in skipped.items()], 12)
    yield "Method", summary["method"] + (f", by {some(summary['by'], 8)}" if summary["by"] else "")
    if "cleared_rows" in (details := summary["details"]):
        anomalies, cleared = details["known_anomalies"], details["cleared_rows"]
        yield "Verdicts", f"{anomalies:,} anomaly, {cleared:,} fine"
    if summary.get("unique"):
        yield "Unique", some(summary["unique"], 30)
    rate = "" if summary["alpha"] is None else f", alpha {summary['alpha']:.3g}"
    when = ", at the end of the stream" if summary.get("stream") else ""
    yield "Threshold", f"{number(summary['threshold'], 6)} ({summary['rule']}{rate}){when}"
    for note in summary["notes"]:
        yield "Note", note


def some(items: Collection[str], most: int) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(islice(items, most)) + more
