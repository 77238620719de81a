"""Streaming, mergeable mean and covariance."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from fastanom.errors import FastanomError, TooFewRowsError, listing
from fastanom.io.rows import Columns, Rows, bind_columns, choose_columns
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.moments import sum_moments
from fastanom.kernels.tiles import Block
from fastanom.threads import thread_count

MAX_COLUMNS = 4096
_ALL_ROWS = np.empty(0, np.bool_)


class Moments:
    """The mean and covariance of all complete rows so far.

    A row with a missing or infinite value is left out. Parts merge by the rule of Chan, Golub and
    LeVeque (1979), and the mean is held as origin + offset, so a large offset costs no precision.

    Parameters:
        columns: The columns to use, by name or place. By default, every numeric one.
        n_jobs: Threads. By default, the cores that this process may use.

    Example:
        >>> first, second = fa.Moments().update([[1, 10]]), fa.Moments().update([[3, 30]])
        >>> first.merge(second).mean.tolist()
        [2.0, 20.0]
    """

    def __init__(self, columns: Columns = None, n_jobs: int | None = None) -> None:
        self.columns = columns
        self.n_jobs = n_jobs
        self.count = 0
        self.names: Sequence[str] = ()
        self._array_width = 0
        self._origin, self._offset, self._scatter = np.empty(0), np.empty(0), np.empty((0, 0))

    @classmethod
    def of_block(cls, block: Block, keep: Flags = _ALL_ROWS) -> Self:
        part, width = cls(), block.address.size
        part._origin, part._offset = np.empty(width), np.empty(width)
        part._scatter = np.empty((width, width))
        part.count = sum_moments(block, keep, part._origin, part._offset, part._scatter)
        return part

    def select(self, columns: Integers) -> "Moments":
        """The moments of some columns, over the same rows."""
        part = Moments()
        part.count, part._scatter = self.count, self._scatter[np.ix_(columns, columns)]
        part._origin, part._offset = self._origin[columns], self._offset[columns]
        return part

    def repeated(self, count: int) -> "Moments":
        """The moments of `count` rows that are like these."""
        part = copy.copy(self)
        part.count, part._scatter = count, self._scatter * (count / self.count)
        return part

    def update(self, data: Data) -> Self:
        """Add rows. If they cannot be read, nothing changes."""
        source, added = open_source(data), Moments()
        if self.names:
            names = bind_columns(source, self.names, self._array_width)
        else:
            names = added.names = choose_columns(source, self.columns)
            added._array_width = source.array_width
        if len(names) > MAX_COLUMNS:
            raise FastanomError(f"Moments takes up to {MAX_COLUMNS:,} columns, not {len(names):,}.")
        rows = Rows(source, names, thread_count(self.n_jobs))
        for part in rows.map(lambda chunk: Moments.of_block(chunk.block), "Summing"):
            added.merge(part)
        return self.merge(added)

    def merge(self, other: "Moments") -> Self:
        """Add the rows of `other`, which does not change. Named columns may be in another order."""
        if not isinstance(other, Moments):
            raise FastanomError(f"Moments merge with Moments, not with a {type(other).__name__}.")
        origin, offset, scatter = other._origin, other._offset, other._scatter
        if not self.names:
            self.names, self._array_width = other.names, other._array_width
        elif other.names and other.names != self.names:
            if set(other.names) != set(self.names):
                raise FastanomError(
                    f"Cannot merge the moments of {listing(self.names)} and {listing(other.names)}."
                )
            if other.count:
                order = [other.names.index(name) for name in self.names]
                origin, offset = origin[order], offset[order]
                scatter = scatter[np.ix_(order, order)]
        if not self.count:
            self._origin, self._offset, self._scatter = origin, offset, scatter
        elif other.count:
            share = other.count / (self.count + other.count)
            with np.errstate(over="ignore", invalid="ignore"):
                gap = (origin - self._origin) + (offset - self._offset)
                weighted = gap * np.sqrt(self.count * share)
                self._scatter = self._scatter + scatter + weighted[:, None] * weighted
                self._offset = self._offset + gap * share
        self.count += other.count
        return self

    @property
    def mean(self) -> Floats:
        self._require(1, "mean")
        return self._origin + self._offset

    @property
    def covariance(self) -> Matrix:
        """With the divisor count - 1, as `numpy.cov` has it."""
        self._require(2, "covariance")
        return self._scatter / (self.count - 1)

    def _require(self, rows: int, what: str) -> None:
        if self.count < rows:
            raise TooFewRowsError(
                f"A {what} needs {rows} or more complete rows, and there are {self.count}."
            )
