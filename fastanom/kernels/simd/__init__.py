"""Explicit vectors, in LLVM's portable form: it splits any width to fit AVX-512, AVX2 or Arm.

Vectors take + - * / & | ^ and comparisons, between two of one type. A comparison gives a mask.
Lane counts must be compile-time constants, such as module globals.
"""

from typing import Any

from fastanom.kernels.compile import STOCK_NUMBA, Deferred, inline
from fastanom.kernels.target import REGISTER_BYTES as REGISTER_BYTES

_PRIMITIVES = {  # by the module that defines them
    "lanes": "absolute bits convert count dot_pairs fma join lane magnitude reinterpret select "
    "shift_in splat sqrt total unzip",
    "memory": "fence load prefetch read store stream swap_if take",
    "words": "choose count_bits high_product leading_zeros lowest_bit",
}
LANES = REGISTER_BYTES // 8  # float64 values in a register
Vector = Any  # For annotations: vectors exist in compiled code only.


def __getattr__(name: str) -> Any:
    """A primitive's module imports Numba, so it waits until a kernel is compiled."""
    if not any(name in names.split() for names in _PRIMITIVES.values()):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def find() -> Any:
        # All are imported at once, since Numba overlooks what is defined while it compiles.
        from fastanom.kernels.simd import lanes, memory, words

        return (vars(lanes) | vars(memory) | vars(words))[name]

    return globals().setdefault(name, find() if STOCK_NUMBA else Deferred(find))


_select = __getattr__("select")


@inline
def larger(a: Vector, b: Vector) -> Vector:
    """The larger value in each lane. Beside a NaN it gives `b`, and so does `smaller`."""
    return _select(a > b, a, b)


@inline
def smaller(a: Vector, b: Vector) -> Vector:
    return _select(a < b, a, b)
