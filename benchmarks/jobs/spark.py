"""Scoring on two Spark executors, beside a pandas UDF around scikit-learn."""

import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import fastanom as fa
from benchmarks.data import Matrix, card_like, card_like_file
from benchmarks.table import OURS, SKLEARN, THREADS, Job, Rival

NAMES = [f"V{i}" for i in range(1, 29)]


@cache
def frame() -> Any:
    import pyspark

    os.environ.update(
        SPARK_HOME=os.path.dirname(pyspark.__file__),
        SPARK_LOCAL_IP="127.0.0.1",
        PYSPARK_PYTHON=sys.executable,
        PYTHONPATH=os.path.dirname(os.path.dirname(fa.__file__)),
    )
    builder = pyspark.sql.SparkSession.builder.master(f"local-cluster[{THREADS},1,2048]")
    session = (
        builder.config("spark.ui.enabled", "false")
        .config("spark.executor.memory", "2g")
        .getOrCreate()
    )
    rows = session.read.parquet(str(card_like_file(10_000_000))).select(NAMES)
    # Otherwise the first rival alone would pay for the JVM's compiling and the cold file.
    rows.mapInArrow(lambda batches: (b.select([0]) for b in batches), "V1 double").count()
    return rows


def timed(score: Callable[[Any], Any]) -> Callable[[], object]:
    """Every result column is computed, and then dropped. A short run first starts the workers."""

    def run(rows: Any) -> None:
        score(rows).write.format("noop").mode("overwrite").save()

    run(frame().limit(200_000).repartition(THREADS))
    return lambda: run(frame())


def ours(name: str, keep: list[str]) -> Rival:
    def prepare(train: Matrix) -> Callable[[], object]:
        detector = getattr(fa, name)().fit(train)
        return timed(lambda rows: fa.spark.score(detector, rows, keep=keep))

    return prepare


def pandas_udf(name: str, keep: list[str]) -> Rival:
    def prepare(train: Matrix) -> Callable[[], object]:
        import numpy as np
        import pandas as pd
        from pyspark.sql import functions
        from sklearn.covariance import EmpiricalCovariance
        from sklearn.ensemble import IsolationForest

        if name == "Hotelling":
            method = EmpiricalCovariance().fit(train).mahalanobis
        else:
            method = IsolationForest(random_state=0).fit(train).score_samples
        shared = frame().sparkSession.sparkContext.broadcast(method)

        @functions.pandas_udf("double")
        def score(*columns: pd.Series) -> pd.Series:
            return pd.Series(shared.value(np.column_stack(columns)))

        return timed(lambda rows: rows.select(*keep, score(*NAMES).alias("score")))

    return prepare


JOBS = [
    Job(
        f"Spark, {name}, 10M × 28{', all columns kept' * bool(keep)}",
        lambda: card_like(100_000),
        {OURS: ours(name, keep), SKLEARN: pandas_udf(name, keep)},
        slow=[] if name == "Hotelling" else [SKLEARN],
    )
    for name, keep in (("Hotelling", []), ("Hotelling", NAMES), ("IsolationForest", []))
]
