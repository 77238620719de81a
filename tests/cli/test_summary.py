import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastanom as fa


@pytest.fixture
def score(cli, tmp_path, monkeypatch):
    """The lines that an 80-column terminal shows."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(columns, *options):
        pq.write_table(pa.table(columns), tmp_path / "in.parquet")
        lines = cli("score", tmp_path / "in.parquet", *options).stdout.splitlines()
        assert max(map(len, lines)) <= 80
        return lines

    return run


@pytest.fixture
def payments(rng):
    amounts = rng.normal(500, 50, 1000).round(2)
    amounts[7] = 26_763_475.78
    return {"amount": amounts, "fee": np.where(np.arange(1000) % 4, rng.normal(size=1000), np.nan)}


def test_the_findings_lead_in_sentences_without_explain(score, payments):
    lines = score(payments, "--method", "hotelling", "--threshold", "apart")
    assert lines[0] == "1 of 1,000 rows flagged (0.1%). 1 stands apart."
    assert lines[5].split()[0] == "7"
    assert "amount is 26,763,475.78" in lines[5]
    assert "Blanks     fee (250)" in lines


def test_drift_comes_before_all_else(score, payments, tmp_path):
    fa.ZScore().fit(payments).save(tmp_path / "model")
    lines = score(payments | {"amount": np.full(1000, 500)}, "--model", tmp_path / "model")
    assert lines[:2] == [
        "Drift in 1 column",
        "-  amount is 500 throughout, though it varied in training.",
    ]


def test_wide_kept_columns_follow_the_sentence_and_stay_text(score, payments):
    kept = {"id": np.arange(1000), "memo": ["\x1b[2J" + "m" * 30] * 1000, "who": ["w" * 35] * 1000}
    lines = score(payments | kept, "--method", "zscore", "--keep", "id,memo,who")
    assert lines[3].split()[:3] == ["row", "id", "score"]
    assert r"[memo \x1b[2J" + "m" * 30 + "]" in " ".join(" ".join(lines).split())


def test_incidents_are_listed(score, rng):
    values = rng.normal(size=1000)
    values[30] = 75
    times = pa.array(3600 * np.arange(1000), pa.timestamp("s"))
    lines = score({"at": times, "temp": values}, "--time", "at", "--threshold", "apart")
    assert lines[2] == "1 incident"
    assert lines[5].startswith("1970-01-02 06:00 ")
    assert "spike in temp: 75" in lines[5]
