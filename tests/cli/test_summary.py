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
    assert lines[4].split()[:2] == ["1", "7"]
    assert "amount is 26,763,475.78" in lines[4]
    assert ["Blanks", "fee", "(250)"] in map(str.split, lines)


def test_drift_comes_before_all_else(score, payments, tmp_path):
    fa.ZScore().fit(payments).save(tmp_path / "model")
    lines = score(payments | {"amount": np.full(1000, 500)}, "--model", tmp_path / "model")
    assert lines[4].split(None, 1) == [
        "1,000",
        "amount is 500 throughout, though it varied in training.",
    ]


def test_a_finding_is_said_once_and_stays_text(score, payments):
    payments["amount"][100:140] = -500
    name = "\x1b[2Jsum"
    text = " ".join(score({name: payments["amount"]}, "--method", "modified-zscore"))
    assert text.count(r"\x1b[2Jsum is -500 in 40 rows") == 1
    assert "\x1b" not in text


def test_incidents_are_listed(score, rng):
    values = rng.normal(size=1000)
    values[30] = 75
    times = pa.array(3600 * np.arange(1000), pa.timestamp("s"))
    lines = score({"at": times, "temp": values}, "--time", "at", "--threshold", "apart")
    assert "At 1970-01-02 06:00: spike in temp: 75" in lines[4]
