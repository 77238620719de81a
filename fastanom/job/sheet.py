"""A job's results as a review list in Excel, with the cells to blame marked."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from fastanom.features.inputs import NUMBER
from fastanom.io.arrow import numbers_of
from fastanom.io.csv.cells import nulled
from fastanom.io.source import Source
from fastanom.io.writers.excel import SheetColumn, write_sheet
from fastanom.job.results import OutputColumns

_WORTH_MARKING = 0.5  # of the first reason's contribution


def write_review_list(
    path: Path, batch: pa.RecordBatch, layout: OutputColumns, source: Source
) -> None:
    # The kept columns follow `row`, and may have been renamed.
    kept = dict(zip(batch.schema.names[1:], layout.keep, strict=False))
    columns = {
        name: SheetColumn.of(array, source if name in kept else None, kept.get(name, ""))
        for name, array in zip(batch.schema.names, batch.columns, strict=True)
    }
    numbers = [layout.model.names[at] for at in layout.model.encoder.inputs.places_of(NUMBER)]
    flagged = numbers_of(batch["is_anomaly"]) == 1
    for place in range(1, min(layout.reasons, len(layout.model.names)) + 1):
        blamed = np.array([name or "" for name in batch[f"reason_{place}"].to_pylist()], object)
        first, own = (np.abs(numbers_of(batch[f"contribution_{k}"])) for k in (1, place))
        marked = flagged & (own >= _WORTH_MARKING * first) & ((own > 0) | (place == 1))
        is_other = ~np.isin(blamed, numbers)
        for name in (f"value_{place}", f"expected_{place}"):
            values = numbers_of(nulled(batch[name], is_other).cast(pa.float64()))
            marks = marked if name.startswith("value") else None
            columns[name] = columns[name]._replace(numbers=values, marked=marks)
        for name, original in kept.items():
            marks, earlier = marked & (blamed == original), columns[name].marked
            columns[name] = columns[name]._replace(
                marked=marks if earlier is None else marks | earlier
            )
    write_sheet(path, columns)
