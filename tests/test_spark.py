"""Runs on a real cluster of two executors, directly and through its Spark Connect server."""

import os
import shutil
import socket
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastanom as fa
from fastanom.catalog import METHODS, detector_class
from tests.job.test_nights import days

pyspark = pytest.importorskip("pyspark")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed"),
]
COLUMNS = ["a", "b.c", "d"]


def executors(session):
    return session.sparkContext._jsc.sc().getExecutorMemoryStatus().size() - 1  # less the driver


@pytest.fixture(scope="module")
def cluster():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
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
                "spark.sql.session.timeZone": "UTC",
                "spark.sql.shuffle.partitions": "2",
                "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
                "spark.connect.grpc.binding.address": "127.0.0.1",
                "spark.connect.grpc.binding.port": str(port),
            }
        ).getOrCreate()
        deadline = time.monotonic() + 180
        while executors(session) < 2:
            assert time.monotonic() < deadline, "the executors did not start"
            time.sleep(0.2)
        yield session
        session.stop()


@pytest.fixture
def session(cluster, request, monkeypatch):
    """The cluster's own session, or a client of its Connect server for a test under `both_ways`."""
    if getattr(request, "param", "classic") == "classic":
        yield cluster
        return
    monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")  # PySpark would leave it set.
    port = cluster.conf.get("spark.connect.grpc.binding.port")
    client = pyspark.sql.SparkSession.builder.remote(f"sc://127.0.0.1:{port}").create()
    assert pyspark.sql.is_remote() and "connect" in type(client).__module__
    yield client
    client.stop()


both_ways = pytest.mark.parametrize("session", ["classic", "connect"], indirect=True)


