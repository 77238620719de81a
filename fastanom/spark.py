"""Fitting and scoring Spark frames. Each partition runs the same steps as one machine does."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeVar

import pyarrow as pa

from fastanom.errors import FastanomError, check_integer, needs_extra
from fastanom.io.arrow import numbers_of
from fastanom.io.rows import choose_columns
from fastanom.io.source import Source
from fastanom.io.sources.inputs import open_source
from fastanom.job.results import OutputColumns, Scored
from fastanom.methods.contract import Detector
from fastanom.methods.training import Training

with needs_extra("spark"):
    from pyspark import TaskContext
    from pyspark.sql import Column, DataFrame, functions
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
    from pyspark.sql.types import DecimalType

AnyDetector = TypeVar("AnyDetector", bound=Detector[Any])

MOST_ROWS_HELD = 1_000_000  # for a detector that keeps every training row


def fit(detector: AnyDetector, frame: DataFrame) -> AnyDetector:
    """Fit the detector and return it. The driver sees only summaries and a bounded sample."""
    _refuse_shingles(detector)
    source = _schema_of(frame)
    names = choose_columns(source, detector.columns)
    blank, rows = detector.new_training(source, names), frame.count()
    if blank.holds_every_row and rows > MOST_ROWS_HELD:
        raise FastanomError(
            f"{type(detector).__name__} would bring all {rows:,} rows to the driver, and the limit "
            f"is {MOST_ROWS_HELD:,}. Set max_samples to fit on a sample."
        )
    kind, params = type(detector), detector.get_params()

    def read(cutoff: float) -> Training:
        def read_partition(sources: Iterator[Source]) -> Iterator[pa.RecordBatch]:
            worker, shard = _on_task(kind(**params)), TaskContext.get().partitionId()
            training = None
            for source in sources:
                training = training or worker.new_training(source, names, shard)
                training = worker.read_rows(training, source, cutoff)
            if training:
                yield pa.record_batch({"training": [pickle.dumps(training)]})

        parts = _map(frame, names, (), read_partition, "training binary").collect()
        return reduce(Training.merge, (pickle.loads(part.training) for part in parts), blank)

    return detector.learn(blank.fill(read, rows))


def score(
    detector: Detector[Any], frame: DataFrame, keep: Sequence[str] | None = None, explain: int = 0
) -> DataFrame:
    """The frame with `score`, `is_anomaly`, and `explain` reasons for each flagged row.

    `keep` names the columns to pass through, by default all. Fewer are faster.
    """
    _refuse_shingles(detector)
    source = _schema_of(frame)
    names = detector.columns_in(source)
    source.require(kept := source.names if keep is None else list(keep))
    explain = check_integer("explain", explain, 0, detector.max_columns)
    layout = OutputColumns(names, explain, detector.signed_parts, numbered=False)
    example = layout.batch(Scored.by(detector, detector.bind(source).empty_chunk(kept), own=False))
    model = detector.model_only()  # Workers see only some columns, so they bind by name.
    model.fitted_ = model.fitted_._replace(names=list(names), array_width=0)
    shared = frame.sparkSession.sparkContext.broadcast(model)

    def score_partition(sources: Iterator[Source]) -> Iterator[pa.RecordBatch]:
        worker = _on_task(shared.value)
        for batch in sources:
            yield from worker.bind(batch).map(
                lambda chunk: layout.batch(Scored.by(worker, chunk, own=False)), "Scoring", kept
            )

    return _map(frame, names, kept, score_partition, from_arrow_schema(example.schema))


def _on_task(detector: AnyDetector) -> AnyDetector:
    """Spark runs a task on each core already."""
    return detector.set_params(n_jobs=TaskContext.get().cpus())


def _schema_of(frame: DataFrame) -> Source:
    return open_source(to_arrow_schema(frame.schema, timezone="UTC").empty_table())


def _map(
    frame: DataFrame,
    numbers: Sequence[str],
    kept: Sequence[str],
    work: Callable[[Iterator[Source]], Iterator[pa.RecordBatch]],
    schema: Any,
) -> DataFrame:
    """`mapInArrow` over these columns. It misreads a name with a dot, so they travel numbered.

    The JVM writes one array a fifth faster than its columns. Decimals stay apart, to round as ours.
    """
    decimals = {field.name for field in frame.schema if isinstance(field.dataType, DecimalType)}
    packed = [name for name in numbers if name not in decimals and name not in kept]
    apart = list(dict.fromkeys([*kept, *(name for name in numbers if name in decimals)]))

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


def _refuse_shingles(detector: Detector[Any]) -> None:
    if detector.get_params().get("shingle_size", 1) != 1:
        raise FastanomError(
            "Shingles need the rows in order, and Spark's partitions have none. "
            "Add the lagged columns with a window function, and use shingle_size=1."
        )
