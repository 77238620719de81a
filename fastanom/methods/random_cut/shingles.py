"""A series as shingles: each row together with the rows just before it, oldest first.

The forest takes the shingles for the rows of a wider table, and has an ordinary model of those. The
rest of the package sees only the series' own columns.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, Self, cast

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import as_strided

from fastanom.errors import FastanomError, TooFewRowsError
from fastanom.features.encoder import Encoder
from fastanom.features.inputs import NUMBER, Inputs
from fastanom.io.blocks import matrix_block, take_rows
from fastanom.io.model_file import expect
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Piece, Request, Source
from fastanom.kernels.arrays import Integers, Matrix
from fastanom.kernels.blanks import is_finite
from fastanom.kernels.tiles import Block
from fastanom.methods.random_cut.scorer import CutScorer, ScaledCutState
from fastanom.methods.random_cut.trees import CutTrees
from fastanom.model.calibration import Calibration
from fastanom.model.model import Context, Model, Scored
from fastanom.model.ordered import OrderedModel, OrderedScorer
from fastanom.model.protocols import Settings
from fastanom.records import record
from fastanom.threads import ordered_map

SENTENCES = (
    "{name}{detail} is {value}; given the rows around it, about {expected} is expected.",
    "{name}{detail} is {value}.",
)


class ShingleState(NamedTuple):
    encoder: Encoder  # This and the calibration are those of the shingles.
    calibration: Calibration
    cuts: ScaledCutState


@record
class ShingleScorer(OrderedScorer):
    encoder: Encoder
    calibration: Calibration
    cuts: CutScorer

    state_type = ShingleState
    sentences = SENTENCES

    @property
    def trees(self) -> CutTrees:
        return self.cuts.trees

    def follow(
        self, model: Model, source: Source, jobs: int, keep: Sequence[str], explain: bool
    ) -> Iterator[Scored]:
        wide, size = of_shingles(model), self.trees.shingle_size
        rows = model.encoder.inputs.rows(source, jobs)

        def score(pair: tuple[Chunk, Block]) -> Scored:
            chunk, shingles = pair
            scored = wide.score_chunk(chunk._replace(block=shingles))
            scored.scores[: max(size - 1 - chunk.start, 0)] = np.nan
            return by_column(scored, chunk, wide.encoder)

        pairs = _with_shingles(rows, size, keep, self.cuts.task_rows(source.rows, jobs))
        empty = rows.empty_chunk(keep), matrix_block(np.empty((0, self.trees.width)))
        return ordered_map(score, chain([next(pairs, empty)], pairs), jobs)

    def state(self) -> ShingleState:
        return ShingleState(self.encoder, self.calibration, self.cuts.state())

    @classmethod
    def from_state(cls, state: ShingleState, width: int) -> Self:
        encoder, calibration, cuts = state
        size = len(cuts.trees.before) + 1
        encoder.check()
        is_valid = encoder.is_plain and len(encoder.owners) == size * width
        expect(is_valid and cuts.trees.before.shape[1] == width, "its shingles are amiss")
        calibration.check(size * width)
        return cls(encoder, calibration, CutScorer.from_state(cuts, size * width))


def of_shingles(model: Model) -> Model:
    """The model whose rows are the shingles. With a shingle size of 1, that is the model itself."""
    if not isinstance(model, OrderedModel):
        return model
    scorer, figures = model.scorer, (model.threshold, model.rows, model.skipped, model.notes)
    return Model(scorer.encoder, scorer.cuts, scorer.calibration, *figures)


def of_series(wide: Model, inputs: Inputs) -> Model:
    """The reverse of `of_shingles`, for a series with these columns."""
    cuts = cast(CutScorer, wide.scorer)
    if cuts.trees.shingle_size == 1:
        return wide
    scorer = ShingleScorer(wide.encoder, wide.calibration, cuts)
    figures = wide.threshold, wide.rows, wide.skipped, wide.notes
    return OrderedModel(Encoder.plain(inputs), scorer, Calibration.none(), *figures)


def check_settings(settings: Settings) -> None:
    if settings.prepare:
        raise FastanomError("Shingles take number columns as they are, so leave out prepare.")
    if settings.by not in (None, [], ()):
        raise FastanomError("Shingles would mix the groups. Use Monitor for a series in each one.")


def shingle_inputs(inputs: Inputs, size: int) -> Inputs:
    """The columns of the shingles, which are named like those of a bare array."""
    width = size * len(inputs.names)
    return Inputs.of_numbers([f"x{at}" for at in range(width)], width) if size > 1 else inputs


def shingle_columns(places: Sequence[int], width: int, size: int) -> Integers:
    """Where a shingle holds the values of some of a series' `width` columns."""
    return (np.arange(size)[:, None] * width + np.array(places, np.int64)).ravel()


