import datetime
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, ensemble
from sklearn.utils.estimator_checks import check_estimator

import fastanom as fa
from fastanom.digits.forest.state import forest_state
from fastanom.kernels.forests import classifier
from tests.naive import forests as naive


@pytest.fixture
def examples(rng):
    values = rng.normal(size=(400, 4))
    return values, (values[:, 0] + values[:, 1] ** 2 + rng.normal(size=400) > 1).astype(int)


@pytest.fixture
def table(examples):
    return pa.table([*examples[0].T, examples[1]], names=[*"abcd", "y"])


def bootstrap_weights(rows, seed, tree):
    draws = np.empty(rows, np.uint64)
    draws = draws[: classifier.bootstrap(np.zeros(rows, np.int32), seed, tree, draws)]
    return np.bincount((draws >> 32).astype(int), draws & 0xFFFF, rows)


def assert_every_cut_is_the_best(values, labels, max_depth=None, min_samples_leaf=1):
    rules = {"max_depth": max_depth, "min_samples_leaf": min_samples_leaf}
    fitted = fa.RandomForestClassifier(1, max_features=None, **rules).fit(values, labels)
    labels, weights = (
        np.unique(labels, return_inverse=True)[1],
        bootstrap_weights(len(labels), 0, 0),
    )
    (root,), gains = naive.nested(fitted.forest_.trees), np.zeros(values.shape[1])
    for node, depth, rows in naive.visits(root, values, np.flatnonzero(weights)):
        here = labels[rows], weights[rows]
        least = naive.least_impurity(values[rows], *here, min_samples_leaf)
        if isinstance(node, naive.Branch):
            right = values[rows, node.column] > node.cut
            assert naive.impurity_after(right, *here) == pytest.approx(least)
            assert min(right.sum(), (~right).sum()) >= min_samples_leaf
            assert depth != max_depth
            gains[node.column] += naive.impurity(*here) - least
        else:
            assert depth == max_depth or least == np.inf or not naive.impurity(*here)
            totals = np.bincount(*here, len(fitted.classes_))
            assert_allclose(fitted.forest_.shares[node.number], totals / totals.sum())
    if gains.sum() > 1e-9:
        assert_allclose(fitted.feature_importances_, gains / gains.sum(), atol=1e-9)


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("levels", [3, 40, 10**6])
@pytest.mark.parametrize("rules", [{}, {"max_depth": 3}, {"min_samples_leaf": 6}])
def test_every_cut_is_the_best(rng, classes, levels, rules):
    values = rng.integers(levels, size=(200, 3)).astype(float)
    labels = (classes * values[:, 0] // levels + (rng.random(200) < 0.3)) % classes
    assert_every_cut_is_the_best(values, labels, **rules)


@pytest.mark.parametrize(("classes", "signal", "leaf"), [(2, 1, 1), (2, 0, 1), (5, 0.2, 40)])
def test_the_cuts_of_large_nodes_are_the_best(rng, classes, signal, leaf):
    values = rng.normal(size=(2000, 2))
    values[:, 1] = np.maximum(values[:, 1], 0.5)
    labels = (signal * values.sum(axis=1) + rng.normal(size=2000)).argsort().argsort()
    assert_every_cut_is_the_best(values, labels * classes // 2000, 3, leaf)


def test_a_cut_lies_between_the_two_values_nearest_the_middle_of_its_gap(rng):
    values = rng.standard_cauchy((600, 2))
    fitted = fa.RandomForestClassifier(1).fit(values, rng.integers(2, size=600))
    (root,), drawn = naive.nested(fitted.forest_.trees), bootstrap_weights(600, 0, 0)
    for node, _, rows in naive.visits(root, values, np.flatnonzero(drawn)):
        if isinstance(node, naive.Branch):
            everyone, here = values[:, node.column], values[rows, node.column]
            middle = (here[here <= node.cut].max() + here[here > node.cut].min()) / 2
            assert_array_equal(everyone <= node.cut, everyone <= middle)


@given(
    arrays(float, (30, 2), elements=st.floats(allow_nan=False, allow_infinity=False)),
    arrays(int, 30, elements=st.integers(0, 2)),
)
def test_any_finite_values_are_cut_at_their_best(values, labels):
    assert_every_cut_is_the_best(values, labels)


def test_a_bootstrap_draws_as_many_rows_with_replacement():
    first, second = (bootstrap_weights(100_000, 0, tree) for tree in (0, 1))
    assert first.sum() == second.sum() == 100_000
    assert_allclose(
        np.bincount(first.astype(int))[:4] / 1e5, [0.368, 0.368, 0.184, 0.061], atol=0.005
    )
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


@pytest.mark.parametrize(
    ("classes", "width", "leaf"), [(2, 3, 1), (3, 30, 4), (20, 5, 1), (9, 2, 3)]
)
def test_probabilities_equal_a_naive_walk(rng, monkeypatch, classes, width, leaf):
    monkeypatch.setattr("fastanom.digits.forest.classifier._VOTES_PER_CALL", 1000)
    values = rng.standard_cauchy((900, width)).round(2)
    fitted = fa.RandomForestClassifier(7, min_samples_leaf=leaf)
    fitted.fit(values[:600], rng.integers(classes, size=600))
    values = np.vstack([values, rng.choice(fitted.forest_.trees.cuts, (99, width))])
    shares = fitted.predict_proba(values)
    assert_array_equal(shares, naive.class_shares(fitted.forest_, values))
    assert_array_equal(fitted.predict_proba(values[5:6]), shares[5:6])
    assert_allclose(shares.sum(axis=1), 1)


def test_a_cut_lies_midway_and_ignores_offsets():
    values = np.repeat([0.0, 1.0], 20) + 1.7e9
    fitted = fa.RandomForestClassifier(10).fit(values, values > 1.7e9)
    assert_array_equal(fitted.predict(np.array([0.49, 0.51]) + 1.7e9), [False, True])


def test_a_tree_may_take_many_calls_to_grow(rng):
    values = rng.integers(2, size=(60_000, 40))
    labels = values[:, :9].sum(axis=1) % 2
    fitted = fa.RandomForestClassifier(1, max_features=None).fit(values, labels)
    drawn = bootstrap_weights(60_000, 0, 0) > 0
    assert fitted.score(values[drawn], labels[drawn]) == 1


@pytest.mark.parametrize("kind", ["counts", "continuous"])
def test_accuracy_and_importances_are_within_the_spread_of_scikit_learn(kind):
    values, labels = datasets.make_classification(
        2500, 11, n_informative=5, n_classes=3, flip_y=0.1, random_state=0
    )
    values = values.round() if kind == "counts" else values

    def figures(make):
        for seed in range(20):
            fitted = make(15, random_state=seed).fit(values[:1000], labels[:1000])
            yield [fitted.score(values[1000:], labels[1000:]), *fitted.feature_importances_]

    ours = np.mean([*figures(fa.RandomForestClassifier)], axis=0)
    theirs = np.array([*figures(ensemble.RandomForestClassifier)])
    assert (abs(ours - theirs.mean(axis=0)) < 1.5 * theirs.std(axis=0, ddof=1)).all()


def test_the_seed_alone_decides_the_model(examples, tmp_path):
    def saved(**params):
        fa.RandomForestClassifier(20, **params).fit(*examples).save(tmp_path / "model")
        return (tmp_path / "model").read_bytes()

    assert saved(n_jobs=1) == saved(n_jobs=2) == saved(n_jobs=5)
    shares = [
        fa.RandomForestClassifier(random_state=seed).fit(*examples).predict_proba(examples[0])
        for seed in (0, 1)
    ]
    assert (shares[0] != shares[1]).any()


@pytest.mark.parametrize(
    "names", [["no", "yes"], [-5, 2**62 + 1], [False, True], [0.5, 1.5], np.array(["a", "bé"])]
)
@pytest.mark.parametrize("wrap", [list, np.array, pa.array, pd.Series])
def test_labels_of_any_kind_come_back_even_from_a_file(examples, tmp_path, names, wrap):
    values, numbers = examples
    labels = np.array(names)[numbers].tolist()
    fitted = fa.RandomForestClassifier(25, metadata={"width": 10}).fit(values, wrap(labels))
    fitted.save(tmp_path / "model")
    for model in (fitted, fa.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert model.classes_.tolist() == list(names)
        assert model.classes_.dtype == fitted.classes_.dtype
        assert model.score(values, wrap(labels)) > 0.98
        assert_array_equal(model.predict_proba(values), fitted.predict_proba(values))
        assert model.metadata == {"width": 10}


def test_labels_that_cannot_be_saved_leave_no_file(examples, tmp_path):
    days = [datetime.date(2024, 1, 1 + number) for number in examples[1].tolist()]
    fitted = fa.RandomForestClassifier(3).fit(examples[0], days)
    assert set(fitted.predict(examples[0])) == set(days)
    with pytest.raises(fa.FastanomError, match="Only text, numbers and booleans"):
        fitted.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_label_column_is_no_feature_and_columns_bind_by_name(examples, table, tmp_path):
    expected = fa.RandomForestClassifier(9).fit(*examples).predict(examples[0])
    pq.write_table(table, tmp_path / "rows.parquet")
    pyarrow.csv.write_csv(table, tmp_path / "rows.csv")
    for data in (table, table.to_pandas(), tmp_path / "rows.parquet", tmp_path / "rows.csv"):
        fitted = fa.RandomForestClassifier(9).fit(data, "y")
        assert list(fitted.feature_names_in_) == list("abcd")
        assert_array_equal(fitted.predict(table.select([*"ydcba"]).to_reader()), expected)
        assert fitted.score(table, "y") == np.mean(expected == examples[1])
    with pytest.raises(fa.FastanomError, match="no column 'b'"):
        fitted.predict(table.drop_columns("b"))
    with pytest.raises(fa.FastanomError, match="holds the labels"):
        fa.RandomForestClassifier(columns=["a", "y"]).fit(table, "y")


def test_one_class_constant_columns_and_no_rows(examples):
    fitted = fa.RandomForestClassifier(5).fit(examples[0], ["only"] * 400)
    assert_array_equal(fitted.predict_proba(examples[0]), 1)
    assert fitted.predict(np.empty((0, 4))).shape == (0,)
    fitted.fit(np.ones((400, 2)), examples[1])
    assert_array_equal(fitted.feature_importances_, 0)
    assert fitted.predict_proba([[0, 5]])[0, 1] == pytest.approx(examples[1].mean(), abs=0.05)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(examples, value):
    values, labels = examples
    fitted = fa.RandomForestClassifier(3).fit(values, labels)
    values[333, 2] = value
    for call in (fitted.predict, lambda rows: fitted.fit(rows, labels)):
        with pytest.raises(fa.FastanomError, match=r"Row 333 .* 'x2'"):
            call(values)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["a", None, "b"], "Row 1 has no label"),
        (["a", "b", np.nan], "Row 2 has no label"),
        ([np.nan, 0, 1], "Row 0 has no label"),
        (["a", 1, "b"], "all of one type"),
        ([0, 1], "3 rows and 2 labels"),
        (np.zeros((3, 2)), "one label for each row"),
        (np.arange(5000), "limit is 4,096"),
        (np.arange(50) / 7, "continuous"),
        ("x9", "no column 'x9'"),
    ],
)
def test_bad_labels_are_named(labels, cause):
    with pytest.raises(fa.FastanomError, match=cause):
        fa.RandomForestClassifier().fit(np.eye(3), labels)


