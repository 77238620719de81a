"""`partial_fit` and `merge`, for detectors whose fit needs only what one pass keeps."""

from typing import Any, Self

from fastanom.errors import FastanomError, TooFewRowsError
from fastanom.io.rows import Rows, choose_columns
from fastanom.io.sources.inputs import Data, open_source
from fastanom.methods.contract import Detector
from fastanom.methods.records import M
from fastanom.methods.training import Training


class IncrementalDetector(Detector[M]):
    """It keeps its training's summary and sample. A pickle holds them; a model file does not."""

    _training: Training | None = None
    _waiting_for: str | None = None

    def partial_fit(self, data: Data, y: Any = None) -> Self:
        """Add rows to the fit. Early batches may be too small to fit on their own."""
        source = open_source(data)
        known = self._training_so_far()
        known = known or self.new_training(source, choose_columns(source, self.columns))
        return self._advance(self.read_rows(known, source))

    def merge(self, other: Self) -> Self:
        """Add the rows of another fit with the same parameters. `other` does not change."""
        if type(other) is not type(self):
            raise FastanomError(f"A {type(self).__name__} merges only with its own kind.")
        theirs = other.get_params()
        for name, value in self.get_params().items():
            if name not in ("columns", "n_jobs", "random_state") and theirs[name] != value:
                raise FastanomError(
                    f"Cannot merge fits with {name} {value!r} and {theirs[name]!r}."
                )
        known, added = self._training_so_far(), other._training_so_far()
        if added is None:
            return self
        return self._advance(added if known is None else known.merge(added))

    def learn(self, training: Training, rows: Rows | None = None) -> Self:
        super().learn(training, rows)
        self._training, self._waiting_for = training, None
        return self

    def _advance(self, training: Training) -> Self:
        try:
            return self.learn(training)
        except TooFewRowsError as error:
            self._training, self._waiting_for = training, str(error)
            for name in ("fitted_", "model_"):
                vars(self).pop(name, None)
            return self

    def _training_so_far(self) -> Training | None:
        if self._training is None and self.__sklearn_is_fitted__():
            raise FastanomError(
                "A model file holds no training rows, and a new limit needs a sample of them. "
                "Pickle a fit that is to be continued or merged, and save the finished one."
            )
        return self._training

    def _why_not_fitted(self) -> str:
        if self._waiting_for:
            return f"The fit needs more rows. {self._waiting_for}"
        return super()._why_not_fitted()
