"""What a job learns of its batch as a whole, and the checks of `fail_on`."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from fastanom.errors import FastanomError, listing
from fastanom.io.rows import one_or_many
from fastanom.io.source import Source
from fastanom.job.summary import Summary
from fastanom.model.clocks import HOUR, TimeColumn, time_columns
from fastanom.model.detector import Detector
from fastanom.model.drift import NO_PROFILE, Excerpt
from fastanom.model.model import Model, Scored
from fastanom.text import number, percent

_FLAGGED = re.compile(r"flagged *> *(?:(\d{1,18})|(\d{1,2}|\d{0,2}\.\d+) *%)")
_STALE = re.compile(r"stale *> *(\d{1,9}(?:\.\d+)?) *(min|h|d|w)")
_SECONDS_IN = {"min": 60, "h": HOUR, "d": 24 * HOUR, "w": 168 * HOUR}
_REASONS_SAID = 3


class Checks(NamedTuple):
    drift: bool = False
    volume: bool = False
    flagged: bool = False
    empty: bool = False
    most_flagged: int | None = None
    most_percent: Decimal | None = None
    stale: tuple[str, str] | None = None  # the age, and its unit

    @classmethod
    def parse(cls, fail_on: Sequence[str] | str | None) -> "Checks":
        checks, given = cls(), ",".join(map(str, one_or_many(fail_on or ())))
        for check in filter(None, map(str.strip, given.split(","))):
            checks = checks._replace(**_parse(check))
        return checks


class Seen(NamedTuple):
    """What the gate takes from one chunk."""

    excerpt: Excerpt | None
    above: int  # rows above the limit that the training batches were counted by
    age: float  # of its newest row, in seconds


class Gate:
    """`look` at each chunk on any thread, `add` the results in input order, and then `judge`."""

    def __init__(
        self, fail_on: Sequence[str], allow_drift: Sequence[str], detector: Detector, source: Source
    ) -> None:
        """A check that the model cannot judge is refused here, before any work is done."""
        self._checks, self._source = Checks.parse(fail_on), source
        self._allowed = [str(name) for name in one_or_many(allow_drift or ())]
        source.require(self._allowed)
        self._is_fitted = detector.__sklearn_is_fitted__()
        self._profile = detector.model_.profile if self._is_fitted else None
        self._history = self._profile.history if self._profile else None
        self._require_history(detector)
        self._clock = self._stale_clock() if self._checks.stale else None
        self._excerpts: list[Excerpt] = []
        self._above, self._age = 0, np.inf

    def with_clock(self, keep: Sequence[str], model: Model) -> list[str]:
        """The columns that the chunks must keep. They keep the model's own times anyway."""
        clocks = self._profile.clock_in(self._source) if self._profile else []
        clocks = [self._clock.name] if self._clock else clocks
        return [*keep, *({*clocks} - {*keep, *model.names})]

    def look(self, scored: Scored) -> Seen:
        chunk, profile, clock = scored.chunk, self._profile, self._clock
        history = self._history if self._checks.flagged else None
        return Seen(
            profile.excerpt(chunk) if profile else None,
            int(np.count_nonzero(scored.scores > history.limit)) if history else 0,
            clock.least_age(chunk.kept[clock.name]) if clock and chunk.block.rows else np.inf,
        )

    def add(self, seen: Seen) -> None:
        if seen.excerpt and len(seen.excerpt.weights):
            self._excerpts.append(seen.excerpt)
        self._above, self._age = self._above + seen.above, min(self._age, seen.age)

    def drift(self, names: Sequence[str]) -> dict[str, Any]:
        """The summary's entries on the drifted columns, the most changed first."""
        profile = self._profile
        reasons = profile.reasons(profile.joined(self._excerpts), names) if profile else {}
        return {"drift": [*reasons], "drift_reasons": reasons}

    def notes(self) -> list[str]:
        return [NO_PROFILE] if self._is_fitted and not self._profile else []

    def failures(self, summary: Summary) -> Iterator[str]:
        checks, flagged, scored = self._checks, summary.flagged, summary.rows - summary.unscored
        if checks.empty and not summary.rows:
            yield "The input has no rows."
        elif checks.volume:
            yield from self._volume(summary)
        if checks.stale:
            yield from self._stale(*checks.stale)
        exempt = {*self._allowed}
        if not exempt.isdisjoint(summary.by):
            exempt.add(", ".join(summary.by))
        if checks.drift and (drifted := [name for name in summary.drift if name not in exempt]):
            reasons = [summary.drift_reasons[name] for name in drifted[:_REASONS_SAID]]
            yield " ".join([f"There is drift in {listing(drifted)}.", *reasons])
        if checks.flagged and self._history:
            yield from filter(
                None, [self._history.why_many_flags(self._above / max(scored, 1), scored)]
            )
        if checks.most_flagged is not None and flagged > checks.most_flagged:
            yield f"{flagged:,} of the rows were flagged, more than {checks.most_flagged:,}."
        if checks.most_percent is not None and 100 * flagged > checks.most_percent * scored:
            share = percent(summary.flagged_rate)
            yield f"{share} of the rows were flagged, more than {checks.most_percent}%."

    def _volume(self, summary: Summary) -> Iterator[str]:
        if summary.get("gaps"):
            gaps = [found["why"] for found in summary.findings if found["kind"] == "gap"]
            yield " ".join(["Rows are missing.", *gaps[:_REASONS_SAID]])
        elif self._profile and (volume := self._history and self._history.volume):
            _, weights, times = self._profile.joined(self._excerpts)
            files = max(len(self._source.file_rows), 1)
            span = files if volume.unit == "file" else volume.span_of(times, weights)
            yield from filter(None, [volume.why_unusual(summary.rows, span)])

    def _stale(self, most: str, unit: str) -> Iterator[str]:
        if self._clock and self._age == np.inf:
            yield f"No row has a time in {self._clock.name}, so the batch may be stale."
        elif self._clock and (age := self._age / _SECONDS_IN[unit]) > float(most):
            days = self._age / _SECONDS_IN["d"]
            old = f"{days:,.0f} days" if days > 9 and unit != "w" else f"{number(age, 3)}{unit}"
            yield f"{self._clock.name}: the newest row is {old} old, more than {most}{unit}."

    def _require_history(self, detector: Detector) -> None:
        checks, history = self._checks, self._history
        # A series shows by itself where rows are missing.
        volume = checks.volume and detector.method != "monitor"
        asked = {"drift": checks.drift, "volume": volume, "flagged": checks.flagged}
        if not (name := next(filter(asked.get, asked), None)):
            return
        if not self._is_fitted:
            raise FastanomError(
                f"The check {name} compares the batch with an earlier fit, and this job fits on "
                "its own input. Pass a fitted detector, or --model on the command line."
            )
        detector.model_.required_profile()
        if volume and not (history and history.volume):
            raise FastanomError(
                "The check volume needs a model that knows how many rows a batch has. Fit it on a "
                "week or more of rows with a column of dates, or on seven or more files, or say "
                "what a batch is with batch= (--batch)."
            )
        if checks.flagged and not (history and len(history.ranges.flags)):
            raise FastanomError(
                "This model does not know its training batches' share of flags. Give a share, as "
                "in flagged>5%, or fit it again if an earlier release saved it."
            )

    def _stale_clock(self) -> TimeColumn:
        known = self._history and self._history.clock
        clock = known.column if known else next(time_columns(self._source), None)
        if not (clock and clock.is_in(self._source)):
            called = f" called {clock.name!r}" if clock else ""
            raise FastanomError(f"The check stale needs a column of dates or times{called}.")
        return clock


def _parse(check: str) -> dict[str, Any]:
    if check in ("drift", "volume", "flagged", "empty"):
        return {check: True}
    if found := _FLAGGED.fullmatch(check):
        return {"most_flagged": int(found[1])} if found[1] else {"most_percent": Decimal(found[2])}
    if found := _STALE.fullmatch(check):
        return {"stale": found.groups()}
    raise FastanomError(
        f"There is no check {check!r} to fail on. Choose from drift, volume, empty, flagged, a "
        "share under 100% such as flagged>5%, a count such as flagged>100, and an age such as "
        "stale>90min, stale>36h or stale>7d. In a shell, put them in quotes."
    )
