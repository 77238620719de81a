"""Fitting and scoring Spark frames. Each partition runs the same steps as one machine does.

Only the DataFrame API is used, so all of it also works under Spark Connect.
"""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fastanom.blas import on_one_blas_thread
from fastanom.errors import FastanomError, check_integer, needs_extra
from fastanom.features.inputs import NUMBER, TIME, Inputs
from fastanom.io.arrow import numbers_of, single
from fastanom.io.blocks import matrix_block
from fastanom.io.rows import one_or_many
from fastanom.io.source import Chunk, Piece, Request, Source
from fastanom.io.sources.frames import ColumnSource
from fastanom.io.timestamps import TimeFormat
from fastanom.io.writers.names import kept_names
from fastanom.model.detector import Detector
from fastanom.model.fitting import learn
from fastanom.model.model import Model
from fastanom.model.reasons.columns import MOST_REASONS, explained_batch
from fastanom.model.reasons.explainer import Explainer
from fastanom.model.scan import Scan
from fastanom.stats.sample import EVERY_ROW

with needs_extra("spark"):
    from pyspark import TaskContext
    from pyspark.sql import Column, DataFrame, functions, types
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type

AnyDetector = TypeVar("AnyDetector", bound=Detector)
Batches = Iterator[pa.RecordBatch]

MOST_ROWS_HELD = 1_000_000  # for a detector that keeps every training row
_ROWS_FOR_DRIFT = 8192
_CLOCK = pa.timestamp("us")
_ZONE_SETTING = "spark.sql.session.timeZone"


@on_one_blas_thread
def fit(detector: AnyDetector, frame: DataFrame) -> AnyDetector:
    """Fit the detector and return it. The driver sees only summaries and a bounded sample.

    Parameters:
        detector: Any detector that does not need the rows in order.
        frame: The training rows. They are counted, and then read once as a rule.

    Example:
        detector = fa.spark.fit(fa.IsolationForest(), spark.table("payments"))
    """
    _refuse_ordered(detector)
    plan, source = detector.plan(), _FrameSource(frame)
    empty, rows = Scan(plan, source), frame.count()
    if empty.reservoir.capacity == EVERY_ROW and rows > MOST_ROWS_HELD:
        raise FastanomError(
            f"{plan.name} would bring all {rows:,} rows to the driver, and the limit "
            f"is {MOST_ROWS_HELD:,}. Set max_samples to fit on a sample."
        )
    packing, columns = source.pack(empty.inputs, [clock.name for clock in empty.clocks])

    def read(cutoff: float) -> Scan:
        def read_partition(batches: Batches) -> Batches:
            task = TaskContext.get()
            scan = empty.for_shard(task.partitionId(), task.cpus())
            for batch in batches:
                scan = scan.read_below(packing.unpack(batch.columns), None, cutoff)
            yield pa.record_batch({"scan": [pickle.dumps(scan)]})

        parts = source.frame.select(columns).mapInArrow(read_partition, "scan binary").collect()
        return reduce(Scan.merge, (pickle.loads(part.scan) for part in parts), empty)

    return detector.adopt(learn(empty.fill(read, rows)))


def score(
    detector: Detector, frame: DataFrame, keep: Sequence[str] | None = None, explain: int = 0
) -> DataFrame:
    """The frame with the columns `score` and `is_anomaly`.

    Parameters:
        detector: One that was fitted on Spark or on one machine.
        frame: The rows to score. It may be a streaming frame.
        keep: The columns to pass through, by default all. They may be of any type.
        explain: How many reasons to give for each flagged row.

    Example:
        fa.spark.score(detector, spark.table("payments"), explain=2).where("is_anomaly").show()
    """
    _refuse_ordered(detector)
    source = _FrameSource(frame)
    source.require(kept := source.names if keep is None else one_or_many(keep))
    explain = check_integer("explain", explain, 0, MOST_REASONS)
    model = _bound(detector.model_, source)
    packing, columns = source.pack(model.encoder.inputs)

    def score_batch(arrays: Sequence[pa.Array]) -> pa.Table:
        rows, jobs = packing.unpack(arrays), TaskContext.get().cpus()
        work = partial(explained_batch, Explainer(model), explain)
        return pa.Table.from_batches(model.map(rows, jobs, work))

    needed = model.encoder.inputs.needed
    no_rows = _Batch(needed, source.schema.empty_table().select(needed).columns, 0)
    results = next(
        model.map(no_rows, 1, partial(explained_batch, Explainer(model), explain))
    ).schema
    call = _udf(score_batch, from_arrow_schema(results))
    scored = source.frame.withColumn("results", call(*columns))
    names = kept_names(kept, results.names)
    return scored.select(*(source.column(name).alias(names[name]) for name in names), "results.*")


