"""How much a row is like some marked ones, by extremely randomised trees (Geurts et al., 2006)."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastanom.features.row_codes import ByCode
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.forests import likeness as kernels
from fastanom.kernels.forests.classifier import NODES, GrowingTree, TreeRules
from fastanom.kernels.forests.fences import RangeFences
from fastanom.kernels.tiles import LARGEST, Block
from fastanom.methods.isolation.scorer import IsolationScorer, IsolationState
from fastanom.model.protocols import Settings
from fastanom.records import record
from fastanom.stats.growing import grow_trees, join_trees, rank_examples
from fastanom.stats.trees import PlainTrees, unpack_trees

_MOST_DEPTH, _MOST_LEAVES = 20, 4096
_UNIT, _MOST_WEIGHT = 127, 2**16 - 1  # The kernels take weights as small whole numbers.
# The shares of the trees that learn from an unmarked and from a marked row. The unmarked rows set
# the limit, which would be too high if only a few trees scored each of them.
_SHARES = 0.5, 0.8
_FAR = 1e300


class Lesson(NamedTuple):
    """The rows that a forest is fitted on."""

    rows: Matrix
    codes: Floats
    weights: Floats  # A row of weight 0 is only scored.
    targets: Matrix  # [target, row]. The rows whose targets are above 0 are the marked ones.
    trees: int
    columns_to_try: int  # in each node


@record
class Likeness:
    """Trees that set the marked rows apart. A row gets the mean value of the leaves it reaches."""

    trees: PlainTrees  # a leaf's number is its own place in its tree
    values: Floats  # of the nodes
    width: int

    def predict(self, block: Block) -> Floats:
        self._scorer.score(block, scores := np.empty(block.rows))
        if len(rows := np.flatnonzero(np.isnan(scores))):
            self._scorer.score(matrix_block(_finite(take_rows(block, rows))), again := scores[rows])
            scores[rows] = again
        return np.fmax(self._top + self._scorer.lengths[0] * np.log2(scores), 0)

    def credits(self, block: Block) -> Matrix:
        """Rows × columns, in proportion to how much the cuts in a column raised the row's value."""
        rows = _finite(take_rows(block))
        self._scorer.explain(matrix_block(rows), credits := np.empty_like(rows))
        return credits

    def check(self, width: int) -> None:
        expect(self.width == width and self._scorer, "its trees have other columns")

    @cached_property
    def _top(self) -> float:
        return 2 + float(self.values.max())

    @cached_property
    def _scorer(self) -> IsolationScorer:
        """An Isolation Forest also averages a number over leaves, so its kernels serve here.

        A higher value becomes a shorter path. The fences are so wide that they have no effect.
        """
        fences = RangeFences(*np.outer([-LARGEST, LARGEST, 1], np.ones(self.width)))
        state = IsolationState(self.trees, self._top - self.values, fences)
        return IsolationScorer.from_state(state, self.width)


def fit_likeness(lesson: Lesson, settings: Settings) -> Iterator[tuple[Likeness, Floats]]:
    """Grow one set of trees, and yield a `Likeness` and held-out values for each target.

    A row's held-out value comes from the trees that saw neither it nor an equal row.
    """
    rows, codes, used = lesson.rows, lesson.codes, np.flatnonzero(lesson.weights)
    targets = lesson.targets.take(used, axis=1)
    labels = (targets[0] > 0).astype(np.int32)
    weights = np.rint(_UNIT * lesson.weights[used]).clip(1, _MOST_WEIGHT).astype(np.int64)
    bagging = kernels.Bagging(labels, weights, np.array(_SHARES), codes[used], settings.seed)
    # A few marked rows must each stand for a wide region. Many can draw a fine border.
    leaf_rows = max(int(np.clip(20 / math.sqrt(labels.sum()), 1, 5)), len(used) // _MOST_LEAVES)
    rules = TreeRules(settings.seed, _MOST_DEPTH, lesson.columns_to_try, leaf_rows, True)
    ranked = rank_examples(_finite(rows[used]), labels, settings.jobs)

    def read(tree: GrowingTree) -> tuple[Matrix, Matrix]:
        found = np.empty((len(targets), tree.counts[NODES])), np.empty_like(targets)
        for arrays in zip(targets, *found, strict=True):
            kernels.average(tree, *arrays)
        return found

    nodes, values, (sums, counts) = [], [], np.zeros((2, *targets.shape))
    draw = partial(kernels.draw, bagging)
    for own, found in grow_trees(ranked, 2, rules, lesson.trees, settings.jobs, draw, read):
        nodes.append(own)
        values.append(found[0])
        sums += np.fmax(found[1], 0)
        counts += ~np.isnan(found[1])
    trees = unpack_trees(join_trees(nodes, ranked))
    np.copyto(trees.child, trees.place_in_tree(), where=trees.column < 0)
    for own_values, held_out in zip(np.hstack(values), sums / np.fmax(counts, 1), strict=True):
        likeness = Likeness(trees, own_values, rows.shape[1])
        predicted = likeness.predict(matrix_block(rows))
        yield likeness, ByCode.of(codes[used], held_out).replaced(codes, predicted)


def _finite(rows: Matrix) -> Matrix:
    """In place. A blank becomes the lowest value, so that one cut can set the blanks apart."""
    return np.nan_to_num(rows, copy=False, nan=-_FAR, posinf=_FAR, neginf=-_FAR)
