"""`by`: each row is judged against its own group."""

import pickle
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import average_precision_score

import fastanom as fa
from fastanom.features.codes import codes_of, group_codes
from fastanom.features.group_sample import GroupSample
from fastanom.features.shrinkage import SortedColumn
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.source import Request
from fastanom.io.sources.inputs import open_source


def shops(rng, groups=20, each=300):
    """Shop n sells at about 100 n, give or take n."""
    shop = rng.permutation(np.repeat(np.arange(1, groups + 1), each))
    return pd.DataFrame({"shop": shop, "price": rng.normal(100 * shop, shop)})


def test_a_large_group_is_judged_by_its_own_median_and_spread(rng):
    rows = shops(rng, each=3000)
    z = (rows.price - 100 * rows.shop) / rows.shop
    assert_allclose(fa.ModifiedZScore(by="shop").fit_score(rows), z.abs(), atol=0.1, rtol=0.06)


def test_a_new_or_missing_group_gets_the_pooled_baseline(rng):
    detector = fa.ModifiedZScore(by="shop").fit(shops(rng))
    new = {"shop": [1, 99, None, 99], "price": [1500, 1500, 1500, 1e5]}
    assert detector.predict(new).tolist() == [-1, 1, 1, -1]
    assert len({*detector.anomaly_score(new)[1:3]}) == 1


def test_many_rows_without_a_key_widen_the_pooled_baseline(rng):
    rows = pd.concat([shops(rng), pd.DataFrame({"price": rng.normal(0, 10**5, 1000)})])
    assert np.mean(fa.ModifiedZScore(by="shop").fit_predict(rows)[-1000:] < 0) < 0.01


@pytest.mark.parametrize("unit", [1e-280, 1e280])
def test_units_do_not_matter(rng, unit):
    rows, detector = shops(rng), fa.ZScore(by="shop")
    scaled = rows.assign(price=unit * rows.price)
    assert_allclose(detector.fit_score(scaled), detector.fit_score(rows), atol=1e-6)


@pytest.mark.parametrize("kind", [pa.date32(), pa.timestamp("s"), pa.binary(4), pa.float32()])
def test_keys_of_any_type(rng, kind):
    rows = shops(rng)
    keys = pa.array(rows.shop + 200, pa.int64() if kind.bit_width == 64 else pa.int32())
    table, detector = pa.table({"shop": keys.view(kind), "price": rows.price}), fa.ZScore(by="shop")
    assert_allclose(detector.fit_score(table), detector.fit_score(rows))
    assert fa.score(table, None, fa.ZScore(by="shop"), explain=1).flagged


def test_one_odd_row_cannot_hide_in_a_tiny_group(rng):
    keys = [*np.repeat(range(50), 40), 50, 51, 51, 52, 52, 52]
    values = [*rng.normal(100, 5, 2000), 900, 101, 900, 99, 102, 900]
    flags = fa.ModifiedZScore(by="key").fit_predict({"key": keys, "x": values})
    assert flags[-6:].tolist() == [-1, 1, -1, 1, 1, -1]


@pytest.mark.parametrize("prepare", [False, True])
def test_a_few_cents_off_a_fixed_price_are_no_anomaly(rng, prepare):
    key = np.repeat(np.arange(30), 100)
    price = np.exp(rng.normal(3, 1, 30)[key] + rng.normal(0, 0.2, 3000)).round(2)
    price[key == 0], price[key == 1] = 9.99, rng.choice([19.98, 19.99, 20.0], 100)
    detector = fa.ModifiedZScore(by="key", prepare=prepare).fit({"key": key, "price": price})
    new = {"key": [0, 1, 0, 1], "price": [10.04, 20.05, 30, 60]}
    assert detector.predict(new).tolist() == [1, 1, -1, -1]


@pytest.mark.parametrize("kind", [fa.ModifiedZScore, fa.RobustHotelling, fa.Auto])
@pytest.mark.parametrize("spreads_differ", [False, True])
def test_alpha_holds_for_new_rows_in_groups_of_every_size(rng, kind, spreads_differ):
    sizes = np.repeat([0, 1, 2, 5, 20, 1000], [1000, 1000, 600, 300, 150, 10])
    centres, spreads = rng.normal(size=(2, len(sizes), 2))
    spreads = np.exp(0.5 * spreads_differ * spreads)

    def draw(keys):
        values = rng.normal(4 * centres[keys], spreads[keys])
        return {"key": keys, "a": values[:, 0], "b": values[:, 1]}

    detector = kind(by="key", alpha=0.02).fit(draw(np.repeat(np.arange(len(sizes)), sizes)))
    for size in np.unique(sizes):
        flags = detector.predict(draw(rng.choice(np.flatnonzero(sizes == size), 5000))) < 0
        assert 0.002 < flags.mean() < 0.035, size


