"""Kernels as stock Numba functions, through its public names only."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, get_type_hints

import numba
import numpy as np
from numba import types

from fastanom.kernels import target
from fastanom.kernels.arrays import array_spec

_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}


@contextmanager
def enabled() -> Iterator[None]:
    """Set NUMBA_DISABLE_JIT aside, since the vectors in kernels exist in compiled code only."""
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled


@enabled()
def dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    # No fastmath: it drops NaN checks, and lets a sum depend on a row's place in its batch.
    return numba.njit(error_model="numpy", fastmath=False, **options)(function)


@enabled()
def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Numba's result of compiling the function, for the signature that its annotations give."""
    made = dispatcher(function, **options)
    made.compile(tuple(map(_numba_type, hints(function).values())))
    (result,) = made.overloads.values()
    return result


def features() -> list[str]:
    """The instruction sets that Numba compiles for, such as "+avx2"."""
    config: Any = numba.config
    host = target.host_features() if config.ENABLE_AVX else ""
    return (host if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")


def hints(annotated: Any) -> dict[str, Any]:
    """The annotations of a function's parameters, or of a named tuple's fields."""
    found = get_type_hints(annotated, include_extras=True)
    return {name: hint for name, hint in found.items() if name != "return"}


def _numba_type(annotation: Any) -> Any:
    if spec := array_spec(annotation):
        dtype, form = spec
        return types.Array(numba.from_dtype(dtype), form.ndim, "C", readonly=not form.writable)
    if hasattr(annotation, "_fields"):
        fields = [_numba_type(hint) for hint in hints(annotation).values()]
        return types.BaseTuple.from_types(fields, annotation)
    return _SCALARS.get(annotation) or numba.from_dtype(np.dtype(annotation))
