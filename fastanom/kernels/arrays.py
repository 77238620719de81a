"""Array annotations that carry dtype and rank. Kernel signatures and model files read them."""

from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import numpy as np

Scalar = TypeVar("Scalar", bound=np.generic)


class Form(NamedTuple):
    ndim: int
    writable: bool


# All are C-contiguous. Inputs take writable and read-only memory alike.
Input1D = Annotated[np.ndarray[Any, np.dtype[Scalar]], Form(1, writable=False)]
Input2D = Annotated[np.ndarray[Any, np.dtype[Scalar]], Form(2, writable=False)]
Array1D = Annotated[np.ndarray[Any, np.dtype[Scalar]], Form(1, writable=True)]
Array2D = Annotated[np.ndarray[Any, np.dtype[Scalar]], Form(2, writable=True)]
Array3D = Annotated[np.ndarray[Any, np.dtype[Scalar]], Form(3, writable=True)]

Floats = Array1D[np.float64]
Matrix = Array2D[np.float64]
Integers = Array1D[np.int64]
Flags = Array1D[np.bool_]


def array_spec(annotation: Any) -> tuple[np.dtype[Any], Form] | None:
    """The dtype and form in one of these annotations, or None for any other."""
    match get_args(annotation):
        case (array, Form() as form):
            return np.dtype(get_args(get_args(array)[1])[0]), form
    return None
