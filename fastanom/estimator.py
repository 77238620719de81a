"""scikit-learn's parameter protocol, without scikit-learn."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, cast, dataclass_transform

from fastanom.blas import on_one_blas_thread
from fastanom.errors import FastanomError, NotFittedError, check_integer, unknown
from fastanom.records import restore

Class = TypeVar("Class", bound=type)
Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])

_OUR_WORDS = {
    "contamination": "alpha",
    "support_fraction": "trim",
    "p": "metric",
    "seed": "random_state",
}


@dataclass_transform(eq_default=False)
def parameters(estimator: Class) -> Class:
    """Make a constructor that only stores the class's annotated fields. `fit` checks them."""
    made: Any = dataclass(eq=False, repr=False)(estimator)
    store = made.__init__

    @functools.wraps(store)
    def construct(self: Estimator, *arguments: Any, **params: Any) -> None:
        self._require_known(params)
        store(self, *arguments, **params)

    made.__init__ = construct
    return cast(Class, made)


class Learned(Generic[Value]):
    """An attribute that `fit` sets. Reading it any earlier is an error that says so."""

    def __get__(self, estimator: "Estimator | None", owner: type) -> Value:
        if estimator is None:
            return cast(Value, self)
        raise NotFittedError(estimator._why_not_fitted())


class Estimator:
    def __init_subclass__(cls) -> None:
        """Run every public method on one BLAS thread, so that results repeat to the bit."""
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, on_one_blas_thread(member))
            elif isinstance(member, classmethod):
                setattr(cls, name, classmethod(on_one_blas_thread(member.__func__)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _parameters_of(cast(Any, type(self)))}

    def set_params(self, **params: Any) -> Self:
        self._require_known(params)
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = _parameters_of(cast(Any, type(self)))
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore(self, state)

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
        # The machine that loads the model chooses its own number of threads.
        params = self.get_params() | {"n_jobs": None}
        seed = params["random_state"]
        return params | {"random_state": None if seed is None else check_seed(seed)}

    def _require_known(self, names: Iterable[str]) -> None:
        known, title = _parameters_of(cast(Any, type(self))), type(self).__name__
        for name in names:
            if name not in known and _OUR_WORDS.get(name) in known:
                raise FastanomError(f"{title} has no {name!r}. Our word is {_OUR_WORDS[name]!r}.")
            if name not in known:
                raise unknown(f"{title} parameter", name, known)

    def _why_not_fitted(self) -> str:
        return f"This {type(self).__name__} is not fitted. Call fit first."


@functools.cache
def _parameters_of(estimator: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(estimator).parameters


def also_takes_x(method: Function) -> Function:
    """Let a method's `data` be given as `X`, which is scikit-learn's word for it."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if "X" in keywords:
            arguments = (keywords.pop("X"), *arguments)
        return method(self, *arguments, **keywords)

    return cast(Function, call)


def check_seed(random_state: Any) -> int:
    """Return an integer seed. None becomes 0 and a generator is copied, so that fits repeat."""
    if hasattr(random_state, "standard_normal"):  # a RandomState or a Generator
        return int(copy.deepcopy(random_state).random() * 2**53)
    return 0 if random_state is None else check_integer("random_state", random_state, 0, 2**63 - 1)
