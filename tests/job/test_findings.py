import json
import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastanom as fa
from fastanom.job.findings import gathering
from fastanom.job.findings.flagged import ranks_within
from fastanom.job.findings.sharing import most_shared


def payments(seed=0, rows=20_000):
    """40 vendors, each with amounts of its own size, in the order of time."""
    rng = np.random.default_rng(seed)
    vendor = rng.integers(40, size=rows)
    return pd.DataFrame(
        {
            "vendor": [f"V{number}" for number in vendor],
            "paid": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(np.arange(rows) * 360 // rows, "D"),
            "clerk": rng.choice([*"ABCDEF"], rows),
            "amount": (100 * (vendor + 1) * rng.normal(1, 0.1, rows)).round(2),
            "fee": rng.normal(20, 2, rows).round(2),
        }
    )


def finding(summary, column, kind):
    return next(one for one in summary.findings if (one["column"], one["kind"]) == (column, kind))


def test_each_cause_is_said_once_with_its_count_and_its_highest_row(tmp_path):
    table = payments()
    reversed_rows = table.index[table.vendor == "V7"][::12]
    table.loc[reversed_rows, "amount"] *= -1
    table.loc[[5, 900, 7000, 15_000], "fee"] = 9999
    summary = fa.score(table, tmp_path / "out.parquet", fa.Auto(by="vendor"))
    scores = pq.read_table(tmp_path / "out.parquet")["score"].to_numpy()
    negative, high = finding(summary, "amount", "negative"), finding(summary, "fee", "high")
    count = len(reversed_rows)
    assert re.match(
        f"amount is negative in {count} rows of vendor V7, which usually has ", negative["why"]
    )
    assert (negative["rows"], negative["group"]) == (count, {"vendor": "V7"})
    assert negative["example"] == reversed_rows[scores[reversed_rows].argmax()]
    assert (high["rows"], high["example"] in (5, 900, 7000, 15_000)) == (4, True)
    listed = [one["score"] for one in summary.findings]
    assert listed == sorted(scores[[one["example"] for one in summary.findings]], reverse=True)
    assert sum(one["rows"] for one in summary.findings) == summary.flagged
    assert json.loads(json.dumps(summary))["findings"] == summary.findings


def test_a_fault_that_is_spread_over_the_groups_is_one_finding():
    table = payments()
    table.loc[::40, "amount"] *= -1
    summary = fa.score(table, None, fa.Auto(by="vendor"))
    (negative,) = (one for one in summary.findings if one["kind"] == "negative")
    assert negative["why"].startswith("amount is negative in 500 rows of various groups")


def test_a_few_grave_rows_in_their_groups_are_named_among_milder_ones():
    table = payments()
    rows = [table.index[table.vendor == vendor][9] for vendor in ("V1", "V2")]
    detector = fa.ZScore(by="vendor").fit(table)
    table.loc[::500, "amount"] *= 2
    table.loc[rows, "amount"] *= 100
    first, second = fa.score(table, None, detector).findings[:2]
    assert {first["example"], second["example"]} == {*rows}
    assert {first["group"]["vendor"], second["group"]["vendor"]} == {"V1", "V2"}


@pytest.mark.parametrize(
    ("query", "columns", "said"),
    [
        ("clerk == 'C' and index % 20 == 0", None, r"of them have clerk C, against 1\d% of other"),
        ("'2024-03-04' <= paid <= '2024-03-06'", None, "paid from 2024-03-04 to 2024-03-06"),
        ("8000 <= index < 8100", ["fee"], "All of them lie in rows 8000 to 8099"),
    ],
)
def test_what_the_rows_share_is_named(query, columns, said):
    table = payments().drop(columns=["vendor", "amount"])
    table.loc[table.query(query).index, "fee"] *= 100
    summary = fa.score(table, None, fa.Auto(columns=columns, threshold="apart"))
    assert re.search(said, finding(summary, "fee", "high")["why"])


def test_rows_that_share_nothing_are_seldom_said_to():
    said = []
    for seed in range(8):
        table = payments(seed, 3000).drop(columns="amount")
        table.loc[table.sample(3 + 5 * seed, random_state=seed).index, "fee"] *= 100
        said.append("of them" in finding(fa.score(table), "fee", "high")["why"])
    assert not any(said)


@pytest.mark.parametrize(
    ("column", "value", "kind", "said"),
    [
        ("fee", 0, "zero", "fee is 0 in 30 rows; "),
        ("fee", 9999, "high", "fee is 9,999 in 30 rows; "),
        ("fee", np.inf, "infinite", "fee is infinite in 30 rows."),
        ("fee", np.nan, "blank", "fee is blank in 30 rows."),
        ("clerk", "Z", "new", "In 30 rows, clerk Z was never seen"),
    ],
)
def test_rows_with_one_value_are_said_by_it(column, value, kind, said):
    table = payments()[["clerk", "fee"]]
    detector, batch = (
        fa.Auto(threshold="apart" if kind in "high zero" else None).fit(table),
        table[:3000].copy(),
    )
    batch.loc[::100, column] = value
    assert finding(fa.score(batch, None, detector), column, kind)["why"].startswith(said)


def test_findings_depend_on_neither_threads_nor_chunks_when_memory_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "MOST_CELLS", 1)
    table = payments().assign(vendor=lambda table: np.arange(len(table)) % 2000)
    detector, results = fa.Auto(by="vendor", alpha=0.3).fit(table), []
    for jobs, size in ((1, 20_000), (3, 700), (2, 3100)):
        for start in range(0, len(table), size):
            part = pa.table(table[start : start + size].reset_index(drop=True))
            pq.write_table(part, tmp_path / f"{size}-{start:05}.parquet", row_group_size=500)
        summary = fa.score(str(tmp_path / f"{size}-*"), None, detector.set_params(n_jobs=jobs))
        results.append(summary.findings)
    assert results[0] == results[1] == results[2]
    assert sum(one["rows"] for one in results[0]) == summary.flagged > 5000


