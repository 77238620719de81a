"""What a model expects in the cells of some rows, from its columns' descriptions and relations."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastanom.features.categories import Category
from fastanom.features.cells import marginals
from fastanom.features.encoder import Encoder
from fastanom.features.quantities import Quantity
from fastanom.features.relations import Pairing, Relation
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.kernels.arrays import Array2D, Floats, Integers, Matrix
from fastanom.kernels.cells import NONE
from fastanom.model.model import Model

_EXPLAINED = 0.5  # A relation accounts for at least this share of a column's variance.
_MOST_NAMED, _NAMED_SHARE = 3, 0.9  # So many partners are named, if they have this share of it.


class Expected(NamedTuple):
    """What the rest of each row says of one of its cells."""

    values: Floats  # a number, a time, or the place of a level; NaN if nothing is known
    given: Integers  # the place in `Expectations.partners` of the columns that say so, or NONE
    doubts: Floats  # how far off a sum's value may be, but at least its column's rounding; or NaN


class Expectations:
    """The expected values in the cells of `values`, which holds rows of the model's inputs."""

    def __init__(self, model: Model, values: Matrix) -> None:
        self.model, self.encoder, self.values = model, model.encoder, values
        self.partners: list[Sequence[int]] = []  # An empty one stands for the whole row.
        self._marginals = marginals(model.encoder, model.is_own)

    def of(self, columns: Integers) -> Expected:
        """For one cell in each row. A relation of the cell check goes before the Gaussian."""
        unknown = np.full(len(columns), np.nan)
        found = Expected(unknown.copy(), np.full(len(columns), NONE), unknown)
        own = self.values[np.arange(len(columns)), columns]
        for relation in self.model.rules.relations:
            rows = np.flatnonzero(columns == relation.column)
            if (rows := self._trusting(rows, relation.partners)).size:
                expected = relation.expected(
                    values := self.values[rows], self._levels(relation, values)
                )
                # Of several relations, the one that the cell breaks most has the word.
                gaps = np.abs(own[rows] - [expected, found.values[rows]])
                is_plausible = ~self._marginals[relation.column].is_gross(expected)
                better = np.isfinite(expected) & is_plausible & ~(gaps[0] <= gaps[1])
                self._set(found, rows[better], expected[better], relation.partners)
                found.doubts[rows[better]] = self._doubts(relation, expected[better])
        for pairing in self.model.rules.pairings:
            if (rows := np.flatnonzero((columns == pairing.column) & (found.given == NONE))).size:
                levels = pairing.expected_levels(self._levels(pairing, self.values[rows]))
                self._set(found, rows[levels != NONE], levels[levels != NONE], pairing.partners)
        for column in np.unique(columns[found.given == NONE]).tolist():
            self._by_gaussian(
                found, np.flatnonzero((columns == column) & (found.given == NONE)), column
            )
        return found

    def usual(self, columns: Integers) -> Matrix:
        """The ends of the usual range of one cell in each row. They are values that were seen."""
        ends = np.full((2, len(columns)), np.nan)
        for column in self._marginals.keys() & np.unique(columns).tolist():
            rows = np.flatnonzero(columns == column)
            main = self._marginals[column].main
            ends[:, rows] = [[main.low], [main.high]]
            for population, own in self._marginals[column].members(self.values[rows, column]):
                ends[:, rows[own]] = [[population.low], [population.high]]
        in_group = self.usual_in_group(columns)
        return np.where(np.isnan(in_group), ends, in_group)

    def usual_in_group(self, columns: Integers) -> Matrix:
        """As `usual`, but NaN where the row has no group with enough rows to tell."""
        ends, baselines = np.full((2, len(columns)), np.nan), self.encoder.baselines
        if baselines and baselines.usual.size:
            rows = np.flatnonzero(np.isin(columns, baselines.columns))
            groups = baselines.numbers.find(self.values[rows, -1]).clip(min=-1)
            places = 2 * baselines.columns.searchsorted(columns[rows])
            ends[:, rows] = baselines.usual[groups, places], baselines.usual[groups, places + 1]
        return ends

    def _by_gaussian(self, found: Expected, rows: Integers, column: int) -> None:
        own, gaussian = self.encoder.columns[column], self.encoder.gaussian
        if not (
            isinstance(own, Quantity | Category) and (gaussian.std.any() or gaussian.mean.any())
        ):
            return  # It runs, or no fit has seen the rows.
        is_own, features = self.encoder.owners == column, self._features[rows]
        features[:, is_own] = np.nan
        gaussian.fill(features, len(is_own))
        if isinstance(own, Category):
            found.values[rows] = own.likeliest(features[:, is_own]) if own.width else np.nan
            return
        block = matrix_block(self.values[rows])
        expected = self.encoder.decode(block, column, features[:, is_own][:, 0])
        # A Gaussian does not know that an amount is never negative.
        found.values[rows] = expected.clip(min=0 if own.marginal.main.low >= 0 else -np.inf)
        if (partners := _partners(self.encoder, column)) is not None:
            others = partners or np.setdiff1d(self.encoder.owners, column).tolist()
            rows = self._trusting(rows, others)
            self._set(found, rows, found.values[rows], partners)

    def _set(
        self, found: Expected, rows: Integers, values: Floats | Integers, partners: Sequence[int]
    ) -> None:
        found.values[rows], found.given[rows] = values, len(self.partners)
        self.partners.append(sorted(partners))

    def _doubts(self, relation: Relation, expected: Floats) -> Floats | float:
        own = self.encoder.columns[relation.column]
        if len(relation.levels) or not (isinstance(own, Quantity) and own.step):
            return np.nan
        sizes = expected if relation.logged[0] else np.ones_like(expected)
        return np.maximum(relation.residual.main.spread * sizes, 1.5 * own.step)

    def _levels(self, rule: Relation | Pairing, values: Matrix) -> Integers:
        return self.model.cells.levels_of(rule.by, values)

    def _trusting(self, rows: Integers, partners: Sequence[int]) -> Integers:
        """Those of the rows in which no partner is doubtful."""
        return rows[~self.doubtful[rows][:, partners].any(axis=1)] if rows.size else rows

    @cached_property
    def doubtful(self) -> Array2D[np.bool_]:
        """Rows × inputs: the cells that are blank or gross, and so predict nothing."""
        doubtful = ~np.isfinite(self.values)
        for column, marginal in self._marginals.items():
            doubtful[:, column] |= marginal.is_gross(self.values[:, column])
        return doubtful

    @cached_property
    def _features(self) -> Matrix:
        """The features, with NaN for those of doubtful cells."""
        features = take_rows(self.encoder.encode(matrix_block(self.values)).features)
        features[self.doubtful[:, self.encoder.owners]] = np.nan
        return features


