"""From a finished scan to an encoder, and to the features that a method learns from."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastanom.errors import TooFewRowsError
from fastanom.features.choosing import Options, describe_columns
from fastanom.features.encoder import Encoder
from fastanom.features.gaussian import Gaussian
from fastanom.features.grouping import with_baselines
from fastanom.features.inputs import CATEGORY
from fastanom.io.blocks import column_values, matrix_block, select_columns, take_rows, with_columns
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Piece, Request, Source
from fastanom.kernels.arrays import Integers
from fastanom.kernels.tiles import Block
from fastanom.model.protocols import Training
from fastanom.model.scan import Mask, Scan, check_width, only
from fastanom.stats.sample import Sample


class Prepared(NamedTuple):
    encoder: Encoder
    sample: Sample  # of the encoder's input columns, in the rows of `training.values`
    training: Training
    skipped: dict[str, str]  # why, for each column that was read and is not used
    filled: float  # the share of the rows read that have a value


def prepare(scan: Scan, source: Source | None, mask: Mask | None) -> Prepared:
    """Fit the encoder and encode the sample. Without a `source`, the sample replaces the input."""
    plan, read = scan.plan, _checked_sample(scan)
    levels = {place: scan.summaries[place] for place in scan.inputs.places_of(CATEGORY)}
    options = Options(
        scan.has_named_columns,
        plan.settings.prepare,
        plan.method.is_for_series,
        plan.method.is_clean,
    )
    encoder, columns, skipped = describe_columns(scan.inputs, read, levels, options)
    masks = options.prepare and not options.is_series
    sample = read.select(columns, scan.inputs.width) if skipped or scan.groups else read
    if sample.has_blanks and encoder.running:  # An id alone does not make a row.
        sample = sample.only(np.any(~np.isnan(sample.values[:, np.unique(encoder.owners)]), axis=1))
    # Empty rows were never sampled, and those left empty by skipping columns have been dropped.
    filled = max(1 - scan.summaries["empty"].rows / scan.rows, 0)
    filled *= len(sample.values) / len(read.values)
    if len(encoder.owners) > scan.inputs.width:  # The sample's size was chosen for fewer values.
        size = plan.method.sample_size(len(encoder.owners), scan.rows, plan.settings)
        sample = sample.thinned(size)
    unfilled = values = sample.values
    if not encoder.is_plain:
        check_width(plan, len(encoder.owners))
        unfilled = values = take_rows(encoder.encode(matrix_block(values), training=True).features)
    if scan.groups:
        # Do not read the input again: held-out residuals exist only for the sampled rows.
        source = None
        # A method with a conventional limit judges each column alone.
        jointly = plan.method.conventional_limit is None
        encoder, residuals = with_baselines(
            encoder,
            scan.groups,
            columns,
            sample.values,
            plan.settings.prepare,
            jointly,
            plan.settings.jobs,
        )
        places = encoder.owners.searchsorted([own.column for own in encoder.quantities])
        values[:, places] = residuals
    gross = encoder.gross(matrix_block(sample.values), matrix_block(values))
    masked = values.copy() if gross else values
    for place, cells in gross.items():
        masked[cells, place] = np.nan
    has_masses = any(own.has_point_mass for own in encoder.quantities)
    has_blanks = (sample.has_blanks or has_masses) and bool(np.isnan(values).any())
    gaussian = Gaussian.estimate(masked, has_blanks, plan.settings.seed)
    encoder = replace(encoder, gaussian=gaussian, most_blanks=values.shape[1] - (not has_masses))
    unfilled = values = masked if masks else values
    if has_blanks or (masks and gross):
        gaussian.fill(values := unfilled.copy(), values.shape[1])
    if source is None:
        rows = Rows.of(unfilled, plan.settings.jobs)
    else:
        features = _Features(encoder, source, mask, masks)
        rows = Rows(features, features.names, plan.settings.jobs)

    def summary() -> Any:
        """Reuse the scan's summary if it covers the same features and rows, or make a new one."""
        if encoder.is_plain and not (masks or (skipped and read.has_blanks)):
            return scan.summaries["method"].select(columns)
        summarise: Any = plan.method.summarise
        return reduce(lambda a, b: a.merge(b), rows.map(lambda c: summarise(c.block), "Fitting"))

    names = encoder.feature_names()
    training = Training(
        values,
        unfilled,
        sample.priorities,
        names,
        gaussian,
        scan.rows,
        rows,
        summary,
        plan.settings,
        gross,
    )
    return Prepared(encoder, sample, training, scan.skipped | skipped, filled)


def _checked_sample(scan: Scan) -> Sample:
    sample = scan.reservoir.sample()
    if not scan.rows:
        raise TooFewRowsError("The input has no rows to fit on.")
    if not len(sample.positions):
        raise TooFewRowsError(
            f"Each of the {scan.rows:,} rows has an infinite value or only missing ones, so there "
            "is none to fit on."
        )
    return sample._replace(has_blanks=sample.has_blanks and bool(np.isnan(sample.values).any()))


def _without(features: Block, cells: dict[int, Integers]) -> Block:
    """The features with blanks in some rows of some columns."""
    changed = {place: column_values(features, place) for place in cells}
    for place, rows in cells.items():
        changed[place][rows] = np.nan
    others = np.delete(np.arange(features.address.size), [*cells])
    return with_columns(select_columns(features, others), changed)


class _Features(Source):
    """The features of the rows that a fit may use. With `masks`, gross cells are blank."""

    def __init__(self, encoder: Encoder, source: Source, mask: Mask | None, masks: bool) -> None:
        self._encoder, self._source, self._mask, self._masks = encoder, source, mask, masks
        self._names = [f"x{place}" for place in range(len(encoder.owners))]
        self.rows, self.files = None if mask else source.rows, source.files

    @property
    def names(self) -> list[str]:
        return self._names

    def pieces(self, request: Request) -> Iterator[Piece]:
        encoder, mask = self._encoder, self._mask
        places = np.array([int(name[1:]) for name in request.numbers])
        rows = encoder.inputs.rows(self._source, request.jobs)
        # Where the features are just columns, only those that are asked for need to be read.
        direct = encoder.is_plain and not self._masks
        names = [rows.names[place] for place in places] if direct else rows.names

        def encode(chunk: Chunk) -> Chunk:
            block = only(chunk, mask.of(chunk) if mask else None).block
            if not direct:
                features = encoder.encode(block, training=True).features
                if self._masks:
                    features = _without(features, encoder.gross(block, features))
                block = select_columns(features, places)
            return Chunk(chunk.start, block, {})

        asked = request._replace(numbers=names, keep=[mask.column] if mask else [])
        return (map(encode, piece) for piece in rows.source.pieces(asked))
