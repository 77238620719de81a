"""The reasons for some rows of a scored chunk, as Arrow columns."""

from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastanom.features.categories import Category
from fastanom.features.inputs import NUMBER
from fastanom.features.quantities import Quantity
from fastanom.io.arrow import arrow_array, text_array
from fastanom.kernels.arrays import Flags, Floats, Integers, Matrix
from fastanom.kernels.cells import NONE
from fastanom.kernels.tiles import LARGEST
from fastanom.model.model import Model
from fastanom.model.reasons.evidence import Evidence
from fastanom.model.reasons.expected import Expectations, Expected
from fastanom.model.reasons.sentences import Figures, Words, filled
from fastanom.model.reasons.wording import ReasonCells, Wording


class Reason(NamedTuple):
    """One reason for each of some rows."""

    column: pa.Array
    value: pa.Array
    expected: pa.Array
    contribution: pa.Array
    why: pa.Array | None


class Explainer:
    """Words the reasons. They use the model's column names, so first call `Model.bound_to`."""

    def __init__(self, model: Model) -> None:
        self.model, self._names = model, text_array(model.names)
        self._is_number = np.array(model.encoder.inputs.kinds) == NUMBER
        self._is_level = np.array([isinstance(own, Category) for own in model.encoder.columns])
        self._numbers = {*compress(model.names, self._is_number)}
        self._wording = Wording(model)

    def reasons(self, evidence: Evidence, count: int, sentences: int = 1) -> Iterator[Reason]:
        """Up to `count` reasons, the strongest first. The first `sentences` of them get `why`."""
        evidence = evidence.with_parts()
        values, context, each = evidence.values, evidence.context, np.arange(len(evidence.values))
        expectations = Expectations(self.model, values)
        blames = context.blames if context else np.ones(len(each), np.bool_)
        for place, (columns, parts) in enumerate(self.ranked(evidence.parts, values, count)):
            value = values[each, columns]
            expected = expectations.of(columns)
            is_number, is_cause = self._is_number[columns], evidence.flagged & (place == 0)
            if context:
                known = np.where(
                    self._is_level[columns], expected.values, context.expected[each, columns]
                )
                expected = Expected(
                    known, np.where(self._is_level[columns], expected.given, NONE), expected.doubts
                )
            value[~blames], expected.values[~blames] = np.nan, np.nan
            self._round(expected.values, columns)
            cells = ReasonCells(evidence, columns, value, expected, is_cause)
            labels = self._wording.labels(cells)
            yield Reason(
                filled(len(each), [(blames, "{name}")], {"name": Words.of(self._names, columns)}),
                self._typed(value, is_number, labels.value),
                self._typed(self._as_numbers(expected.values, columns), is_number, labels.expected),
                arrow_array(parts, blames),
                self._wording.sentences(cells, expectations, labels) if place < sentences else None,
            )

    def entries(self, evidence: Evidence, count: int) -> list[dict[str, Any]]:
        """For a summary: each row's `why` and `reasons`, as plain JSON values."""
        entries: list[dict[str, Any]] = [{"reasons": []} for _ in evidence.values]
        for reason in self.reasons(evidence, count, sentences=count):
            for entry, found in zip(entries, pa.table(reason._asdict()).to_pylist(), strict=True):
                for key in ("value", "expected") if found["column"] in self._numbers else ():
                    found[key] = None if found[key] is None else float(found[key])
                entry.setdefault("why", found["why"])
                entry["reasons"] += [found] * (found["column"] is not None)
        return entries

    def ranked(
        self, parts: Matrix, values: Matrix, count: int
    ) -> Iterator[tuple[Integers, Floats]]:
        """For each place in turn: the input to show, and its part in the score."""
        width, each = len(self._names), np.arange(len(parts))
        signed, by_input = self.model.scorer.signed_parts, parts
        own = values[:, :width]
        blame = np.abs(by_input) if signed else by_input.copy()
        overflowed = ~(np.abs(blame) < LARGEST).all(axis=1)  # Only a huge value does that.
        if overflowed.any():
            blame[overflowed] = np.abs(own[overflowed])
        blame = np.fmax(blame, -1e300)
        blame[np.isnan(own) & (blame == 0)] = -1e301  # A common blank comes last.
        for _ in range(min(count, width)):
            inputs = blame.argmax(axis=1)
            blame[each, inputs] = -np.inf
            yield inputs, by_input[each, inputs]

    def _round(self, expected: Floats, columns: Integers) -> None:
        for column in np.unique(columns).tolist():
            if isinstance(own := self.model.encoder.columns[column], Quantity):
                expected[columns == column] = own.rounded(expected[columns == column])

    def _as_numbers(self, expected: Floats, columns: Integers) -> Floats:
        """The expected values, with the codes themselves in the place of their levels."""
        numbers = expected.copy()
        for own in self.model.encoder.transforms:
            if isinstance(own, Category):
                at = np.flatnonzero((columns == own.column) & ~np.isnan(expected))
                numbers[at] = own.codes[expected[at].astype(np.int64)]
        return numbers

    def _typed(self, numbers: Floats, is_number: Flags, labels: Words) -> pa.Array:
        """Floats if the model reads only numbers. Otherwise text, as a column has one type."""
        if self._is_number.all():
            return arrow_array(numbers, ~np.isnan(numbers))
        cases = [(is_number & ~np.isnan(numbers), "{number}"), (labels.places > 0, "{label}")]
        spelled = Figures(numbers, grouped=False)
        return filled(len(numbers), cases, {"number": spelled, "label": labels})