def test_new_groups_are_not_flagged_for_their_level_where_columns_move_together(rng):
    def draw(keys):
        noise = rng.multivariate_normal([0, 0], [[1, 0.98], [0.98, 1]], len(keys))
        values = rng.normal(0, 5, (keys.max() + 1, 2))[keys] + noise
        return {"key": keys, "a": values[:, 0], "b": values[:, 1]}

    detector = fa.RobustHotelling(by="key", alpha=0.01).fit(draw(np.arange(200).repeat(100)))
    assert np.mean(detector.predict(draw(np.arange(200, 3000))) < 0) < 0.03


def test_with_prepare_groups_that_differ_by_a_factor_are_compared_by_ratio(rng):
    key = np.repeat(np.arange(5), 500)
    rows = {"key": key, "x": 2.0**key * rng.lognormal(0, 0.3, 2500)}
    detector = fa.ModifiedZScore(by="key", prepare=True).fit(rows)
    scores = detector.anomaly_score({"key": [0, 0, 4, 4], "x": [10, 0.1, 160, 1.6]})
    assert_allclose(scores, np.log(10) / 0.3, rtol=0.15)


@pytest.mark.parametrize(("quantities", "prices"), [(1, 2), (0.5, 0.1)])
def test_a_price_is_checked_although_quantities_vary_far_more(rng, quantities, prices):
    product = np.repeat(np.arange(100), 60)
    quantity = rng.lognormal(5, quantities, 6000)
    value = quantity * rng.lognormal(2, prices, 100)[product] * rng.lognormal(0, 0.02, 6000)
    value[::600] *= 1.2
    rows = {"product": product, "quantity": quantity, "value": value}
    scores = fa.RobustHotelling(by="product", prepare=True).fit_score(rows)
    assert {*np.argsort(-scores)[:10]} == {*range(0, 6000, 600)}


@pytest.mark.parametrize("prepare", [False, True])
def test_decode_undoes_the_baseline(rng, prepare):
    encoder = fa.ZScore(by="shop", prepare=prepare).fit(shops(rng)).model_.encoder
    new = {"shop": [3, 17, 99, None], "price": [5.0, 1700, 12345, -8]}
    (block,) = encoder.inputs.rows(open_source(new), 1).map(lambda chunk: chunk.block, "")
    features = take_rows(encoder.encode(block).features)[:, 0]
    assert_allclose(encoder.decode(block, 0, features), new["price"])


def test_several_keys_make_one_group(rng):
    rows = shops(rng, groups=4)
    split = rows.assign(a=rows.shop % 2, b=np.where(rows.shop > 2, "0", "1")).drop(columns="shop")
    expected = fa.ZScore(by="shop").fit_score(rows)
    assert_allclose(fa.ZScore(by=["a", "b"]).fit_score(split), expected)
    codes = group_codes([pa.array(["a", "b", "ab", "a"]), pa.array(["b", "a", "", None])])
    assert codes[0] != codes[1]
    assert np.isnan(codes[2:]).all()


def test_a_number_is_one_key_however_it_is_stored():
    whole = [7, None, 10**12]
    forms = [
        pa.array([7.0, np.nan, 1e12]),
        pa.array(["7.0", "", "1000000000000.00"]),
        pa.array([Decimal("7.00"), None, Decimal(10**12)]),
        pa.array(whole).dictionary_encode(),
    ]
    for form in forms:
        assert_array_equal(codes_of(form), codes_of(pa.array(whole)))
    assert len({*codes_of(pa.array(["7", "07", "70", "7.", "7.01", ".0", "0", "7.5"]))}) == 8


def test_every_form_of_input_gives_the_same_scores(rng, tmp_path):
    rows = shops(rng)
    rows.loc[::50, "shop"] = None
    rows.to_csv(tmp_path / "x.csv", index=False)
    rows.astype({"shop": "Int64"}).to_parquet(tmp_path / "x.parquet", row_group_size=1000)
    detector = fa.Hotelling(by="shop")
    expected = detector.fit_score(rows)
    for form in (tmp_path / "x.csv", tmp_path / "x.parquet", pl.from_pandas(rows)):
        assert_array_equal(detector.anomaly_score(form), expected)
        assert_array_equal(fa.Hotelling(by="shop").fit_score(form), expected)
    of_array = fa.Hotelling(by=0)
    assert_array_equal(of_array.fit_score(rows.to_numpy()), expected)
    assert_array_equal(of_array.anomaly_score(rows), expected)


