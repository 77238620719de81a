import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastanom as fa
from fastanom.digits.examples import hold_out


def unrepeating(rng, count, length=8):
    """Numbers like a person's, who avoids digits just used."""
    return ["".join(map(str, rng.permutation(9)[:length] + 1)) for _ in range(count)]


@pytest.fixture(scope="module")
def people(real_data):
    """Ten numbers of ten digits from each person."""
    rows = pq.read_table(real_data / "human_digits.parquet").to_pandas()
    digits = rows.sort_values(["ID", "time"])["number"].to_numpy(np.int64).reshape(-1, 10)
    return digits @ 10 ** np.arange(9, -1, -1), np.arange(len(digits)) // 10


def test_accuracy_on_people_held_out(people, rng):
    numbers, person = people
    computer = rng.integers(1, 10, (10 * len(numbers), 10)) @ 10 ** np.arange(9, -1, -1)
    accuracies = []
    for fold in range(5):
        own, others = numbers[person % 5 != fold], numbers[person % 5 == fold]
        fitted, fresh = np.split(rng.permutation(computer), [len(own)])
        features = fa.digits.features(np.r_[fitted, own])
        forest = fa.RandomForestClassifier().fit(features, np.repeat([0, 1], len(own)))
        caught, mistaken = (forest.predict(fa.digits.features(n)).mean() for n in (others, fresh))
        accuracies.append((caught + 1 - mistaken) / 2)
    assert np.mean(accuracies) > 0.87


def test_training_on_peoples_numbers_alone(rng, tmp_path):
    training = fa.digits.train(unrepeating(rng, 500), n_estimators=20)
    assert training.model.classes_.tolist() == ["computer", "human"]
    assert (training.fitted_rows, training.confusion.matrix.sum(axis=1).tolist()) == (
        800,
        [100, 100],
    )
    assert training.confusion.accuracy > 0.95
    assert sum(training.importances.values()) == pytest.approx(1)
    training.model.save(tmp_path / "model")
    numbers = ["31745926", "33747726", None, "3174", "31745920"]
    found = fa.digits.classify(numbers, fa.load(tmp_path / "model")).to_pydict()
    assert found["predicted"][:3] == ["human", "computer", None]
    assert found["probability_human"][0] > 0.5 > found["probability_human"][1]
    assert found["familiar"] == [True, True, None, False, False]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.integers(10, 1000, 4000) * rng.choice([1, -1], 4000),
        lambda rng: rng.integers(100, 1000, 4000) / 100,
        lambda rng: ["".join(rng.choice(list("037"), n)) for n in rng.integers(1, 30, 4000)],
    ],
)
def test_twins_give_nothing_away(draw, rng):
    training = fa.digits.train(draw(rng), use_number=True, n_estimators=20)
    assert training.confusion.accuracy == pytest.approx(0.5, abs=0.04)


def test_the_number_itself_as_a_feature(rng):
    values = rng.integers(100, 1000, 2000) / 10.0 ** rng.integers(1, 4, 2000)
    training = fa.digits.train(values, values > 7, use_number=True, n_estimators=20)
    assert next(iter(training.importances)) == "number"
    assert fa.digits.classify([1.23, 12.3], training.model)["predicted"].to_pylist() == [
        False,
        True,
    ]


def test_labels_width_and_missing_rows(rng):
    numbers = np.r_[rng.integers(0, 1000, 200), rng.integers(10**5, 10**6, 200)].tolist()
    labels = ["small"] * 200 + ["large"] * 200
    table = pa.table({"n": [*numbers, None, 5], "size": [*labels, "other", None]})
    training = fa.digits.train(table, "size", width=6, n_estimators=10)
    assert (training.left_out, training.confusion.rows) == (2, 80)
    [found] = fa.digits.classify([12], training.model).to_pylist()
    assert (found["predicted"], found["familiar"]) == ("small", True)


def test_groups_do_not_leak_into_the_test(rng):
    person = np.arange(2000) // 10
    favourite, label = rng.integers(10**9, 10**10, 200)[person], person % 2
    assert fa.digits.train(favourite, label, n_estimators=10).confusion.accuracy > 0.95
    assert (
        fa.digits.train(favourite, label, group=person, n_estimators=10).confusion.accuracy < 0.75
    )


@pytest.mark.parametrize("computer", [-1, 99])
def test_a_class_without_groups_is_split_by_row(computer, rng):
    human = np.arange(200) < 100
    groups = np.where(human, np.arange(200) // 10, computer)
    held = hold_out(human, groups, rng)
    assert (held[human].sum(), held[~human].sum(), len(set(groups[human & held]))) == (20, 20, 2)


def test_the_seed_alone_decides(rng):
    numbers = unrepeating(rng, 100, 4)
    first, again, other = (
        fa.digits.train(numbers, n_estimators=5, random_state=seed, n_jobs=jobs).as_dict()
        for seed, jobs in [(1, 1), (1, 2), (2, 1)]
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([], {}, "no rows"),
        ([None], {}, "holds no numbers"),
        ([12], {}, "Too few"),
        ([12, 34], {"group": ["a", "a"]}, "Too few"),
        ([1, 2, 3], {"label": [1, 2, 3]}, "two classes, not 3"),
        (pa.table({"n": [1]}), {"column": "n", "label": "n"}, "different columns"),
        (pa.table({"n": [1]}), {"label": [1]}, "a column's name"),
    ],
)
def test_bad_training_data(values, options, message):
    with pytest.raises(fa.FastanomError, match=message):
        fa.digits.train(values, **options)


def test_classify_needs_a_model_of_digits():
    for model in (fa.Hotelling(), fa.RandomForestClassifier(), "digits.model"):
        with pytest.raises(fa.FastanomError, match="not a model of digits"):
            fa.digits.classify([1], model)


def test_a_training_classifies_as_its_model_does(rng):
    training = fa.digits.train(numbers := unrepeating(rng, 50), n_estimators=3)
    assert fa.digits.classify(numbers, training) == fa.digits.classify(numbers, training.model)