def test_drift_leads_and_an_outage_of_all_series_is_one_finding(rng):
    table = payments()[["clerk", "fee"]]
    first = fa.score(table.assign(fee=table.fee + 9), None, fa.fit(table)).findings[0]
    assert (first["kind"], first["column"], first["rows"]) == ("drift", "fee", 20_000)
    hours = np.delete(np.arange(900), range(500, 520)).repeat(3)
    series = {"hour": hours, "site": [*"abc"] * 880, "flow": rng.normal(size=len(hours))}
    summary = fa.score(series, None, fa.Monitor("hour", by="site"))
    (gap,) = (one for one in summary.findings if one["kind"] == "gap")
    assert gap["why"].startswith("From 499 to 520, site a and 2 more series: gap of 21")


def test_a_stream_without_reasons_still_has_a_finding(rng):
    values = rng.normal(size=1500)
    values[1200] = 50
    summary = fa.score({"x": values}, None, fa.RandomCutForest(n_estimators=10), stream=True)
    assert [(one["rows"], one["example"]) for one in summary.findings] == [(summary.flagged, 1200)]


@pytest.mark.parametrize(("top", "most"), [(12, 2), (60, 1), (5000, 3)])
def test_per_finding_takes_the_highest_few_of_each_cause(tmp_path, top, most):
    table = payments()[["vendor", "amount", "fee"]]
    detector = fa.ZScore(by="vendor", threshold=2.2).fit(table)
    for start in range(0, 20_000, 2500):
        table[start : start + 2500].to_parquet(tmp_path / f"in-{start:05}.parquet", index=False)
    inputs, output = str(tmp_path / "in-*"), tmp_path / "out.parquet"
    fa.score(inputs, output, detector, explain=1, keep_all=True, only_anomalies=True)
    seen, expected = Counter(), []
    for row in (
        pd.read_parquet(output).sort_values("score", ascending=False, kind="stable").itertuples()
    ):
        seen[cause := (row.vendor, row.reason_1, row.value_1 > row.expected_1)] += 1
        expected += [row.row] * (seen[cause] <= most)
    fa.score(inputs, output, detector, top=top, per_finding=most)
    assert pq.read_table(output)["row"].to_pylist() == expected[:top]