def test_sampled_groups_depend_on_neither_chunks_nor_threads(rng, monkeypatch):
    rows = shops(rng, groups=3, each=20_000)
    expected = fa.Tukey(by="shop", n_jobs=1).fit_score(rows)
    monkeypatch.setattr(Request, "chunk_rows", 1111)
    assert_array_equal(fa.Tukey(by="shop", n_jobs=2).fit_score(rows), expected)


def test_partial_fit_and_merge_match_one_fit(rng):
    rows = shops(rng)
    expected = fa.Hotelling(by="shop").fit(rows).anomaly_score(rows)
    first = fa.Hotelling(by="shop").partial_fit(rows[:1000])
    later = pickle.loads(pickle.dumps(fa.Hotelling(by="shop").fit(rows[1000:])))
    assert_allclose(pickle.loads(pickle.dumps(first)).merge(later).anomaly_score(rows), expected)
    assert_allclose(first.partial_fit(rows[1000:]).anomaly_score(rows), expected)


def test_the_sample_of_a_group_is_bounded_and_uniform():
    """It is so wide that the samples must shrink. The first column is the row's position."""
    sample, rows = GroupSample(width=2**11, seed=0), np.zeros((1000, 2**11 + 1), np.float32)
    for start in range(0, 30_000, 1000):
        rows[:, 0], rows[:, -1] = np.arange(start, start + 1000), np.arange(1000) % 100
        sample.add(start, matrix_block(rows), None)
    codes, sizes, values = sample.by_size()
    assert sizes.mean() == pytest.approx(32, abs=2)
    assert_array_equal(values[:, 0] % 100, codes.repeat(sizes))
    assert stats.kstest(values[:, 0] / 30_000, "uniform").pvalue > 0.01


def test_leaving_a_value_out_matches_a_sample_without_it(rng):
    sizes = np.sort(rng.integers(1, 40, 200))
    values = rng.normal(size=sizes.sum())
    values[rng.random(len(values)) < 0.1] = np.nan
    groups, firsts = np.arange(200), sizes.cumsum() - sizes
    column = SortedColumn(values, sizes)
    medians = pd.Series(values).groupby(groups.repeat(sizes)).median().fillna(0)
    assert_allclose(column.estimate(groups).median, medians)
    without = SortedColumn(np.delete(values, firsts), sizes - 1).estimate(groups)
    assert_array_equal(column.estimate(groups, values[firsts]), without)
    assert_array_equal(column.estimate(groups, values[firsts] + 1e-9), column.estimate(groups))


def test_rows_left_out_of_the_fit_do_not_move_their_baseline(rng):
    rows = shops(rng)
    rows["bad"] = (rows.shop == 1) & (rng.random(len(rows)) < 0.7)
    rows.loc[rows.bad, "price"] = 500
    detector = fa.fit(rows, fa.ZScore(by="shop"), label="bad", normal_only=True)
    assert detector.predict({"shop": [1, 1], "price": [100, 500]}).tolist() == [1, -1]


def test_blanks_and_infinities(rng):
    rows = shops(rng).assign(other=rng.normal(size=6000))
    rows.loc[:3, "shop"], rows.loc[9, "shop"] = 1, 2
    rows.loc[0, ["price", "other"]], rows.loc[1, "price"], rows.loc[2, "price"] = None, None, np.inf
    rows.loc[3, "price"], rows.loc[rows.shop == rows.shop[9], "other"] = 1e308, None
    scores = fa.RobustHotelling(by="shop").fit_score(rows)
    assert_array_equal(scores[[0, 2]], [np.nan, np.inf])
    assert scores[1] < 20 < 1e6 < scores[3] < np.inf
    assert np.isfinite(scores[4:]).all()


