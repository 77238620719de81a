"""Exact medians, MADs and quantiles of any number of rows, in bounded memory.

The first pass counts each column into fine bins, which tell where every answer must lie. The
second reads the values in those few bins, about 1% of all. If even those are too many to hold,
it counts them in finer cells for a further pass. A short table is simply held and sorted.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastanom.io.blocks import copy_columns, slice_columns
from fastanom.io.rows import Rows
from fastanom.io.source import Request
from fastanom.kernels.arrays import Array3D, Floats, Matrix
from fastanom.kernels.columns import ranks
from fastanom.kernels.columns.bins import Grid
from fastanom.kernels.columns.ranks import Cells, Question
from fastanom.kernels.tiles import Block
from fastanom.stats.columns.bin_counts import choose_grid, count_in_bins
from fastanom.stats.columns.cells import CellRefiner, WantedCells, try_answers
from fastanom.stats.columns.moments import ColumnMoments
from fastanom.threads import run_all, spans

HELD_ROWS = 25_000  # Up to here, sorting costs no more than two passes, and suits threads better.
MOST_COLUMNS = 512  # in one pass
_HELD_CELLS = 2**24
_TASK_CELLS = 2**17  # A task sorts so many values, which fit the L2 cache.
_MOST_HISTOGRAMS = 4096  # over all threads: 128 MiB
_THREADED_ROWS = 2**20  # Below this, the work between passes is mostly Python's.


class Answers(NamedTuple):
    """The order statistics of each column. They are NaN where a column has no values."""

    median: Floats
    mad: Floats
    quantiles: Matrix  # levels × columns


class Survey(NamedTuple):
    rows: int
    moments: ColumnMoments
    answers: list[Answers]  # one for each row of the question's `trims`


def survey(rows: Rows, question: Question) -> Survey:
    """Find every column's moments, and the exact answers to the question."""
    width = len(rows.names)
    moments = ColumnMoments(width)
    found = np.full((width, len(question.trims), ranks.QUANTILES + len(question.levels)), np.nan)
    count = 0
    for start, stop in spans(width, min(MOST_COLUMNS, _MOST_HISTOGRAMS // rows.jobs)):
        some = rows._replace(names=rows.names[start:stop])
        task = _Task(question, moments.totals[start:stop], found[start:stop])
        head, is_whole = _head(some)
        if is_whole:
            count = _sort(head, task, rows.jobs)
        else:
            grid = choose_grid(max(head, key=lambda block: block.rows))
            del head
            count = _search(some, grid, task)
    by_trim = np.ascontiguousarray(found.transpose(1, 2, 0))
    answers = [Answers(a[ranks.MEDIAN], a[ranks.MAD], a[ranks.QUANTILES :]) for a in by_trim]
    return Survey(count, moments, answers)


class _Task(NamedTuple):
    """What to find for some columns, and where to put it."""

    question: Question
    totals: Matrix
    found: Array3D[np.float64]  # columns × trims × answers


def _head(rows: Rows) -> tuple[list[Block], bool]:
    """Read the first blocks, and tell whether they are the whole input."""
    most = min(HELD_ROWS, _HELD_CELLS // len(rows.names))
    blocks, count = [], 0
    for piece in rows.source.pieces(Request(rows.names, (), rows.jobs)):
        for chunk in piece:
            blocks.append(chunk.block)
            count += chunk.block.rows
            if count and max(count, rows.source.rows or 0) > most:
                return blocks, False
    return blocks, True


def _sort(blocks: list[Block], task: _Task, jobs: int) -> int:
    """Answer from rows that are all in memory. Returns the row count."""
    count = sum(block.rows for block in blocks)
    ones = np.ones(count, np.int64)

    def work(span: tuple[int, int]) -> None:
        own = slice(*span)
        bands = [slice_columns(block, *span) for block in blocks]
        task.totals[own] = reduce(ColumnMoments.merge, map(ColumnMoments.of, bands)).totals
        columns = np.hstack([copy_columns(band) for band in bands])
        columns.sort()
        for column, out in zip(columns, task.found[own], strict=True):
            values = column[: column.searchsorted(np.nan)]  # Missing values sort last.
            try_answers(Cells(values, values, ones[: len(values)]), task.question, out)

    if count:
        run_all(work, spans(len(task.totals), max(_TASK_CELLS // count, 8)), jobs)
    return count


def _search(rows: Rows, grid: Grid, task: _Task) -> int:
    """Answer in passes, each over the columns that are not yet exact. Returns the row count."""
    counted, jobs = count_in_bins(rows, grid), rows.jobs
    task.totals[:] = counted.moments.totals

    def answer(columns: list[int], cells: Callable[[int], Cells]) -> dict[int, WantedCells]:
        """Return the columns that need finer cells than `cells(place in columns)`."""

        def one(place: int) -> WantedCells | None:
            found = try_answers(cells(place), task.question, task.found[columns[place]])
            return found if found.wanted.any() else None

        rough = run_all(one, range(len(columns)), jobs if counted.rows > _THREADED_ROWS else 1)
        return {column: found for column, found in zip(columns, rough, strict=True) if found}

    inexact = answer(list(range(len(rows.names))), counted.cells)
    while inexact:
        some = rows._replace(names=[rows.names[column] for column in inexact])
        inexact = answer(list(inexact), CellRefiner(some, list(inexact.values())).cells)
    return counted.rows