def blank_shares(model: Model) -> Floats:
    """Each input's share of blanks in training: 0 if it was too small to measure, or else NaN."""
    profile, chances = model.profile, model.encoder.blank_chances
    if not profile:
        return np.full(len(model.names), np.nan)
    shares = profile.blank_shares[: len(model.names)]
    if len(chances) and model.rows > profile.blank_rows:
        # The encoder saw more rows than the profile, but counts one blank more than it saw.
        return np.where(
            chances == 1, shares, np.where(chances * profile.blank_rows > 1, chances, 0)
        )
    return shares


def _partners(encoder: Encoder, column: int) -> list[int] | None:
    """The few inputs that predict a quantity under the Gaussian; empty if it takes many.

    It is None if the rest of the row says little.
    """
    gaussian, feature = encoder.gaussian, int(encoder.owners.searchsorted(column))
    if not gaussian.correlation.size:
        return None
    precision = gaussian.conditional.precision[feature, : len(gaussian.mean)]
    if precision[feature] <= 1 / (1 - _EXPLAINED):
        return None
    weights = np.square(precision / precision[feature])
    weights[feature] = 0
    by_input = np.bincount(encoder.owners, weights)
    order = np.argsort(-by_input)
    count = int(by_input[order].cumsum().searchsorted(_NAMED_SHARE * by_input.sum())) + 1
    # A small term of an exact sum has little weight, and yet the sum needs it.
    count = max(count, int(np.count_nonzero(by_input * precision[feature] > 100)))
    return order[:count].tolist() if count <= _MOST_NAMED else []
