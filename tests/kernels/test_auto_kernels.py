"""Auto's kernels against their naive twins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastanom as fa
from fastanom.io.blocks import matrix_block
from fastanom.kernels.auto import parts
from fastanom.methods.auto.ensemble import Ensemble, Weights
from fastanom.methods.auto.views import features_of
from tests.naive import auto as naive


def draw(rng, rows, width):
    """In turn: correlated, heavy-tailed, tied and mostly zero columns."""
    shared = rng.normal(size=rows)
    kinds = (
        lambda: shared + rng.normal(size=rows),
        lambda: rng.standard_t(2, rows),
        lambda: rng.integers(0, 12, rows),
        lambda: rng.lognormal(size=rows) * (rng.random(rows) < 0.2),
    )
    return np.column_stack([kinds[column % 4]() for column in range(width)])


@given(st.integers(3, 300), st.sampled_from([1, 2, 3, 4, 5, 9, 30, 131]), st.integers(0, 99))
def test_views_and_scores_match_the_twin(count, width, seed):
    rng = np.random.default_rng(seed)
    training, new = draw(rng, count, width), draw(rng, 70, width)
    ensemble = Ensemble.fit(training, training, Weights(0.7, 0.45, 0.55))
    features = features_of(ensemble.views, matrix_block(new))[:, width:]
    assert_allclose(features, naive.three_views(ensemble.views, new), rtol=1e-4, atol=1e-4)
    ensemble.score(matrix_block(new), scores := np.empty(len(new)))
    assert_allclose(scores, naive.ensemble_score(ensemble, new), rtol=2e-3)


@pytest.mark.parametrize(("count", "width"), [(400, 1), (400, 6), (40, 9)])
def test_the_nearest_rows_match_the_twin(rng, count, width):
    training, new = draw(rng, count, width), draw(rng, 70, width)
    member = fa.Auto(clean=True, prepare=False).fit(training).model_.scorer.nearest
    member.score(matrix_block(new), scores := np.empty(len(new)))
    assert_allclose(scores, naive.nearest_score(member, new), rtol=1e-3)


def test_an_ellipsoids_parts_add_up_and_the_best_repair_has_its_gain(rng):
    mixing, mean = rng.normal(size=(6, 6)), rng.normal(size=6)
    covariance = mixing @ mixing.T + 0.1 * np.eye(6)
    rows, blank = rng.normal(size=(50, 6)).astype(np.float32), rng.random((50, 6)) < 0.2
    precision = np.pad(np.linalg.inv(covariance), ((0, 0), (0, parts.LANES - 6)))
    parts.ellipsoid_parts(
        rows, np.arange(50), 0, blank, mean, precision, found := np.empty((50, 6))
    )

    def t_squared(row, kept):
        return naive.t_squared(row[None, kept], mean[kept], covariance[np.ix_(kept, kept)])[0]

    for row, seen, own in zip(rows, ~blank, found, strict=True):
        whole = t_squared(row, seen)
        gains = [whole - t_squared(row, seen & (np.arange(6) != column)) for column in range(6)]
        assert own.sum() == pytest.approx(whole) and not own[~seen].any()
        assert own[np.argmax(gains)] == pytest.approx(max(gains))


def test_the_densitys_parts_are_the_weighted_gaps(rng):
    rows, centres = rng.normal(size=(20, 5)).astype(np.float32), rng.normal(size=(3, 5))
    shares, owners = np.array([0.5, 0.3, 0.2]), np.array([0, 1, 0, 1, 1])
    padded = np.resize(centres, (parts.LANES, 5)).T.copy(), np.pad(shares, (0, parts.LANES - 3))
    parts.density_parts(rows, np.arange(20), *padded, 0.4, owners, found := np.zeros((20, 2)))
    gaps = (rows[:, None] - centres) ** 2
    expected = np.einsum("rc,rcf->rf", shares / (gaps.sum(axis=2) + 0.4) ** 4, gaps)
    expected = expected @ np.eye(2)[owners]
    assert_allclose(found[:, 0] / found[:, 1], expected[:, 0] / expected[:, 1])


def labelled(rng, rows, labels, numbers):
    table = {f"label{at}": rng.choice([*"abcdefghijkl"][: 5 + at], rows) for at in range(labels)}
    return table | {f"number{at}": rng.normal(size=rows) for at in range(numbers)}


@pytest.mark.parametrize(("labels", "numbers"), [(2, 0), (3, 2), (14, 3)])
def test_looking_up_levels_gives_the_scores_of_their_indicators(rng, labels, numbers):
    detector = fa.Auto().fit(labelled(rng, 3000, labels, numbers))
    new = {name: [*own] for name, own in labelled(rng, 201, labels, numbers).items()}
    new["label0"][3], new["label1"][200] = None, "unheard of"
    looked_up, model = detector.anomaly_score(new), detector.model_
    assert model.by_level
    assert_array_equal(detector.anomaly_score({k: v[70:] for k, v in new.items()}), looked_up[70:])
    vars(model)["by_level"] = None
    assert_allclose(looked_up, detector.anomaly_score(new), rtol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_rows_that_tie_at_the_limit_are_not_flagged_for_being_looked_up(seed):
    table = labelled(np.random.default_rng(seed), 20_000, 2, 0)
    assert (fa.Auto().fit(table).predict(table) == -1).mean() <= 0.01
