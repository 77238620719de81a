"""Records: the immutable objects that a fit leaves, and that a model file can hold."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast, dataclass_transform

import numpy as np

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: Class) -> Class:
    """Make a frozen dataclass. Whatever it caches with `cached_property` stays out of pickles."""
    made: Any = dataclass(frozen=True, eq=False, repr=False)(cls)
    made.__getstate__, made.__setstate__ = _field_values, restore
    return cast(Class, made)


def restore(instance: Any, state: dict[str, Any]) -> None:
    """Unpickle with writable arrays. joblib's are read-only, and kernels refuse those in tuples."""
    vars(instance).update({name: _writable(value) for name, value in state.items()})


def _field_values(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _writable(value: Any) -> Any:
    if hasattr(value, "_fields"):
        return type(value)(*map(_writable, value))
    return np.require(value, requirements=["W", "E"]) if isinstance(value, np.ndarray) else value