@pytest.mark.parametrize(
    "params",
    [
        {"n_estimators": 0},
        {"max_depth": 0},
        {"max_features": 5},
        {"max_features": 1.5},
        {"max_features": "half"},
        {"min_samples_leaf": 0.1},
    ],
)
def test_a_bad_parameter_is_named(examples, params):
    with pytest.raises(fa.FastanomError, match=next(iter(params))):
        fa.RandomForestClassifier(**params).fit(*examples)


@pytest.mark.parametrize(
    ("rule", "tried"), [("sqrt", 8), ("log2", 6), (0.5, 32), (3, 3), (None, 64)]
)
def test_max_features_sets_how_often_the_telling_column_is_tried(rng, rule, tried):
    values = rng.normal(size=(200, 64))
    fitted = fa.RandomForestClassifier(1500, max_depth=1, max_features=rule)
    share = fitted.fit(values, values[:, 9] > 0).feature_importances_[9]
    assert share == pytest.approx(tried / 64, rel=0.25)


@pytest.mark.parametrize(
    ("field", "place", "value"),
    [("column", 0, 5), ("child", 0, 0), ("cut", 0, np.nan), ("child", -1, 10**6)],
)
def test_a_node_that_points_nowhere_is_refused(
    examples, tmp_path, monkeypatch, field, place, value
):
    fitted = fa.RandomForestClassifier(2).fit(*examples)
    state = forest_state(fitted.forest_)
    getattr(state.trees, field)[place] = value
    monkeypatch.setattr("fastanom.digits.forest.classifier.forest_state", lambda _: state)
    fitted.save(tmp_path / "model")
    with pytest.raises(fa.FastanomError, match="damaged"):
        fa.load(tmp_path / "model")


