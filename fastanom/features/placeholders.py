"""Numbers such as -9999 that stand for a blank.

A few of them are anomalies, and stand apart. Too many for that would set the limit themselves, and
hide every other anomaly, so then they are read as blanks.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fastanom.io.blocks import column_values, select_columns, with_columns
from fastanom.io.source import Chunk, Piece, Request, Source, View
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.stats.apart import MOST_SHARE
from fastanom.stats.order import sorted_columns

# Among so many rows, a placeholder must repeat at one end, with at most two values beyond it.
_ROWS, _RANK = 512, 3
_FEWEST_OTHERS = 5  # distinct values. With fewer, it may be one of some fixed prices.
_FAR = 2  # times the range of the other values
_NINES = [10.0**digits - 1 for digits in range(2, 16)]


def find_placeholders(values: Matrix, columns: Sequence[int]) -> dict[int, float]:
    """The placeholder of each column that has one, if over a tenth of the rows hold any."""
    if len(values) <= _RANK + _FEWEST_OTHERS:
        return {}
    ordered, last = sorted_columns(values[:: -(-len(values) // _ROWS)][:, columns])
    each, found = np.arange(len(columns)), {}
    high, low = (last - _RANK).clip(0), np.full_like(last, _RANK)
    for end, outward in (high, 1), (low, -1):
        heaps = ordered[each, end]
        likely = (heaps == ordered[each, end + outward]) & ((heaps < 0) | np.isin(heaps, _NINES))
        for at in np.flatnonzero(likely).tolist():
            if _is_far(heap := float(heaps[at]), ordered[at, : last[at] + 1]):
                found[columns[at]] = heap
    share = (values[:, [*found]] == [*found.values()]).any(axis=1).mean()
    return found if share > MOST_SHARE else {}


def _is_far(heap: float, ordered: Floats) -> bool:
    others = ordered[ordered != heap]
    if len(np.unique(others)) < _FEWEST_OTHERS:
        return False
    low, high = float(others[len(others) // 50]), float(others[-1 - len(others) // 50])
    return max(low - heap, heap - high) > _FAR * (high - low) > 0


class WithoutPlaceholders(View):
    """A source in which each of some columns is blank where it holds its placeholder."""

    def __init__(self, source: Source, placeholders: Mapping[str, float]) -> None:
        super().__init__(source)
        self._placeholders = placeholders

    def pieces(self, request: Request) -> Iterator[Piece]:
        marks = np.array([self._placeholders.get(name, 0) for name in request.numbers])

        def blank(chunk: Chunk) -> Chunk:
            changed = {}
            for at in np.flatnonzero(marks).tolist():
                changed[at] = values = column_values(chunk.block, at)
                # Another file may hold -999.9 in float32.
                values[np.abs(values - marks[at]) <= 1e-7 * abs(marks[at])] = np.nan
            others = select_columns(chunk.block, np.flatnonzero(marks == 0))
            return chunk._replace(block=with_columns(others, changed))

        return (map(blank, piece) for piece in self.source.pieces(request))
