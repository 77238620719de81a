"""A random forest classifier (Breiman, "Random forests", 2001)."""

import json
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastanom.digits.forest.labels import number_classes, read_labels
from fastanom.digits.forest.state import ClassifierState, forest_of, forest_state
from fastanom.errors import (
    FastanomError,
    TooFewRowsError,
    check_choice,
    check_integer,
    check_number,
)
from fastanom.estimator import Estimator, Learned, check_seed, parameters
from fastanom.io.atomic import PathLike
from fastanom.io.blocks import take_rows
from fastanom.io.model_file import ModelFile, expect, write_model
from fastanom.io.rows import Columns, Rows, bind_columns, choose_columns
from fastanom.io.source import Chunk
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.forests.classifier import (
    MIXED,
    GrowingTree,
    RankedRows,
    TreeRules,
    VotingForest,
    bootstrap,
    rank_block,
    vote,
    weigh_leaves,
)
from fastanom.kernels.forests.trees import field_bits
from fastanom.stats.growing import grow_trees, join_trees, rank_examples
from fastanom.stats.trees import MAX_TREES, offsets
from fastanom.threads import spans, thread_count

MAX_ROWS = 2**30
_VOTES_PER_CALL = 2**22  # rows times trees, so that Ctrl-C is heard
_TASK_ROWS = 2**15


class Vocabulary(NamedTuple):
    """What the forest's column and class numbers stand for."""

    names: list[str]
    array_width: int  # of the NumPy array that was fitted; 0 for named data
    classes: list[Any]
    class_dtype: str


