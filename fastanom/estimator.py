"""scikit-learn's parameter protocol, without scikit-learn."""

import inspect
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, cast, dataclass_transform

import numpy as np

from fastanom.errors import NotFittedError, check_integer, unknown

Class = TypeVar("Class", bound=type)
Value = TypeVar("Value")


@dataclass_transform(eq_default=False)
def parameters(estimator: Class) -> Class:
    """Make a constructor that only stores the class's annotated fields. `fit` checks them."""
    return cast(Class, dataclass(eq=False, repr=False)(estimator))


class Learned(Generic[Value]):
    """An attribute that `fit` sets. Reading it any earlier is an error that says so."""

    def __get__(self, estimator: "Estimator | None", owner: type) -> Value:
        if estimator is None:
            return cast(Value, self)
        raise NotFittedError(estimator._why_not_fitted())


class Estimator:
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        known = self.get_params()
        if strange := [name for name in params if name not in known]:
            raise unknown(f"{type(self).__name__} parameter", strange[0], known)
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: _writable(value) for name, value in state.items()})

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils  # Only scikit-learn calls this.

        classifies = hasattr(self, "predict_proba")
        return utils.Tags(
            estimator_type="classifier" if classifies else "outlier_detector",
            target_tags=utils.TargetTags(required=classifies),
            input_tags=utils.InputTags(sparse=True),
            classifier_tags=utils.ClassifierTags() if classifies else None,
        )

    def _saved_params(self) -> dict[str, Any]:
        return self.get_params() | {"n_jobs": None}  # Threads are the loading machine's matter.

    def _why_not_fitted(self) -> str:
        return f"This {type(self).__name__} is not fitted. Call fit first."


def check_seed(random_state: Any) -> int:
    """None is 0: the same data always gives the same model."""
    return 0 if random_state is None else check_integer("random_state", random_state, 0, 2**63 - 1)


def _writable(value: Any) -> Any:
    """joblib hands its workers read-only maps of large arrays, which no kernel takes in a tuple."""
    if hasattr(value, "_fields"):
        return type(value)(*map(_writable, value))
    return np.require(value, requirements=["W", "E"]) if isinstance(value, np.ndarray) else value
