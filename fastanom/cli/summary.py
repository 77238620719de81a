"""The summary of a job, for a person at a terminal: what was found, and then how."""

import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from fastanom.cli.terminal import show, show_facts, show_table
from fastanom.text import cell, compact, counted, moment, number, percent

_ROWS_SHOWN, _KEPT_SHOWN = 10, 3
_ROOM_FOR_THE_REST = 48  # of a line, beside the kept columns


def show_summary(summary: Mapping[str, Any]) -> None:
    if changes := summary.get("drift_reasons"):
        show(f"Drift in {counted(len(changes), 'column')}", style="bold")
        show_facts(("-", why) for why in islice(changes.values(), _ROWS_SHOWN))
        if others := summary["drift"][_ROWS_SHOWN:]:
            show_facts([("-", f"Also {_some(others, 30)}.")])
        show()
    if "flagged" in summary:
        show(_headline(summary), style="bold")
        show()
    if incidents := summary.get("incidents"):
        _show_incidents(incidents, summary["incident_count"])
    if top := summary.get("top"):
        _show_rows(top[: _ROWS_SHOWN // (2 if incidents else 1)], summary["label"])
    show_facts(_facts(summary))


def _headline(summary: Mapping[str, Any]) -> str:
    flagged = f"{summary['flagged']:,} of {counted(summary['rows'], 'row')} flagged"
    share = f" ({percent(summary['flagged_rate'])})" if summary["flagged"] else ""
    if (apart := summary["apart"]) is None or not (apart or share):
        return f"{flagged}{share}."
    return f"{flagged}{share}. {number(apart) if apart else 'None'} stand{'s' * (apart < 2)} apart."


def _show_incidents(incidents: Sequence[Mapping[str, Any]], count: int) -> None:
    def cells(incident: Mapping[str, Any]) -> list[str]:
        start, end = moment(incident["start"]), moment(incident["end"])
        series = ", ".join(cell(key, 40) or "blank" for key in incident["series"].values())
        why = f"{series}: {incident['why']}" if series else incident["why"]
        return [start, "" if end == start else end, number(incident["rows"]), why]

    highest = sorted(incidents, key=lambda incident: -incident["score"])[:_ROWS_SHOWN]
    show(counted(count, "incident") + ", the highest first" * (count > 1), style="bold")
    show_table(["start", "end", "rows", "why"], map(cells, highest), left=[3])
    show()


def _show_rows(top: Sequence[Mapping[str, Any]], label: str | None) -> None:
    others = [name for name in top[0]["kept"] if name != label]
    names = others[:_KEPT_SHOWN] if label is None else [*others[: _KEPT_SHOWN - 1], label]
    kept = [[cell(name, 40), *(cell(row["kept"][name], 40) for row in top)] for name in names]
    why = ["why", *(row["why"] or "" for row in top)]
    room = shutil.get_terminal_size().columns - _ROOM_FOR_THE_REST
    while kept and sum(max(map(len, column)) + 2 for column in kept) > room:
        name, *values = kept.pop()  # Where it would squeeze the sentence, it follows that.
        why[1:] = [f"{text} [{name} {value}]" for text, value in zip(why[1:], values, strict=True)]
    scores = (number(row["score"]) if row["score"] < 1e7 else compact(row["score"]) for row in top)
    columns = [["row", *(str(row["row"]) for row in top)], *kept, ["score", *scores]]
    if not all(row["is_anomaly"] for row in top):
        columns.append(["flag", *("yes" if row["is_anomaly"] else "no" for row in top)])
    header, *rows = zip(*columns, *[why][: any(why[1:])], strict=True)
    show("Highest scores", style="bold")
    show_table(header, rows, left=[len(columns)])
    show()


def _facts(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if summary.get("roc_auc") is not None:
        yield "Caught", f"{summary['caught']:,} of {summary['positives']:,} labelled anomalies"
        area, precision = summary["roc_auc"], summary["average_precision"]
        yield "Quality", f"ROC AUC {area:.4f}, average precision {precision:.4f}"
    if rates := summary.get("column_rates"):
        ranked = sorted(rates, key=rates.get, reverse=True)
        yield "By column", _some([f"{name} {percent(rates[name])}" for name in ranked], 30)
    if "flagged" not in summary:
        yield "Rows", f"{summary['rows']:,}"
    if summary.get("unscored"):
        yield "Unscored", counted(summary["unscored"], "row")
    if blanks := summary.get("missing"):
        ranked = sorted(blanks, key=blanks.get, reverse=True)
        yield "Blanks", _some([f"{name} ({blanks[name]:,})" for name in ranked], 8)
    yield "Columns", f"{len(summary['columns']):,}: {_some(summary['columns'], 30)}"
    if skipped := summary["skipped"]:
        yield "Skipped", _some([f"{name} ({why})" for name, why in skipped.items()], 12)
    details = (
        f"{name.replace('_', ' ')} {number(value, 6) if isinstance(value, float) else value}"
        for name, value in summary["details"].items()
        if not isinstance(value, list | dict | None)
    )
    yield "Method", ", ".join([summary["method"], *details])
    rate = "" if summary["alpha"] is None else f", alpha {summary['alpha']:.3g}"
    when = ", at the end of the stream" if summary.get("stream") else ""
    yield "Threshold", f"{number(summary['threshold'], 6)} ({summary['rule']}{rate}){when}"
    for note in summary["notes"]:
        yield "Note", note
    if summary["output"]:
        yield "Written", summary["output"]


def _some(items: Collection[str], most: int) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(islice(items, most)) + more
