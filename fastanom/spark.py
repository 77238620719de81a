"""Fitting and scoring Spark frames. Each partition runs the same steps as one machine does."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeVar

import pyarrow as pa

from fastanom.errors import FastanomError, check_integer, needs_extra
from fastanom.features.inputs import NUMBER, Inputs
from fastanom.io.arrow import numbers_of
from fastanom.io.source import Source
from fastanom.io.sources.inputs import open_source
from fastanom.job.results import OutputColumns
from fastanom.model.detector import Detector
from fastanom.model.fitting import learn
from fastanom.model.scan import Scan
from fastanom.stats.sample import EVERY_ROW

with needs_extra("spark"):
    from pyspark import TaskContext
    from pyspark.sql import Column, DataFrame, functions
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
    from pyspark.sql.types import DecimalType

AnyDetector = TypeVar("AnyDetector", bound=Detector)

MOST_ROWS_HELD = 1_000_000  # for a detector that keeps every training row


def fit(detector: AnyDetector, frame: DataFrame) -> AnyDetector:
    """Fit the detector and return it. The driver sees only summaries and a bounded sample."""
    _refuse_ordered(detector)
    plan, source = detector.plan(), _schema_of(frame)
    empty, rows = Scan(plan, source), frame.count()
    if empty.reservoir.capacity == EVERY_ROW and rows > MOST_ROWS_HELD:
        raise FastanomError(
            f"{plan.name} would bring all {rows:,} rows to the driver, and the limit "
            f"is {MOST_ROWS_HELD:,}. Set max_samples to fit on a sample."
        )
    inputs = empty.inputs

    def read(cutoff: float) -> Scan:
        def read_partition(sources: Iterator[Source]) -> Iterator[pa.RecordBatch]:
            task = TaskContext.get()
            scan = empty.for_shard(task.partitionId(), task.cpus())
            for source in sources:
                scan = scan.read_below(source, None, cutoff)
            yield pa.record_batch({"scan": [pickle.dumps(scan)]})

        parts = _map(frame, inputs, (), read_partition, "scan binary").collect()
        return reduce(Scan.merge, (pickle.loads(part.scan) for part in parts), empty)

    return detector.adopt(learn(empty.fill(read, rows)))


def score(
    detector: Detector, frame: DataFrame, keep: Sequence[str] | None = None, explain: int = 0
) -> DataFrame:
    """The frame with `score`, `is_anomaly`, and `explain` reasons for each flagged row.

    `keep` names the columns to pass through, by default all. Fewer are faster.
    """
    _refuse_ordered(detector)
    source = _schema_of(frame)
    model = detector.model_.bound_to(source)  # Workers see only some columns, so they go by name.
    source.require(kept := source.names if keep is None else list(keep))
    explain = check_integer("explain", explain, 0, 100_000)
    layout = OutputColumns(model, model.names, kept, explain, numbered=False)
    example = next(model.map(source, 1, layout.batch, kept))
    shared = frame.sparkSession.sparkContext.broadcast(layout)

    def score_partition(sources: Iterator[Source]) -> Iterator[pa.RecordBatch]:
        layout, jobs = shared.value, TaskContext.get().cpus()
        for batch in sources:
            yield from layout.model.map(batch, jobs, layout.batch, kept)

    inputs = model.encoder.inputs
    return _map(frame, inputs, kept, score_partition, from_arrow_schema(example.schema))


def _schema_of(frame: DataFrame) -> Source:
    return open_source(to_arrow_schema(frame.schema, timezone="UTC").empty_table())


def _map(
    frame: DataFrame,
    inputs: Inputs,
    kept: Sequence[str],
    work: Callable[[Iterator[Source]], Iterator[pa.RecordBatch]],
    schema: Any,
) -> DataFrame:
    """`mapInArrow` over these columns. It misreads a name with a dot, so they travel numbered.

    The JVM writes one array a fifth faster than its columns. Decimals stay apart, to round as ours.
    """
    decimals = {field.name for field in frame.schema if isinstance(field.dataType, DecimalType)}
    numbers = [inputs.names[place] for place in inputs.places_of(NUMBER)]
    packed = [name for name in numbers if name not in decimals and name not in kept]
    apart = list(dict.fromkeys([*kept, *(name for name in inputs.names if name not in packed)]))

    def column(name: str) -> Column:
        return functions.col(f"`{name.replace('`', '``')}`")

    def unpack(batch: pa.RecordBatch) -> Source:
        matrix = numbers_of(batch[0].flatten()).reshape(len(batch), len(packed))
        columns = [*matrix.T, *batch.columns[1:]]
        return open_source(dict(zip([*packed, *apart], columns, strict=True)))

    array = functions.array(*(column(name).cast("double") for name in packed))
    chosen = frame.select(array.cast("array<double>"), *map(column, apart))
    numbered = chosen.toDF(*(f"c{place}" for place in range(1 + len(apart))))
    return numbered.mapInArrow(lambda batches: work(map(unpack, batches)), schema)


def _refuse_ordered(detector: Detector) -> None:
    if detector.method == "monitor":
        raise FastanomError(
            "Monitor needs each series in time order, and Spark's partitions have none. Write the "
            "frame to Parquet sorted by time, and pass those files to fastanom.score."
        )
    if detector.get_params().get("shingle_size", 1) != 1:
        raise FastanomError(
            "Shingles need the rows in order, and Spark's partitions have none. "
            "Add the lagged columns with a window function, and use shingle_size=1."
        )
