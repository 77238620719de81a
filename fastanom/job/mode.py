"""Where a job's model comes from: an earlier fit, a fit on the job's input, or a stream."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

from fastanom.errors import FastanomError
from fastanom.io.source import Source
from fastanom.io.sources.inputs import Data, open_source
from fastanom.job.examples import Reviews, open_reviews
from fastanom.job.fitting import fit_on
from fastanom.job.roles import Roles
from fastanom.model.detector import Detector
from fastanom.model.model import Model


@runtime_checkable
class _Streams(Protocol):
    """A detector that can learn each row after it has scored it."""

    def streaming_model(self, source: Source, left_out: Iterable[str], explain: bool) -> Model: ...


class Mode(NamedTuple):
    detector: Detector
    fits: bool  # on the job's input, which is then read more than once
    streams: bool
    normal_only: bool
    reviews: Reviews | None
    history: Source | None = None  # the rows before the input

    @classmethod
    def checked(cls, detector: Detector, stream: bool, normal_only: bool, examples: Data) -> "Mode":
        fits = not (stream or detector.__sklearn_is_fitted__())
        if normal_only and not fits:
            raise FastanomError("Only a new batch fit can be limited to the normal rows.")
        if examples is not None and not fits:
            raise FastanomError("Only a new fit can learn from examples. Give a new Guided.")
        if stream and not isinstance(detector, _Streams):
            raise FastanomError(
                "Only the random cut forest can learn as it scores. Choose that method."
            )
        return cls(detector, fits, stream, normal_only, open_reviews(examples, detector))

    def with_history(self, history: Data, roles: Roles) -> "Mode":
        """A detector that is not fitted is fitted on the history, and not on the input."""
        if history is None:
            return self
        if not hasattr(self.detector.model_type, "with_history"):
            raise FastanomError(
                "Only Monitor reads a history. Name the column of times, as with --time."
            )
        earlier = open_source(history).replayable()
        if self.fits:
            fit_on(earlier, self.detector, roles, self.normal_only, self.reviews)
        return self._replace(fits=False, history=earlier)

    @property
    def files(self) -> list[str]:
        """What the job reads besides its input, which no output may replace."""
        return [name for read in (self.reviews, self.history) if read for name in read.files]

    @property
    def default_reasons(self) -> int:
        """For the summary's top rows. A stream would have to work them out for every row."""
        return 0 if self.streams else 1

    def model(self, source: Source, roles: Roles, explain: bool) -> Model:
        """The model that scores the job's rows."""
        if self.streams:
            return cast(_Streams, self.detector).streaming_model(source, roles.left_out, explain)
        if self.fits:
            return fit_on(source, self.detector, roles, self.normal_only, self.reviews)
        model: Any = self.detector.model_
        return model.with_history(self.history) if self.history else model
