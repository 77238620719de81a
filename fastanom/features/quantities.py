"""Quantities: columns of numbers or durations that measure something."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fastanom.features.marginal import Marginal
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.records import record

_FEWEST_VALUES = 20  # the fewest distinct values that a rescaled column may have
_LEAST_GAIN = 0.3  # in log-likelihood per row. Lognormal values with σ 1.3 gain about so much.
# A column is a sum of others if they leave less than this share of its variance unexplained.
_UNEXPLAINED = 1e-4


@record
class Quantity:
    """Its feature is its value, moved into the main population and perhaps as a logarithm."""

    column: int
    marginal: Marginal
    unit: float = 0.0  # If above 0, the feature is log(1 + x / unit), mirrored for a negative x.
    step: float = 0.0  # Its values are multiples of this power of ten; 0 if they are not rounded.
    # Times of day before `dawn` belong to the night before, so their feature is a `day` later.
    dawn: float = 0.0
    day: float = 0.0

    role: ClassVar[str] = "quantity"
    width: ClassVar[int] = 1

    @property
    def is_plain(self) -> bool:
        """Whether its feature is the value as it is."""
        return not (self.unit or self.dawn) and len(self.marginal.populations) == 1

    @property
    def has_point_mass(self) -> bool:
        return not all(own.spread for own in self.marginal.populations[:-1])

    def encode(self, values: Floats, training: bool = False) -> tuple[Matrix, None]:
        values = self.folded(values)
        if self.dawn:
            values = values + self.day * (values < self.dawn)
        if self.unit:
            values = np.copysign(np.log(np.abs(values) + self.unit) - math.log(self.unit), values)
        return values[None], None

    def folded(self, values: Floats) -> Floats:
        """Move each value as many spreads from the main centre as it lies from its own.

        A point mass says nothing of how large the quantity is, so its values become NaN.
        """
        *others, main = self.marginal.populations
        result = values.copy() if others else values
        for own, (_, rows) in zip(others, self.marginal.members(values), strict=False):
            ratio = main.spread / own.spread if own.spread else math.nan
            with np.errstate(over="ignore"):
                result[rows] = main.centre + (values[rows] - own.centre) * ratio
        return result

    def decode(self, features: Floats) -> Floats:
        """The values in the main population that have these features."""
        if not self.unit:
            return features % self.day if self.dawn else features
        return np.copysign(self.unit * np.expm1(np.abs(features).clip(max=700)), features)

    def rounded(self, values: Floats) -> Floats:
        """Round estimates like the column's values, or else to a thousandth of their spread."""
        main = self.marginal.main
        if not 1e-20 < (step := self.step or (main.spread or abs(main.centre)) / 1000) < 1e20:
            return values
        with np.errstate(over="ignore"):
            rounded = np.round(values, -math.floor(math.log10(step) + 1e-9))
        return np.where(np.isinf(rounded), values, rounded) + 0.0  # not -0

    def check(self) -> None:
        expect(0 <= self.unit < math.inf and 0 <= self.step <= 1, "a column's scale is not valid")
        expect(0 <= self.dawn <= self.day < math.inf, "a time of day is not valid")
        self.marginal.check()


def rounding_steps(columns: Sequence[Floats]) -> Floats:
    """For each column, the power of ten up to 1 of which nearly all its values are multiples."""
    steps, marks = np.zeros(len(columns)), (np.arange(64) + 0.5) / 64
    rows = np.reshape([own[(marks * len(own)).astype(np.int64)] for own in columns], (-1, 64)).T
    with np.errstate(over="ignore", invalid="ignore"):
        for digits in range(4, -1, -1):
            scaled = rows * 10**digits
            # The margin allows for float32.
            uneven = np.abs(scaled - np.rint(scaled)) > np.minimum(1e-7 * np.abs(scaled), 0.01)
            steps[~uneven.any(axis=0)] = 10.0**-digits
    return steps


def dawn_of(ordered: Floats, is_duration: bool) -> tuple[float, float]:
    """For rising times of day that run past midnight: their quietest time, and a day's length.

    They are seconds, or numbers such as 2345. For any other values, both figures are 0.
    """
    day, marks = (
        86_400 if is_duration else 2400,
        ordered[len(ordered) // 200 :: len(ordered) // 100 + 1],
    )
    if not 0 <= marks[0] < day / 2 < marks[-1] <= day:
        return 0.0, 0.0
    is_clock = is_duration or ((marks % 100 < 60).all() and len(np.unique(marks % 100)) > 10)
    gaps = np.diff(marks, append=marks[0] + day)
    if not is_clock or gaps.max() < 3 * gaps[-1]:
        return 0.0, 0.0
    return float(marks[gaps.argmax()] + gaps.max() / 2), float(day)


def log_unit(ordered: Floats) -> float:
    """Choose `Quantity.unit` for sorted values, or 0 if they need no logarithm."""
    # Only the central values count, so that anomalies cannot be what brings the logarithm in.
    tenth = len(ordered) // 10
    central = ordered[tenth : len(ordered) - tenth]
    if not tenth or ordered[tenth // 2] < 0 or np.count_nonzero(np.diff(central)) < _FEWEST_VALUES:
        return 0.0
    positive = ordered[ordered > 0]
    unit = float(positive[len(positive) // 20])
    logs = np.log(central + unit)
    gain = np.log((central / central[-1]).std() * central[-1] / logs.std()) - logs.mean()
    return unit if gain > _LEAST_GAIN else 0.0


def in_a_sum(rows: Matrix, columns: Sequence[int]) -> set[int]:
    """Find the columns that add up, as net, tax and total do. Logarithms would hide a wrong sum."""
    rows = rows[:, columns]
    rows = rows[np.isfinite(rows).all(axis=1)]
    if not 1 < rows.shape[1] < len(rows) / 4:
        return set()
    with np.errstate(all="ignore"):
        # Each row counts alike, so that a few huge rows cannot pass for a relation.
        centred = rows - np.median(rows, axis=0)
        centred = np.column_stack([centred / np.abs(centred).mean(axis=0), np.ones(len(rows))])
        centred = np.nan_to_num(centred / np.abs(np.nan_to_num(centred)).max(axis=1)[:, None])
    for share in (1.0, 0.9):  # The second round is without the rows that break the relation.
        weakest = np.linalg.eigh(centred.T @ centred + np.diag(~centred.any(axis=0)))[1][:, 0]
        misfit = np.abs(centred @ weakest)
        centred = centred[misfit <= np.quantile(misfit, 0.95 * share)]
    products = centred.T @ centred
    sizes = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    inverse = np.linalg.inv(products / sizes / sizes[:, None] + 1e-9 * np.eye(len(sizes)))
    return set(np.compress(inverse.diagonal()[:-1] > 1 / _UNEXPLAINED, columns).tolist())
