"""Random numbers as pure functions of a seed and a counter, so that threads cannot change them."""

import numpy as np

from fastanom.kernels.arrays import Array1D, Integers
from fastanom.kernels.compile import inline, kernel


@inline
def random_bits(seed: np.uint64, counter: int) -> np.uint64:
    """Output number `counter` of SplitMix64 (Steele, Lea and Flood, 2014). Also a seed for more."""
    bits = np.uint64(seed) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def random_fraction(seed: np.uint64, counter: int) -> float:
    """Uniform on [0, 1)."""
    return float(np.int64(random_bits(seed, counter) >> np.uint64(11))) * 2.0**-53


@kernel
def draw_priorities(
    seed: int, shard: int, start: int, cutoff: float, rows: Integers, out: Array1D[np.float64]
) -> int:
    """Give each position from `start` a priority in [0, 1). List and count those below `cutoff`."""
    stream = random_bits(random_bits(np.uint64(seed), 0), shard)
    count = 0
    for row in range(rows.size):
        priority = random_fraction(stream, start + row)
        rows[count], out[count] = row, priority
        count += priority < cutoff
    return count
