"""A histogram of floats that needs no range in advance."""

import numpy as np

from fastanom.kernels.arrays import Input1D, Integers
from fastanom.kernels.compile import kernel


@kernel
def count_leading_bits(words: Input1D[np.uint64], dropped: int, counts: Integers) -> None:
    for i in range(words.size):
        counts[words[i] >> np.uint64(dropped)] += 1
