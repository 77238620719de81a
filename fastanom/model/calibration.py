"""Two corrections to a scorer's scores: for rows with blanks, and for surprising cells."""

from functools import cached_property

import numpy as np

from fastanom.features.cells import LEAST_SURPRISE
from fastanom.features.marginal import NOTABLE
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.blanks import make_comparable
from fastanom.kernels.tiles import LARGEST
from fastanom.records import record

_CHI2_TAILS = np.append([1, 0.95, 0.8, 0.5, 0.2, 0.05], 10.0 ** -np.array([2, 3, 4, 6, 9, 12]))
_FEWEST_IN_A_CLASS, _MOST_CLASSES = 150, 8
_FEWEST_IN_THE_TAIL = 15
_MOST_STRETCH = 3
# A cell must be this many nats more surprising than a row's score to rank with it.
_MARGIN = 1.75
_UNUSUAL = 8.5  # nats. A new level among a few that always repeat is more surprising than this.
_GROWTH = 0.1  # Beyond the highest ordinary row, each nat adds this share of that row's score.


@record
class Calibration:
    """Adjusts a scorer's scores in two cases.

    A row whose blanks were filled with expected values scores too low, so its score is mapped to
    that of a complete row of the same rank. A scorer may overlook one wrong cell among many, so
    the surprise of a row's worst cell gives it a least score, called its floor.
    """

    quantiles: Matrix  # [k]: some quantiles of the scores of rows with k blanks; empty if unknown
    degrees: int  # If above 0, the scores are χ², and the quantiles follow from that.
    width: int  # the number of features that vary
    surprises: Floats  # rising. A cell that is less surprising than the first sets no floor.
    floors: Floats  # at each of those surprises, and linear between them

    @classmethod
    def none(cls) -> "Calibration":
        return cls(np.empty((0, 0)), 0, 0, np.array([np.inf]), np.zeros(1))

    def make_comparable(self, scores: Floats, blanks: Integers) -> None:
        """Give each row with blanks the score of a complete row at the same rank, in place."""
        make_comparable(blanks, self._chi2 if self.degrees else self.quantiles, scores)

    def floors_of(self, surprises: Floats) -> Floats:
        return np.interp(surprises, self.surprises, self.floors, left=-np.inf)

    def raise_to_floors(self, surprises: Floats, scores: Floats) -> Integers:
        """Change the scores in place, and return the rows that rose."""
        if not (rows := (surprises >= self.surprises[0]).nonzero()[0]).size:
            return rows
        floors = self.floors_of(surprises[rows])
        low = scores[rows] < floors
        scores[rows[low]] = floors[low]
        return rows[low]

    def check(self, width: int) -> None:
        quantiles = self.quantiles
        rising = not quantiles.size or (quantiles.shape[1] > 1 and (np.diff(quantiles) > 0).all())
        expect(rising and 0 <= self.degrees <= self.width <= width, "its calibration is not valid")
        expect(0 < len(self.floors) == len(self.surprises), "its floors are misshapen")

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


def cell_floors(scores: Floats, least_top: float) -> tuple[Floats, Floats]:
    """Return the fields `surprises` and `floors`, from the scores of the ordinary training rows.

    A surprise of s nats is a chance of exp(-s). Its floor is the score that so many rows exceed.
    A very unusual cell gets more than `least_top`, and still more beyond all of those rows.
    """
    ordered = np.sort(scores)[::-1]
    surprises = np.linspace(NOTABLE, max(np.log(len(scores)) + _MARGIN, LEAST_SURPRISE + 1), 24)
    floors = ordered[(len(scores) * np.exp(_MARGIN - surprises)).astype(np.int64)]
    floors[surprises > _UNUSUAL] = floors[surprises > _UNUSUAL].clip(min=least_top * (1 + 1e-9))
    top = max(float(floors[-1]), float(ordered[0]), least_top, 1e-9)
    beyond = np.array([0.1, 1e4])
    with np.errstate(over="ignore"):
        higher = (top * (1 + _GROWTH * beyond)).clip(max=LARGEST)
    return np.append(surprises, surprises[-1] + beyond), np.append(floors, higher)
