"""Tell numbers that people made up from random ones, with a forest on the digit features."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastanom.digits.describing import check_width, feature_arrays, with_kept
from fastanom.digits.examples import hold_out, random_twins, read_examples
from fastanom.digits.extraction import Extracted
from fastanom.digits.forest.classifier import RandomForestClassifier
from fastanom.digits.values import NumberColumn, open_column
from fastanom.errors import FastanomError
from fastanom.estimator import check_seed
from fastanom.io.arrow import arrow_array, text_array
from fastanom.io.atomic import PathLike
from fastanom.io.rows import one_or_many
from fastanom.io.source import Chunk
from fastanom.io.writers.output import check_output, open_writer
from fastanom.kernels.arrays import Flags
from fastanom.kernels.digits.spelling import Digits, evaluate
from fastanom.kernels.tiles import LARGEST
from fastanom.progress import on_progress
from fastanom.stats.confusion import Confusion
from fastanom.stats.ranking import Ranking

Features = dict[str, NDArray[Any]]
_NUMBER = "number"


class TrainedClassifier(NamedTuple):
    """What `train` returns: the forest, and how well it did on the rows that were held out."""

    model: RandomForestClassifier  # fitted on the rows that were not held out
    confusion: Confusion  # of the held-out rows; the second of the classes is positive
    fitted_rows: int
    left_out: int  # rows without a number or a label

    @property
    def importances(self) -> dict[str, float]:
        """Each feature's share of the impurity that the trees remove, the highest first."""
        shares = zip(self.model.feature_names_in_, self.model.feature_importances_, strict=True)
        return {name: float(share) for name, share in sorted(shares, key=lambda pair: -pair[1])}

    def as_dict(self) -> dict[str, Any]:
        return {
            "classes": self.model.classes_.tolist(),
            "fitted_rows": self.fitted_rows,
            "held_out_rows": self.confusion.rows,
            "left_out": self.left_out,
            "confusion": self.confusion.matrix.tolist(),
            **{k: getattr(self.confusion, k) for k in ("accuracy", "precision", "recall", "f1")},
            "importances": self.importances,
        }


class Classified(NamedTuple):
    """The counts that `write_classes` returns."""

    rows: int
    predicted: dict[str, int]  # rows by class
    unfamiliar: int