@pytest.fixture
def spread(session, tmp_path_factory):
    """Makes a frame of a table, from four files."""

    def spread(table):
        folder, size = tmp_path_factory.mktemp("parts"), -(-len(table) // 4)
        for part in range(4):
            pq.write_table(table.slice(size * part, size), folder / f"{part}.parquet")
        return session.read.parquet(str(folder))

    return spread


def results(detector, frame):
    scored = fa.spark.score(detector, frame, keep="id").toArrow()
    return scored.sort_by("id").select(["score", "is_anomaly"])


def drawn(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(3, 8000)) + np.linspace(0, 3, 8000) + 1e6  # Partitions differ.
    columns = {
        name: pa.array(v, mask=rng.random(8000) < 0.01)
        for name, v in zip(COLUMNS, values, strict=True)
    }
    return pa.table({"id": np.arange(8000), "score": ["x"] * 8000, **columns})


@pytest.fixture(scope="module")
def table():
    return drawn(3)


@pytest.fixture
def frame(spread, table):
    return spread(table)


@pytest.fixture(scope="module")
def payments():
    """Made by day, except row 7. Row 9 has a rare channel. Only late rows show the dates' order."""
    rng = np.random.default_rng(5)
    days, hours = np.arange(6000) // 250, rng.integers(9, 17, 6000)
    channels = rng.choice(["web", "shop"], 6000)
    hours[7], channels[9] = 3, "fax"
    seconds = 1_709_251_200 + 86_400 * days + 3600 * hours + rng.integers(0, 3600, 6000)
    return pa.table(
        {
            "id": np.arange(6000),
            "amount": pa.array(rng.lognormal(3, 0.3, 6000), mask=np.arange(6000) % 20 == 1),
            "channel": channels,
            "paid": pa.array(seconds * 10**6, pa.timestamp("us", "UTC")),
            "booked": [f"03/{d + 1:02}/2024 {h:02}:30" for d, h in zip(days, hours, strict=True)],
        }
    )


@pytest.mark.parametrize("method", [method for method in METHODS if method != "monitor"])
def test_every_detector_fits_and_scores_as_on_one_machine(frame, table, method):
    detector = fa.spark.fit(detector_class(method)(columns=COLUMNS, alpha=0.05), frame)
    result = fa.spark.score(detector, frame).toArrow().sort_by("id")
    assert result.select(["score", "is_anomaly"]) == detector.detect(table)
    assert result["input_score"] == table["score"]
    flags = detector.detect(drawn(4))["is_anomaly"]
    assert np.mean(flags.drop_null()) == pytest.approx(0.05, abs=0.012)


def test_a_guided_model_scores_as_on_one_machine(frame, table):
    labels = np.where(np.arange(len(table)) < 200, np.arange(len(table)) < 20, np.nan)
    detector = fa.Guided(columns=COLUMNS).fit(table, labels)
    result = fa.spark.score(detector, frame, explain=1).toArrow().sort_by("id")
    assert result.select(["score", "is_anomaly"]) == detector.detect(table)


@both_ways
@pytest.mark.parametrize("blanks", [False, True])
def test_a_hotelling_fit_agrees_with_one_machine(spread, table, blanks):
    """Blanks are completed in the sample, which is another one on a cluster."""
    table = table if blanks else table.drop_null()
    merged = fa.spark.fit(fa.Hotelling(columns=COLUMNS, alpha=0.2), spread(table))
    single = fa.Hotelling(columns=COLUMNS, alpha=0.2).fit(table)
    assert_allclose(merged.covariance_, single.covariance_, rtol=0.03 if blanks else 1e-9)
    assert_allclose(merged.mean_, single.mean_, rtol=0, atol=0.03 if blanks else 1e-6)
    assert merged.threshold_ == pytest.approx(single.threshold_, rel=0.05)


@both_ways
def test_chosen_columns_and_reasons(frame, table):
    detector = fa.Hotelling(columns=COLUMNS).fit(table)
    result = fa.spark.score(detector, frame, keep=["id"], explain=1).toArrow().sort_by("id")
    reasons = ["why", "reason_1", "value_1", "expected_1", "contribution_1"]
    assert result.column_names == ["id", "score", "is_anomaly", *reasons]
    flagged = np.flatnonzero(result["is_anomaly"].fill_null(False))
    blamed = np.array(COLUMNS)[detector.explain(table, "reconstruction")[flagged].argmax(axis=1)]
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


def test_an_identifier_is_skipped(frame):
    detector = fa.spark.fit(fa.Hotelling(), frame)
    assert list(detector.feature_names_in_) == COLUMNS
    assert detector.model_.skipped == {"id": "counter"}


@both_ways
def test_text_and_times_are_prepared_as_on_one_machine(spread, payments):
    frame = spread(payments)
    detector = fa.spark.fit(fa.Hotelling(prepare=True), frame)
    single = fa.Hotelling(prepare=True).fit(payments)
    assert vars(detector.model_.encoder.inputs) == vars(single.model_.encoder.inputs)
    assert detector.model_.encoder.inputs.date_orders[-1] == "MDY"
    assert results(detector, frame) == detector.detect(payments)
    assert set(np.argsort(detector.anomaly_score(payments))[-2:]) == {7, 9}


def test_wrong_cells_are_masked_in_the_fit_and_flagged(spread, rng):
    kinds = rng.choice(["pen", "laptop"], 4000)
    price = np.where(kinds == "pen", 100, 1000) * rng.normal(1, 0.05, 4000)
    level = np.where(rng.random(4000) < 0.08, -9999, rng.normal(size=4000))
    kinds[7], price[7], level[[7, 8]] = "pen", 1000, [0, 20]
    frame = spread(pa.table({"id": np.arange(4000), "kind": kinds, "price": price, "level": level}))
    for detector, rows in ((fa.Auto(), [7, 8]), (fa.Hotelling(prepare=True), [8])):
        fitted = fa.spark.fit(detector, frame)
        assert results(fitted, frame)["is_anomaly"].to_numpy()[rows].all()


def test_a_word_among_numbers_flags_its_row(spread, rng):
    prices = [f"{price:.2f}" for price in rng.lognormal(3, 0.4, 2000)]
    prices[5] = "3.x5"
    table = pa.table({"id": np.arange(2000), "price": prices, "x": rng.normal(size=2000)})
    detector = fa.spark.fit(fa.Hotelling(columns=["price", "x"], prepare=True), spread(table))
    assert np.argmax(results(detector, spread(table))["score"]) == 5


def test_reasons_in_words_are_those_of_the_file_job(spread, payments, tmp_path):
    detector = fa.Hotelling(prepare=True).fit(payments)
    fa.score(payments, path := tmp_path / "out.parquet", detector, keep=["id"], explain=2)
    scored = fa.spark.score(detector, spread(payments), keep=["id"], explain=2).toArrow()
    assert scored.sort_by("id").to_pydict() == pq.read_table(path).drop_columns("row").to_pydict()


@both_ways
def test_rows_are_judged_within_groups(spread, rng):
    """The keys are too long for a float, and one is missing. Row 5 is odd only for its shop."""
    shops = np.arange(4000) % 8
    amounts = rng.normal(100 * shops, 5)
    amounts[5] = 300
    keys = pa.array(shops + 2**60, mask=shops == 0)
    table = pa.table({"id": np.arange(4000), "shop": keys, "amount": amounts})
    frame = spread(table)
    detector = fa.spark.fit(fa.Hotelling(by="shop"), frame)
    assert results(detector, frame) == detector.detect(table)
    single = fa.Hotelling(by="shop").fit(table)
    assert_allclose(detector.anomaly_score(table), single.anomaly_score(table), rtol=0.1, atol=0.1)
    assert detector.anomaly_score(table).argmax() == 5


def test_the_whole_frame_settles_the_order_of_dates(spread, payments):
    times = payments.select(["id", "amount", "paid"]).rename_columns({"paid": "booked"})
    detector = fa.Hotelling(prepare=True).fit(times)
    assert results(detector, spread(payments)) == detector.detect(payments)


@both_ways
def test_timestamps_are_read_on_the_clock_of_the_fit(session, spread, payments):
    local = payments.select(["id", "amount"]).append_column(
        "paid", payments["paid"].cast(pa.timestamp("us", "Asia/Tokyo"))
    )
    detector = fa.Hotelling(prepare=True).fit(local)
    assert results(detector, spread(payments)) == detector.detect(local)
    session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        detector = fa.spark.fit(fa.Hotelling(prepare=True), spread(payments).drop("booked"))
    finally:
        session.conf.set("spark.sql.session.timeZone", "UTC")
    assert detector.model_.encoder.inputs.zones == {"paid": "Asia/Tokyo"}
    assert results(detector, spread(payments)) == detector.detect(payments)


@both_ways
def test_kept_columns_of_any_type_stay_in_the_jvm(frame, table):
    others = ["parse_json('[1]') v", "map('k', current_timestamp()) m", "interval 1 year A"]
    wide = frame.selectExpr("*", *others)
    detector = fa.Hotelling(columns=COLUMNS).fit(table)
    scored = fa.spark.score(detector, wide)
    assert scored.dtypes[2:-2] == wide.dtypes[2:]
    flagged = scored.where("is_anomaly").selectExpr("id", "to_json(v)").collect()
    expected = np.flatnonzero(detector.detect(table)["is_anomaly"].fill_null(False))
    assert sorted(map(tuple, flagged)) == [(row, "[1]") for row in expected]
    with pytest.raises(fa.FastanomError, match=r"'m' holds .*map<string,timestamp>"):
        fa.spark.fit(fa.Hotelling(columns=["m"]), wide)


def test_a_filter_on_a_result_does_not_score_twice(frame, table, capsys):
    fa.spark.score(fa.Hotelling().fit(table), frame).where("is_anomaly").explain()
    assert capsys.readouterr().out.count("EvalPython") == 1


def test_a_partition_is_read_whole_before_the_first_answer(session):
    """Otherwise both directions of the socket between the JVM and Python can fill up."""
    seen = []

    def count_rows(arrays):
        seen.append(len(arrays[0]))
        return pa.table({"n": np.full(len(arrays[0]), len(seen))})

    answers = fa.spark._udf(count_rows, "n long").func(iter([([1, 2],), ([3],), ([4],)]))
    assert len(next(answers)) == 2
    assert seen == [2, 1, 1]


def test_a_stream_is_scored(session, spread, payments):
    frame, detector = spread(payments), fa.Hotelling(prepare=True).fit(payments)
    stream = session.readStream.schema(frame.schema).parquet(os.path.dirname(frame.inputFiles()[0]))
    writer = fa.spark.score(detector, stream, keep=["id"]).writeStream.format("memory")
    writer.queryName("scored").trigger(availableNow=True).start().awaitTermination()
    scored = session.table("scored").toArrow().sort_by("id")
    assert scored["score"] == detector.detect(payments)["score"]


def test_mistakes_are_named_on_the_driver(frame, table, monkeypatch):
    with pytest.raises(fa.FastanomError, match="no column 'd'"):
        fa.spark.score(fa.Hotelling(columns=COLUMNS).fit(table), frame.drop("d"))
    with pytest.raises(fa.FastanomError, match="time order"):
        fa.spark.fit(fa.RandomCutForest(shingle_size=4), frame)
    with pytest.raises(fa.FastanomError, match="Monitor needs its rows in time order"):
        fa.spark.fit(fa.Monitor(time="id"), frame)
    with pytest.raises(fa.FastanomError, match="no rows"):
        fa.spark.fit(fa.Hotelling(), frame.limit(0))
    monkeypatch.setattr(fa.spark, "MOST_ROWS_HELD", 1000)
    with pytest.raises(fa.FastanomError, match="max_samples"):
        fa.spark.fit(fa.LocalOutlierFactor(), frame)


def test_a_fit_learns_the_batches_of_one_machine_from_a_clock_that_it_does_not_score(spread, rng):
    table = pa.Table.from_pandas(days(rng, range(30)))
    table = table.set_column(0, "when", table["when"].cast(pa.timestamp("us")))
    detector = fa.spark.fit(fa.Hotelling(), spread(table))
    spark, alone = (found.model_.profile.history for found in (detector, fa.Hotelling().fit(table)))
    assert (spark.volume, spark.clock) == (alone.volume, alone.clock)
    batch = table.set_column(2, "km", pa.array(table["km"].to_numpy() * 2))
    assert fa.spark.drift(detector, spread(batch))["drifted"].to_pylist() == [False, True, False]


@both_ways
def test_drift_is_that_of_one_machine(spread, payments):
    detector = fa.ZScore(prepare=True, by="channel").fit(payments)
    batch = payments.set_column(1, "amount", pa.array(payments["amount"].to_numpy() / 60))[:1000]
    found = fa.spark.drift(detector, spread(batch))
    assert found == detector.drift(batch)
    assert found.filter(found["drifted"])["column"].to_pylist() == ["amount"]
    assert not any(fa.spark.drift(detector, spread(batch).limit(0))["drifted"].to_pylist())
