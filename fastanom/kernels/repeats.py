"""Hashes of numbers, for finding the rows that repeat."""

import numpy as np

from fastanom.kernels.arrays import Floats, Input1D
from fastanom.kernels.chance import random_bits
from fastanom.kernels.compile import lean_kernel
from fastanom.kernels.words import signed


@lean_kernel
def mix_words(words: Input1D[np.uint64], codes: Floats) -> None:
    """Replace each code by a 52-bit hash of it and a 64-bit word."""
    for row in range(codes.size):
        codes[row] = signed(random_bits(words[row], signed(codes[row])) >> np.uint64(12))
