"""Exact medians, MADs and quantiles of any number of rows, in bounded memory.

The first pass counts each column into fine bins, which tell where every answer must lie. The
second reads the values in those few bins, about 1% of all. Only if even they are too many to hold
does it count them in finer cells, for a further pass. Few rows are simply sorted.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.io.blocks import take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Request
from fastanom.kernels import census, ranks
from fastanom.kernels.arrays import Floats, Integers, Matrix
from fastanom.kernels.census import Grid
from fastanom.kernels.ranks import Cells, Question
from fastanom.kernels.tiles import Block
from fastanom.stats.cells import Outline, Sieve, empty_cells, exact_cells
from fastanom.stats.column_moments import ColumnMoments
from fastanom.threads import run_all, spans

SORTED_ROWS = 2**13  # Up to here, sorting beats counting.
MOST_COLUMNS = 512  # in one pass
_MOST_HISTOGRAMS = 4096  # over all threads: 128 MiB
_PILOT_ROWS = 64
THREADED = 2**20


class Trim(NamedTuple):
    """Which of a column's values a set of answers leaves out, besides the missing ones."""

    infinite: bool = False
    lowest: int = 0
    highest: int = 0


class Answers(NamedTuple):
    """By column. NaN where a column has no values."""

    median: Floats
    mad: Floats
    quantiles: Matrix  # levels × columns


class Survey(NamedTuple):
    rows: int
    moments: ColumnMoments
    answers: list[Answers]  # for each trim


def survey(rows: Rows, question: Question, trims: Sequence[Trim] = (Trim(),)) -> Survey:
    width = len(rows.names)
    moments = ColumnMoments(width)
    found = np.full((width, len(trims), ranks.QUANTILES + len(question.levels)), np.nan)
    count = 0
    for start, stop in spans(width, min(MOST_COLUMNS, _MOST_HISTOGRAMS // rows.jobs)):
        some = rows._replace(names=rows.names[start:stop])
        count, own, cells_of = _first_pass(some)
        moments.totals[start:stop] = own.totals
        _settle(some, cells_of, question, _rank_spans(own, trims), found[start:stop])
    by_trim = np.ascontiguousarray(found.transpose(1, 2, 0))
    answers = [Answers(a[ranks.MEDIAN], a[ranks.MAD], a[ranks.QUANTILES :]) for a in by_trim]
    return Survey(count, moments, answers)


CellsOf = Callable[[int], Cells]


def _settle(
    rows: Rows, cells_of: CellsOf, question: Question, ranges: Integers, out: NDArray[np.float64]
) -> None:
    """Fill in `out[column]`, and read the columns again that leave an answer open."""
    columns = list(range(len(rows.names)))

    def answer(place: int) -> Outline | None:
        cells, column = cells_of(place), columns[place]
        wanted = np.zeros(len(cells.low), np.bool_)
        exact = ranks.answer(cells, question, ranges[column], out[column], wanted)
        return None if exact else Outline(cells, wanted)

    jobs = 1 if ranges.max() < THREADED else rows.jobs
    while True:
        outlines = zip(columns, run_all(answer, range(len(columns)), jobs), strict=True)
        unsettled = {column: outline for column, outline in outlines if outline}
        if not unsettled:
            return
        columns = list(unsettled)
        names = [rows.names[column] for column in columns]
        cells_of = Sieve(rows._replace(names=names), list(unsettled.values())).cells


def _first_pass(rows: Rows) -> tuple[int, ColumnMoments, CellsOf]:
    head, count = [], 0
    for block in _blocks(rows):
        head.append(block)
        count += block.rows
        if max(count, rows.source.rows or 0) > SORTED_ROWS and count:
            return _count(rows, _grid(max(head, key=lambda block: block.rows)))
    return count, *_sort(head, len(rows.names))


def _blocks(rows: Rows) -> Iterator[Block]:
    pieces = rows.source.pieces(Request(rows.names, (), rows.jobs))
    return (chunk.block for piece in pieces for chunk in piece)


def _sort(blocks: list[Block], width: int) -> tuple[ColumnMoments, CellsOf]:
    moments = reduce(ColumnMoments.merge, map(ColumnMoments.of, blocks), ColumnMoments(width))
    values = np.concatenate([np.empty((0, width)), *map(take_rows, blocks)]).T.copy()
    present = ~np.isnan(values)
    return moments, lambda column: exact_cells(values[column][present[column]])


def _count(rows: Rows, grid: Grid) -> tuple[int, ColumnMoments, CellsOf]:
    width = len(rows.names)
    # Counts add up alike in any order, so each thread keeps its own.
    by_thread = defaultdict(lambda: np.zeros((width, census.BINS), np.int64))

    def work(chunk: Chunk) -> tuple[int, ColumnMoments]:
        part = ColumnMoments(width)
        census.count_bins(chunk.block, grid, part.totals, by_thread[threading.get_ident()])
        return chunk.block.rows, part

    count, moments = 0, ColumnMoments(width)
    for part_rows, part in rows.map(work, "Counting"):
        count += part_rows
        moments.merge(part)
    counts = reduce(np.ndarray.__iadd__, by_thread.values())

    def cells_of(column: int) -> Cells:
        cells = empty_cells(census.BINS + 2)
        step, origin, totals = grid.step[column], grid.origin[column], moments.totals[column]
        size = census.bins_as_cells(counts[column], step, origin, totals, cells)
        return Cells(cells.low[:size], cells.high[:size], cells.count[:size])

    return count, moments, cells_of


def _grid(block: Block) -> Grid:
    """Bins that suit a few rows of the first block. A poor guess costs time, never exactness."""
    pilot = take_rows(block, np.linspace(0, block.rows - 1, _PILOT_ROWS).astype(np.int64)).T
    centre = _middle(pilot, np.isfinite(pilot), 0.0)
    with np.errstate(over="ignore"):
        deviations = np.abs(pilot - centre[:, None])
    usable = np.isfinite(deviations) & (deviations > 0)
    spread = _middle(deviations, usable, np.where(centre, np.abs(centre), 1.0))
    exponent = np.frexp(np.maximum(spread, np.abs(centre) * 2.0**-40))[1]
    step = np.maximum(np.ldexp(0.25 / census.OCTAVE, exponent), 2.0**-1022)
    return Grid(step, np.floor(centre / step))


def _middle(values: Matrix, usable: NDArray[np.bool_], otherwise: Floats | float) -> Floats:
    count = usable.sum(axis=1)
    rising = np.sort(np.where(usable, values, np.inf))
    return np.where(count, rising[np.arange(len(values)), count // 2], otherwise)


def _rank_spans(moments: ColumnMoments, trims: Sequence[Trim]) -> Integers:
    """Columns × trims × 2: the first rank that counts, and the one past the last."""
    (minus, plus), finite = moments.infinite, moments.count
    out = np.empty((len(finite), len(trims), 2), np.int64)
    for place, trim in enumerate(trims):
        out[:, place, 0] = minus * trim.infinite + trim.lowest
        out[:, place, 1] = minus + finite + plus * (not trim.infinite) - trim.highest
    return out
