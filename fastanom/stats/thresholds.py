"""From scores and a rate `alpha` to a limit, and from a score back to its tail probability."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastanom.errors import TooFewRowsError
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats
from fastanom.stats.apart import is_rising

DEFAULT_ALPHA = 0.01
SMALLEST_SAMPLE = 4096
_SPACED_RANKS = np.exp(np.arange(0, 25, 0.005)).astype(np.int64)


class EmpiricalTail(NamedTuple):
    """Scores in rising order. A score above the first i of them has the probability shares[i]."""

    scores: Floats
    shares: Floats

    def probability(self, scores: Floats) -> Floats:
        return np.where(np.isnan(scores), np.nan, self.shares[np.searchsorted(self.scores, scores)])

    def limit(self, alpha: float) -> float:
        if not len(low := np.flatnonzero(self.shares[1:] <= alpha * (1 + 1e-9))):
            raise _too_few(alpha, round(1 / self.shares[-1]) - 1)
        return float(self.scores[low[0]])


class Chi2Tail(NamedTuple):
    dimension: float
    scale: float

    def probability(self, scores: Floats) -> Floats:
        return _special().chdtrc(self.dimension, scores / self.scale)

    def limit(self, alpha: float) -> float:
        return float(self.scale * _special().chdtri(self.dimension, alpha))


class HotellingTail(NamedTuple):
    """T² of a new Gaussian row, which is a scaled F (Tracy, Young and Mason, 1992)."""

    rows: int
    rank: int

    def probability(self, scores: Floats) -> Floats:
        n, p = self
        return _special().fdtrc(p, n - p, scores * n * (n - p) / (p * (n + 1) * (n - 1)))

    def limit(self, alpha: float) -> float:
        n, p = self
        rest = _special().betaincinv((n - p) / 2, p / 2, alpha)
        return float((n + 1) * (n - 1) / n * (1 - rest) / rest)

    def own_limit(self, alpha: float) -> float:
        """The limit for the training rows themselves, whose T² is a scaled Beta."""
        n, p = self
        if n == p + 1:  # Every row then has the same score, the highest possible.
            return float(n)
        return float((n - 1) ** 2 / n * _special().betainccinv(p / 2, (n - p - 1) / 2, alpha))


class Threshold(NamedTuple):
    rule: str
    alpha: float  # the rate that the limit stands for; NaN for a fixed limit
    limit: float  # for new rows
    own_limit: float  # for the training rows, which score lower
    tail: EmpiricalTail | Chi2Tail | HotellingTail
    apart: float = math.inf  # New rows that score higher stand apart.
    own_apart: float = math.inf  # the same for the training rows

    def for_own_rows(self) -> "Threshold":
        return self._replace(limit=self.own_limit, apart=self.own_apart)

    def with_limit(self, limit: float, rule: str = "fixed") -> "Threshold":
        return self._replace(rule=rule, alpha=math.nan, limit=limit, own_limit=limit)

    def with_alpha(self, alpha: float) -> "Threshold":
        rule = "empirical" if isinstance(self.tail, EmpiricalTail) else self.rule
        return self.with_limit(self.tail.limit(alpha), rule)._replace(alpha=alpha)

    def check(self) -> None:
        expect(not math.isnan(self.limit), "its threshold is not a number")
        if isinstance(self.tail, EmpiricalTail):
            expect(self.tail.shares.size == self.tail.scores.size + 1, "its tail is misshapen")


def sample_size(alpha: float | None, width: int) -> int:
    """Enough rows to have 500 above the limit, which gives the rate a relative error of 4.5%.

    Past 128 MiB of rows, as few as 100 above the limit will do.
    """
    rate = max(alpha or DEFAULT_ALPHA, 1e-16)
    return math.ceil(max(min(500 / rate, 2**24 / width), 100 / rate, SMALLEST_SAMPLE))


def can_resolve(alpha: float, rows: int) -> bool:
    return _rank(alpha, rows) >= 1


def fixed(limit: float, held_out: Floats, rule: str = "fixed") -> Threshold:
    return Threshold(rule, math.nan, limit, limit, _tail(_descending(held_out), 1))


def empirical(
    held_out: Floats,
    own: Floats,
    alpha: float | None,
    above: int = 0,
    own_above: int = 0,
) -> Threshold:
    """The limit that a new row exceeds with probability at most `alpha`.

    Only scores above a limit are flagged, so ties at the limit lower the rate. Without an `alpha`,
    rows too few for the default get the most extreme limit that they support. The highest `above`
    held-out scores, and `own_above` of the own ones, take no part in setting the limit.
    """
    held_out, own = _descending(held_out), own[np.isfinite(own)]
    count = len(held_out) - above
    if not count or not len(own):
        raise TooFewRowsError("There is no usable row to set a threshold from.")
    rate = alpha or max(DEFAULT_ALPHA, 1 / (count + 1))
    if not can_resolve(rate, count):
        raise _too_few(rate, count)
    rank = above + min(_rank(rate, count), count)
    # Few rows raise the rate for new rows only. The highest training row is always flagged,
    # unless others stand apart.
    own_flagged = round((alpha or DEFAULT_ALPHA) * (len(own) - own_above)) + own_above
    own_flagged = min(max(own_flagged, 1), len(own) - 1)
    own.partition(-1 - own_flagged)
    limit, own_limit = float(held_out[rank - 1]), float(own[-1 - own_flagged])
    return Threshold("empirical", rate, limit, own_limit, _tail(held_out, rank))


def chi2(dimension: int, alpha: float | None) -> Threshold:
    tail, rate = Chi2Tail(float(dimension), 1.0), alpha or DEFAULT_ALPHA
    return Threshold("chi2", rate, tail.limit(rate), tail.limit(rate), tail)


def exact(rows: int, rank: int, alpha: float | None) -> Threshold:
    tail, rate = HotellingTail(rows, rank), alpha or DEFAULT_ALPHA
    return Threshold("exact", rate, tail.limit(rate), tail.own_limit(rate), tail)


def moment(held_out: Floats, own: Floats, alpha: float | None) -> Threshold:
    tail, rate = match_moments(held_out), alpha or DEFAULT_ALPHA
    return Threshold("moment", rate, tail.limit(rate), match_moments(own).limit(rate), tail)


def match_moments(scores: Floats) -> Chi2Tail:
    """The scaled χ² with the mean and variance of the scores (Ide and Sugiyama, 2015)."""
    mean, variance = float(scores.mean()), float(scores.var())
    if not 0 < variance < math.inf:
        raise TooFewRowsError("The scores do not vary, so no χ² matches them. Use another rule.")
    return Chi2Tail(2 * mean**2 / variance, variance / (2 * mean))


def _too_few(alpha: float, rows: int) -> TooFewRowsError:
    return TooFewRowsError(
        f"alpha {alpha:g} needs at least {np.ceil(1 / alpha) - 1:,.0f} rows to set its limit, "
        f"and the fit had {rows:,}. The smallest alpha that they can resolve is "
        f"{_round_up(1 / (rows + 1)):g}."
    )


def _rank(alpha: float, rows: int) -> int:
    """A new row beats the k-th highest of n others with probability k / (n + 1)."""
    return math.floor(alpha * (rows + 1) + 1e-9)


def _descending(scores: Floats) -> Floats:
    finite = scores[np.isfinite(scores)]
    return (finite if is_rising(finite) else np.sort(finite))[::-1]


def _tail(descending: Floats, limit_rank: int) -> EmpiricalTail:
    """Thin the scores to ranks 0.5% apart, so that a model stays small.

    The limit's rank is always kept, so a row is flagged exactly when its p-value is at most alpha.
    """
    count = len(descending)
    kept = np.zeros(count + 2, np.bool_)
    kept[_SPACED_RANKS[: _SPACED_RANKS.searchsorted(count)]] = kept[limit_rank] = kept[count] = True
    ranks = kept[: count + 1].nonzero()[0][::-1]
    ranks = ranks[ranks > 0]
    return EmpiricalTail(descending[ranks - 1], np.concatenate(([1.0], ranks / (count + 1))))


def _round_up(value: float) -> float:
    step = 10.0 ** (math.floor(math.log10(value)) - 2)
    return math.ceil(value / step - 1e-9) * step


def _special() -> Any:
    import scipy.special  # Slow to import, and the default rule does without it.

    return scipy.special