def no_rows_before(size: int, width: int) -> Matrix:
    """What comes before a series: missing values, so that its first shingles are incomplete."""
    return np.full((size - 1, width), np.nan)


def shingle(before: Matrix, block: Block) -> tuple[Block, Matrix]:
    """The shingles that end in the block's rows, and what comes before the next block."""
    if not len(before):
        return block, before
    series = np.concatenate([before, take_rows(block)])
    shape = (block.rows, before.size + series.shape[1])
    windows = as_strided(series, shape, (8 * series.shape[1], 8))
    return matrix_block(windows), series[block.rows :].copy()


class WholeShingles(Source):
    """The complete shingles of a series, as a table to fit on."""

    named = False

    def __init__(self, source: Source, inputs: Inputs, size: int, rows: int, jobs: int) -> None:
        if len(inputs.places_of(NUMBER)) < len(inputs.names):
            raise FastanomError("Shingles take only number columns. Leave out text and times.")
        if rows < size:
            raise TooFewRowsError(
                f"The input has {rows:,} rows, too few for one shingle of {size:,}. "
                "Choose a smaller shingle_size."
            )
        self._series, self._size = inputs.rows(source, jobs), size
        names = shingle_inputs(inputs, size).names
        self.schema = pa.schema([(name, pa.float64()) for name in names])
        self.rows, self.files = rows - size + 1, source.files

    def pieces(self, request: Request) -> Iterator[Piece]:
        lacking = self._size - 1
        pairs = _with_shingles(self._series, self._size, request.keep, request.chunk_rows)
        for chunk, block in pairs:
            if (first := max(lacking - chunk.start, 0)) < block.rows:
                yield [Chunk(chunk.start - lacking, block, chunk.kept).slice(first, block.rows)]


def _with_shingles(
    rows: Rows, size: int, keep: Sequence[str], most_rows: int
) -> Iterator[tuple[Chunk, Block]]:
    """Each chunk with its shingles. A chunk needs the end of the last, so one thread reads all."""
    before = no_rows_before(size, len(rows.names))
    for whole in chain.from_iterable(rows.source.pieces(Request(rows.names, keep, rows.jobs))):
        for chunk in whole.split(most_rows):
            block, before = shingle(before, chunk.block)
            yield chunk, block


def by_column(scored: Scored, chunk: Chunk, encoder: Encoder) -> Scored:
    """Turn the results for a chunk's shingles into those for the chunk's own columns."""
    width = chunk.block.address.size

    def parts(rows: Integers) -> Matrix:
        found = scored.parts(rows)
        found[np.isnan(scored.scores[rows])] = np.nan
        return found.reshape(len(rows), found.shape[1] // width, width).sum(axis=1)

    context = partial(_context, scored, width, encoder)
    return Scored(
        chunk, scored.scores, scored.threshold, None, is_finite(chunk.block), parts, context
    )


def _context(scored: Scored, width: int, encoder: Encoder, rows: Integers) -> Context:
    """Each column's most blamed value in the shingle, and what the rows around it predict."""
    shingles, gaussian = take_rows(scored.chunk.block, rows), encoder.gaussian
    size = shingles.shape[1] // width
    # Counted from the end, so that a tie blames the row itself.
    lags = scored.parts(rows).reshape(len(rows), size, width)[:, ::-1].argmax(axis=1)
    cells = np.arange(len(rows))[:, None], (size - 1 - lags) * width + np.arange(width)
    values, expected = shingles[cells], np.full(lags.shape, np.nan)
    if len(rows) and shingles.shape[1] == len(gaussian.std) and gaussian.std.any():
        shingles[cells] = np.nan
        shingles[np.isinf(shingles)] = np.nan
        gaussian.fill(shingles, shingles.shape[1])
        expected = shingles[cells]
    earlier = ["", ", 1 row earlier,", *(f", {lag:,} rows earlier," for lag in range(2, size))]
    sentences = np.where(np.isnan(values), -1, np.isnan(expected) | np.isinf(values))
    blames = np.ones(len(rows), np.bool_)
    return Context(values, expected, sentences, np.array(earlier, object)[lags], blames)
