"""A frame with its results beside it."""

import copy
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import pyarrow as pa

from fastanom.errors import FastanomError, check_integer
from fastanom.io.sources.inputs import open_source
from fastanom.io.writers.names import kept_names
from fastanom.model.model import Model
from fastanom.model.reasons.columns import MOST_REASONS, explained_batch
from fastanom.model.reasons.explainer import Explainer


def annotate(model: Model, frame: Any, explain: int, jobs: int) -> Any:
    if isinstance(frame, pa.RecordBatch):
        table = annotate(model, pa.table(frame), explain, jobs)
        return pa.record_batch([array.combine_chunks() for array in table.columns], table.schema)
    try:
        own = nw.from_native(frame, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise FastanomError("Several columns of the frame have one name. Rename them.") from error
    if isinstance(own, nw.LazyFrame) and own.implementation.is_polars():
        return annotate(model, frame.collect(), explain, jobs).lazy()
    if not isinstance(own, nw.DataFrame):
        raise FastanomError(
            f"annotate takes a pandas or polars frame or an Arrow table, not {type(frame).__name__}"
            ". Make one of it, as with pandas.DataFrame(array), or use detect for just the scores "
            "and flags, or fastanom.score for files."
        )
    source, count = open_source(frame), check_integer("explain", explain, 0, MOST_REASONS)
    work = partial(explained_batch, Explainer(model.bound_to(source)), count)
    table = pa.Table.from_batches(model.map(source, jobs, work))
    results = nw.from_arrow(table, backend=own.implementation)
    if own.implementation.is_pandas() and table["is_anomaly"].null_count:
        # pandas would hold these as objects, by which it cannot filter.
        results = nw.from_native(results.to_native().astype({"is_anomaly": "boolean"}))
    names = kept_names([name for name in own.columns if isinstance(name, str)], results.columns)
    renamed = own.rename({name: free for name, free in names.items() if name != free})
    whole = renamed.with_columns(results.iter_columns()).to_native()  # by place, whatever the index
    if own.implementation.is_pandas():
        whole.attrs = copy.deepcopy(frame.attrs)
    return whole
