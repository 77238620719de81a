"""Exact medians, MADs and quantiles of any number of rows, in bounded memory.

The first pass counts each column into fine bins, which tell where every answer must lie. The
second reads the values in those few bins, about 1% of all. Only if even they are too many to hold
does it count them in finer cells, for a further pass. Few rows are held, and read once.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastanom.io.blocks import slice_columns, take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Request
from fastanom.kernels.arrays import Array3D, Floats, Integers, Matrix
from fastanom.kernels.columns import census, ranks, selection
from fastanom.kernels.columns.census import Grid
from fastanom.kernels.columns.ranks import Cells, Question
from fastanom.kernels.tiles import Block
from fastanom.stats.columns.cells import Outline, Sieve, empty_cells
from fastanom.stats.columns.moments import ColumnMoments
from fastanom.threads import run_all, spans

HELD_ROWS = 45_000  # Up to here, one pass that holds the rows beats two that do not.
MOST_COLUMNS = 512  # in one pass
_HELD_CELLS = 2**24
_FEW_CELLS, _TASK_CELLS = 2**15, 2**18  # the least that is worth a thread, and the most in a task
_MOST_HISTOGRAMS = 4096  # over all threads: 128 MiB
_THREADED_ROWS = 2**20  # Below this, the work between passes is mostly Python's.
_PILOT_ROWS = 64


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
        task = _Task(question, trims, moments.totals[start:stop], found[start:stop])
        head, is_whole = _head(some)
        if is_whole:
            count = _select(head, task, rows.jobs)
        else:
            grid = _grid(max(head, key=lambda block: block.rows))
            del head
            count = _search(some, grid, task)
    by_trim = np.ascontiguousarray(found.transpose(1, 2, 0))
    answers = [Answers(a[ranks.MEDIAN], a[ranks.MAD], a[ranks.QUANTILES :]) for a in by_trim]
    return Survey(count, moments, answers)


class _Task(NamedTuple):
    """What to find for some columns, and where to put it."""

    question: Question
    trims: Sequence[Trim]
    totals: Matrix
    found: Array3D[np.float64]  # columns × trims × answers


def _head(rows: Rows) -> tuple[list[Block], bool]:
    """The first blocks, and whether they are all."""
    most = min(HELD_ROWS, _HELD_CELLS // len(rows.names))
    blocks, count = [], 0
    for piece in rows.source.pieces(Request(rows.names, (), rows.jobs)):
        for chunk in piece:
            blocks.append(chunk.block)
            count += chunk.block.rows
            if count and max(count, rows.source.rows or 0) > most:
                return blocks, False
    return blocks, True


def _select(blocks: list[Block], task: _Task, jobs: int) -> int:
    """Answer from rows that are all in memory. Returns how many they are."""
    count = sum(block.rows for block in blocks)

    def work(span: tuple[int, int]) -> None:
        own, width = slice(*span), span[1] - span[0]
        moments, parts = ColumnMoments(width), []
        for block in blocks:
            some = slice_columns(block, *span)
            moments.merge(ColumnMoments.of(some))
            parts.append(np.empty((width, block.rows)))
            selection.copy_columns(some, parts[-1])
        task.totals[own] = moments.totals
        columns = np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        ranges = _rank_spans(moments, task.trims)
        selection.answer_columns(columns, task.question, ranges, task.found[own])

    if count:
        width = len(task.totals)
        share = min(max(-(-width // jobs), _FEW_CELLS // count), _TASK_CELLS // count)
        run_all(work, spans(width, share), jobs)
    return count


def _search(rows: Rows, grid: Grid, task: _Task) -> int:
    """Answer in passes, each over the columns that are still open. Returns the row count."""
    count, moments, cells_of = _count(rows, grid)
    task.totals[:] = moments.totals
    ranges, columns = _rank_spans(moments, task.trims), list(range(len(rows.names)))

    def answer(place: int) -> Outline | None:
        cells, column = cells_of(place), columns[place]
        wanted = np.zeros(len(cells.low), np.bool_)
        exact = ranks.answer(cells, task.question, ranges[column], task.found[column], wanted)
        return None if exact else Outline(cells, wanted)

    jobs = rows.jobs if count > _THREADED_ROWS else 1
    while True:
        outlines = zip(columns, run_all(answer, range(len(columns)), jobs), strict=True)
        unsettled = {column: outline for column, outline in outlines if outline}
        if not unsettled:
            return count
        columns = list(unsettled)
        names = [rows.names[column] for column in columns]
        cells_of = Sieve(rows._replace(names=names), list(unsettled.values())).cells


def _count(rows: Rows, grid: Grid) -> tuple[int, ColumnMoments, Callable[[int], Cells]]:
    width = len(rows.names)
    # Counts add up alike in any order, so each thread keeps its own.
    by_thread: dict[int, Integers] = defaultdict(lambda: np.zeros((width, census.BINS), np.int64))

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
        return Cells(cells.low[:size], cells.high[:size], cells.mass[:size])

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
