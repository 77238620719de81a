"""A job's results as a workbook: the list to review, and a sheet of findings."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import fastanom
from fastanom.features.inputs import NUMBER
from fastanom.io.arrow import numbers_of, validity_of
from fastanom.io.csv.cells import nulled
from fastanom.io.source import Source
from fastanom.io.writers.excel import Line, SheetColumn, write_workbook
from fastanom.io.writers.names import kept_names
from fastanom.job.facts import facts, headline, some
from fastanom.job.results import OutputColumns
from fastanom.model.reasons.columns import REASON_COLUMNS
from fastanom.text import counted

_WORTH_SHOWING, _WORTH_MARKING = 0.2, 0.5  # of the first reason's contribution


def write_review_list(
    path: Path,
    batch: pa.RecordBatch,
    per_finding: int | None,
    layout: OutputColumns,
    source: Source,
    summary: Mapping[str, Any],
) -> None:
    # The kept columns follow `row`, and may have been renamed.
    kept = dict(zip(batch.schema.names[1:], layout.keep, strict=False))
    columns = {
        name: SheetColumn.of(array, source if name in kept else None, kept.get(name, ""))
        for name, array in zip(batch.schema.names, batch.columns, strict=True)
    }
    columns["score"] = columns["score"]._replace(style="#,##0.00#")
    for place in range(1, min(layout.reasons, len(layout.model.names)) + 1):
        _lay_out_reason(place, batch, layout, kept, columns)
    verdict = SheetColumn.of(pa.nulls(len(batch), pa.string()))._replace(
        choices=["anomaly", "fine"]
    )
    first = {"verdict": verdict} | ({"why": columns.pop("why")} if "why" in columns else {})
    names = kept_names([*columns], ["verdict"])
    others = {names[name]: column for name, column in columns.items()}
    few = f", at most {per_finding:,} of each finding" if per_finding else ""
    chosen = f"{counted(len(batch), 'row')}, the highest first{few}. `row` counts from 0."
    write_workbook(path, first | others, _findings_sheet(summary, source.files, chosen))


def _lay_out_reason(
    place: int,
    batch: pa.RecordBatch,
    layout: OutputColumns,
    kept: Mapping[str, str],
    columns: dict[str, SheetColumn],
) -> None:
    """Blank the reason where it adds next to nothing, and mark its cell where it adds much."""
    first, own = (np.abs(numbers_of(batch[f"contribution_{k}"])) for k in (1, place))
    is_weak = (place > 1) & ~(own > _WORTH_SHOWING * first)
    marked = (numbers_of(batch["is_anomaly"]) == 1) & ~is_weak & (own >= _WORTH_MARKING * first)
    if layout.repeats:  # No one cell is to blame for a repeat.
        marked &= ~validity_of(batch["repeats"])
    blamed = np.array([name or "" for name in batch[f"reason_{place}"].to_pylist()], object)
    numbers = [layout.model.names[at] for at in layout.model.encoder.inputs.places_of(NUMBER)]
    for part in REASON_COLUMNS:
        column = SheetColumn.of(cells := nulled(batch[f"{part}_{place}"], is_weak))
        if part in ("value", "expected"):  # These are text if the model reads any text.
            values = numbers_of(nulled(cells, ~np.isin(blamed, numbers)).cast(pa.float64()))
            column = column._replace(numbers=values, marked=marked if part == "value" else None)
        columns[f"{part}_{place}"] = column
    for name, original in kept.items():
        marks, earlier = marked & (blamed == original), columns[name].marked
        columns[name] = columns[name]._replace(marked=marks if earlier is None else marks | earlier)


def _findings_sheet(
    summary: Mapping[str, Any], files: Sequence[str], chosen: str
) -> Iterator[Line]:
    yield Line(["column", "finding", "rows", "example row", "score"], is_heading=True)
    for finding in summary["findings"]:
        yield Line([finding[key] for key in ("column", "why", "rows", "example", "score")])
    yield Line([])
    yield Line(["This run", headline(summary)], is_heading=True)
    if files:
        yield Line(["Input", some([Path(file).name for file in files], 20)])
    yield Line(["The list", chosen])
    yield from map(Line, facts(summary))
    made = f"{datetime.now().astimezone():%Y-%m-%d at %H:%M %Z}"
    yield Line(["Made", f"with fastanom {fastanom.__version__} on {made}"])
