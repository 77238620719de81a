"""Text, times, rare blanks and skewed amounts, as `prepare` encodes them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastanom as fa
from fastanom.features.codes import CodeTable, codes_of
from fastanom.io.sources.inputs import open_source
from fastanom.model.scan import Scan
from fastanom.model.training import prepare


@pytest.fixture
def payments(rng):
    """Made in office hours, on weekdays."""
    days = np.busday_offset("2024-01-01", rng.integers(0, 120, 4000))
    return pd.DataFrame(
        {
            "when": days + rng.integers(8 * 3600, 18 * 3600, 4000).astype("m8[s]"),
            "kind": rng.choice(["card", "cash", "wire"], 4000),
            "reference": [f"R{place}" for place in range(4000)],
            "amount": rng.lognormal(5, 2, 4000).round(2),
            "fee": rng.normal(3, 1, 4000).round(3),
        }
    )


@given(st.lists(st.none() | st.text(max_size=20), max_size=40))
def test_codes_are_equal_just_where_the_texts_are(texts):
    plain = pa.array(texts, pa.string())
    codes = codes_of(plain)
    bare = [(text or "").strip(" ") for text in texts]
    assert_array_equal(np.isnan(codes), [not text for text in bare])
    assert len({*codes[~np.isnan(codes)]}) == len({text for text in bare if text})
    for other in (plain.dictionary_encode(), plain.cast(pa.string_view())):
        assert_array_equal(codes_of(other), codes)
    assert_array_equal([codes_of(plain[at : at + 1])[0] for at in range(len(texts))], codes)


@given(st.lists(st.lists(st.integers(0, 60), max_size=30), max_size=5))
def test_the_table_numbers_codes_as_a_dictionary_does(batches):
    table, numbers = CodeTable(), {}
    for batch in batches:
        codes = np.array(batch, float) * 64
        assert table.find(codes).tolist() == [numbers.get(code, -1) for code in batch]
        assert table.add(codes).tolist() == [numbers.setdefault(c, len(numbers)) for c in batch]


def test_every_form_of_a_table_scores_alike(payments, tmp_path):
    detector = fa.RobustHotelling(prepare=True).fit(payments)
    assert detector.model_.skipped == {"reference": "free text or unique key"}
    payments.to_csv(tmp_path / "iso.csv", index=False)
    payments.to_csv(tmp_path / "german.csv", index=False, date_format="%d.%m.%Y %H:%M:%S")
    pq.write_table(pa.table(payments), tmp_path / "t.parquet", row_group_size=700)
    forms = [pl.from_pandas(payments), payments.astype({"kind": "category", "when": str})]
    for form in (*forms, pa.table(payments).to_reader(900), *tmp_path.iterdir()):
        assert_array_equal(detector.anomaly_score(form), detector.anomaly_score(payments))
    from_csv = fa.RobustHotelling(prepare=True).fit(tmp_path / "german.csv")
    assert_allclose(from_csv.anomaly_score(payments), detector.anomaly_score(payments), rtol=1e-6)


@pytest.mark.parametrize("kind", [fa.RobustHotelling, fa.IsolationForest])
def test_odd_times_and_rare_blanks_are_flagged_but_not_a_later_year(kind, payments):
    detector = kind(prepare=True).fit(payments)
    later = payments.assign(when=payments.when + pd.Timedelta(weeks=104))
    assert_array_equal(detector.anomaly_score(later), detector.anomaly_score(payments))
    odd = payments[:3].assign(amount=150.0, fee=[3, 3, np.nan])
    odd["when"] = pd.to_datetime(["2026-03-04 03:00", "2026-03-08 12:00", "2026-03-04 12:00"])
    assert (detector.predict(odd) == -1).all()
    blamed = detector.feature_names_in_[detector.explain(odd).argmax(axis=1)]
    assert blamed.tolist() == ["when", "when", "fee"]


def test_common_blanks_are_no_reason(payments, rng):
    payments.loc[rng.random(4000) < 0.3, ["fee", "kind"]] = None
    flags = fa.RobustHotelling(prepare=True, alpha=0.05).fit_predict(payments) < 0
    assert 0.02 < flags[payments.fee.isna()].mean() < 0.09


def test_one_day_of_training_says_nothing_of_other_days(payments):
    day = payments.assign(when=payments.when.dt.time.map(lambda t: pd.Timestamp(f"2024-01-01 {t}")))
    detector = fa.Hotelling(prepare=True).fit(day)
    later = day.assign(when=day.when + pd.Timedelta(days=5, hours=9))
    assert (detector.anomaly_score(later) == detector.anomaly_score(day)).all()


def test_a_skewed_amount_is_odd_also_when_it_is_tiny(rng):
    amounts = {"amount": rng.lognormal(10, 1.6, 5000), "plain": rng.normal(50, 10, 5000)}
    encoder = fa.Hotelling(prepare=True).fit(amounts).model_.encoder
    assert [transform.column for transform in encoder.transforms] == [0]


def test_skewed_amounts_that_add_up_stay_as_they_are(rng):
    net, tax = rng.lognormal(5, 2, (2, 3000)).round(2)
    table = {"net": net, "tax": tax, "total": net + tax, "other": rng.lognormal(5, 2, 3000)}
    detector = fa.RobustHotelling(prepare=True).fit(table)
    assert [transform.column for transform in detector.model_.encoder.transforms] == [3]
    assert detector.predict({"net": [150], "tax": [140], "total": [300], "other": [150]}) == -1


def test_padded_text_scores_as_bare_text_does(payments):
    detector = fa.Auto().fit(payments)
    padded = payments.assign(kind=payments.kind.str.center(10))
    assert_array_equal(detector.anomaly_score(padded), detector.anomaly_score(payments))


def test_a_named_text_column_is_encoded_for_any_method(payments):
    detector = fa.LocalOutlierFactor(columns=["kind", "fee"]).fit(payments)
    assert detector.predict({"kind": ["card", "gold"], "fee": [3, 3]}).tolist() == [1, -1]


def test_merged_fits_count_the_levels_of_both(payments):
    halves = [fa.Hotelling(prepare=True).fit(half) for half in (payments[:2000], payments[2000:])]
    (merged, whole) = halves[0].merge(halves[1]), fa.Hotelling(prepare=True).fit(payments)
    kinds = [detector.model_.encoder.transforms[1] for detector in (merged, whole)]
    assert kinds[0].names == kinds[1].names == payments.kind.value_counts().index.tolist()
    assert_array_equal(kinds[0].counts, payments.kind.value_counts())


@pytest.mark.parametrize("rule", [fa.ZScore, fa.ModifiedZScore, fa.Tukey])
def test_a_rule_for_each_column_flags_text_only_where_it_is_rare(rule, rng):
    levels = rng.choice(list("abcdefghijklmnopqrst"), 300)
    detector = rule(prepare=True).fit({"kind": levels, "x": rng.uniform(size=300)})
    assert detector.predict({"kind": ["a", "t", "new"], "x": [0.5] * 3}).tolist() == [1, 1, -1]


@pytest.mark.parametrize("detector", [fa.Auto(), fa.Monitor(time="when")], ids=repr)
def test_the_same_instants_score_alike_in_any_zone(payments, detector, tmp_path):
    local = payments.sort_values("when", ignore_index=True).when.dt.tz_localize("America/New_York")
    table = pd.DataFrame({"when": local, "fee": payments.fee + local.dt.hour})
    expected = detector.fit(table).anomaly_score(table)
    detector.save(tmp_path / "model")
    detector = fa.load(tmp_path / "model")
    utc = local.dt.tz_convert("UTC")
    as_text = utc.astype(str), utc.dt.strftime("%d %b %Y %H:%M:%S UTC"), local.astype(str)
    for when in (utc, *as_text, local.dt.strftime("%Y-%m-%d %H:%M:%S")):
        assert_array_equal(detector.anomaly_score(table.assign(when=when)), expected)


@pytest.mark.parametrize("word", ["NA", "NULL", "\\N"])
def test_a_blank_that_a_file_spells_out_is_no_new_level(payments, tmp_path, word):
    table = payments[["kind", "fee"]].assign(kind=payments.kind.where(payments.kind != "cash"))
    table.to_csv(path := tmp_path / "export.csv", index=False, na_rep=word)
    expected = fa.Auto().fit(table).anomaly_score(table)
    assert_array_equal(fa.Auto().fit(table).anomaly_score(path), expected)
    assert_array_equal(fa.Auto().fit(path).anomaly_score(table), expected)


@pytest.mark.parametrize("rows", [30, 80])
def test_a_new_level_is_flagged_after_few_training_rows(rng, rows):
    detector = fa.Auto().fit({"kind": rng.choice(["card", "cash"], rows), "fee": rng.random(rows)})
    assert detector.predict({"kind": ["cash", "wire"], "fee": [0.5, 0.5]}).tolist() == [1, -1]


@pytest.mark.filterwarnings("error")
def test_the_parts_of_a_huge_value_add_up_without_a_warning(payments):
    detector = fa.RobustHotelling(prepare=True).fit(payments)
    assert detector.annotate(payments[:1].assign(fee=-1e300)).reason_1[0] == "fee"


@pytest.mark.slow
def test_many_text_columns_get_a_sample_that_suits_their_features(rng):
    def table(rows):
        levels = pa.array([f"level {number}" for number in range(40)])
        texts = {f"t{place}": levels.take(rng.integers(40, size=rows)) for place in range(30)}
        once = np.where(np.arange(rows) == 7, 5.0, np.nan)
        return pa.table(texts | {"amount": rng.normal(size=rows), "once": once})

    training, detector = table(40_000), fa.Auto(alpha=0.01)
    scan = Scan(detector.plan(), source := open_source(training)).read(source)
    values = prepare(scan, source, None).training.values
    assert values.size < 1.01 * 2**24 and np.isfinite(values).all()
    assert not detector.fit(training).drift(table(5000))["drifted"].to_pylist().count(True)
    assert np.mean(detector.predict(table(20_000)) == -1) == pytest.approx(0.01, abs=0.005)