def test_per_finding_needs_top_and_copes_without_flags(cli, tmp_path):
    payments(rows=300).to_csv(path := tmp_path / "in.csv", index=False)
    assert "--top" in cli("score", path, "--per-finding", 2, status=2).stderr
    options = "--top", 9, "--per-finding", 2, "--threshold", 1e9
    cli("score", path, *options, "-o", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").num_rows == 0


def test_ranks_within_keys_agree_with_pandas(rng):
    keys, values = rng.integers(20, size=(2, 500))
    expected = pd.Series(values).groupby(keys).rank(method="first") - 1
    assert ranks_within(keys, values.astype(float)).tolist() == expected.tolist()


def test_per_finding_counts_by_incident_in_a_series(rng, tmp_path):
    flow = rng.normal(size=3000)
    flow[[500, 1500]], flow[2500:2520] = 40, 25
    series, output = {"hour": np.arange(3000), "flow": flow}, tmp_path / "out.parquet"
    summary = fa.score(series, output, fa.Monitor("hour"), top=1000, per_finding=1)
    rows = sorted(pq.read_table(output)["row"].to_pylist())
    spans = [range(one["first_row"], one["last_row"] + 1) for one in summary.incidents]
    assert all(row in span for row, span in zip(rows, spans, strict=True))
    assert {500, 1500} < {*rows}


def test_a_population_is_among_the_first_findings(rng):
    table = pd.DataFrame(rng.normal(400, 10, (4000, 12))).add_prefix("x")
    table.loc[::6, "x3"] = 65535
    first = fa.score(table, None, detector := fa.Auto()).findings[0]
    assert (first["kind"], first["column"]) == ("population", "x3")
    assert (first["rows"], first["example"]) == (667, 0)
    later = fa.score(table[table.x3 < 1000], None, detector).findings
    assert "population" not in [one["kind"] for one in later]


def test_many_small_groups_with_one_fault_share_a_finding():
    table = payments().assign(vendor=np.arange(20_000) % 1000, amount=lambda table: table.fee)
    detector = fa.ModifiedZScore(columns=["amount"], by="vendor").fit(table)
    table.loc[(table.vendor < 15) & (table.index < 4000), "amount"] *= -1
    summary = fa.score(table, None, detector)
    assert finding(summary, "amount", "negative")["rows"] == 60


def test_a_level_is_not_named_if_it_is_common_or_the_usual_rows_are_few():
    own, usual, yes = np.ones((30, 1)), np.zeros((200, 1)), np.ones(1, np.bool_)
    assert most_shared(own, usual, ~yes, yes)
    assert not most_shared(own, usual[:12], ~yes, yes)
    assert not most_shared(np.ones((900, 1)), np.arange(200)[:, None] % 9 > 0, ~yes, yes)


def test_each_group_that_has_much_of_a_fault_is_named():
    table = payments()[["vendor", "fee"]]
    vendors = ["V1", "V2", "V3", "V4", "V5"]
    table.loc[table.vendor.isin(vendors) & (table.index % 20 == 0), "fee"] = -20
    findings = fa.score(table, None, fa.ModifiedZScore(by="vendor")).findings[:5]
    assert sorted(one["group"]["vendor"] for one in findings) == vendors


def test_a_fault_on_both_sides_of_the_gap_is_one_finding(rng):
    detector = fa.ZScore().fit({"x": rng.normal(size=5000)})
    summary = fa.score({"x": np.append(np.zeros(900), np.linspace(4, 40, 50))}, None, detector)
    assert 0 < summary.apart < 50
    assert finding(summary, "x", "high")["rows"] == 50


def test_a_thin_sample_does_not_make_a_finding_one_value(rng, monkeypatch):
    monkeypatch.setattr(gathering, "_SAMPLED", 0)
    summary = fa.score({"x": [*rng.normal(size=900), 500, 600]}, None, fa.ModifiedZScore())
    assert summary.findings[0]["why"].startswith("x is high in 2 rows, such as 600")
