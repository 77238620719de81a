"""Benford's digit tests, streaming and mergeable."""

from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from fastanom.digits.conformity import LAWS, TOO_FEW, VERDICTS, Departure, departure, z_scores
from fastanom.digits.counts import EMPTY, CodeCounts, add_up, count_values, total_by_key
from fastanom.digits.extraction import Extracted
from fastanom.digits.values import open_column
from fastanom.errors import FastanomError, check_choice
from fastanom.io.arrow import arrow_array, text_array
from fastanom.io.source import Chunk
from fastanom.kernels.arrays import Floats, Integers
from fastanom.kernels.digits.benford import CODES, MISSING, SLOTS, ZERO

_USUAL = 0.99  # A few values with more decimal places, such as a third, do not count.


class _Binned(NamedTuple):
    """The counts that the test can use. A pair of group and bin may occur more than once."""

    groups: Integers
    bins: Integers
    counts: Integers


class Benford:
    """The counts of one digit test, and the statistics that follow from them.

    `benford` makes one. Use the class itself to count in parts, with `update` and `merge`.

    Parameters:
        test: "first", "second", "first-two" or "last-two".
        n_jobs: Threads. By default, the cores that this process may use.

    Example:
        >>> Benford().update([120, 19]).update([3.5]).observed.tolist()
        [2, 0, 1, 0, 0, 0, 0, 0, 0]
    """

    def __init__(self, test: str = "first", *, n_jobs: int | None = None) -> None:
        self.test = check_choice("test", str(test).replace("_", "-"), LAWS)
        self.n_jobs = n_jobs
        self._law, self._counted = LAWS[self.test], EMPTY

    def update(self, values: Any, *, column: str | None = None, by: Any = None) -> Self:
        """Count more values. The arguments are those of `benford`."""
        numbers, names = open_column(values, column, self.n_jobs, by=by)

        def work(extracted: Extracted, chunk: Chunk) -> CodeCounts:
            groups = chunk.kept[names["by"]] if names else None
            return count_values(extracted, chunk.block.rows, self.test, groups)

        batches = numbers.map(work, "Counting digits", list(names.values()))
        return self._hold(add_up(chain([self._counted], batches)))

    def merge(self, other: "Benford") -> Self:
        """Add the counts of another test of the same kind."""
        if not isinstance(other, Benford) or other.test != self.test:
            raise FastanomError(f"Only another {self.test!r} test can be merged, not {other!r}.")
        return self._hold(add_up([self._counted, other._counted]))

    @property
    def digits(self) -> Integers:
        """What each entry of `observed`, `expected` and `z` stands for."""
        return np.array(self._law.digits)

    @property
    def observed(self) -> Integers:
        """How many values have each of `digits`."""
        _, bins, counts = self._binned
        return np.bincount(bins, counts, len(self._law.digits)).astype(np.int64)

    @property
    def expected(self) -> Floats:
        """The counts that the law gives for as many values."""
        return self.count * self._law.shares

    @property
    def z(self) -> Floats:
        """Each digit's z-score. It is positive where the digit is too common."""
        return z_scores(self.observed, self.expected)

    @property
    def count(self) -> int:
        """The values that were tested: all but `zeros`, `nulls` and `too_short`."""
        return int(self._binned.counts.sum())

    @property
    def zeros(self) -> int:
        """Values that are 0, and so have no digits to test."""
        return self._counted_as(ZERO)

    @property
    def nulls(self) -> int:
        """Missing and infinite values."""
        return self._counted_as(MISSING)

    @property
    def too_short(self) -> int:
        """Integers of one digit, in a test that needs two."""
        return int(self._counted.counts.sum()) - self.count - self.zeros - self.nulls

    @property
    def mad(self) -> float:
        """The mean absolute difference between the observed and the expected shares."""
        return float(self._overall.mad[0])

    @property
    def chi2(self) -> float:
        """Pearson's statistic of `observed` against `expected`."""
        return float(self._overall.chi2[0])

    @property
    def p_value(self) -> float:
        """The chance of so high a `chi2`, if the values follow the law."""
        return float(self._overall.p_value[0])

    @property
    def conformity(self) -> str:
        """One of "close", "acceptable", "marginal", "nonconforming" and "too few"."""
        return VERDICTS[self._overall.verdict[0]]

    @property
    def table(self) -> pa.Table:
        """`digits`, `observed`, `expected` and `z`, side by side."""
        names = ["digits", "observed", "expected", "z"]
        return pa.Table.from_arrays([arrow_array(getattr(self, name)) for name in names], names)

    @property
    def groups(self) -> pa.Table | None:
        """A row for each group of `by`, or None. The group that departs most comes first."""
        if (labels := self._counted.labels) is None:
            return None
        groups, bins, counts = self._binned
        keys, counts = total_by_key(groups * CODES + bins, counts.copy(), len(labels))
        found = departure(self._law, len(labels), keys // CODES, keys % CODES, counts)
        columns = {"group": labels} | {k: arrow_array(v) for k, v in found._asdict().items()}
        columns["conformity"] = text_array(VERDICTS).take(columns.pop("verdict"))
        unjudged = (found.verdict == TOO_FEW) & ~(found.excess_mad > 0)
        order = arrow_array(np.lexsort((-found.excess_mad, unjudged)))
        return pa.Table.from_arrays([c.take(order) for c in columns.values()], list(columns))

    def as_dict(self) -> dict[str, Any]:
        """The figures of all values together, ready for JSON."""
        figures = ("count", "zeros", "nulls", "too_short", "mad", "chi2", "p_value", "conformity")
        return {name: getattr(self, name) for name in ("test", *figures)} | self.table.to_pydict()

    def __repr__(self) -> str:
        return (
            f"<Benford {self.test}: {self.count:,} values, MAD {self.mad:.4g}, {self.conformity}>"
        )

    def _hold(self, counted: CodeCounts) -> Self:
        self._counted = counted
        vars(self).pop("_binned", None)
        return self

    def _counted_as(self, code: int) -> int:
        return int(self._counted.counts[self._counted.keys % CODES == code].sum())

    @property
    def _overall(self) -> Departure:
        bins = np.arange(len(self._law.digits))
        return departure(self._law, 1, np.zeros_like(bins), bins, self.observed)

    @cached_property
    def _binned(self) -> _Binned:
        _, keys, counts, fractional = self._counted
        slots = keys % SLOTS
        pads = fractional or self.test == "first"
        usable = (slots < ZERO) | ((slots > ZERO) & (slots < MISSING) & pads)
        keys, slots, counts = keys[usable], slots[usable], counts[usable]
        single = slots > ZERO
        pairs = np.where(single, (slots - ZERO) * 10, slots)
        if self.test == "last-two":
            places = keys % CODES // SLOTS
            lacking = np.clip(_usual_places(places, counts) - places, 0, 2)
            pairs = pairs * 10 ** np.maximum(lacking - single, 0) % 100
        digits = {"first": pairs // 10, "second": pairs % 10}.get(self.test, pairs)
        return _Binned(keys // CODES, digits - self._law.digits.start, counts)


def benford(
    values: Any,
    test: str = "first",
    *,
    column: str | None = None,
    by: Any = None,
    n_jobs: int | None = None,
) -> Benford:
    """Test digits against Benford's law.

    Parameters:
        values: Integers, decimals, floats or their text; or a table or file, with `column`.
        column: The column that holds the numbers. A table of one column needs none.
        test: "first", "second", "first-two" or "last-two".
        by: A column's name, or a label for each value. The result's `groups` ranks them.
        n_jobs: Threads. By default, the cores that this process may use.

    Example:
        >>> benford([2**power for power in range(1000)]).conformity
        'close'
    """
    return Benford(test, n_jobs=n_jobs).update(values, column=column, by=by)


def _usual_places(places: Integers, counts: Integers) -> int:
    """The fewest decimal places that hold nearly all values. 77.8 among cents ends in 80."""
    return int(np.searchsorted(np.bincount(places, counts).cumsum(), _USUAL * counts.sum()))
