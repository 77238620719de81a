"""Fitting on a table that also holds labels, ids and other columns that are not to be scored."""

from collections.abc import Sequence
from functools import partial

from fastanom.blas import on_one_blas_thread
from fastanom.catalog import GUIDED, default_method, detector_class
from fastanom.errors import FastanomError, TooFewRowsError
from fastanom.features.inputs import choose_keys
from fastanom.io.rows import column_names
from fastanom.io.source import Source
from fastanom.io.sources.inputs import Data, open_source
from fastanom.job.examples import Reviews, open_reviews
from fastanom.job.labels import not_anomalies
from fastanom.job.roles import Roles
from fastanom.model.detector import Detector
from fastanom.model.model import Model


@on_one_blas_thread
def fit(
    data: Data,
    detector: Detector | None = None,
    *,
    label: str | None = None,
    exclude: Sequence[str] = (),
    normal_only: bool = False,
    examples: Data = None,
    batch: str | None = None,
) -> Detector:
    """Fit a detector as `score` would, and return it.

    Parameters:
        data: Files, a data frame, an array or a stream.
        detector: The detector to fit. By default a new `Auto`, or with `examples` a `Guided`.
        label: A column of known anomalies, which is not scored. `Guided` learns from it.
        exclude: Further columns to leave out.
        normal_only: Leave out the rows that are labelled 1.
        examples: Reviewed rows with a column `verdict`, or a list of such tables, for `Guided`.
        batch: Sets the detector's `batch`: "hour", "day", "week" or "file".

    Example:
        >>> rows = {"amount": [40, 50, 60, 9000], "fraud": [0, 0, 0, 1]}
        >>> detector = fa.fit(rows, fa.ZScore(), label="fraud", normal_only=True)
        >>> detector.predict({"amount": [55, 900]}).tolist()
        [1, -1]
    """
    source, detector = open_source(data).replayable(), or_default(detector, examples)
    reviews = open_reviews(examples, detector)
    if batch is not None:
        detector.set_params(batch=batch)
    fit_on(source, detector, Roles.checked(source, label, exclude), normal_only, reviews)
    return detector


def or_default(detector: Detector | None, examples: Data = None) -> Detector:
    if detector is not None and not isinstance(detector, Detector):
        given = detector if isinstance(detector, str | type) else type(detector)
        raise FastanomError(
            f"{given!r} is not one of fastanom's detectors. Pass one such as fastanom.Hotelling()."
        )
    return detector or detector_class(default_method(examples=examples))()


def fit_on(
    source: Source, detector: Detector, roles: Roles, normal_only: bool, reviews: Reviews | None
) -> Model:
    """Fit the detector, and return the model for scoring the training rows themselves."""
    if detector.columns is not None:
        roles.require_allowed(column_names(source, detector.columns))
    if roles.label in choose_keys(source, detector.by, None):
        raise FastanomError(f"{roles.label!r} is the label, so the rows cannot be grouped by it.")
    learn = partial(detector.learn, source, roles.left_out)
    if detector.method == GUIDED:
        learn = partial(learn, labels=roles.label, examples=reviews and reviews.read)
    if not normal_only:
        return learn()
    if roles.label is None:
        raise FastanomError("Fitting on the normal rows only needs a label. Name its column.")
    try:
        return learn(not_anomalies(source, roles.label))
    except TooFewRowsError as error:
        raise TooFewRowsError(f"Rows whose {roles.label!r} is 1 are left out. {error}") from error
