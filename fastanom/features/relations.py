"""Relations that predict one column from others, to find a cell that is wrong for its row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastanom.features.gaussian import Gaussian
from fastanom.features.marginal import Marginal, Population, sign_surprises
from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.cells import NONE, find_bins
from fastanom.kernels.codes import BLANK

_ROWS, _FEWEST_ROWS = 4096, 50
_MOST_COLUMNS, _MOST_RELATIONS, _MOST_TERMS, _MOST_PREDICTORS = 256, 48, 4, 48
_EXCEPTIONS = 0.01  # A pairing is dropped if more than this share of the rows break it.
_UNEXPLAINED = 0.3  # Predictors may leave at most this share of a column's variance.
_GAIN = 0.8  # A further term must leave at most this share of the variance that was left.
_TOLERANCE = 0.003  # of a column's usual range. Even a close relation may be missed by so much.
_FEWEST_IN_A_LEVEL = 8
_DISAGREEMENT = 7.25  # nats, at least, for a label that breaks its pairing
_DECIDED = 0.85  # A pairing must predict the label in this share of the rows.
_NARROWED = 0.55  # Residuals must be narrower than this share of the column's own width.
_BINS = 32


class Predictor(NamedTuple):
    """A column as levels: those of a label, or the bins of a number."""

    column: int
    edges: Floats  # between the bins; empty for a label

    @classmethod
    def of_number(cls, column: int, values: Floats) -> Self:
        """If values repeat a lot, each gets a bin of its own, and what lies between has none."""
        ordered = np.sort(values[~np.isnan(values)])
        if _FEWEST_IN_A_LEVEL * len(distinct := np.unique(ordered)) <= len(ordered):
            margin = 1e-7 * np.abs(distinct) + 1e-300  # Another file may hold them in float32.
            return cls(column, np.sort([distinct - margin, distinct + margin], axis=None))
        return cls(column, np.unique(ordered[np.arange(_BINS + 1) * (len(ordered) - 1) // _BINS]))

    def bins(self, values: Floats) -> Integers:
        find_bins(values, self.edges, BLANK, bins := np.empty(len(values), np.int64))
        return bins


NO_PREDICTOR = Predictor(NONE, np.empty(0))


class Relation(NamedTuple):
    """A number or a time, as a weighted sum of others or as the centre of another's level."""

    columns: list[int]  # the column that is predicted, and then those of the sum
    weights: list[float]  # The residual is the sum of the columns times these. The first is 1.
    logged: list[bool]  # whether each column counts by its logarithm
    residual: Marginal
    by: Predictor = NO_PREDICTOR
    levels: Matrix = np.empty((0, 2))  # each level's centre and spread; NaN with too few rows

    @property
    def column(self) -> int:
        return self.columns[0]

    @property
    def partners(self) -> list[int]:
        return self.columns[1:] or [self.by.column]

    def terms(self, values: Matrix) -> Matrix:
        """The relation's columns in these rows of inputs, each on its scale."""
        own = values[:, self.columns]
        return np.where(self.logged, logarithms(own), own)

    def expected(self, values: Matrix, levels: Integers) -> Floats:
        """The value that the rest of each row predicts."""
        centres = np.full(len(values), self.residual.main.centre)
        if len(self.levels):
            centres = padded(self.levels[:, 0], np.nan).take(levels + 2, mode="clip")
        with np.errstate(over="ignore", invalid="ignore"):
            found = centres - (self.terms(values) * self.weights)[:, 1:].sum(axis=1)
            return np.exp(found) if self.logged[0] else found

    def check(self) -> None:
        shaped = len(self.columns) == len(self.weights) == len(self.logged) > 0
        expect(shaped and self.levels.shape[1] == 2, "a relation is misshapen")
        self.residual.check()


class Pairing(NamedTuple):
    """A label that another column decides."""

    column: int
    by: Predictor
    expected: Integers  # for each level of `by`: the label's level, or NONE if it decides none
    surprise: float  # of a row that disagrees

    @property
    def partners(self) -> list[int]:
        return [self.by.column]

    def expected_levels(self, levels: Integers) -> Integers:
        return padded(self.expected, NONE).take(levels + 2, mode="clip")