_WORDING = "It is refused with a FastanomError, but not in scikit-learn's words."
INAPPLICABLE_CHECKS = {
    "check_complex_data": _WORDING,
    "check_dtype_object": _WORDING,
    "check_estimators_empty_data_messages": _WORDING,
    "check_fit2d_predict1d": _WORDING,
    "check_n_features_in_after_fitting": _WORDING,
    "check_estimators_unfitted": "It asks for scikit-learn's own error class.",
    "check_supervised_y_2d": "It asks for scikit-learn's own warning class.",
    "check_fit1d": "A flat array is one column.",
}


@pytest.mark.filterwarnings("ignore:Estimator RandomForestClassifier does not inherit")
def test_the_estimator_checks_of_scikit_learn():
    forest = fa.RandomForestClassifier(10)
    check_estimator(forest, expected_failed_checks=INAPPLICABLE_CHECKS, on_skip=None)


def test_numpy_scalars_serve_as_labels_and_parameters(tmp_path):
    rows, labels = np.arange(20.0), np.array([*np.arange(20) // 10], dtype=object)
    forest = fa.RandomForestClassifier(5, max_features=np.float32(0.5)).fit(rows, labels)
    forest.save(tmp_path / "saved.model")
    assert fa.load(tmp_path / "saved.model").predict([0, 19]).tolist() == [0, 1]


def test_lists_of_labels_are_refused():
    with pytest.raises(fa.FastanomError, match="one label for each row"):
        fa.RandomForestClassifier().fit([1, 2], [[1], [1, 2]])
