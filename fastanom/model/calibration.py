"""Two corrections to a scorer's scores: for rows with blanks, and for rows with rare values."""

from functools import cached_property

import numpy as np

from fastanom.features.categories import RARE
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.blanks import make_comparable
from fastanom.records import record

_CHI2_TAILS = np.append([1, 0.95, 0.8, 0.5, 0.2, 0.05], 10.0 ** -np.array([2, 3, 4, 6, 9, 12]))
_FEWEST_IN_A_CLASS, _MOST_CLASSES = 150, 8
_FEWEST_IN_THE_TAIL = 15
_MOST_STRETCH = 3


@record
class Calibration:
    """Adjusts a scorer's scores in two cases.

    A row whose blanks were filled with expected values scores too low, so its score is mapped to
    that of a complete row of the same rank. A scorer may overlook a single rare value, so a row
    that has one gets a least score, called its floor.
    """

    quantiles: Matrix  # [k]: some quantiles of the scores of rows with k blanks; empty if unknown
    degrees: int  # If above 0, the scores are χ², and the quantiles follow from that.
    width: int  # the number of features that vary
    chances: Floats  # the distinct chances of the rare values in training, rising
    floors: Floats  # [i]: the least score of a row whose chance reaches i of those

    @classmethod
    def none(cls) -> "Calibration":
        return cls(np.empty((0, 0)), 0, 0, np.empty(0), np.zeros(1))

    def make_comparable(self, scores: Floats, blanks: Integers) -> None:
        """Give each row with blanks the score of a complete row at the same rank, in place."""
        make_comparable(blanks, self._chi2 if self.degrees else self.quantiles, scores)

    def raise_to_floors(
        self, chances: dict[int, Floats], scores: Floats
    ) -> tuple[Integers, Integers]:
        """Change the scores in place. Returns the rows that rose, and each one's rarest column."""
        rows, columns, floors = self.floors_of(chances)
        low = scores[rows] < floors
        scores[rows[low]] = floors[low]
        return rows[low], columns[low]

    def floors_of(self, chances: dict[int, Floats]) -> tuple[Integers, Integers, Floats]:
        """Return the rows that have a rare value, each one's rarest column, and their floors."""
        rows = np.flatnonzero(np.logical_or.reduce([own < RARE for own in chances.values()]))
        by_column = np.array([own[rows] for own in chances.values()])
        floors = self.floors[self.chances.searchsorted(by_column.min(axis=0), "right")]
        return rows, np.array(list(chances))[by_column.argmin(axis=0)], floors

    def check(self, width: int) -> None:
        quantiles = self.quantiles
        rising = not quantiles.size or (quantiles.shape[1] > 1 and (np.diff(quantiles) > 0).all())
        expect(rising and 0 <= self.degrees <= self.width <= width, "its calibration is not valid")
        expect(len(self.floors) == len(self.chances) + 1, "its rare values are misshapen")

    @cached_property
    def _chi2(self) -> Matrix:
        """χ² quantiles for each count of blanks. A blank that other columns fix costs no degree."""
        from scipy.special import chdtri  # It is slow to import, so only blanks bring it in.

        degrees = np.clip(self.width - np.arange(self.width + 1), 1, self.degrees)
        return np.ascontiguousarray(chdtri(degrees[:, None], _CHI2_TAILS))


def quantiles_by_blanks(scores: Floats, blanks: Integers, alpha: float) -> Matrix:
    """For each count of blanks: 0, the median score, and the score near the limit.

    Rows are put in classes by their blanks, each large enough to show those quantiles.
    """
    size = max(_FEWEST_IN_A_CLASS, len(scores) // (4 * _MOST_CLASSES), _FEWEST_IN_THE_TAIL / alpha)
    size = min(size, max(len(scores) // 3, _FEWEST_IN_A_CLASS))
    classes, first, sizes = [], 0, np.bincount(blanks)
    for last in range(len(sizes)):
        if sizes[first : last + 1].sum() >= size and not 0 < sizes[last + 1 :].sum() < size / 2:
            classes.append((blanks >= first) & (blanks <= last))
            first = last + 1
    if first < len(sizes):
        classes.append(blanks >= first)
    if len(classes) < 2:
        return np.empty((0, 0))
    tail = min(max(alpha, _FEWEST_IN_THE_TAIL / min(map(np.count_nonzero, classes))), 0.25)
    found = np.array([np.quantile(scores[rows], [0.5, 1 - tail]) for rows in classes])
    steps = np.diff(found, prepend=0)
    if not (steps[0, 1] > 0 and steps[0, 0] >= 0):  # The scores tie, and have no spread to match.
        return np.empty((0, 0))
    steps[:, 0] += 1e-9 * steps[0, 1]  # A median of 0 must still lie above 0.
    found = steps.clip(steps[0] / _MOST_STRETCH, steps[0] * _MOST_STRETCH).cumsum(axis=1)
    middles, counts = [blanks[rows].mean() for rows in classes], np.arange(len(sizes))
    return np.column_stack([0.0 * counts, *(np.interp(counts, middles, own) for own in found.T)])


def rare_floors(chances: Floats, scores: Floats) -> tuple[Floats, Floats]:
    """Return the fields `chances` and `floors`, from each training row's least chance and score.

    If n rows have a value at least this rare, its floor is the score of the 8n-th highest row. So
    rare values add at most an eighth to the flags, and a value that is new is always flagged.
    """
    distinct, counts = np.unique(chances[chances < RARE], return_counts=True)
    ranks = np.append(0, 8 * counts.cumsum()).clip(max=len(scores) - 1)
    return distinct, np.nextafter(np.sort(scores)[::-1][ranks], np.inf)
