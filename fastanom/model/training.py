"""From a finished scan to an encoder, and to the features that a method learns from."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastanom.errors import TooFewRowsError
from fastanom.features.choosing import choose_features
from fastanom.features.encoder import Encoder
from fastanom.features.gaussian import Gaussian
from fastanom.features.grouping import with_baselines
from fastanom.features.inputs import CATEGORY, NUMBER
from fastanom.io.blocks import matrix_block, select_columns, take_rows
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Piece, Request, Source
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
    encoder, columns, skipped = choose_features(
        scan.inputs, read, levels, scan.has_named_columns, plan.settings.prepare
    )
    sample = read.select(columns, scan.inputs.width) if skipped or scan.groups else read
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
        values[:, encoder.owners.searchsorted(encoder.inputs.places_of(NUMBER))] = residuals
    gaussian = Gaussian.estimate(unfilled, sample.has_blanks, plan.settings.seed)
    encoder = replace(encoder, gaussian=gaussian, most_blanks=values.shape[1] - 1)
    if sample.has_blanks:
        values = encoder.filled(matrix_block(unfilled))[0]
    if source is None:
        rows = Rows.of(unfilled, plan.settings.jobs)
    else:
        features = _Features(encoder, source, mask)
        rows = Rows(features, features.names, plan.settings.jobs)

    def summary() -> Any:
        """Reuse the scan's summary if it covers the same features and rows, or make a new one."""
        if encoder.is_plain and not (skipped and read.has_blanks):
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


class _Features(Source):
    """The features of the rows that a fit may use."""

    def __init__(self, encoder: Encoder, source: Source, mask: Mask | None) -> None:
        self._encoder, self._source, self._mask = encoder, source, mask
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
        direct = encoder.is_plain
        names = [rows.names[place] for place in places] if direct else rows.names

        def encode(chunk: Chunk) -> Chunk:
            block = only(chunk, mask.of(chunk) if mask else None).block
            if not direct:
                block = select_columns(encoder.encode(block, training=True).features, places)
            return Chunk(chunk.start, block, {})

        asked = request._replace(numbers=names, keep=[mask.column] if mask else [])
        return (map(encode, piece) for piece in rows.source.pieces(asked))
