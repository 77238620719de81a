"""What a model expects in the cells of some rows, from its encoder's Gaussian and its profile."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastanom.features.encoder import Encoder
from fastanom.features.inputs import NUMBER
from fastanom.features.skew import LogScale
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.model.model import Model

_GROSS = 6  # standard deviations
_USUAL = 1.645  # standard deviations, which hold 90% of Gaussian values
_EXPLAINED = 0.5  # A relation accounts for at least this share of a column's variance.
_MOST_NAMED, _NAMED_SHARE = 3, 0.9  # So many partners are named, if they have this share of it.


class Relation(NamedTuple):
    """How the rest of a row predicts one feature."""

    is_strong: bool
    partners: list[int]  # the few inputs that do most of it; empty if it takes many


class Expectations:
    """The expected values in the cells of `values`, which holds rows of the model's inputs."""

    def __init__(self, model: Model, values: Matrix) -> None:
        self.encoder, self.values = model.encoder, values
        self._gaussian, self._profile = model.encoder.gaussian, model.profile

    def numbers(self, columns: Integers) -> Floats:
        """The expected value of one number in each row, given the rest of that row."""
        features = first_features(self.encoder)[columns]
        if not self._gaussian.correlation.size:
            return self._decoded(columns, self._gaussian.mean[features][None])[0]
        rows, cells = self._trusted.copy(), (np.arange(len(columns)), features)
        rows[cells] = np.nan
        self._gaussian.fill(rows, rows.shape[1])
        return self._decoded(columns, rows[cells][None])[0]

    def usual(self, columns: Integers) -> Matrix:
        """The low and the high end of the usual range of one number in each row."""
        if self._profile and not self.encoder.baselines:
            return self._profile.usual[1:, columns]
        features = first_features(self.encoder)[columns]
        with np.errstate(over="ignore"):
            reach = np.array([[-_USUAL], [_USUAL]]) * self._gaussian.std[features]
            ends = self._decoded(columns, self._gaussian.mean[features] + reach)
        if self._profile:  # A count or a truth value has no usual range such as 0.51 to 1.34.
            own = self.values[np.arange(len(columns)), columns]
            known = np.vstack([own, self._profile.usual[:, columns]])
            ends = np.where((known == np.rint(known)).all(axis=0), np.rint(ends), ends)
        return ends

    def indicators(self, rows: Integers, column: int) -> Matrix:
        """The expected features of one input in these rows, given the other inputs."""
        own, features = self.encoder.owners == column, self._trusted[rows]
        features[:, own] = np.nan
        self._gaussian.fill(features, len(own))
        return features[:, own]

    def trusts(self, rows: Integers, columns: Integers) -> Flags:
        """Whether the cells at these rows and inputs take part in predicting others."""
        return ~np.isnan(self._trusted[rows, first_features(self.encoder)[columns]])

    @cached_property
    def _trusted(self) -> Matrix:
        """The features, with NaN for a gross number, which would spoil what it predicts."""
        encoder, (mean, std) = self.encoder, (self._gaussian.mean, self._gaussian.std)
        features = self.values
        if not encoder.is_plain:
            features = take_rows(encoder.encode(matrix_block(features)).features)
        is_number = (np.array(encoder.inputs.kinds) == NUMBER)[encoder.owners]
        with np.errstate(over="ignore"):
            most = np.where(is_number, (_GROSS * std).clip(max=1e308), 1e308)
            return np.where(np.abs(features - mean) > most, np.nan, features)

    def _decoded(self, columns: Integers, features: Matrix) -> Matrix:
        """Some values of a feature for each row, in the units of that row's column."""
        if not (self._profile or self._gaussian.std.any() or self._gaussian.mean.any()):
            return np.full(features.shape, np.nan)  # No fit has seen the rows.
        if not self.encoder.is_plain:
            scaled = [t.column for t in self.encoder.transforms if isinstance(t, LogScale)]
            for column in {*columns.tolist()} if self.encoder.baselines else scaled:
                block = matrix_block(self.values[rows := np.flatnonzero(columns == column)])
                for own in features:
                    own[rows] = self.encoder.decode(block, column, own[rows])
        if self._profile:  # A Gaussian does not know that an amount is never negative.
            is_amount = self._profile.usual[0, columns] >= 0
            features[is_amount & (features < 0)] = 0
        return features


def blank_shares(model: Model) -> Floats:
    """Each input's share of blanks in training: 0 if it was too small to measure, or else NaN."""
    profile, chances = model.profile, model.encoder.blank_chances
    if not profile:
        return np.full(len(model.names), np.nan)
    if len(chances) and model.rows > profile.blank_rows:
        # The encoder saw more rows than the profile, but counts one blank more than it saw.
        return np.where(chances * profile.blank_rows > 1, chances, 0)
    return profile.blank_shares


def first_features(encoder: Encoder) -> Integers:
    """For each column of a block of inputs, the place of its first feature."""
    places = np.arange(encoder.inputs.width)
    return places if encoder.is_plain else encoder.owners.searchsorted(places)


def relation_of(encoder: Encoder, column: int) -> Relation:
    gaussian, feature = encoder.gaussian, first_features(encoder)[column]
    if not gaussian.correlation.size:
        return Relation(False, [])
    precision = gaussian.conditional.precision[feature, : len(gaussian.mean)]
    weights = np.square(precision / precision[feature])
    weights[feature] = 0
    by_input = np.bincount(encoder.owners, weights)
    order = np.argsort(-by_input)
    count = int(by_input[order].cumsum().searchsorted(_NAMED_SHARE * by_input.sum())) + 1
    # A small term of an exact sum has little weight, and yet the sum needs it.
    needed = np.count_nonzero(by_input * precision[feature] > 100)
    count = max(count, int(needed))
    partners = sorted(order[:count].tolist()) if count <= _MOST_NAMED else []
    return Relation(precision[feature] > 1 / (1 - _EXPLAINED), partners)
