"""What differs between users' machines and libraries' settings must not change a result."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import fastanom as fa
from fastanom.io.arrow import spell_utc
from fastanom.io.timestamps import seconds_of


def test_the_threads_of_blas_change_no_bit(rng):
    rows = rng.normal(size=(1500, 150)) @ rng.normal(size=(150, 150))
    scores = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            before = threadpool_info()
            scores.append(fa.fit(rows).anomaly_score(rows))
            assert threadpool_info() == before
    assert_array_equal(*scores)


@pytest.mark.parametrize("zone", ["UTC", "Etc/UTC"])
def test_utc_needs_no_time_zone_database(zone, tmp_path, monkeypatch):
    monkeypatch.delattr(pc, "local_timestamp")
    times = pa.array([86_400, None, 0], pa.timestamp("s", zone))
    assert_array_equal(seconds_of(times), [86_400, np.nan, 0])
    rows = pa.table({"x": [1.0, 2, 4], "at": times})
    fa.score(rows, output := tmp_path / "out.csv", fa.ZScore(), keep=["at"])
    assert spell_utc(times).to_pylist() == times.cast(pa.string()).to_pylist()
    assert f'"{spell_utc(times)[0]}"' in output.read_text()


def test_annotate_keeps_the_attrs_of_a_frame(rng):
    frame = pd.DataFrame({"x": rng.normal(size=50)})
    frame.attrs = {"units": {"x": "kg"}}
    assert fa.ZScore().fit(frame).annotate(frame).attrs == frame.attrs


def test_a_pipeline_scores_with_metadata_routing(rng):
    rows = rng.normal(size=(60, 2))
    pipeline = make_pipeline(StandardScaler(), fa.RandomForestClassifier(5))
    with sklearn.config_context(enable_metadata_routing=True):
        assert pipeline.fit(rows, rows[:, 0] > 0).score(rows, rows[:, 0] > 0) > 0.9