def drift(detector: Detector, frame: DataFrame) -> pa.Table:
    """The table of `Detector.drift`. The driver sees a sample of some thousand rows.

    Parameters:
        detector: One that was fitted on Spark or on one machine.
        frame: The rows to compare with the training rows. They are counted, and read once.

    Example:
        changes = fa.spark.drift(detector, spark.table("payments")).to_pylist()
    """
    profile, source = detector.model_.required_profile(), _FrameSource(frame)
    inputs = _bound(detector.model_, source).encoder.inputs
    packing, columns = source.pack(inputs, profile.clock_in(source))
    count = frame.count()
    sample = source.frame.select(columns).sample(min(_ROWS_FOR_DRIFT / max(count, 1), 1.0), 0)
    rows = packing.unpack([single(column) for column in sample.toArrow().columns])
    found = profile.read(inputs.rows(rows, 1))
    weights = found.weights * (count / max(rows.rows or 0, 1))
    return profile.compare(found._replace(weights=weights), inputs.names)


def _refuse_ordered(detector: Detector) -> None:
    if detector.needs_order:
        raise FastanomError(
            f"This {type(detector).__name__} needs its rows in time order, and Spark's partitions "
            "have no order. Write the frame to Parquet sorted by time, and pass those files to "
            "fastanom.score."
        )


def _bound(model: Model, source: Source) -> Model:
    """Settle what one batch cannot tell: which columns the model reads, and its dates' order."""
    model = model.bound_to(source)
    inputs = model.encoder.inputs
    orders = [
        source.time_format(name, order or None).order or "" if kind == TIME else ""
        for name, kind, order in zip(inputs.names, inputs.kinds, inputs.date_orders, strict=True)
    ]
    return replace(
        model, encoder=replace(model.encoder, inputs=replace(inputs, date_orders=orders))
    )