def train(
    values: Any,
    label: Any = None,
    *,
    column: str | None = None,
    group: Any = None,
    width: int | None = None,
    use_number: bool = False,
    n_estimators: int = 100,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> TrainedClassifier:
    """Fit a forest on 80% of the numbers, and test it on the rest.

    Parameters:
        values, column, width, n_jobs: As for `features`. All the values are held in memory.
        label: A column's name, or a label for each value, in two classes. Without it the values
            are "human", and each gets a random twin of class "computer".
        group: Who gave each number, in the same form. A group is held out whole.
        use_number: Make the number's magnitude a feature too.
        n_estimators: Trees.
        random_state: The seed of the twins, the held-out rows and the trees.

    Example:
        >>> trained = train([digit * 111_111 for digit in range(1, 10)] * 20)
        >>> trained.confusion.recall
        1.0
    """
    numbers, names = open_column(values, column, n_jobs, label=label, group=group)
    rng, width = np.random.default_rng(check_seed(random_state)), check_width(width)
    digits, usable, labels, groups = read_examples(numbers, names, width)
    found = _features(digits, usable, use_number)
    if labels is None:
        twins = _features(random_twins(digits, usable, rng), usable, use_number)
        found = {name: np.concatenate([own, twins[name]]) for name, own in found.items()}
        held = np.tile(hold_out(np.zeros(len(groups), np.bool_), groups, rng), 2)
        labels = np.repeat(["human", "computer"], len(groups))
    else:
        held = hold_out(labels == labels[0], groups, rng)
    seen = {
        "width": width,
        "lengths": [int(found["length"].min()), int(found["length"].max())],
        "alphabet": [digit for digit in range(10) if found[f"count_{digit}"].any()],
    }
    model = RandomForestClassifier(
        n_estimators, metadata={"digits": seen}, n_jobs=n_jobs, random_state=random_state
    ).fit(_table(found, ~held), labels[~held])
    shares = model.predict_proba(_table(found, held))[:, 1]
    confusion = Ranking.of(labels[held] == model.classes_[1], shares, n_jobs).confusion(0.5)
    return TrainedClassifier(model, confusion, int((~held).sum()), int((~usable).sum()))


def classify(
    values: Any,
    model: RandomForestClassifier | TrainedClassifier,
    *,
    column: str | None = None,
    n_jobs: int | None = None,
) -> pa.Table:
    """Return a table of each number's `predicted` class, the probabilities, and `familiar`.

    A number is not familiar if its length or one of its digits lies outside the training data.

    Parameters:
        values, column, n_jobs: As for `features`.
        model: What `train` returned, or its forest, which may have been saved and loaded.

    Example:
        >>> trained = train([digit * 111_111 for digit in range(1, 10)] * 20)
        >>> classify([777_777, 402_958], trained)["predicted"].to_pylist()
        ['human', 'computer']
    """
    classifier = _Classifier.of(model)
    numbers, _ = open_column(values, column, n_jobs)
    return pa.Table.from_batches(classifier.batches(numbers, ()), classifier.schema)


def write_classes(
    data: Any,
    output: PathLike | None,
    model: RandomForestClassifier | TrainedClassifier,
    *,
    column: str | None = None,
    keep: Sequence[str] | str = (),
    n_jobs: int | None = None,
) -> Classified:
    """Stream each number and its results from `classify` to a file, and count the classes.

    Parameters:
        data, model, column, n_jobs: As for `classify`, where `data` is called `values`.
        output: The file to write, whose suffix sets the format. With None, it only counts.
        keep: Columns of the input to copy beside the results.

    Example:
        >>> trained = train([digit * 111_111 for digit in range(1, 10)] * 20)
        >>> write_classes([777_777, 402_958], "classes.parquet", trained).predicted
        {'computer': 1, 'human': 1}
    """
    classifier = _Classifier.of(model)
    numbers, _ = open_column(data, column, n_jobs)
    keep = list(dict.fromkeys([numbers.name, *one_or_many(keep)]))
    if output is not None:
        check_output(output, numbers.source, ["predicted", "familiar"])
    rows, unfamiliar, totals = 0, 0, Counter[Any]()
    with nullcontext() if output is None else open_writer(output, numbers.jobs) as write:
        for batch in classifier.batches(numbers, keep):
            if write:
                write(batch)
            rows += batch.num_rows
            unfamiliar += batch["familiar"].false_count
            for found in batch["predicted"].value_counts().to_pylist():
                totals[found["values"]] += found["counts"]
    predicted = {str(name): totals[name] for name in classifier.classes.to_pylist()}
    return Classified(rows, predicted, unfamiliar)


class _Classifier(NamedTuple):
    model: RandomForestClassifier
    classes: pa.Array
    width: int | None
    lengths: tuple[int, int]
    unseen_digits: list[int]

    @classmethod
    def of(cls, model: Any) -> "_Classifier":
        model = model.model if isinstance(model, TrainedClassifier) else model
        try:
            seen = model.metadata["digits"]
            shortest, longest = map(int, seen["lengths"])
            unseen = [digit for digit in range(10) if digit not in seen["alphabet"]]
            width, classes = check_width(seen["width"]), model.classes_
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise FastanomError(
                "This is not a model of digits. Make one with `fastanom digits train`."
            ) from error
        plain = classes.dtype.kind in "biuf"
        names = arrow_array(classes) if plain else text_array(list(map(str, classes)))
        return cls(model, names, width, (shortest, longest), unseen)

    @property
    def schema(self) -> pa.Schema:
        shares = [(f"probability_{name}", pa.float64()) for name in self.classes.to_pylist()]
        return pa.schema([("predicted", self.classes.type), *shares, ("familiar", pa.bool_())])

    def batches(self, numbers: NumberColumn, keep: Sequence[str]) -> Iterator[pa.RecordBatch]:
        model = copy.copy(self.model).set_params(n_jobs=numbers.jobs)

        def work(extracted: Extracted, chunk: Chunk) -> pa.RecordBatch:
            digits = extracted.spelled(self.width)
            found = _features(digits, slice(None), _NUMBER in model.feature_names_in_)
            with on_progress(None):
                shares = model.predict_proba(_table(found, slice(None)))
            present = extracted.present(found["length"])
            arrays = [self.classes.take(arrow_array(shares.argmax(axis=1), present))]
            arrays += [arrow_array(array, present) for array in (*shares.T, self._familiar(found))]
            return with_kept(pa.RecordBatch.from_arrays(arrays, schema=self.schema), chunk, keep)

        return numbers.map(work, "Classifying", keep)

    def _familiar(self, found: Features) -> Flags:
        familiar = (found["length"] >= self.lengths[0]) & (found["length"] <= self.lengths[1])
        for digit in self.unseen_digits:
            familiar &= found[f"count_{digit}"] == 0
        return familiar


def _features(digits: Digits, rows: Flags | slice, use_number: bool) -> Features:
    found = feature_arrays(digits)
    if use_number:
        evaluate(digits, magnitudes := np.empty(len(digits.exponents)))
        found[_NUMBER] = np.minimum(magnitudes, LARGEST)
    return {name: array[rows] for name, array in found.items()}


def _table(found: Features, rows: Flags | slice) -> pa.Table:
    return pa.Table.from_arrays([arrow_array(array[rows]) for array in found.values()], list(found))
