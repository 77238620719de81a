"""Median, MAD and quantiles of columns that are short enough to hold.

A column is counted into buckets, and only the values of the buckets that matter are sorted.
"""

import numpy as np

from fastanom.kernels import sorting
from fastanom.kernels.arrays import Array1D, Array3D, Floats, Matrix
from fastanom.kernels.columns import ranks
from fastanom.kernels.columns.ranks import Cells, Question
from fastanom.kernels.compile import inline, kernel, nested
from fastanom.kernels.tiles import Block, gather

_PILOT = 32
_answer, _merge, _sort = nested(ranks.answer), nested(ranks.merge), nested(sorting.sort)


@kernel
def copy_columns(block: Block, out: Matrix) -> None:
    gather(block, 0, out)


@kernel
def answer_columns(
    columns: Matrix, question: Question, spans: Array3D[np.int64], out: Array3D[np.float64]
) -> None:
    """`ranks.answer`, exactly, for each of `columns[column, row]`. NaN is left out."""
    rows = columns.shape[1]
    # The last bucket takes the NaNs.
    buckets, codes = _new_cells(8 + int(3 * np.sqrt(rows))), np.empty(rows, np.uint16)
    picked, ones = np.empty(rows + _PILOT), np.ones(rows, np.int64)
    for column in range(len(columns)):
        values = columns[column]
        _deal(values, codes, buckets, picked)
        cells = _first(buckets, buckets.mass.size - 1)
        wanted = np.zeros(buckets.mass.size, np.bool_)
        if _answer(cells, question, spans[column], out[column], wanted):
            continue
        size = 0
        for row in range(rows):
            picked[np.uint64(size)] = values[row]
            size += wanted[codes[row]]
        exact = _first(Cells(picked, picked, ones), size)
        _sort(exact.low)
        finer = _new_cells(cells.mass.size - wanted.sum() + size)
        _merge(cells, wanted, exact, finer)
        _answer(finer, question, spans[column], out[column], np.zeros(finer.low.size, np.bool_))


@inline
def _deal(values: Floats, codes: Array1D[np.uint16], buckets: Cells, scratch: Floats) -> None:
    """Even buckets over the middle of the values, between open ones and those for infinities."""
    low, high, count = buckets
    start, stop = _middle(values, scratch)
    last = count.size - 3
    scale = min(max((last - 3) / (stop - start), 1e-300), 1e300)
    for row in range(values.size):
        value = values[row]
        code = min(max((value - start) * scale + 2.5, 1.0), last)
        code = 0.0 if value == -np.inf else last + 1.0 if value == np.inf else code
        codes[row] = np.int32(last + 2.0 if np.isnan(value) else code)
    low[:], high[:], count[:] = np.inf, -np.inf, 0
    for row in range(values.size):
        bucket, value = codes[row], values[row]
        low[bucket], high[bucket] = min(low[bucket], value), max(high[bucket], value)
        count[bucket] += 1
    edge = -np.inf
    for bucket in range(count.size):  # An empty bucket becomes an exact cell, in its turn.
        if not count[bucket]:
            low[bucket] = high[bucket] = edge
        edge = high[bucket]


@inline
def _middle(values: Floats, scratch: Floats) -> tuple[float, float]:
    """About the middle three quarters of a few finite values."""
    size = 0
    for row in range(0, values.size, values.size // _PILOT + 1):
        scratch[size] = values[row]
        size += np.isfinite(values[row])
    if not size:
        return 0.0, 0.0
    _sort(scratch[:size])
    return scratch[size // 8], scratch[size - 1 - size // 8]


@inline
def _new_cells(size: int) -> Cells:
    return Cells(np.empty(size), np.empty(size), np.empty(size, np.int64))


@inline
def _first(cells: Cells, size: int) -> Cells:
    return Cells(cells.low[:size], cells.high[:size], cells.mass[:size])
