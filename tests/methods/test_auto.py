"""What Auto finds and promises, beyond the contract that all detectors share."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastanom as fa
from fastanom.io.blocks import matrix_block
from fastanom.methods.auto.views import features_of


def top(scores, count):
    return sorted(np.argsort(-scores)[:count])


def test_it_is_the_default_and_names_its_members(rng):
    summary = fa.score(rng.normal(size=(200, 3)))
    assert summary.method == "auto"
    assert summary.details["members"] == ["fine ellipsoid", "coarse ellipsoid", "density"]


@pytest.mark.parametrize("width", [1, 5, 60])
def test_a_typical_row_scores_1_and_few_ordinary_ones_above_4(rng, width):
    scores = (
        fa.Auto().fit(rng.normal(size=(5000, width))).anomaly_score(rng.normal(size=(5000, width)))
    )
    assert np.median(scores) == pytest.approx(1, abs=0.15)
    assert 2.5 < np.quantile(scores, 0.99) < 4


def test_the_score_grows_in_step_with_a_gross_error(rng):
    detector = fa.Auto().fit(rng.normal(size=(1000, 3)))
    scores = detector.anomaly_score(np.outer([1e3, 1e6, 1e9], [1, 0, 0]))
    assert_allclose(scores[1:] / scores[:-1], 1e3, rtol=0.01)


@pytest.mark.parametrize(("count", "shift"), [(40, [4] * 8), (2000, [2] * 30), (10, [9] * 2)])
@pytest.mark.parametrize("seed", range(3))
def test_a_tight_cluster_of_a_fifth_does_not_hide_itself(count, shift, seed):
    """No one column shows these as a population, as none has a clear gap."""
    rows = np.random.default_rng(seed).normal(size=(count, len(shift)))
    rows[: count // 5] = 0.1 * rows[: count // 5] + shift
    assert np.mean(np.array(top(fa.Auto().fit_score(rows), count // 5)) < count // 5) >= 0.95


@pytest.mark.parametrize("zeros", [0.5, 0.8, 0.89, 0.92, 0.97, 0.99])
def test_a_column_of_mostly_zeros_hides_nothing(rng, zeros):
    rows = rng.normal(size=(10_000, 4))
    rows[:, 3] = np.exp(rows[:, 3]) * (rng.random(len(rows)) > zeros)
    rows[:50, 0] = 6
    assert (fa.Auto().fit_predict(rows)[:50] < 0).sum() >= 30


@pytest.mark.parametrize("width", [2, 10])
def test_a_row_that_breaks_a_correlation_is_flagged(rng, width):
    rows = rng.normal(size=(5000, 1)) + 0.1 * rng.normal(size=(5000, width))
    rows[:20, 0] += 1.2
    assert (fa.Auto().fit_predict(rows)[:20] < 0).all()


@pytest.mark.parametrize("clean", [False, True])
def test_the_column_that_breaks_a_sum_is_blamed(rng, clean):
    net, tax = rng.normal(100, 10, 2000), rng.normal(20, 2, 2000)
    detector = fa.Auto(clean).fit(rows := np.column_stack([net, tax, net + tax]))
    broken = rows[:3] + np.diag([1000, 200, 1000])
    assert (detector.predict(broken) < 0).all()
    assert detector.explain(broken).argmax(axis=1).tolist() == [0, 1, 2]
    assert_allclose(detector.explain(rows).sum(axis=1), detector.anomaly_score(rows))


@pytest.mark.parametrize("shape", [(10, 1), (10, 3), (10, 50), (60, 1000)])
def test_few_rows_and_many_columns(rng, shape):
    rows = rng.normal(size=shape)
    rows[4, -1] = 30
    detector = fa.Auto()
    assert detector.fit_score(rows).argmax() == 4
    assert detector.explain(rows[4:5]).argmax() == shape[1] - 1


def test_alpha_holds_with_many_rare_indicators(rng):
    def draw(rows):
        return np.hstack([rng.normal(size=(rows, 2)), rng.random((rows, 30)) < 0.003])

    rates = [np.mean(fa.Auto(alpha=0.01).fit(draw(200)).predict(draw(2000)) < 0) for _ in range(8)]
    assert np.mean(rates) < 0.02


def test_only_a_clean_model_holds_rows(rng, tmp_path):
    def size(rows, clean):
        fa.Auto(clean).fit(rng.normal(size=(rows, 8))).save(tmp_path / "m")
        with zipfile.ZipFile(tmp_path / "m") as archive:
            return sum(own.file_size for own in archive.infolist() if "scorer" in own.filename)

    assert size(3000, False) < 1.5 * size(300, False)
    assert size(3000, True) > 3000 * 8 * 8


def test_no_centre_is_a_training_row_and_no_knot_an_extreme(rng):
    rows = rng.standard_t(2, size=(100, 4))
    ensemble = fa.Auto().fit(rows).model_.scorer.ensemble
    z, features = np.split(features_of(ensemble.views, matrix_block(rows)), [4], axis=1)
    assert np.abs(features[:, None] - ensemble.density.centres).max(axis=2).min() > 1e-3
    assert not np.isin([z.min(axis=0), z.max(axis=0)], ensemble.views.knots).any()


def test_clean_rows_show_what_lies_between_them(rng):
    angles = rng.uniform(0, 6 * np.pi, 3000)
    spiral = angles * np.array([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.1, (2, 3000))
    between = [[3 * np.pi, 0], [-2 * np.pi, 0]]
    assert (fa.Auto(clean=True).fit(spiral.T).predict(between) < 0).all()


def test_the_card_frauds_come_first(real_data):
    summary = fa.score(real_data / "creditcard.parquet", label="Class")
    assert summary.average_precision > 0.7


@pytest.mark.parametrize("name", ["creditcard", "weather", "mixed/hypothyroid", "mixed/nsl-kdd"])
def test_one_wrong_cell_is_blamed(real_data, name, rng):
    table = pd.read_parquet(real_data / f"{name}.parquet")[:30_000]
    detector = fa.Auto().fit(table.drop(columns=["label", "Class"], errors="ignore"))
    names = detector.feature_names_in_
    rows = table[detector.predict(table) > 0].sample(1000, random_state=0)
    wrong = rng.choice(table[names].select_dtypes("number").columns, len(rows))
    for column in set(wrong):
        shifted = rows[column].fillna(table[column].mean()) + 8 * (table[column].std() or 1)
        rows[column] = np.where(wrong == column, shifted, rows[column])
    flagged = detector.predict(rows) < 0
    assert flagged.sum() > 50
    assert np.mean((names[detector.explain(rows).argmax(axis=1)] == wrong)[flagged]) > 0.9
