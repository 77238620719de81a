"""Benford's law, and how far counts depart from it (Nigrini, "Benford's Law", 2012)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.kernels.arrays import Floats, Integers

VERDICTS = ("close", "acceptable", "marginal", "nonconforming", "too few")
_NONCONFORMING, TOO_FEW = 3, 4
_CHANCE_DEVIATIONS = 4
# A small sample is still judged if it has so many values, and fails by more than chance explains.
_FEWEST_BLATANT = 100


class Law(NamedTuple):
    digits: range
    shares: Floats
    limits: tuple[float, float, float]  # the highest MAD that is close, acceptable and marginal

    @property
    def chance_mad(self) -> tuple[float, float]:
        """The mean and the standard deviation of a conforming sample's MAD, times √count."""
        variances = self.shares * (1 - self.shares)
        mean = math.sqrt(2 / math.pi) * np.sqrt(variances).mean()
        return mean, math.sqrt((1 - 2 / math.pi) * variances.sum()) / len(variances)

    @property
    def fewest(self) -> int:
        """The least count to judge. With fewer, chance alone makes a sample nonconforming."""
        return math.ceil((self.chance_mad[0] / self.limits[-1]) ** 2)


_PAIR_SHARES = np.log10(1 + 1 / np.arange(10, 100))
_PAIR_LIMITS = (0.0012, 0.0018, 0.0022)
LAWS = {
    "first": Law(range(1, 10), np.log10(1 + 1 / np.arange(1, 10)), (0.006, 0.012, 0.015)),
    "second": Law(range(10), _PAIR_SHARES.reshape(9, 10).sum(axis=0), (0.008, 0.010, 0.012)),
    "first-two": Law(range(10, 100), _PAIR_SHARES, _PAIR_LIMITS),
    # No limits are published for this test. It has about as many bins as the one above.
    "last-two": Law(range(100), np.full(100, 0.01), _PAIR_LIMITS),
}


class Departure(NamedTuple):
    """An entry for each group. The figures are NaN for a group without values."""

    count: Integers  # type: ignore[assignment]
    mad: Floats
    excess_mad: Floats  # over the most that chance gives a conforming sample of this size
    chi2: Floats
    p_value: Floats
    verdict: NDArray[np.intp]  # index into VERDICTS


def departure(law: Law, size: int, groups: Integers, bins: Integers, counts: Integers) -> Departure:
    """Compare `size` groups with the law, given the count of each (group, bin) that occurs."""
    from scipy.special import chdtrc

    count = np.bincount(groups, counts, size)
    total = np.where(count > 0, count, np.nan)
    observed, expected = counts / total[groups], law.shares[bins]
    # Both sets of shares sum to 1, so the empty bins' part follows from the others.
    mad = 2 * np.bincount(groups, np.maximum(observed - expected, 0), size) / len(law.digits)
    mad = np.where(count > 0, mad, np.nan)
    chi2 = total * np.maximum(np.bincount(groups, observed**2 / expected, size) - 1, 0)
    mean, deviation = law.chance_mad
    excess = mad - (mean + _CHANCE_DEVIATIONS * deviation) / np.sqrt(total)
    verdict = np.searchsorted(law.limits, mad)
    blatant = (count >= _FEWEST_BLATANT) & (excess > law.limits[-1])
    verdict[(count < law.fewest) & ~blatant] = TOO_FEW
    verdict[(verdict == _NONCONFORMING) & (excess <= 0)] = TOO_FEW
    p_value = chdtrc(len(law.digits) - 1, chi2)
    return Departure(count.astype(np.int64), mad, excess, chi2, p_value, verdict)


def z_scores(observed: Integers, expected: Floats) -> Floats:
    """Return each digit's z-score, positive if it is too common, with Nigrini's correction."""
    gap = observed - expected
    gap -= np.where(abs(gap) > 0.5, np.copysign(0.5, gap), 0)
    with np.errstate(invalid="ignore"):  # NaN for no values
        return gap / np.sqrt(expected * (1 - expected / observed.sum()))