@parameters
class RandomForestClassifier(Estimator):
    """Trees grown on bootstrap samples, each node cut where Gini impurity falls most.

    Parameters:
        n_estimators: Trees.
        max_depth: The most cuts from root to leaf. By default, there is no limit.
        max_features: Columns tried in each node: "sqrt", "log2", a count, a share, or None for all.
        min_samples_leaf: The fewest rows in a leaf.
        columns: The columns to use, by name or place. By default, every numeric one but `y`.
        metadata: JSON values of your own, which are saved and loaded with the model.
        n_jobs: Threads. By default, the cores that this process may use.
        random_state: The seed. It alone decides the trees, whatever the threads.

    Example:
        >>> forest = RandomForestClassifier().fit({"size": [1, 2, 8, 9]}, ["s", "s", "l", "l"])
        >>> forest.predict({"size": [0, 10]}).tolist()
        ['s', 'l']
    """

    n_estimators: int = 100
    _: KW_ONLY
    max_depth: int | None = None
    max_features: str | float | None = "sqrt"
    min_samples_leaf: int = 1
    columns: Columns = None
    metadata: dict[str, Any] | None = None
    n_jobs: int | None = None
    random_state: int | None = 0

    forest_ = Learned[VotingForest]()
    vocabulary_ = Learned[Vocabulary]()

    def fit(self, data: Data, y: Any) -> Self:
        """`y` is a label for each row, or the name of the column that holds them."""
        source, jobs = open_source(data).replayable(), thread_count(self.n_jobs)
        names = choose_columns(source, self.columns, never=[y] if isinstance(y, str) else [])
        if isinstance(y, str) and y in names:
            raise FastanomError(f"Column {y!r} holds the labels. Take it out of columns.")
        trees = check_integer("n_estimators", self.n_estimators, 1, MAX_TREES)
        rules = self._rules(len(names))
        classes, labels = number_classes(read_labels(source, y))
        if len(labels) > (most := 2 ** (field_bits(len(names)) - 1)):
            raise FastanomError(
                f"On {len(names):,} columns the classifier fits up to {most:,} rows. Give a sample."
            )

        def copy(chunk: Chunk, out: Matrix) -> None:
            out[:] = take_rows(chunk.block)
            _require_finite(out, chunk.start, names)

        values = Rows(source, names, jobs).collect(copy, "Reading", len(names))
        _require_a_label_each(len(values), len(labels))
        examples = rank_examples(values, labels, jobs)
        del values
        self.forest_ = _grow_forest(examples, len(classes), rules, trees, jobs)
        plain = [
            label.item() if isinstance(label, np.generic) else label for label in classes.tolist()
        ]
        self.vocabulary_ = Vocabulary(names, source.array_width, plain, classes.dtype.str)
        return self

    def predict_proba(self, data: Data) -> Matrix:
        """Rows × classes: each class's share of the row's leaf, averaged over the trees."""
        source, known = open_source(data), self.vocabulary_
        names = bind_columns(source, known.names, known.array_width)
        forest, jobs = self.forest_, thread_count(self.n_jobs)
        trees = len(forest.trees.roots) - 1

        def fill(chunk: Chunk, out: Matrix) -> None:
            ranks = np.empty((len(out), len(names) + 1), np.uint32)
            if not rank_block(forest.trees, chunk.block, ranks):
                _require_finite(take_rows(chunk.block), chunk.start, names)
            out.fill(0)
            for first, end in spans(trees, max(_VOTES_PER_CALL // max(len(out), 1), 1)):
                vote(forest, first, end, ranks, out)
            out /= trees

        task_rows = min(max(-(-(source.rows or MAX_ROWS) // jobs), 256), _TASK_ROWS)
        rows = Rows(source, names, jobs, task_rows)
        return rows.collect(fill, "Classifying", len(known.classes))

    def predict(self, data: Data) -> NDArray[Any]:
        """The likeliest class of each row. In a tie, the first in `classes_`."""
        return self.classes_[self.predict_proba(data).argmax(axis=1)]

    def score(self, data: Data, y: Any) -> float:
        """The share of rows whose label is predicted."""
        source = open_source(data).replayable()
        predicted, (classes, labels) = self.predict(source), number_classes(read_labels(source, y))
        _require_a_label_each(len(predicted), len(labels))
        return float(np.mean(predicted == classes[labels]))

    def get_metadata_routing(self) -> Any:
        """For scikit-learn, whose `Pipeline.score` needs its last step to know `sample_weight`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(type(self).__name__)
        request.score.add_request(param="sample_weight", alias=None)
        return request

    @property
    def classes_(self) -> NDArray[Any]:
        return np.array(self.vocabulary_.classes, self.vocabulary_.class_dtype)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the impurity that a tree removes, averaged over the trees."""
        return self.forest_.importances.copy()

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        return np.array(self.vocabulary_.names, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.vocabulary_.names)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "vocabulary_")

    def save(self, path: PathLike) -> None:
        """Write a versioned, data-only file that `fastanom.load` opens."""
        try:
            json.dumps([self.vocabulary_.classes, self.metadata])
        except TypeError as error:
            raise FastanomError(
                f"Only text, numbers and booleans can be saved as labels or metadata: {error}."
            ) from error
        records = {"vocabulary": self.vocabulary_, "forest": forest_state(self.forest_)}
        write_model(path, "random-forest-classifier", self._saved_params(), **records)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        loaded = cls(**file.params)
        known, forest = (
            file.record("vocabulary", Vocabulary),
            file.record("forest", ClassifierState),
        )
        loaded.vocabulary_ = known
        expect(loaded.classes_.ndim == 1, "its classes are misshapen")
        loaded.forest_ = forest_of(forest, len(known.names), len(known.classes))
        return loaded

    def _rules(self, width: int) -> TreeRules:
        depth = MAX_ROWS if self.max_depth is None else self.max_depth
        return TreeRules(
            check_seed(self.random_state),
            check_integer("max_depth", depth, 1, MAX_ROWS),
            _columns_to_try(self.max_features, width),
            check_integer("min_samples_leaf", self.min_samples_leaf, 1, MAX_ROWS),
        )


def _grow_forest(
    examples: RankedRows, classes: int, rules: TreeRules, count: int, jobs: int
) -> VotingForest:
    def read(tree: GrowingTree) -> tuple[Matrix, Floats]:
        weights = np.zeros((tree.counts[MIXED], classes))
        if len(weights):
            weigh_leaves(tree.draws, tree.runs[tree.mixed[: len(weights)]], weights)
        return weights, tree.gains.copy()

    draw = partial(bootstrap, examples.labels, rules.seed)
    nodes, found = zip(*grow_trees(examples, classes, rules, count, jobs, draw, read), strict=True)
    mixed, gains = zip(*found, strict=True)
    shares = _as_shares(np.concatenate([np.eye(classes), *mixed]))
    importances = _as_shares(_as_shares(np.array(gains)).sum(axis=0))
    return VotingForest(
        join_trees(nodes, examples), shares, offsets([*map(len, mixed)]), importances
    )


def _as_shares(weights: Matrix) -> Matrix:
    totals = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)


def _columns_to_try(max_features: str | float | None, width: int) -> int:
    if max_features is None:
        return width
    if isinstance(max_features, str):
        rule = check_choice("max_features rule", max_features, ("sqrt", "log2"))
        return max(int(getattr(math, rule)(width)), 1)
    if isinstance(max_features, float | np.floating):
        return max(int(check_number("max_features", max_features, 0, 1, closed=True) * width), 1)
    return check_integer("max_features", max_features, 1, width)


def _require_finite(values: Matrix, start: int, names: Sequence[str]) -> None:
    if not (finite := np.isfinite(values)).all():
        row, column = np.argwhere(~finite)[0]
        raise FastanomError(
            f"Row {start + row:,} has a missing (NaN) or infinite value in column "
            f"{names[column]!r}. The classifier needs finite values: fill or leave out such rows."
        )


def _require_a_label_each(rows: int, labels: int) -> None:
    if rows != labels:
        raise FastanomError(f"There are {rows:,} rows and {labels:,} labels. Give one for each.")
    if not rows:
        raise TooFewRowsError("The input has no rows.")