def padded(table: NDArray[Any], nothing: float) -> NDArray[Any]:
    """Pad a table for lookup by level + 2. Blank, new and later levels then give `nothing`."""
    ends = np.full((2, *table.shape[1:]), nothing, table.dtype)
    return np.concatenate([ends, table, ends[:1]])


def logarithms(values: Matrix) -> Matrix:
    """NaN where a value is not positive. The check of the column by itself judges those."""
    with np.errstate(invalid="ignore", divide="ignore"):
        logs = np.log(values)
    logs[values == 0] = np.nan
    return logs


def find_relations(
    values: Matrix,
    numbers: Sequence[int],
    times: Sequence[int],
    labels: Sequence[int],
    levels: Mapping[int, Integers],
) -> tuple[list[Relation], list[Pairing]]:
    """Learn the relations among rows of inputs, in which gross cells are blank.

    `numbers`, `times` and `labels` are the columns to predict. `levels` has those of every label.
    """
    if len(values) < _FEWEST_ROWS:
        return [], []
    step, numbers = len(values) // _ROWS + 1, [*numbers[:_MOST_COLUMNS]]
    rows = values[::step]
    numbers = [at for at in numbers if _width(rows[:, at]) > 0]
    is_positive = (rows[:, numbers] <= 0).mean(axis=0) < 1e-3
    predictors = [(Predictor(at, np.empty(0)), own) for at, own in levels.items()]
    for at in numbers:  # Without labels to predict, only numbers that repeat are of use.
        if len(predictors) < _MOST_PREDICTORS and (labels or _repeats(rows[:256, at])):
            by = Predictor.of_number(at, values[:, at])
            predictors.append((by, by.bins(values[:, at].copy())))
    predictors = predictors[:_MOST_PREDICTORS]
    relations = [*_sums(rows, numbers, is_positive), *_durations(rows, times)]
    relations += _by_levels(values, step, numbers, is_positive, predictors)
    pairings = [
        found for at in labels[:_MOST_PREDICTORS] for found in _pairings(at, levels[at], predictors)
    ]
    return relations, pairings


def _repeats(values: Floats) -> bool:
    return 2 * len(np.unique(values)) < len(values)


def _sums(rows: Matrix, numbers: list[int], is_positive: Flags) -> Iterator[Relation]:
    """For each number that others predict well: the better of a plain and a logarithmic fit."""
    best: dict[int, tuple[float, Relation]] = {}
    for logged in [np.zeros_like(is_positive), is_positive][: 1 + is_positive.any()]:
        scaled = np.where(logged, logarithms(own := rows[:, numbers]), own)
        for places in _predictable(scaled):
            columns, terms = [numbers[at] for at in places], scaled[:, places]
            if found := _fit_sum(terms[~np.isnan(terms).any(axis=1)], bool(logged[places[0]])):
                cost, weights, residual = found
                if cost < best.get(columns[0], [np.inf])[0]:
                    relation = Relation(columns, weights, logged[places].tolist(), residual)
                    best[columns[0]] = cost, relation
    return (relation for _, relation in best.values())


def _predictable(rows: Matrix) -> Iterator[list[int]]:
    """Each well-predicted column, followed by its few best predictors (forward selection)."""
    if rows.shape[1] < 2:
        return
    gaussian = Gaussian.estimate(rows, bool(np.isnan(rows).any()), seed=0)
    if not (width := len(gaussian.correlation)):
        return
    unexplained = 1 / gaussian.conditional.precision[:, :width].diagonal()
    for target in np.argsort(unexplained, kind="stable")[:_MOST_RELATIONS].tolist():
        left, chosen = gaussian.correlation, [target]  # the covariance, given the chosen columns
        while unexplained[target] < _UNEXPLAINED and len(chosen) <= _MOST_TERMS:
            gains = np.square(left[target]) / left.diagonal().clip(1e-6)
            gains[chosen] = 0
            if left[target, target] - gains.max() > _GAIN * left[target, target] - 1e-6:
                break
            chosen.append(at := int(gains.argmax()))
            left = left - np.outer(left[at], left[at]) / max(left[at, at], 1e-6)
        if left[target, target] < _UNEXPLAINED:
            yield chosen


