"""Model files of earlier formats, rewritten in memory as the current one.

The records here are those of format 1, as release 0.2.0 wrote them. They must never change.
"""

import io
import zipfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastanom.digits.forest.classifier import Vocabulary
from fastanom.digits.forest.state import forest_state
from fastanom.features.encoder import Encoder
from fastanom.features.gaussian import Gaussian
from fastanom.features.inputs import Inputs
from fastanom.io.model_file import ModelFile, expect, write_archive
from fastanom.kernels.arrays import Array1D, Floats, Integers, Matrix
from fastanom.kernels.forests.classifier import VotingForest
from fastanom.kernels.mahalanobis import Factor
from fastanom.kernels.neighbours.outlier_factor import Reach
from fastanom.methods.hotelling.ellipsoid import Ellipsoid
from fastanom.methods.isolation.scorer import IsolationScorer
from fastanom.methods.neighbours.dbscan import ClusterState
from fastanom.methods.neighbours.indexing import HeldRows
from fastanom.methods.neighbours.local_outlier_factor import FactorState
from fastanom.methods.neighbours.space import Space
from fastanom.methods.random_cut.scorer import CutScorer, ScaledCutState
from fastanom.methods.random_cut.trees import CutTrees
from fastanom.methods.univariate import ColumnScorer
from fastanom.model.calibration import Calibration
from fastanom.model.storage import SavedModel
from fastanom.stats.thresholds import Threshold


class Fitted1(NamedTuple):
    names: list[str]
    array_width: int
    rows: int
    threshold: Threshold
    notes: list[str]


class Ellipsoid1(NamedTuple):
    factor: Factor
    covariance: Matrix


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


def from_format_1(file: ModelFile) -> ModelFile:
    """Such a model knows nothing of blanks, so a row with one still gets no score."""
    if file.kind == "random-forest-classifier":
        forest = forest_state(file.record("forest", VotingForest))
        records: dict[str, Any] = {
            "vocabulary": file.record("vocabulary", Vocabulary),
            "forest": forest,
        }
    else:
        names, array_width, rows, threshold, notes = file.record("fitted", Fitted1)
        inputs = Inputs.of_numbers(names, array_width, file.params.get("shingle_size", 1))
        inputs.check()
        encoder, scorer = Encoder.plain(inputs), _SCORERS[file.kind](file)
        if isinstance(
            scorer, Ellipsoid | ColumnScorer
        ):  # These tell what to expect, for the reasons.
            encoder = replace(encoder, gaussian=_gaussian_of(scorer, inputs.width))
        saved = SavedModel(encoder, Calibration.none(), threshold, rows, {}, notes)
        records = {"model": saved, "scorer": scorer}
    write_archive(memory := io.BytesIO(), file.kind, file.params, records)
    return ModelFile(zipfile.ZipFile(memory))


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
        lower[bound] = -relation
    return Ellipsoid(mean, covariance, free[:rank], bound, lower, tolerance)


def _random_cut(file: ModelFile) -> ScaledCutState:
    trees = file.record("model", CutTrees, former_names={"priorities": "lots"})
    return CutScorer.of(trees, np.ones(trees.width)).state()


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
    "isolation-forest": lambda file: file.record("model", IsolationScorer).state(),
    "random-cut-forest": _random_cut,
    "lof": _outlier_factors,
    "dbscan": _clusters,
}
