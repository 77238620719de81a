import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastanom as fa
from tests.model.test_drift import FORMAT_1


@pytest.fixture
def rows(rng):
    return pa.table({"a": rng.normal(size=1000), "b": rng.normal(size=1000)})


@pytest.fixture
def detector(rows):
    return fa.ZScore(threshold=10).fit(rows)


def with_outliers(rows, count):
    return rows.set_column(0, "a", pa.array(np.append([99.0] * count, rows["a"][count:])))


def test_a_good_batch_passes_every_check(rows, detector):
    summary = fa.score(rows, None, detector, fail_on=["drift", "empty", "flagged>0"])
    assert (summary.drift, summary.drift_reasons, summary.failed) == ([], {}, [])


@pytest.mark.parametrize(
    ("check", "most", "message"),
    [
        ("flagged>5%", 50, "5.1% of the rows were flagged, more than 5%."),
        ("flagged > 0.7 %", 7, "0.8% of the rows were flagged, more than 0.7%."),
        ("empty, flagged>20", 20, "21 of the rows were flagged, more than 20."),
    ],
)
def test_flags_fail_only_above_their_limit(rows, detector, check, most, message):
    fa.score(with_outliers(rows, most), None, detector, fail_on=check)
    with pytest.raises(fa.CheckFailed) as failure:
        fa.score(with_outliers(rows, most + 1), None, detector, fail_on=[check])
    copy = pickle.loads(pickle.dumps(failure.value))  # as a worker process would send it
    assert (str(copy), copy.summary.failed, copy.summary.flagged) == (message, [message], most + 1)


def test_an_empty_batch_fails_and_its_output_is_written(rows, detector, tmp_path):
    with pytest.raises(fa.CheckFailed, match=r"^The input has no rows\.$"):
        fa.score(rows[:0], tmp_path / "out.parquet", detector, fail_on=["drift,empty,flagged>5%"])
    assert pq.read_table(tmp_path / "out.parquet").num_rows == 0


def test_the_command_writes_and_prints_everything_before_status_3(rows, detector, cli, tmp_path):
    detector.save(model := tmp_path / "model")
    (day := tmp_path / "day.csv").write_text("a,b\n" + "".join(f"{a},\n" for a in rows["a"]))
    written = [tmp_path / name for name in ("out.parquet", "report.html", "copy.model")]
    options = ["-o", written[0], "--report", written[1], "--save-model", written[2]]
    command = ["score", day, "--model", model, "--fail-on", "drift,empty,flagged>5%"]
    result = cli(*command, *options, "--json", status=3)
    assert all(path.exists() for path in written)
    assert json.loads(result.stdout)["drift"] == ["b"]
    assert result.stderr == (
        "Check failed: There is drift in 'b'. b is blank in 100% of rows, against 0% in training.\n"
    )
    assert "b is blank in 100% of rows" in cli(*command, status=3).stdout.splitlines()[4]
    cli(*command[:-2])


@pytest.mark.parametrize("check", ["stale>36", "flagged>0.05", "flagged>100%", "drfit", 5])
def test_an_unknown_check_is_refused_before_any_work(rows, detector, check, tmp_path):
    with pytest.raises(fa.FastanomError, match="There is no check"):
        fa.score(rows, tmp_path / "out.csv", detector, fail_on=[check])
    assert not list(tmp_path.iterdir())


def test_a_drift_check_that_could_never_fail_is_refused(rows):
    with pytest.raises(fa.FastanomError, match="fits on its own input"):
        fa.score(rows, fail_on=["drift"])
    with pytest.raises(fa.FastanomError, match="no profile"):
        fa.score(rows, None, fa.load(FORMAT_1 / "zscore.model"), fail_on=["drift"])


def test_a_stream_is_compared_with_the_fit_that_it_began_from(rows):
    forest = fa.RandomCutForest().fit(rows)
    assert fa.score(with_outliers(rows, 500), None, forest, stream=True).drift == ["a"]