def _udf(work: Callable[[Sequence[pa.Array]], pa.Table], schema: Any) -> Callable[..., Column]:
    """A Spark function that gives one row of `work`'s table for each row of its arguments.

    It answers only once it has read its whole partition. The JVM writes to Python until the socket
    is full, and only then reads. Earlier answers would thus fill both directions of the socket, and
    in that state a TCP connection has been seen to stall for good.
    """

    # Spark passes a single argument without a tuple around it.
    def on_arrow(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        tables = [work(batch if isinstance(batch, tuple) else [batch]) for batch in batches]
        return (single(table.to_struct_array()) for table in tables)

    if hasattr(functions, "arrow_udf"):
        udf = functions.arrow_udf(on_arrow, schema)
    else:  # Spark 4.0 passes pandas objects only, which is slower.

        def on_pandas(batches: Iterator[Any]) -> Iterator[Any]:
            columns = (batch if isinstance(batch, tuple) else [batch] for batch in batches)
            results = on_arrow(tuple(map(pa.array, series)) for series in columns)
            return (pa.Table.from_struct_array(result).to_pandas() for result in results)

        with warnings.catch_warnings(action="ignore"):  # It asks for hints, which need pandas.
            udf = functions.pandas_udf(on_pandas, schema, functions.PandasUDFType.SCALAR_ITER)
    return udf.asNondeterministic()  # Otherwise a filter on a result scores each row twice.


class _Packing(NamedTuple):
    """How columns travel to Python. The JVM writes one array a fifth faster than its columns."""

    packed: list[str]
    apart: list[str]
    clocks: list[str]  # Of the columns apart, these travel as microseconds on their zone's clock.

    def unpack(self, arrays: Sequence[pa.Array]) -> Source:
        matrix = numbers_of(arrays[0].flatten()).reshape(len(arrays[0]), len(self.packed))
        apart = (
            array.cast(pa.int64()).view(_CLOCK) if name in self.clocks else array
            for name, array in zip(self.apart, arrays[1:], strict=True)
        )
        return _Batch([*self.packed, *self.apart], [*matrix.T, *apart], len(matrix))


class _Batch(ColumnSource):
    """Some rows on an executor. They follow the order of dates that the driver has settled."""

    def time_format(self, name: str, default: str | None = None) -> TimeFormat:
        return TimeFormat(name, default)


class _FrameSource(Source):
    """A frame as the driver sees it: its columns, and enough of its text to recognise dates."""

    def __init__(self, frame: DataFrame) -> None:
        fields, zone = frame.schema.fields, frame.sparkSession.conf.get(_ZONE_SETTING)
        self.schema = pa.schema([(f.name, _arrow_type(f.dataType, zone)) for f in fields])
        self._zoned = {f.name for f in fields if isinstance(f.dataType, types.TimestampType)}
        # Spark misreads a name with a dot and ignores case, so the columns go by their places.
        self.frame = frame.toDF(*(f"c{place}" for place in range(len(fields))))

    def column(self, name: str) -> Column:
        return functions.col(f"c{self.schema.get_field_index(name)}")

    def pack(self, inputs: Inputs, clocks: Sequence[str] = ()) -> tuple[_Packing, list[Column]]:
        """The Spark columns that carry these inputs to an executor, and how to read them there."""
        kinds = {name: self.schema.field(name).type for name in [*inputs.needed, *clocks]}
        numbers = [inputs.names[place] for place in inputs.places_of(NUMBER)]
        # Decimals and text stay apart, to be read as on one machine.
        exact = (pa.types.is_decimal, pa.types.is_string)
        packed = [name for name in numbers if not any(test(kinds[name]) for test in exact)]
        apart = [name for name in kinds if name not in packed]
        array = functions.array(*(self.column(name).cast("double") for name in packed))
        columns = [array.cast("array<double>")]
        for name in apart:
            column = self.column(name)
            if name in self._zoned:
                zone = inputs.zones.get(name) or functions.current_timezone()
                column = functions.unix_micros(functions.from_utc_timestamp(column, zone))
            elif pa.types.is_integer(kinds[name]):  # It is a key, and pandas would round it.
                column = column.cast("string")
            columns.append(column)
        named = [column.alias(f"c{place}") for place, column in enumerate(columns)]
        return _Packing(packed, apart, [name for name in apart if name in self._zoned]), named

    def pieces(self, request: Request) -> Iterator[Piece]:
        """Not the rows, but one text column's first values, and then all its distinct dates."""
        (name,) = request.keep
        if self.frame.isStreaming or self.schema.field(name).type != pa.string():
            return
        values = self.frame.select(self.column(name).alias("text")).dropna()
        dates = values.select(functions.left(functions.trim("text"), functions.lit(10))).distinct()
        for some in (values.limit(1000), dates.limit(100_000)):
            text = single(some.toArrow()[0])
            yield [Chunk(0, matrix_block(np.empty((len(text), 0))), {name: text})]


def _arrow_type(kind: types.DataType, zone: str) -> pa.DataType:
    """The type in which a column reaches Python. One that no model reads is only named."""
    # A model keeps the zone, so it must be one that Arrow knows too. Spark also takes "GMT+8".
    if isinstance(kind, types.TimestampType) and ("/" in zone or zone == "UTC"):
        return pa.timestamp("us", zone)
    if isinstance(kind, types.TimestampType | types.TimestampNTZType):
        return _CLOCK
    if isinstance(kind, types.StringType | types.VarcharType | types.CharType):
        return pa.string()
    if isinstance(kind, types.NumericType | types.BooleanType | types.DateType | types.NullType):
        return to_arrow_type(kind)
    return pa.opaque(pa.binary(), kind.simpleString(), "Spark")
