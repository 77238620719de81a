"""An int64 as an index, and as a set of up to 64 lanes or rows."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from fastanom.kernels import simd
from fastanom.kernels.compile import inline

# Numba's `int` keeps an unsigned type, and mixing the two kinds gives a float.
signed = cast(Callable[[Any], int], np.int64)
# An unsigned index is not checked for being below 0.
unsigned = cast(Callable[[Any], int], np.uint64)


@inline
def first_bits(count: int) -> int:
    return -1 if count >= 64 else (1 << max(count, 0)) - 1


@inline
def pop_bit(mask: int) -> tuple[int, int]:
    """The place of the lowest bit, and the mask without it."""
    return simd.lowest_bit(mask), mask & mask - 1
