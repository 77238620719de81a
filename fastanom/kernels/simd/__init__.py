"""Explicit vectors, in LLVM's portable form: it splits any width to fit AVX-512, AVX2 or Arm.

Vectors take + - * / & | ^ and comparisons, between two of one type. A comparison gives a mask.
Lane counts must be compile-time constants, such as module globals.
"""

from fastanom.kernels.simd.lanes import (
    absolute,
    bits,
    compress,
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
    total,
    unzip,
)
from fastanom.kernels.simd.memory import fence, load, prefetch, read, store, stream, swap_if, take
from fastanom.kernels.simd.order import larger, smaller
from fastanom.kernels.simd.vector import LANES, REGISTER_BYTES, Vector
from fastanom.kernels.simd.words import choose, count_bits, high_product, leading_zeros, lowest_bit

__all__ = [
    "LANES",
    "REGISTER_BYTES",
    "Vector",
    "absolute",
    "bits",
    "choose",
    "compress",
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
    "store",
    "stream",
    "swap_if",
    "take",
    "total",
    "unzip",
]
