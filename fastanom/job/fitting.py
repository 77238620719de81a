"""Fitting on a table that also holds labels, ids and other columns that are not to be scored."""

from collections.abc import Sequence
from typing import Any

from fastanom.catalog import DEFAULT_METHOD, detector_class
from fastanom.detectors.contract import Detector
from fastanom.errors import FastanomError, TooFewRowsError
from fastanom.io.inputs import Data, open_source
from fastanom.io.rows import choose_columns
from fastanom.io.source import Source
from fastanom.job.labels import Labelled


def fit(
    data: Data,
    detector: Detector[Any] | None = None,
    *,
    label: str | None = None,
    exclude: Sequence[str] = (),
    normal_only: bool = False,
) -> Detector[Any]:
    """Fit the detector, by default `RobustHotelling`, on all but the label and `exclude`.

    With `normal_only`, only the rows labelled 0 are used.
    """
    source, detector = open_source(data), or_default(detector)
    return fit_on(
        source, detector, feature_names(source, detector, label, exclude), label, normal_only
    )


def or_default(detector: Detector[Any] | None) -> Detector[Any]:
    if detector is not None and not isinstance(detector, Detector):
        raise FastanomError(f"A {type(detector).__name__} is not one of fastanom's detectors.")
    return detector or detector_class(DEFAULT_METHOD)()


def as_names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def feature_names(
    source: Source,
    detector: Detector[Any],
    label: str | None,
    exclude: Sequence[str],
    keep: Sequence[str] = (),
) -> list[str]:
    """A kept column is scored only where the detector names it, and the label never."""
    left_out = [*as_names(exclude), *([] if label is None else [label])]
    source.require(left_out)
    names = choose_columns(source, detector.columns, never=[*left_out, *keep])
    refuse_left_out(names, label, exclude)
    return names


def refuse_left_out(names: Sequence[str], label: str | None, exclude: Sequence[str]) -> None:
    if label in names:
        raise FastanomError(f"{label!r} is the label, so it cannot be one of the scored columns.")
    if both := [name for name in as_names(exclude) if name in names]:
        raise FastanomError(f"{both[0]!r} is excluded, but the detector's columns include it.")


def fit_on(
    source: Source,
    detector: Detector[Any],
    names: Sequence[str],
    label: str | None,
    normal_only: bool,
) -> Detector[Any]:
    if not normal_only:
        return detector.fit_columns(source, names)
    if label is None:
        raise FastanomError("Fitting on the normal rows only needs a label. Name its column.")
    try:
        return detector.fit_columns(Labelled(source, label, normal_only=True), names)
    except TooFewRowsError as error:
        raise TooFewRowsError(
            f"Rows whose {label!r} is not 0 count as missing here. {error}"
        ) from error
