import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import fastanom as fa
from fastanom.io.model_file import DamagedModelError
from fastanom.io.sources.inputs import open_source
from fastanom.methods.univariate import ColumnScorer
from fastanom.model.fitting import learn
from fastanom.model.scan import Scan
from fastanom.stats.columns import fences
from tests.naive import columns as naive

ROBUST = [fa.ModifiedZScore, fa.Tukey]
every_rule = pytest.mark.parametrize("rule", [fa.ZScore, *ROBUST])


def mixed(rng, rows):
    """Heavy-tailed, skewed, whole, mostly zero and constant columns."""
    sparse = rng.exponential(size=rows) * (np.arange(rows) % 9 == 0)
    kinds = [rng.standard_t(2, rows), rng.lognormal(size=rows), rng.poisson(4, rows), sparse]
    return np.column_stack([*kinds, np.full(rows, 0.1)])


@every_rule
@pytest.mark.parametrize("rows", [20, 70_000])
def test_scores_and_parts_equal_numpy(rng, rule, rows):
    train, new = mixed(rng, rows), mixed(rng, 333)
    train[rng.random(train.shape) < 0.1] = np.nan
    train[1, 0], train[2, 3], new[5, 4], new[6, 4] = np.inf, -np.inf, 0.2, 0.0
    detector, expected = rule().fit(train), naive.signed_scores(rule.method, train, new)
    assert_allclose(detector.explain(new), expected, rtol=1e-10, atol=1e-13)
    assert_array_equal(detector.anomaly_score(new), np.abs(detector.explain(new)).max(axis=1))


@every_rule
@given(arrays(float, (12, 2), elements=st.floats(allow_nan=False, allow_infinity=False)))
def test_finite_input_gets_finite_scores_and_parts(rule, values):
    detector = rule().fit(values[:8])
    ColumnScorer.from_state(detector.model_.scorer, 2)
    assert np.isfinite(detector.anomaly_score(values)).all()
    assert np.isfinite(detector.explain(values)).all()


@pytest.mark.parametrize(
    ("rule", "first", "flagged", "bounds"),
    [
        (fa.ZScore, -0.41978, 8, (-22.16560049657506, 29.392647611199564)),
        (fa.ModifiedZScore, -0.76204, 160, 0.25651 + np.array([-3.5, 3.5]) * 0.22145 / 0.6745),
        (fa.Tukey, (0.00632 - 0.082045) / 3.5950375, 66, (-5.31051125, 9.06963875)),
    ],
)
def test_boston(real_data, rule, first, flagged, bounds):
    path = real_data / "boston.parquet"
    detector = rule(columns=["CRIM"]).fit(path)
    assert detector.explain(path)[0, 0] == pytest.approx(first, abs=1e-5)
    assert (detector.predict(path) == -1).sum() == flagged
    assert_allclose([*detector.lower_bounds_, *detector.upper_bounds_], bounds, rtol=1e-12)


def test_a_mad_of_zero_falls_back_on_the_mean_deviation():
    values = np.array([5, 5, 5, 5, 5, 5, 5.001, 900])
    detector = fa.ModifiedZScore().fit(values)
    assert detector.anomaly_score(values)[-1] == pytest.approx(895 / (1.253314 * 895.001 / 8))
    assert detector.predict(values).tolist() == [1] * 7 + [-1]


@pytest.mark.parametrize("rule", ROBUST)
def test_mostly_equal_values_flag_the_far_one_only(rule):
    assert rule().fit_predict(np.array([5.0] * 8 + [5.001, 900])).tolist() == [1] * 9 + [-1]
    seven_of_ten = np.array([5.0] * 7 + [4, 6, 900])
    assert rule().fit(seven_of_ten).anomaly_score(seven_of_ten).argmax() == 9


@every_rule
@pytest.mark.parametrize("constant", [0.0, 0.1, 1.7e9, 1e-200])
def test_the_least_change_in_a_constant_column_is_flagged(rng, rule, constant):
    train = np.column_stack([rng.normal(size=999) * 1e-30, np.full(999, constant)])
    detector, new = rule().fit(train), train[:50].copy()
    new[7, 1] = np.nextafter(constant, 1)
    alone = rule().fit(train[:, 0]).anomaly_score(new[:, 0])
    assert_array_equal(np.delete(detector.anomaly_score(new), 7), np.delete(alone, 7))
    assert detector.predict(new)[7] == -1
    assert detector.lower_bounds_[1] == detector.upper_bounds_[1] == constant
    assert detector.notes_ == ["Constant in training: 'x1'. A row with another value is flagged."]


def test_a_whole_number_on_a_fence_is_not_flagged():
    for spread in range(2, 200, 2):
        detector = fa.Tukey().fit(np.array([0, 0, spread, spread]))
        assert detector.predict(np.array([2.5, -1.5, 2.51]) * spread).tolist() == [1, 1, -1]


def test_weibull_quartiles(rng):
    values = rng.normal(size=22)
    q1, q3 = np.quantile(values, [0.25, 0.75], method="weibull")
    assert fa.Tukey(quantile_method="weibull").fit(values).upper_bounds_ == q3 + 1.5 * (q3 - q1)
    with pytest.raises(fa.FastanomError, match="quantile method"):
        fa.Tukey(quantile_method="nearest").fit(values)


