"""`partial_fit` and `merge`, for a detector whose method needs only what one scan keeps."""

from typing import Any, Self

from fastanom.errors import FastanomError, TooFewRowsError
from fastanom.estimator import also_takes_x
from fastanom.io.sources.inputs import Data, open_source
from fastanom.model.detector import Detector
from fastanom.model.fitting import Fitted, learn
from fastanom.model.scan import Scan


class Incremental(Detector):
    """A detector that keeps the scan of its training rows. Pickles hold it, model files do not."""

    _scan: Scan | None = None
    _waiting_for: str | None = None

    @also_takes_x
    def partial_fit(self, data: Data, y: Any = None) -> Self:
        """Add rows to the fit. Early batches may be too small to fit on their own."""
        source = open_source(data)
        source = source.replayable() if source.rows is None and self.prepare else source
        return self._advance((self._scan_so_far() or Scan(self.plan(), source)).read(source))

    def merge(self, other: Self) -> Self:
        """Add the rows of another fit to this one, and return this detector.

        Parameters:
            other: A detector of the same class and parameters. It does not change.

        Example:
            >>> may, june = fa.Hotelling().fit([1, 2, 3]), fa.Hotelling().fit([4, 5, 6])
            >>> may.merge(june).mean_.tolist()
            [3.5]
        """
        if type(other) is not type(self):
            raise FastanomError(f"A {type(self).__name__} merges only with its own kind.")
        theirs = other.get_params()
        for name, value in self.get_params().items():
            if name not in ("columns", "n_jobs", "random_state") and theirs[name] != value:
                raise FastanomError(
                    f"Cannot merge fits with {name} {value!r} and {theirs[name]!r}."
                )
        known, added = self._scan_so_far(), other._scan_so_far()
        if added is None:
            return self
        return self._advance(added if known is None else known.merge(added))

    def adopt(self, fitted: Fitted) -> Self:
        self._scan, self._waiting_for = fitted.scan, None
        return super().adopt(fitted)

    def _advance(self, scan: Scan) -> Self:
        try:
            return self.adopt(learn(scan))
        except TooFewRowsError as error:
            self._scan, self._waiting_for = scan, str(error)
            for name in ("model_", "_own_model"):
                vars(self).pop(name, None)
            return self

    def _scan_so_far(self) -> Scan | None:
        if self._scan is None and self.__sklearn_is_fitted__():
            raise FastanomError(
                "A model file holds no training rows, nor does a copy with another limit, and a "
                "new limit needs a sample of them. Pickle a fit that is to be continued or "
                "merged, and save the finished one."
            )
        return self._scan and self._scan.with_plan(self.plan())

    def _why_not_fitted(self) -> str:
        if self._waiting_for:
            return f"The fit needs more rows. {self._waiting_for}"
        return super()._why_not_fitted()
