"""Reviewed rows with a verdict each, such as our own review list once it is filled in."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.catalog import GUIDED
from fastanom.errors import FastanomError, listing
from fastanom.features.codes import codes_of
from fastanom.features.inputs import Inputs
from fastanom.features.row_codes import row_codes
from fastanom.io.rows import Rows
from fastanom.io.source import Chunk, Source
from fastanom.io.sources.inputs import Data, open_source
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.codes import combine_codes
from fastanom.kernels.tiles import Block
from fastanom.model.detector import Detector
from fastanom.stats.labels import labels_in

_VERDICT, _ROW = "verdict", "row"


def open_reviews(examples: Data, detector: Detector) -> "Reviews | None":
    """Refuses, before any work, examples that cannot be used."""
    if examples is None:
        return None
    if detector.method != GUIDED:
        name = type(detector).__name__
        raise FastanomError(f"{name} cannot learn from examples. Choose the method Guided.")
    items = examples if isinstance(examples, list | tuple) else [examples]
    rounds = [open_source(item).replayable() for item in items]
    for source in rounds:
        if _VERDICT not in source.names:
            raise FastanomError(
                f"There is no column {_VERDICT!r} in {_title(source)}. Add one that says "
                '"anomaly" or "fine" for each row that was reviewed.'
            )
    return Reviews(rounds)


class Reviews(NamedTuple):
    """Each round of review is a source of its own, as their columns may differ."""

    rounds: list[Source]

    @property
    def files(self) -> list[str]:
        return [file for source in self.rounds for file in source.files]

    def read(self, inputs: Inputs, jobs: int) -> Iterator[tuple[Block, Floats]]:
        """Yield blocks of these inputs with their verdicts, and at the end refuse a conflict."""
        seen: list[Matrix] = []
        for number, source in enumerate(self.rounds):
            keep = [name for name in (_VERDICT, _ROW) if name in source.names]
            rows = _bound(inputs, source).rows(source, jobs)
            for chunk in rows.map(
                lambda chunk: chunk, "Reading the examples", keep, holds_rows=True
            ):
                verdicts = labels_in(chunk, _VERDICT, partial(_name_row, source))
                places = chunk.start + np.arange(len(verdicts))
                facts = np.broadcast_arrays(_identities(chunk), verdicts, number, places)
                seen.append(np.array(facts)[:, ~np.isnan(verdicts)])
                yield chunk.block, verdicts
        self._require_agreement(np.hstack([np.empty((4, 0)), *seen]))

    def _require_agreement(self, seen: Matrix) -> None:
        """`seen` has each reviewed row's identity, verdict, round and place."""
        anomalies, cleared = seen[:, seen[1] == 1], seen[:, seen[1] == 0]
        both, ones, zeros = np.intersect1d(anomalies[0], cleared[0], return_indices=True)
        if len(both):
            one, other = (
                _name_row(self.rounds[int(number)], int(place))
                for number, place in (anomalies[2:, ones[0]], cleared[2:, zeros[0]])
            )
            raise FastanomError(
                f'One row has two verdicts: "anomaly" in {one}, and "fine" in {other}. Remove one.'
            )


def _bound(inputs: Inputs, source: Source) -> Inputs:
    """The inputs as a review list calls them. One named like a result has a prefix there."""
    free = {*source.names} - {*inputs.needed}
    names, keys = (
        [f"input_{name}" if f"input_{name}" in free else name for name in own]
        for own in (inputs.names, inputs.keys)
    )
    if missing := [name for name in (*names, *keys) if name not in source.names]:
        raise FastanomError(
            f"Examples need every column that is scored, and {listing(missing)} cannot be found in "
            f"{_title(source)}. Write the list to review as .xlsx, or with keep_all (--keep-all)."
        )
    return replace(inputs, names=names, keys=keys)


def _identities(chunk: Chunk) -> Floats:
    """Equal rows are different ones if a review list gives them different numbers."""
    codes = row_codes(chunk.block)
    if _ROW in chunk.kept:
        combine_codes(codes, np.nan_to_num(codes_of(chunk.kept[_ROW])))
    return codes


def _name_row(source: Source, place: int) -> str:
    """A review list is sorted by score, so its reader knows a row by the column `row`."""
    if _ROW in source.names:
        cells = Rows(source, [], 1).map(lambda chunk: chunk.kept[_ROW], "Reading", [_ROW])
        return f"row {pa.chunked_array([*cells])[place]} of {_title(source)}"
    return f"row {place:,} (counted from 0) of {_title(source)}"


def _title(source: Source) -> str:
    return listing(source.files) if source.files else "the examples"