@every_rule
@pytest.mark.parametrize("rows", [40, 41, 42, 43])
def test_the_limit_is_a_score_of_a_row_left_out(rng, rule, rows):
    train = mixed(rng, rows)
    train[3, 4] = 7  # Without this row, the column is constant.
    # Leaving a row out can widen the quartiles, but new rows meet them as they are.
    own = np.abs(naive.signed_scores(rule.method, train, train)).max(axis=1)
    highest = np.sort(np.maximum(naive.left_out_scores(rule.method, train), own))[::-1]
    limits = [rule(alpha=rank / (rows + 1)).fit(train).threshold_ for rank in range(1, 9)]
    assert_allclose(limits, highest[:8], rtol=1e-9)


@every_rule
@pytest.mark.parametrize("shape", [(19, 3), (39, 150)])
def test_alpha_holds_for_new_rows_on_small_and_wide_data(rng, rule, shape):
    new = rng.normal(size=(500, shape[1]))
    fits = (rule(alpha=0.1).fit(rng.normal(size=shape)) for _ in range(150))
    assert 0.08 < np.mean([fit.predict(new) == -1 for fit in fits]) < 0.115


@every_rule
def test_a_fit_needs_no_complete_row(rng, rule):
    values = rng.normal(size=(4000, 4))
    train = values.copy()
    train[np.arange(4000), np.arange(4000) % 4] = np.nan
    detector = rule(alpha=0.05).fit(train)
    assert 0.04 < (detector.predict(values) == -1).mean() < 0.08
    assert (detector.predict(train) == -1).mean() == pytest.approx(0.05, abs=0.01)


@every_rule
def test_an_empty_column_is_skipped_unless_it_is_named(rule):
    table = pa.table({"a": [1.0, 2.0, 4.0], "b": pa.nulls(3, pa.float64())})
    assert rule().fit(table).model_.skipped == {"b": "no values"}
    with pytest.raises(fa.FastanomError, match="missing or infinite in 'b'"):
        rule(columns=["a", "b"]).fit(table)


def test_merged_z_scores_agree_with_one_fit_at_an_offset(rng):
    values = 1.7e9 + rng.normal(size=(30_000, 3))
    values[:100, 1] = np.nan
    whole = fa.ZScore().fit(values)
    parts = fa.ZScore().partial_fit(values[:100]).partial_fit(values[100:7001])
    parts.merge(fa.ZScore().fit(values[7001:]))
    assert_allclose(whole.scale_, np.nanstd(values - 1.7e9, axis=0), rtol=1e-13)
    assert_allclose(parts.explain(values), whole.explain(values), rtol=1e-13)


@pytest.mark.parametrize("rule", ROBUST)
def test_without_rows_to_read_again_the_sample_stands_for_them(rng, rule):
    values = mixed(rng, 120_000)
    source, detector = open_source(values), rule()
    detector.adopt(learn(Scan(detector.plan(), source, ()).read(source, None)))
    assert_allclose(detector.scale_, rule().fit(values).scale_, rtol=0.05)


@every_rule
def test_the_summary_gives_bounds_and_a_rate_for_each_column(rng, rule, tmp_path):
    values = rng.standard_t(2, (5001, 2))
    pq.write_table(pa.table({"a": values[:, 0], "b": values[:, 1]}), tmp_path / "in.parquet")
    summary = fa.score(tmp_path / "in.parquet", tmp_path / "out.parquet", rule())
    for name, column in zip("ab", values.T, strict=True):
        lower, upper = summary["details"]["bounds"][name]
        assert summary["column_rates"][name] == ((column < lower) | (column > upper)).mean() > 0


@pytest.mark.parametrize(
    "damage", [{"scale": np.ones(1)}, {"scale": -np.ones(2)}, {"low": np.array([np.nan, 0])}]
)
def test_a_damaged_model_is_refused(rng, damage):
    model = fa.Tukey().fit(rng.normal(size=(20, 2))).model_.scorer
    with pytest.raises(DamagedModelError):
        ColumnScorer.from_state(ColumnScorer(model.ruler._replace(**damage)), 2)


def test_an_infinite_part_keeps_its_sign():
    detector = fa.ZScore().fit([[1.0, 2.0], [3.0, 5.0]])
    parts = detector.explain([[-np.inf, 2.0], [1.0, np.inf], [-np.inf, np.nan], [np.nan] * 2])
    assert_array_equal(parts, [[-np.inf, 0], [0, np.inf], [-np.inf, 0], [np.nan, np.nan]])


@pytest.mark.parametrize("rule", [fa.ZScore, fa.ModifiedZScore, fa.Tukey])
def test_the_cuts_are_the_very_floats_at_which_flags_change(rule, rng):
    for column in (
        rng.normal(size=99),
        rng.integers(0, 9, 99),
        np.zeros(9),
        rng.random(9) * 1e-300,
    ):
        detector = rule().fit(column)
        (cuts,) = fences.cuts(detector.model_.scorer.ruler, detector.threshold_)
        around = np.sort([*cuts, *np.nextafter(cuts, -np.inf)])
        assert detector.predict(around).tolist() == [-1, 1, 1, -1]


def test_a_step_beyond_tied_quartiles_does_not_stand_apart():
    values = np.repeat([0, 1, 1.5], [470, 480, 50])
    assert fa.score(values, None, fa.Tukey(threshold="apart")).apart == 0
