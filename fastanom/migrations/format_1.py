"""Format 1 held the kernels' layouts of release 0.2.0.

The records here describe those, so that
tuning a kernel cannot break an old file. They must never change, and list only what is read.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastanom.digits.forest.classifier import Vocabulary
from fastanom.digits.forest.state import ClassifierState
from fastanom.features.encoder import Encoder
from fastanom.features.gaussian import Gaussian
from fastanom.features.inputs import Inputs
from fastanom.io.model_file import ModelFile, expect
from fastanom.kernels.arrays import Array1D, Array2D, Array3D, Floats, Integers, Matrix
from fastanom.kernels.forests.fences import RangeFences
from fastanom.kernels.neighbours.outlier_factor import Reach
from fastanom.methods.hotelling.ellipsoid import Ellipsoid
from fastanom.methods.isolation.scorer import IsolationState
from fastanom.methods.neighbours.dbscan import ClusterState
from fastanom.methods.neighbours.indexing import HeldRows
from fastanom.methods.neighbours.local_outlier_factor import FactorState
from fastanom.methods.neighbours.space import Space
from fastanom.methods.random_cut.scorer import ScaledCutState
from fastanom.methods.random_cut.shingles import ShingleState, shingle_inputs
from fastanom.methods.random_cut.trees import CutState
from fastanom.methods.univariate import ColumnScorer
from fastanom.model.calibration import Calibration
from fastanom.model.storage import SavedModel
from fastanom.stats.thresholds import Threshold
from fastanom.stats.trees import PlainTrees, offsets


class Fitted1(NamedTuple):
    names: list[str]
    array_width: int
    rows: int
    threshold: Threshold
    notes: list[str]


class Factor1(NamedTuple):
    """The steps of a forward solve, with the free columns padded."""

    mean: Floats
    free: Integers
    scale: Floats
    lower: Matrix
    bound: Integers
    relation: Matrix
    tolerance: Floats


class Ellipsoid1(NamedTuple):
    factor: Factor1
    covariance: Matrix


class PackedTrees1(NamedTuple):
    """A node is a word of three fields: column, left child, and the cut's inverted rank.

    A leaf names the column after the last, and has its number in the place of the rank.
    """

    roots: Integers
    nodes: Array1D[np.uint64]
    cuts: Floats
    first_cut: Integers

    def plain(self) -> PlainTrees:
        width = self.first_cut.size - 1
        bits = (64 - width.bit_length()) // 2
        mask, nodes = 2**bits - 1, self.nodes
        column, left, low = np.array(
            [nodes >> 2 * bits, nodes >> bits & mask, nodes & mask], np.int64
        )
        branch, cut = column != width, np.zeros(column.size)
        cut[branch] = self.cuts[self.first_cut[column[branch]] + mask - low[branch]]
        column, child = np.where(branch, [column, left], [np.full_like(low, -1), low])
        return PlainTrees(self.roots, column.astype(np.int32), cut, child.astype(np.int32))


class Isolation1(NamedTuple):
    trees: PackedTrees1
    lengths: Floats
    fences: RangeFences


class Classifier1(NamedTuple):
    trees: PackedTrees1
    shares: Matrix  # a row for each class, then one for each mixed leaf
    importances: Floats


class LinkedTrees1(NamedTuple):
    """Slot k holds the fork 2k and the leaf 2k + 1. The root is left of a tree's first node."""

    children: Array2D[np.uint32]
    column: Array1D[np.uint32]
    cut: Floats
    mass: Array1D[np.int32]  # 0 for a free node
    corners: Array3D[np.float64]  # [slot, 0]: the leaf's row, padded
    lots: Matrix
    leaves: Array2D[np.uint32]
    seen: Integers
    seeds: Array1D[np.uint64]


class RandomCut1(NamedTuple):
    forest: LinkedTrees1
    decay: float
    before: Matrix
    record: Floats


class Tree1(NamedTuple):
    """Only the fields that are statistics. The search tree is built again from them."""

    rows: Matrix
    copies: Integers
    rank: Array1D[np.int32]
    manhattan: bool

    def held(self) -> HeldRows:
        metric = "manhattan" if self.manhattan else "euclidean"
        return HeldRows(self.in_order(self.rows), self.in_order(self.copies), metric)

    def in_order(self, values: Any) -> Any:
        expect(len(values) == len(self.rank), "its rows are misshapen")
        return values[self.rank.argsort()]


class Factors1(NamedTuple):
    space: Space
    tree: Tree1
    reach: Reach
    density: Floats


class Cores1(NamedTuple):
    tree: Tree1
    labels: Integers
    radius: float


class Clusters1(NamedTuple):
    space: Space
    cores: Cores1


