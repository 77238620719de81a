"""Explicit vectors, in LLVM's portable form: it splits any width to fit AVX-512, AVX2 or Arm.

Vectors take + - * / & | ^ and comparisons, between two of one type. A comparison gives a mask.
Lane counts must be compile-time constants, such as module globals.
"""

import functools
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastanom.kernels.compile import STOCK_NUMBA, Deferred, inline
from fastanom.kernels.target import REGISTER_BYTES

if TYPE_CHECKING:
    from fastanom.kernels.simd.lanes import (
        absolute,
        bits,
        convert,
        count,
        dot_pairs,
        fma,
        join,
        lane,
        magnitude,
        reinterpret,
        select,
        shift_in,
        splat,
        sqrt,
        total,
        unzip,
    )
    from fastanom.kernels.simd.memory import (
        fence,
        load,
        prefetch,
        read,
        store,
        stream,
        swap_if,
        take,
    )
    from fastanom.kernels.simd.words import (
        choose,
        count_bits,
        high_product,
        leading_zeros,
        lowest_bit,
    )

__all__ = [
    "LANES",
    "REGISTER_BYTES",
    "Vector",
    "absolute",
    "bits",
    "choose",
    "convert",
    "count",
    "count_bits",
    "dot_pairs",
    "fence",
    "fma",
    "high_product",
    "join",
    "lane",
    "larger",
    "leading_zeros",
    "load",
    "lowest_bit",
    "magnitude",
    "prefetch",
    "read",
    "reinterpret",
    "select",
    "shift_in",
    "smaller",
    "splat",
    "sqrt",
    "store",
    "stream",
    "swap_if",
    "take",
    "total",
    "unzip",
]

LANES = REGISTER_BYTES // 8  # float64 values in a register
Vector = Any  # For annotations: vectors exist in compiled code only.


@functools.cache
def __getattr__(name: str) -> Any:
    """A primitive's module imports Numba, so it waits until a kernel is compiled."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def find() -> Any:
        # All are imported at once, since Numba overlooks what is defined while it compiles.
        homes = [import_module(f"{__name__}.{home}") for home in ("lanes", "memory", "words")]
        return next(getattr(home, name) for home in homes if hasattr(home, name))

    return find() if STOCK_NUMBA else Deferred(find)


_select = __getattr__("select")


@inline
def larger(a: Vector, b: Vector) -> Vector:
    """The larger value in each lane. Beside a NaN it gives `b`, and so does `smaller`."""
    return _select(a > b, a, b)


@inline
def smaller(a: Vector, b: Vector) -> Vector:
    return _select(a < b, a, b)
