"""Runs on a real cluster of two executors, where PySpark and Java are installed."""

import os
import shutil
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastanom as fa
from fastanom.catalog import METHODS, detector_class

pyspark = pytest.importorskip("pyspark")
pytestmark = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
COLUMNS = ["a", "b.c", "d"]


def executors(session):
    return session.sparkContext._jsc.sc().getExecutorMemoryStatus().size() - 1  # less the driver


@pytest.fixture(scope="module")
def session():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", os.path.dirname(pyspark.__file__))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", os.path.dirname(os.path.dirname(fa.__file__)))
        builder = pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]")
        session = builder.config(
            map={
                "spark.ui.enabled": "false",
                "spark.sql.execution.arrow.maxRecordsPerBatch": "700",
            }
        ).getOrCreate()
        deadline = time.monotonic() + 180
        while executors(session) < 2:
            assert time.monotonic() < deadline, "the executors did not start"
            time.sleep(0.2)
        yield session
        session.stop()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    values = rng.normal(size=(3, 8000)) + np.linspace(0, 3, 8000) + 1e6  # Partitions differ.
    columns = {
        name: pa.array(v, mask=rng.random(8000) < 0.01)
        for name, v in zip(COLUMNS, values, strict=True)
    }
    return pa.table({"id": np.arange(8000), "score": ["x"] * 8000, **columns})


@pytest.fixture(scope="module")
def frame(session, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for part in range(4):
        pq.write_table(table.slice(2000 * part, 2000), folder / f"{part}.parquet")
    return session.read.parquet(str(folder))


@pytest.mark.parametrize("method", METHODS)
def test_every_detector_fits_and_scores_as_on_one_machine(frame, table, method):
    detector = fa.spark.fit(detector_class(method)(columns=COLUMNS, alpha=0.05), frame)
    result = fa.spark.score(detector, frame).toArrow().sort_by("id")
    assert result.select(["score", "is_anomaly"]) == detector.detect(table)
    assert result["input_score"] == table["score"]
    assert np.mean(result["is_anomaly"].drop_null()) == pytest.approx(0.05, abs=0.012)


def test_a_hotelling_fit_agrees_with_one_machine(frame, table):
    spread = fa.spark.fit(fa.Hotelling(columns=COLUMNS, alpha=0.2), frame)
    single = fa.Hotelling(columns=COLUMNS, alpha=0.2).fit(table)
    assert_allclose(spread.covariance_, single.covariance_, rtol=1e-9)
    assert_allclose(spread.mean_, single.mean_, rtol=1e-12)
    assert spread.threshold_ == pytest.approx(single.threshold_, rel=0.05)
    assert len(spread._scan.reservoir.sample().priorities) == 4096


def test_chosen_columns_and_reasons(frame, table):
    detector = fa.Hotelling(columns=COLUMNS).fit(table)
    result = fa.spark.score(detector, frame, keep=["id"], explain=1).toArrow().sort_by("id")
    reasons = ["why", "reason_1", "value_1", "expected_1", "contribution_1"]
    assert result.column_names == ["id", "score", "is_anomaly", *reasons]
    flagged = np.flatnonzero(result["is_anomaly"].fill_null(False))
    blamed = np.array(COLUMNS)[detector.explain(table)[flagged].argmax(axis=1)]
    assert_array_equal(result["reason_1"].drop_null(), blamed)


@pytest.mark.parametrize("columns", [None, [1, 3, 4]])
def test_columns_of_any_type_bind_by_place_whichever_are_kept(session, columns, rng, tmp_path):
    values = 1000 * rng.random((5, 900))
    kinds = [pa.int64(), pa.decimal128(20, 7), pa.float32(), pa.float64(), pa.bool_()]
    arrays = [np.arange(900), *values[1:4], values[4] > 500]
    table = pa.table(
        [pa.array(a).cast(kind, safe=False) for a, kind in zip(arrays, kinds, strict=True)],
        list("abcde"),
    )
    pq.write_table(table, path := tmp_path / "types.parquet")
    detector = fa.Hotelling(columns=columns).fit(values.T)
    result = fa.spark.score(detector, session.read.parquet(str(path)), keep=["d", "a"]).toArrow()
    assert result.sort_by("a").select(["score", "is_anomaly"]) == detector.detect(table)


def test_mistakes_are_named_on_the_driver(frame, table, monkeypatch):
    with pytest.raises(fa.FastanomError, match="no column 'd'"):
        fa.spark.score(fa.Hotelling(columns=COLUMNS).fit(table), frame.drop("d"))
    with pytest.raises(fa.FastanomError, match="Shingles"):
        fa.spark.fit(fa.RandomCutForest(shingle_size=4), frame)
    with pytest.raises(fa.FastanomError, match="no rows"):
        fa.spark.fit(fa.Hotelling(), frame.limit(0))
    monkeypatch.setattr(fa.spark, "MOST_ROWS_HELD", 1000)
    with pytest.raises(fa.FastanomError, match="max_samples"):
        fa.spark.fit(fa.LocalOutlierFactor(), frame)
