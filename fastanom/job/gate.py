"""The checks of `fail_on`, which let a scheduler stop at a bad batch."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from fastanom.errors import FastanomError, listing
from fastanom.io.rows import one_or_many
from fastanom.job.summary import Summary
from fastanom.model.detector import Detector
from fastanom.text import percent

_FLAGGED = re.compile(r"flagged *> *(?:(\d{1,18})|(\d{1,2}|\d{0,2}\.\d+) *%)")


class Gate(NamedTuple):
    drift: bool = False
    empty: bool = False
    most_flagged: int | None = None
    most_percent: Decimal | None = None

    @classmethod
    def checked(cls, fail_on: Sequence[str] | str | None, detector: Detector) -> "Gate":
        """A check that could never fail is refused, before any work is done."""
        gate, given = cls(), ",".join(map(str, one_or_many(fail_on or ())))
        for check in filter(None, map(str.strip, given.split(","))):
            gate = gate._replace(**_parse(check))
        if gate.drift:
            if not detector.__sklearn_is_fitted__():
                raise FastanomError(
                    "Drift is a change since an earlier fit, and this job fits on its own input. "
                    "Pass a fitted detector, or --model on the command line."
                )
            detector.model_.required_profile()
        return gate

    def failures(self, summary: Summary) -> Iterator[str]:
        flagged, scored = summary.flagged, summary.rows - summary.unscored
        if self.empty and not summary.rows:
            yield "The input has no rows."
        if self.drift and summary.drift:
            yield f"There is drift in {listing(summary.drift)}."
        if self.most_flagged is not None and flagged > self.most_flagged:
            yield f"{flagged:,} of the rows were flagged, more than {self.most_flagged:,}."
        if self.most_percent is not None and 100 * flagged > self.most_percent * scored:
            share = percent(summary.flagged_rate)
            yield f"{share} of the rows were flagged, more than {self.most_percent}%."


def _parse(check: str) -> dict[str, Any]:
    if check in ("drift", "empty"):
        return {check: True}
    if found := _FLAGGED.fullmatch(check):
        return {"most_flagged": int(found[1])} if found[1] else {"most_percent": Decimal(found[2])}
    raise FastanomError(
        f"There is no check {check!r} to fail on. Choose from drift, empty, a share under 100% "
        "such as flagged>5%, and a count such as flagged>100. In a shell, put them in quotes."
    )