def from_format_1(file: ModelFile) -> dict[str, Any]:
    """Such a model knows nothing of blanks, so a row with one still gets no score."""
    if file.kind == "random-forest-classifier":
        trees, shares, importances = file.record("forest", Classifier1)
        forest = ClassifierState(trees.plain(), shares[shares.shape[1] :], importances)
        return {"vocabulary": file.record("vocabulary", Vocabulary), "forest": forest}
    names, array_width, rows, threshold, notes = file.record("fitted", Fitted1)
    scorer, inputs = _SCORERS[file.kind](file), Inputs.of_numbers(names, array_width)
    inputs.check()
    encoder, calibration = Encoder.plain(inputs), Calibration.none()
    if isinstance(scorer, Ellipsoid | ColumnScorer):  # These tell the reasons what to expect.
        encoder = replace(encoder, gaussian=_gaussian_of(scorer, inputs.width))
    # The parameters may have been changed after the fit, so the trees tell the shingle's size.
    if isinstance(scorer, ScaledCutState) and (size := len(scorer.trees.before) + 1) > 1:
        wide = Encoder.plain(shingle_inputs(inputs, size))
        encoder, calibration, scorer = with_shingles(inputs, wide, calibration, scorer)
    return {"model": SavedModel(encoder, calibration, threshold, rows, {}, notes), "scorer": scorer}


def with_shingles(
    inputs: Inputs, encoder: Any, calibration: Any, cuts: Any
) -> tuple[Encoder, Calibration, ShingleState]:
    """Up to format 2, the encoder and the calibration of shingles were the model's own."""
    return Encoder.plain(inputs), Calibration.none(), ShingleState(encoder, calibration, cuts)


def _gaussian_of(scorer: Ellipsoid | ColumnScorer, width: int) -> Gaussian:
    if isinstance(scorer, Ellipsoid):
        return Ellipsoid.from_state(scorer, width).gaussian
    low, high, scale = ColumnScorer.from_state(scorer, width).ruler
    return Gaussian.independent(low / 2 + high / 2, scale)


def _ellipsoid(file: ModelFile) -> Ellipsoid:
    (mean, free, scale, weights, bound, relation, tolerance), covariance = file.record(
        "model", Ellipsoid1
    )
    rank, lower = len(mean) - len(bound), np.empty((0, 0))
    if weights.size or not (rank or len(covariance) < len(mean)):
        lower, roots = np.empty((len(mean), rank)), 1 / scale[:rank]
        lower[free[:rank]] = np.tril(-weights[:rank, :rank] * roots[:, None], -1) + np.diag(roots)
        lower[bound] = -relation.reshape(len(bound), rank)  # The robust fit left it 0 × 0.
    return Ellipsoid(mean, covariance, free[:rank], bound, lower, tolerance)


def _isolation(file: ModelFile) -> IsolationState:
    trees, lengths, fences = file.record("model", Isolation1)
    return IsolationState(trees.plain(), lengths, fences)


def _random_cut(file: ModelFile) -> ScaledCutState:
    old, decay, before, record = file.record("model", RandomCut1)
    (count, capacity), seen, width = old.lots.shape, int(old.seen[0]), before.size + before.shape[1]
    forks, size = 2 * np.flatnonzero(old.mass[::2]), 2 * capacity
    forks = forks[np.lexsort((-old.mass[forks], forks // size))]  # Parents come before children.
    nodes = old.children[forks].ravel().astype(np.int64)
    nodes = nodes[nodes % size > 0]
    place, number = np.zeros((2, old.mass.size), np.int64)
    leaves = nodes[nodes % 2 == 1]
    number[leaves] = np.arange(len(leaves))
    roots, is_leaf = offsets(np.bincount(nodes // size, minlength=count)), nodes % 2 == 1
    place[nodes] = np.arange(nodes.size) - roots[nodes // size]
    trees = PlainTrees(
        roots,
        np.where(is_leaf, -1, old.column[nodes].astype(np.int32)),
        np.where(is_leaf, 0, old.cut[nodes]),
        np.where(is_leaf, number[nodes], place[old.children[nodes, 0]]).astype(np.int32),
    )
    rows, sample = old.corners[leaves // 2, -1, :width], number[old.leaves[:, :seen]]
    state = CutState(
        trees, rows, sample, old.lots[:, :seen], capacity, seen, old.seeds, decay, before, record
    )
    return ScaledCutState(state, np.ones(width), np.empty((0, width)), seen)


def _outlier_factors(file: ModelFile) -> FactorState:
    space, tree, reach, density = file.record("model", Factors1)
    reach = reach._replace(k_distance=tree.in_order(reach.k_distance))
    return FactorState(space, tree.held(), reach, tree.in_order(density))


def _clusters(file: ModelFile) -> ClusterState:
    space, (tree, labels, radius) = file.record("model", Clusters1)
    return ClusterState(space, tree.held(), tree.in_order(labels), radius)


_SCORERS: dict[str, Callable[[ModelFile], Any]] = {
    **dict.fromkeys(("hotelling", "robust-hotelling"), _ellipsoid),
    **dict.fromkeys(
        ("zscore", "modified-zscore", "tukey"), lambda f: f.record("model", ColumnScorer)
    ),
    "isolation-forest": _isolation,
    "random-cut-forest": _random_cut,
    "lof": _outlier_factors,
    "dbscan": _clusters,
}
