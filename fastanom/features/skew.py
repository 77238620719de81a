"""Skewed amounts, on a scale that is linear near zero and logarithmic far from it."""

import math
from collections.abc import Sequence

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.records import record
from fastanom.stats.order import sorted_columns

_ROWS = 2048
_FEWEST_VALUES = 20  # the fewest distinct values that a rescaled column may have
_LEAST_GAIN = 0.3  # in log-likelihood per row. Lognormal values with σ 1.3 gain about so much.
# A column is a sum of others if they leave less than this share of its variance unexplained.
_UNEXPLAINED = 1e-4


@record
class LogScale:
    """A number column as log(1 + x / unit). A negative x gets the mirror image."""

    column: int
    unit: float

    @property
    def width(self) -> int:
        return 1

    def encode(self, values: Floats, training: bool) -> tuple[Matrix, None]:
        logs = np.log(np.abs(values) + self.unit) - math.log(self.unit)
        return np.copysign(logs, values)[None], None

    def decode(self, feature: Floats) -> Floats:
        return np.copysign(self.unit * np.expm1(np.abs(feature).clip(max=700)), feature)

    def check(self) -> None:
        expect(0 < self.unit < math.inf, "a column's scale is not valid")


def choose_log_scales(values: Matrix, columns: Sequence[int]) -> list[LogScale]:
    """Return a scale for each column that a Gaussian fits clearly better after a logarithm."""
    rows = values[:: -(-len(values) // _ROWS)][:, columns]
    ordered, last = sorted_columns(rows)
    units = {place: _unit(own[: last[place] + 1]) for place, own in enumerate(ordered)}
    skewed = [place for place, unit in units.items() if unit]
    related = _in_a_sum(rows) if skewed else set()
    return [LogScale(columns[place], units[place]) for place in skewed if place not in related]


def _unit(ordered: Floats) -> float:
    """Where the logarithm should set in, or 0 if the column is better as it is."""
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


def _in_a_sum(rows: Matrix) -> set[int]:
    """Find the columns that add up, as net, tax and total do. Logarithms would hide a wrong sum."""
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
    return set(np.flatnonzero(inverse.diagonal()[:-1] > 1 / _UNEXPLAINED).tolist())