def _fit_sum(terms: Matrix, is_logged: bool) -> tuple[float, list[float], Marginal] | None:
    """Predict the first column by least squares, refitted without the rows that fit worst."""
    if len(terms) < _FEWEST_ROWS or not (units := np.ptp(terms, axis=0)).all():
        return None
    z = np.column_stack([(terms - terms.mean(axis=0)) / units, np.ones(len(terms))])
    kept = z
    for _ in range(3):
        products = kept.T @ kept + 1e-9 * np.eye(z.shape[1])
        weights = np.append(1, -np.linalg.solve(products[1:, 1:], products[1:, 0]))
        misses = np.abs(z @ weights)
        kept = z[misses <= np.partition(misses, last := int(0.95 * len(z)))[last]]
    weights = weights[:-1] / units * units[0]
    residuals = terms @ weights
    if (cost := _cost(residuals, terms[:, 0], is_logged)) is None:
        return None
    # A sum that holds to the cent is held to far less than one that is only close.
    tolerance = _TOLERANCE * _width(terms[:, 0])
    tolerance = min(tolerance, max(10 * _width(residuals), tolerance / 30))
    return cost, weights.tolist(), _residual(residuals, tolerance)


def follows_closely(times: Floats, others: Floats) -> bool:
    return _cost(times - others, times) is not None


def _durations(rows: Matrix, times: Sequence[int]) -> Iterator[Relation]:
    """Each time that follows or precedes an earlier column's closely."""
    for place, later in enumerate(times):
        partners = [at for at in times[:place] if follows_closely(rows[:, later], rows[:, at])]
        if partners:
            at = min(partners, key=lambda at: _width(rows[:, later] - rows[:, at]))
            own = rows[:, later] - rows[:, at]
            ordered = np.sort(own[~np.isnan(own)])
            residual = _residual(own, 1.0)._replace(signs=sign_surprises(ordered))
            yield Relation([later, at], [1.0, -1.0], [False, False], residual)


def _by_levels(
    values: Matrix,
    step: int,
    numbers: list[int],
    is_positive: Flags,
    predictors: Sequence[tuple[Predictor, Integers]],
) -> list[Relation]:
    """For each number that a label predicts well: the centres of the best such label's levels."""
    if not (numbers and predictors):
        return []
    scaled = np.where(is_positive, logarithms(own := values[::step, numbers]), own)
    scaled = scaled / np.nanmax(np.abs(scaled), axis=0)  # so that no square overflows
    scaled = np.nan_to_num(scaled - np.nanmean(scaled, axis=0))
    scaled /= scaled.std(axis=0).clip(1e-300)
    unexplained = np.array([_within(scaled, levels[::step]) for _, levels in predictors])
    for place, (by, _) in enumerate(predictors):
        is_binned = len(by.edges) and by.edges[1] - by.edges[0] > 1e-6 * abs(by.edges[0]) + 1e-200
        unexplained[place, slice(None) if is_binned else np.equal(numbers, by.column)] = 1
    found = []
    for at in np.argsort(unexplained.min(axis=0), kind="stable")[:_MOST_RELATIONS].tolist():
        if unexplained[:, at].min() < _UNEXPLAINED:
            by, levels = predictors[int(unexplained[:, at].argmin())]
            fits = [
                _fit_levels(numbers[at], values[:, numbers[at]], logged, by, levels)
                for logged in {False, bool(is_positive[at])}
            ]
            found += [fit for _, fit in sorted(filter(None, fits), key=lambda fit: fit[0])[:1]]
    return found


def _within(z: Matrix, levels: Integers) -> Floats:
    """The share of each standardised column's variance that lies within the levels."""
    rows = np.flatnonzero(levels >= 0)
    rows = rows[levels[rows].argsort(kind="stable")]
    _, starts, counts = np.unique(levels[rows], return_index=True, return_counts=True)
    if 2 * (len(rows) - len(counts)) < len(z):
        return np.ones(z.shape[1])
    own = z[rows]
    between = (np.square(np.add.reduceat(own, starts)) / counts[:, None]).sum(axis=0)
    total = np.square(own).sum(axis=0) + 1e-9
    return (1 - between / total) * len(rows) / (len(rows) - len(counts))


