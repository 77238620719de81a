"""A model goes to its plain record and back with the same bits. A wrong record is refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastanom as fa
from fastanom.digits.forest.state import forest_of, forest_state
from fastanom.io.blocks import matrix_block
from fastanom.io.model_file import DamagedModelError
from fastanom.methods.neighbours import indexing, search
from fastanom.methods.random_cut.scorer import CutScorer
from fastanom.methods.random_cut.trees import CutTrees, pack


def answers(model, rows):
    scores, parts = np.empty(len(rows)), np.empty(rows.shape)
    model.score(matrix_block(rows), scores)
    model.explain(matrix_block(rows), parts)
    return np.column_stack([scores, parts])


def isolation_model(rows):
    return fa.IsolationForest(10, 64).fit(rows).model_.scorer


def advance(model, rows):
    return model.advance(pack(matrix_block(rows), np.ones(rows.shape[1]))[0], True, 1)


def cut_trees(rows):
    model = CutTrees.empty(np.arange(5, dtype=np.uint64), 32, np.empty((0, rows.shape[1])), 0.01)
    advance(model, rows)
    return model


def changed(array, place, value):
    copy = array.copy()
    copy[place] = value
    return copy


@pytest.mark.parametrize("scale", [0, 1, 1000])
def test_an_isolation_forest_comes_back(rng, scale):
    model = isolation_model(np.round(scale * rng.normal(size=(300, 5))))
    rows = scale * rng.normal(size=(200, 5))
    assert_array_equal(answers(model.from_state(model.state(), 5), rows), answers(model, rows))


@pytest.mark.parametrize("max_depth", [2, None])
def test_a_classifier_comes_back(rng, max_depth):
    rows, labels = rng.normal(size=(200, 4)).round(), rng.integers(3, size=200)
    forest = fa.RandomForestClassifier(5, max_depth=max_depth).fit(rows, labels).forest_
    again = forest_of(forest_state(forest), 4, 3)
    for new, old in zip([*again.trees, *again[1:]], [*forest.trees, *forest[1:]], strict=True):
        assert_array_equal(new, old)


@pytest.mark.parametrize(
    ("field", "place", "value"),
    [("column", 0, 5), ("column", 0, -1), ("child", 0, 0), ("child", 0, 2), ("child", 0, 10**6),
     ("child", -1, 0), ("cut", 0, np.nan), ("roots", 1, 0), ("roots", -1, 10**6)],
)  # fmt: skip
def test_wrong_trees_are_refused(rng, field, place, value):
    rows = rng.normal(size=(100, 5))
    for model in (isolation_model(rows), cut_trees(rows)):
        state = model.state()
        trees = state.trees._replace(**{field: changed(getattr(state.trees, field), place, value)})
        with pytest.raises(DamagedModelError):
            model.from_state(state._replace(trees=trees), 5)


@pytest.mark.parametrize("seen", [0, 1, 20, 500])
@pytest.mark.parametrize("scale", [0, 0.5, 1000])
def test_a_random_cut_forest_comes_back_and_its_stream_goes_on(rng, seen, scale):
    rows = np.round(scale * rng.normal(size=(seen + 200, 3)))
    model, later = cut_trees(rows[:seen]), rows[seen:]
    again = CutTrees.from_state(model.state(), 3)
    assert_array_equal(*(answers(CutScorer.of(own, np.ones(3)), later) for own in (again, model)))
    for new, old in zip(advance(again, later), advance(model, later), strict=True):
        assert_array_equal(new, old)


@pytest.mark.parametrize("field", ["roots", "child"])
def test_any_one_wrong_link_is_refused(rng, field):
    state = cut_trees(rng.normal(size=(4, 2))).state()
    links = getattr(state.trees, field)
    for place, right in enumerate(links):
        for wrong in {*range(-1, 10), 2**30} - {right}:
            trees = state.trees._replace(**{field: changed(links, place, wrong)})
            with pytest.raises(DamagedModelError):
                CutTrees.from_state(state._replace(trees=trees), 2)


@pytest.mark.parametrize("leaf", [-1, 40, 10**6])
def test_a_sampled_row_outside_its_tree_is_refused(rng, leaf):
    state = cut_trees(rng.normal(size=(100, 3))).state()
    with pytest.raises(DamagedModelError):
        CutTrees.from_state(state._replace(sample=changed(state.sample, (0, 0), leaf)), 3)


@pytest.mark.parametrize("manhattan", [False, True])
@pytest.mark.parametrize("width", [3, 6])
def test_a_rebuilt_search_tree_breaks_ties_as_before(rng, width, manhattan):
    rows, queries = rng.integers(7, size=(2, 900, width)).astype(float)
    copies = np.bincount(indexing.find_originals(rows))
    whole = indexing.build_tree(rows, np.flatnonzero(copies), copies, manhattan, 1)

    def nearest(tree, names):
        sorted_queries, order = search.new_queries(tree, queries)
        found = search.find_nearest(tree, sorted_queries, 10)
        return np.stack([names[found.rows], found.distances])[:, order.argsort()]

    for tree in (whole, indexing.subtree(whole, np.arange(0, len(whole.rows), 2), 1)[0]):
        again = indexing.tree_of(indexing.held_rows(tree), width, 1)
        stored = tree.rank[indexing.held_order(tree)]
        assert_array_equal(nearest(again, stored[again.rank]), nearest(tree, tree.rank))


def test_held_rows_may_be_none_but_not_wrong():
    held = indexing.HeldRows(np.eye(3), np.ones(3, np.int64), "euclidean")
    assert not indexing.tree_of(
        held._replace(rows=held.rows[:0], copies=held.copies[:0]), 3, 1
    ).rows.size
    for wrong in ({"rows": np.eye(3) * np.nan}, {"rows": np.eye(2)}, {"copies": 0 * held.copies}):
        with pytest.raises(DamagedModelError):
            indexing.tree_of(held._replace(**wrong), 3, 1)