def test_the_command_line_names_the_keys_and_scores_none(cli, rng, tmp_path):
    rows = shops(rng).assign(town="a")
    rows.loc[::100, "shop"], rows.loc[1, "price"] = None, None
    rows.to_csv(path := tmp_path / "in.csv", index=False)
    cli("fit", path, "--by", "shop,town", "-o", model := tmp_path / "m.fa")
    summary = fa.score(path, None, fa.load(model), explain=1)
    assert (summary.by, summary.columns) == (["shop", "town"], ["price"])
    assert (summary.missing, summary.unscored) == ({"price": 1}, 1)
    assert "shop (group key)" in cli("score", path, "--by", "shop").stdout
    assert (
        "belongs to fitting" in cli("score", path, "--model", model, "--by", "a", status=2).stderr
    )
    assert fa.score(pa.Table.from_pandas(rows)[:0], None, fa.load(model), explain=1).rows == 0


@pytest.mark.parametrize(
    ("detector", "options", "cause"),
    [
        (fa.ZScore(by="shpo"), {}, "Did you mean 'shop'"),
        (fa.ZScore(by="shop", columns=["shop", "price"]), {}, "'shop' is a key"),
        (fa.ZScore(by="lists"), {}, "Cannot group by 'lists'"),
        (fa.ZScore(by="empty"), {}, "No row has a value in 'empty'"),
        (fa.ZScore(by="bad"), {"label": "bad"}, "'bad' is the label"),
        (fa.RandomCutForest(by="shop", shingle_size=2), {}, "Shingles would mix the groups"),
        (fa.RandomCutForest(by="shop"), {"stream": True}, "groups need a fit"),
    ],
)
def test_mistakes_are_named(rng, detector, options, cause):
    rows = shops(rng, each=5).assign(lists=[[1]] * 100, empty=None, bad=[0, 1] * 50)
    with pytest.raises(fa.FastanomError, match=cause):
        fa.score(rows, None, detector, **options)


def test_scoring_needs_the_keys(rng):
    rows = shops(rng)
    detector = fa.ZScore(by="shop").fit(rows)
    with pytest.raises(fa.FastanomError, match="no column 'shop'"):
        detector.predict(rows[["price"]])
    with pytest.raises(fa.FastanomError, match="named columns"):
        detector.predict(rows.to_numpy())


def test_a_model_with_too_few_baselines_is_refused(rng, tmp_path):
    detector = fa.ZScore(by="shop").fit(shops(rng))
    encoder = detector.model_.encoder
    baselines = replace(encoder.baselines, table=encoder.baselines.table[:3])
    detector.model_ = replace(detector.model_, encoder=replace(encoder, baselines=baselines))
    detector.save(tmp_path / "m.fa")
    with pytest.raises(fa.FastanomError, match="groups are misshapen"):
        fa.load(tmp_path / "m.fa")


def test_frauds_in_real_sales_reports(real_data):
    table = pq.read_table(real_data / "sales.parquet")
    scores = fa.Auto(by="product").fit_score(table.drop(["label"]))
    labels = table["label"].to_numpy()
    checked = ~np.isnan(labels)
    assert average_precision_score(labels[checked], np.nan_to_num(scores[checked])) >= 0.62


def test_routine_payments_to_a_large_vendor_are_not_on_top(real_data):
    rows = pd.read_parquet(real_data / "corporate_payment.parquet")
    top = np.argsort(-fa.Auto(by="VendorNum").fit_score(rows))[:25]
    ratios = rows.Amount / rows.groupby("VendorNum").Amount.transform("median")
    assert not ratios[top].between(0.5, 2).any()


@pytest.mark.parametrize("spell", [str.title, str.upper, str.lower])
def test_a_boolean_key_matches_its_spellings_in_csv(rng, tmp_path, spell):
    table = pd.DataFrame({"express": rng.random(400) < 0.5})
    table["price"] = rng.normal(10 + 90 * table.express)
    table.assign(express=table.express.astype(str).map(spell)).to_csv(path := tmp_path / "t.csv")
    detector = fa.Auto(by="express").fit(table)
    assert_array_equal(detector.anomaly_score(path), detector.anomaly_score(table))


def test_groups_of_one_row_are_calibrated_where_no_group_has_two(rng):
    sizes = np.repeat([1, 3, 10, 1000], [1000, 600, 300, 20])
    centres = rng.normal(0, 4, (len(sizes), 2))

    def draw(keys):
        values = centres[keys] + rng.multivariate_normal([0, 0], [[1, 0.98], [0.98, 1]], len(keys))
        return pa.table({"key": keys, "a": values[:, 0], "b": values[:, 1]})

    detector = fa.RobustHotelling(by="key", alpha=0.01)
    detector.fit(draw(np.arange(len(sizes)).repeat(sizes)))
    assert np.mean(detector.predict(draw(rng.integers(1000, size=20_000))) < 0) < 0.025