def _fit_levels(
    column: int, values: Floats, logged: bool, by: Predictor, levels: Integers
) -> tuple[float, Relation] | None:
    values = logarithms(values) if logged else values
    known = (levels >= 0) & ~np.isnan(values)
    counts = np.bincount(levels[known], minlength=1)
    known[known] = counts[levels[known]] >= _FEWEST_IN_A_LEVEL
    if known.sum() < _FEWEST_ROWS:
        return None
    values, levels = values[known], levels[known]
    counts, rising = np.bincount(levels), values.argsort()
    ordered = values[rising[levels[rising].argsort(kind="stable")]]
    places = counts.cumsum() - counts + np.rint(np.outer([0.1, 0.5, 0.9], counts - 1))
    low, centres, high = np.where(counts > 0, ordered[places.astype(np.int64).clip(0)], np.nan)
    gaps = values - centres[levels]
    if (cost := _cost(gaps, values, logged)) is None:
        return None
    # A level's own spread counts where it is wider than the usual one.
    least = max(float(np.median((high - low)[levels])), _TOLERANCE * _width(values))
    spreads = np.maximum(high - low, least)
    residual = _residual(gaps / spreads[levels], _TOLERANCE * _width(values) / least)
    table = np.column_stack([centres, spreads])
    return cost, Relation([column], [1.0], [logged], residual, by, table)


def _pairings(
    column: int, own: Integers, predictors: Sequence[tuple[Predictor, Integers]]
) -> Iterator[Pairing]:
    """The two columns that decide this label most surely."""
    found: list[Pairing] = []
    for by, levels in predictors:
        # A thousand rows show that most pairs are unrelated. Small levels must be taken whole.
        step = len(own) // 1000 + 1
        few = levels // 2 % step == 0 if levels.max() > 200 else slice(None, None, step)
        if by.column != column and _pairing(column, own[few], by, levels[few], 5 * _EXCEPTIONS):
            found += filter(None, [_pairing(column, own, by, levels, _EXCEPTIONS)])
    return iter(sorted(found, key=lambda pairing: -pairing.surprise)[:2])


def _pairing(
    column: int, own: Integers, by: Predictor, levels: Integers, most: float
) -> Pairing | None:
    known = (own >= 0) & (levels >= 0)
    own, levels, size = own[known], levels[known], int(own.max()) + 1
    pairs, counts = np.unique_counts(levels * size + own)
    rows, order = np.bincount(levels, minlength=1), counts.argsort(kind="stable")
    expected, agreeing = np.full(len(rows), NONE), np.zeros_like(rows)
    # Each level's most common partner is written last, and stays.
    expected[pairs[order] // size], agreeing[pairs[order] // size] = (
        pairs[order] % size,
        counts[order],
    )
    others = rows - agreeing
    # A level with several partners of its own, or with too few rows to tell, decides nothing.
    decides = (agreeing > 2) & (others <= np.maximum(rows * 2 * most, (rows // 6).clip(1, 3)))
    covered, exceptions = int(rows[decides].sum()), int(others[decides].sum())
    by_chance = rows[decides] @ (1 - np.bincount(own)[expected[decides]] / max(len(own), 1))
    is_rule = covered > _DECIDED * rows[rows > 2].sum() and by_chance > 20 * (exceptions + 1)
    if not is_rule or exceptions > most * covered or np.ptp(expected[decides]) == 0:
        return None
    surprise = max(np.log(covered / (exceptions + 1)), _DISAGREEMENT)
    return Pairing(column, by, np.where(decides, expected, NONE), float(surprise))


def _cost(residuals: Floats, values: Floats, is_logged: bool = False) -> float | None:
    """The log of the residuals' width in the column's units, or None if they are too wide."""
    if not (width := _width(residuals)) < _NARROWED * _width(values):
        return None
    return float(np.log(width + 1e-300) + (np.mean(values) if is_logged else 0))


def _width(values: Floats) -> float:
    """The range of the middle 96%."""
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < _FEWEST_ROWS:
        return np.nan
    return float(ordered[-1 - len(ordered) // 50]) - float(ordered[len(ordered) // 50])


def _residual(residuals: Floats, tolerance: float) -> Marginal:
    ordered = np.sort(residuals[~np.isnan(residuals)])
    return Marginal([Population.of(ordered, len(ordered), 0, tolerance)], [0.0] * 3)
