"""The summary of a job, for a person at a terminal: what was found, and then how."""

import shutil
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from fastanom.cli.terminal import show, show_facts, show_table
from fastanom.job.facts import facts, headline, some
from fastanom.text import cell, compact, counted, moment, number

_ROWS_SHOWN, _KEPT_SHOWN = 10, 3
_ROOM_FOR_THE_REST = 48  # of a line, beside the kept columns


def show_summary(summary: Mapping[str, Any]) -> None:
    if changes := summary.get("drift_reasons"):
        show(f"Drift in {counted(len(changes), 'column')}", style="bold")
        show_facts(("-", why) for why in islice(changes.values(), _ROWS_SHOWN))
        if others := summary["drift"][_ROWS_SHOWN:]:
            show_facts([("-", f"Also {some(others, 30)}.")])
        show()
    if "flagged" in summary:
        show(headline(summary), style="bold")
        show()
    if incidents := summary.get("incidents"):
        _show_incidents(incidents, summary["incident_count"])
    if top := summary.get("top"):
        _show_rows(top[: _ROWS_SHOWN // (2 if incidents else 1)], summary["label"])
    show_facts([*facts(summary), *([("Written", summary["output"])] if summary["output"] else [])])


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
