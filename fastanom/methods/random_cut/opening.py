"""A stream without a fit, which must learn about its columns from its opening rows.

Until the trees are full they hold every row. So they can be grown again, on better scales.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from fastanom.errors import FastanomError
from fastanom.features.encoder import Encoder
from fastanom.features.gaussian import Gaussian
from fastanom.features.inputs import Inputs, choose_inputs
from fastanom.features.running import RISING, running_numbers
from fastanom.io.blocks import matrix_block
from fastanom.io.source import Source
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.tiles import LARGEST
from fastanom.methods.random_cut.revisions import threshold_of
from fastanom.methods.random_cut.scorer import CutScorer
from fastanom.methods.random_cut.shingles import (
    no_rows_before,
    of_series,
    shingle_columns,
    shingle_inputs,
)
from fastanom.methods.random_cut.trees import CutTrees, pack
from fastanom.model.calibration import Calibration
from fastanom.model.model import Model
from fastanom.model.protocols import Settings

_ROWS_FOR_IDENTIFIERS = 64  # A skipped column never comes back, so a few rows must not decide.


def empty_model(
    settings: Settings,
    source: Source,
    left_out: Iterable[str],
    size: int,
    empty_trees: Callable[[Matrix], CutTrees],
) -> Model:
    inputs, _ = choose_inputs(source, settings.columns, left_out, settings.prepare)
    if settings.prepare or settings.by is not None or inputs.numeric != inputs.names:
        raise FastanomError("Text, times and groups need a fit. Fit on some rows, then stream.")
    trees = empty_trees(no_rows_before(size, len(inputs.names)))
    encoder = replace(Encoder.plain(shingle_inputs(inputs, size)), most_blanks=trees.width - 1)
    scorer, threshold = CutScorer.of(trees, np.ones(trees.width)), threshold_of(trees, settings)
    return of_series(Model(encoder, scorer, Calibration.none(), threshold, 0, {}, []), inputs)


def regrown(model: Model, inputs: Inputs, settings: Settings) -> tuple[Model, Inputs]:
    """The model of the shingles, as if its columns had been known before, and the inputs left."""
    scorer = cast(CutScorer, model.scorer)
    old, skipped = scorer.trees, _identifiers(scorer, inputs, settings)
    places = [place for place, name in enumerate(inputs.names) if name not in skipped]
    size = old.shingle_size
    rows = scorer.opening.take(shingle_columns(places, inputs.width, size), axis=1)
    rows, inputs = rows[~np.isnan(rows).all(axis=1)], inputs.select(places)
    blank, wide = np.isnan(rows), shingle_inputs(inputs, size)
    values = np.where(blank.all(axis=0), 0, rows)  # The estimate needs a value in each column.
    gaussian = Gaussian.estimate(values, bool(blank.any()), settings.seed)
    encoder = replace(Encoder.plain(wide), gaussian=gaussian, most_blanks=wide.width - 1)
    scale = np.tile(_scales(gaussian, len(places)), size)
    before = old.before.take(places, axis=1)
    trees = CutTrees.empty(old.forest.seeds, old.capacity, before, old.decay)
    filled = matrix_block(encoder.filled(matrix_block(rows))[0])
    trees.advance(pack(filled, scale)[0], False, settings.jobs)
    scorer = CutScorer.of(trees, scale)
    if trees.seen < trees.capacity:
        scorer = replace(scorer, opening=rows)
    return replace(model, encoder=encoder, scorer=scorer, skipped=model.skipped | skipped), inputs


def _identifiers(scorer: CutScorer, inputs: Inputs, settings: Settings) -> dict[str, str]:
    """Why to skip each such column. As in a fit, the user's choice stands, and some data stays."""
    is_early = len(scorer.opening) < min(_ROWS_FOR_IDENTIFIERS, scorer.trees.capacity)
    if is_early or settings.columns is not None or inputs.array_width:
        return {}
    values = scorer.opening[:, -len(inputs.names) :]  # A shingle ends with the row itself.
    known = np.flatnonzero(~np.isnan(values).all(axis=0)).tolist()
    ordered = [np.sort(own[~np.isnan(own)]) for own in values.T[known]]
    running, _ = running_numbers(values[:, known], ordered, [inputs.names[at] for at in known], [])
    found = {known[at]: why for at, why in running.items() if why != RISING}
    if np.isnan(np.delete(values, [*found], axis=1)).all():
        return {}
    return {inputs.names[place]: why for place, why in found.items()}


def _scales(gaussian: Gaussian, columns: int) -> Floats:
    """A column that has not varied yet may well begin to, so its size stands in for its spread."""
    if columns == 1:
        return np.ones(1)
    size, std = np.abs(gaussian.mean[-columns:]), gaussian.std[-columns:]
    with np.errstate(over="ignore"):
        return np.minimum(1 / np.where(std > 0, std, np.where(size > 0, size, 1)), LARGEST)
