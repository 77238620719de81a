"""Fitting on a table that also holds labels, ids and other columns that are not to be scored."""

from collections.abc import Sequence
from typing import Any

from fastanom.catalog import DEFAULT_METHOD, detector_class
from fastanom.errors import FastanomError, TooFewRowsError
from fastanom.io.source import Source
from fastanom.io.sources.inputs import Data, open_source
from fastanom.job.labels import Labelled
from fastanom.job.roles import Roles
from fastanom.methods.contract import Detector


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
    source, detector = open_source(data).replayable(), or_default(detector)
    roles = Roles.checked(source, label, exclude)
    names = roles.features(source, detector.columns)
    return fit_on(source, detector, names, roles.label, normal_only)


def or_default(detector: Detector[Any] | None) -> Detector[Any]:
    if detector is not None and not isinstance(detector, Detector):
        given = detector if isinstance(detector, str | type) else type(detector)
        raise FastanomError(
            f"{given!r} is not one of fastanom's detectors. Pass one such as fastanom.Hotelling()."
        )
    return detector or detector_class(DEFAULT_METHOD)()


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
