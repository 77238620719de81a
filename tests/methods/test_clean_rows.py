"""Fits on rows that are said to be normal."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import fastanom as fa
from fastanom.io.blocks import matrix_block


def test_neighbours_in_time_do_not_set_the_limit(rng):
    def wandering(rows):
        return lfilter([1], [1, -0.97], rng.normal(size=(rows, 8)), axis=0)

    fits = [fa.Auto(clean=True).fit(wandering(3000)) for _ in range(3)]
    assert 0.003 < np.mean([fit.predict(wandering(5000)) < 0 for fit in fits]) < 0.04


def nearest_scores(rows, new):
    member = fa.Auto(clean=True).fit(rows).model_.scorer.nearest
    member.score(matrix_block(new), scores := np.empty(len(new)))
    return scores


def test_a_direction_in_which_neighbours_agree_counts_more(rng):
    def draw(rows, gap):
        values = rng.normal(size=(rows, 8))
        values[:, 1] = values[:, 0] + gap + rng.normal(0, 0.01, rows)
        return values

    scores = nearest_scores(draw(3000, 0), np.vstack([draw(300, 0), draw(300, 0.4)]))
    assert fa.metrics.roc_auc(np.arange(600) >= 300, scores) > 0.95


def test_a_row_beside_equal_ones_gets_no_huge_score(rng):
    rows = rng.normal(size=(2000, 3))
    rows[:10] = 0.5
    assert nearest_scores(rows, np.array([[0.5, 0.5, 0.52]])) < 2


def test_normal_only_holds_no_rows(rng):
    table = {"a": rng.normal(size=300), "b": rng.normal(size=300), "y": np.arange(300) < 10}
    assert "held_rows" not in fa.score(table, label="y", normal_only=True).details


def test_labels_do_not_make_the_cards_second_day_worse(real_data):
    cards = pd.read_parquet(real_data / "creditcard.parquet")
    first, second = cards[cards["Time"] < 86_400], cards[cards["Time"] >= 86_400]
    plain, normal, guided = (
        fa.score(second, None, fa.fit(first, label="Class", **options), label="Class")
        for options in ({}, {"normal_only": True}, {"detector": fa.Guided()})
    )
    assert normal.average_precision > plain.average_precision - 0.02
    assert guided.average_precision > plain.average_precision + 0.02
    assert normal.flagged_rate < 0.02
    assert guided.flagged_rate < 2 * plain.flagged_rate  # It adds the rows like known frauds.


@pytest.mark.parametrize(("clean", "least", "most"), [(True, 0, 0.2), (False, 0.9, 1)])
def test_a_small_far_cluster_of_clean_rows_is_ordinary(rng, clean, least, most):
    rows, new = rng.normal(size=(4000, 3)), rng.normal(size=(200, 3))
    rows[::20, 0] += 30
    new[:, 0] += 30
    assert least <= np.mean(fa.Auto(clean=clean).fit(rows).predict(new) < 0) <= most
