import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastanom as fa
from fastanom.job import repeats

VALUES = {
    "text": pa.array(["a", "a ", "A", "7", "7.0", "true", "True", None, "é" * 40]),
    "view": pa.array(["a", "b" * 30, None], pa.string_view()),
    "levels": pa.array(["x", "y", None]).dictionary_encode(),
    "big": pa.array([2**62, 2**62 + 1, -1, 0, None]),
    "small": pa.array([-1, 0, 1, None], pa.int8()),
    "float": pa.array([0.0, -0.0, 0.1, np.inf, None]),
    "truth": pa.array([True, False, None]),
    "money": pa.array([Decimal("12345678901234567.01"), Decimal("12345678901234567.02"), None]),
    "date": pa.array([dt.date(1970, 1, 1), dt.date(2024, 2, 29), None]),
    "time": pa.array([10**18, 10**18 + 1, None], pa.timestamp("ns", "UTC")),
    "bytes": pa.array([b"\xff", b"\xff\x00", None]),
    "nothing": pa.nulls(1),
}


def naive(keys):
    firsts = {}
    earlier = [firsts.setdefault(key, row) for row, key in enumerate(keys)]
    return [None if first == row else first for row, first in enumerate(earlier)]


def found(data, tmp_path, unique, detector=None, **options):
    detector = detector or fa.ZScore(columns=["x"], threshold=50)
    summary = fa.score(data, tmp_path / "out.parquet", detector, unique=unique, **options)
    return summary, pq.read_table(tmp_path / "out.parquet").to_pydict()


@pytest.mark.parametrize("names", [*([name] for name in VALUES), [*VALUES][:5], [*VALUES][5:]])
def test_repeats_are_exact_for_every_type(rng, tmp_path, names):
    columns, keys = {"x": rng.normal(size=900)}, []
    for name in names:
        picks = rng.integers(len(values := VALUES[name]), size=900)
        columns[name] = pa.concat_arrays([values[pick : pick + 1] for pick in picks])
        keys.append([str(value) for value in (values.cast("int64") if name == "time" else values)])
        keys[-1] = [keys[-1][pick].replace("-0.0", "0.0") for pick in picks]
    _, output = found(pa.table(columns), tmp_path, names)
    assert output["repeats"] == naive(zip(*keys, strict=True))
    assert output["is_anomaly"] == [row is not None for row in output["repeats"]]


def test_rows_whose_hashes_collide_are_told_apart(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "_hashes", lambda keys: np.zeros(len(keys[0])))
    ids = rng.integers(300, size=500)
    assert found({"x": np.arange(500), "id": ids}, tmp_path, "id")[1]["repeats"] == naive(ids)


def test_a_repeat_is_found_across_files_however_its_number_is_spelled(cli, tmp_path):
    (tmp_path / "a.csv").write_text("id,amount,x\n007,10.5,1\n7,10.5,2\n90071992547409930,1,3\n")
    (tmp_path / "b.csv").write_text("id,amount,x\n90071992547409931,1,1\n7,10.50,2\n8,10.5,3\n")
    options = "--method", "zscore", "--columns", "x", "--threshold", 9, "--unique", "id,amount"
    printed = cli("score", tmp_path / "*.csv", *options, "-o", tmp_path / "out.parquet").stdout
    output = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert output["repeats"] == [None, None, None, None, 1, None]
    assert output["why"][4] == "Repeats row 1 in id, amount."
    assert "Row 4 repeats row 1 in id, amount." in printed


def test_words_among_numbers_and_files_of_two_formats_are_compared_exactly(tmp_path):
    ids = [*map(str, range(300)), "C1", "C2", "C1"]
    (tmp_path / "a.csv").write_text("id,x\n" + "".join(f"{id},1\n" for id in ids))
    pq.write_table(pa.table({"id": [7, 900], "x": [1, 2]}), tmp_path / "b.parquet")
    _, output = found([tmp_path / "a.csv", tmp_path / "b.parquet"], tmp_path, "id")
    assert output["repeats"] == naive([*ids, "7", "900"])


def test_repeats_are_one_finding_and_follow_the_rows_that_stand_apart(rng, tmp_path):
    x, ids = rng.normal(size=5000), np.arange(5000)
    x[77], ids[4000:4100] = 500, ids[100:200]
    stream = pa.table({"x": x, "id": ids}).to_reader(max_chunksize=600)
    detector = fa.ZScore(columns=["x"]).fit({"x": np.delete(x, 77)})
    summary, output = found(stream, tmp_path, ["id"], detector, top=9, per_finding=2)
    assert output["row"][:3] == [77, 4000, 4001]
    assert output["repeats"][:4] == [None, 100, 101, None]
    assert (summary.findings[1]["rows"], summary.findings[1]["column"]) == (100, "id")
    assert "All of them lie in rows 4000 to 4099" in summary.findings[1]["why"]
    assert summary.top[1]["why"] == "Repeats row 100 in id."


def test_a_repeat_in_a_series_is_no_incident(rng, tmp_path):
    ids = np.arange(800)
    ids[500] = 3
    series = {"hour": np.arange(800), "x": rng.normal(size=800), "id": ids}
    summary, _ = found(series, tmp_path, "id", fa.Monitor("hour", columns=["x"], threshold=1e6))
    assert (summary.incidents, [one["kind"] for one in summary.findings]) == ([], ["repeat"])


def test_no_rows_and_unfit_columns(tmp_path):
    table = pa.table({"x": [1.0, 2, 3], "tags": [["a"]] * 3})
    detector = fa.ZScore().fit({"x": [1.0, 2, 3]})
    assert found(table[:0], tmp_path, "x", detector)[1]["repeats"] == []
    for name, message in (("tags", "cannot compare 'tags'"), ("y", "column 'y'")):
        with pytest.raises(fa.FastanomError, match=message):
            found(table, tmp_path, name, detector)


def test_a_repeat_that_was_cleared_does_not_come_back(rng, tmp_path):
    table = pa.table({"x": rng.normal(size=500), "id": [*range(498), 3, 4]})
    examples = table.take([498]).append_column("verdict", [["fine"]])
    _, output = found(table, tmp_path, "id", fa.Guided(columns=["x"]), examples=examples)
    assert output["is_anomaly"][498:] == [False, True]
