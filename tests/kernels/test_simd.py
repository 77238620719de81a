"""Each primitive against NumPy, on this processor and aimed at narrower ones."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastanom.kernels import simd, target
from fastanom.kernels.arrays import Array1D, Array2D, Floats, Integers, Matrix
from fastanom.kernels.compile import lean_kernel
from tests.processes import ROOT, finish, start

SHORTS = simd.REGISTER_BYTES  # Two registers of int16.
A = np.array([1.5, -2, np.nan, 4, -0.0, np.inf, 7, -8.25])
B = np.array([3.0, -2, 1, np.nan, 5, 6, -7, 0.5])


@lean_kernel
def on_floats(first: Floats, second: Floats, out: Matrix) -> tuple[int, int, float, float]:
    a, b = simd.load(first, 0, 8), simd.load(second, 0, 8)
    evens, odds = simd.unzip(a, b)
    results = (
        *(a + b, a - b, a * b, a / b, simd.fma(a, b, simd.splat(2.0, 8)), simd.absolute(a)),
        *(simd.larger(a, b), simd.smaller(a, b), simd.select(a == b, a, simd.splat(9.0, 8))),
        *(evens, odds, simd.shift_in(a, b)),
        simd.join(simd.load(first, 4, 4), simd.load(second, 0, 4)),
        simd.convert(simd.convert(a / b, np.float32), np.float64),
        *(simd.convert(a <= b, np.float64), simd.convert(a != b, np.float64)),
    )
    for row in range(len(results)):
        simd.store(out, (row, 0), results[row])
    return (
        simd.bits(a > b),
        simd.count(a >= b),
        simd.lane(a, 6),
        simd.total(simd.load(second, 4, 4)),
    )


def test_floats():
    out = np.zeros((16, 8))
    assert on_floats(A, B, out) == (0b01100000, 3, 7, 4.5)
    both = np.concatenate([A, B])
    expected = [
        *(A + B, A - B, A * B, A / B, A * B + 2, abs(A)),
        *(np.where(A > B, A, B), np.where(A < B, A, B), np.where(A == B, A, 9)),
        *(both[::2], both[1::2], both[7:15], both[4:12], np.float32(A / B), A <= B, A != B),
    ]
    assert_array_equal(out, expected)


@lean_kernel
def on_integers(first: Array1D[np.int32], second: Array1D[np.int32], out: Array2D[np.int64]) -> int:
    a, b = simd.load(first, 0, 8), simd.load(second, 0, 8)
    results = (a + b, a - b, a * b, a & b, a | b, a ^ b, simd.magnitude(a), simd.larger(a, b))
    for row in range(len(results)):
        simd.store(out, (row, 0), simd.convert(results[row], np.int64))
    plain_a, plain_b = simd.reinterpret(a, np.uint32), simd.reinterpret(b, np.uint32)
    simd.store(out, (8, 0), simd.convert(simd.larger(plain_a, plain_b), np.int64))
    halves = simd.convert(a, np.float64) * simd.splat(0.5, 8)
    simd.store(out, (9, 0), simd.convert(halves, np.int64))
    simd.store(out, (10, 0), simd.convert(simd.convert(a, np.int8), np.int64))
    return simd.total(a)


def test_integers(rng):
    a, b = rng.integers(-1000, 1000, (2, 8), np.int32)
    out = np.zeros((11, 8), np.int64)
    assert on_integers(a, b, out) == a.sum()
    expected = [a + b, a - b, a * b, a & b, a | b, a ^ b, abs(a), np.maximum(a, b)]
    unsigned = np.maximum(a.view(np.uint32), b.view(np.uint32))
    assert_array_equal(out, [*expected, unsigned, np.trunc(a / 2), a.astype(np.int8)])


@lean_kernel
def pair_products(a: Array1D[np.int16], b: Array1D[np.int16], out: Array1D[np.int32]) -> None:
    simd.store(out, 0, simd.dot_pairs(simd.load(a, 0, SHORTS), simd.load(b, 0, SHORTS)))
    simd.store(out, SHORTS // 2, simd.dot_pairs(simd.load(a, 0, 8), simd.load(b, 0, 8)))


def test_dot_pairs(rng):
    a, b = rng.integers(-(2**15) + 1, 2**15, (2, SHORTS), np.int16)
    out = np.zeros(SHORTS // 2 + 4, np.int32)
    pair_products(a, b, out)
    expected = (a.astype(int) * b).reshape(-1, 2).sum(axis=1)
    assert_array_equal(out, [*expected, *expected[:4]])


@lean_kernel
def on_memory(
    values: Floats, places: Array1D[np.uint32], out: Floats, words: Integers
) -> tuple[bool, bool]:
    simd.prefetch(0)
    simd.stream(out, 0, simd.take(values, simd.load(places, 0, 8)))
    simd.store(out, 9, simd.read(np.int64(values.ctypes.data) + 8, np.float64, 4))
    simd.fence()
    return simd.swap_if(words, 1, 5, 6), simd.swap_if(words, 1, 5, 7)


def test_memory():
    places, words = np.array([7, 0, 0, 3, 6, 1, 5, 4], np.uint32), np.array([5, 5])
    memory = np.zeros(22)
    out = memory[-memory.ctypes.data % 64 // 8 :][:14]
    assert on_memory(A, places, out, words) == (True, False)
    assert_array_equal(out, [*A[places], 0, *A[1:5], 0])
    assert_array_equal(words, [5, 6])


@lean_kernel
def on_words(a: np.uint64, b: np.uint64) -> tuple[int, int, int, int, int]:
    counts = simd.leading_zeros(a), simd.lowest_bit(a), simd.count_bits(a)
    return (*counts, simd.high_product(a, b), simd.choose(a < b, a, b))


@pytest.mark.parametrize("a", [1, 40, 2**40 + 2**7, 2**63, 2**64 - 1])
def test_words(a):
    b = 0x9E3779B97F4A7C15
    counts = 64 - a.bit_length(), (a & -a).bit_length() - 1, a.bit_count()
    assert on_words(a, b) == (*counts, a * b >> 64, min(a, b))


@pytest.mark.slow
@pytest.mark.skipif(simd.REGISTER_BYTES < 32, reason="needs AVX2")
@pytest.mark.parametrize(
    "env",
    [target.PORTABLE[32], {"NUMBA_ENABLE_AVX": 0}, {"NUMBA_CPU_NAME": "generic"}],
    ids=["AVX2", "AVX off", "generic"],
)
def test_narrower_processors_give_the_same(env):
    cleared = dict.fromkeys(target.VARIABLES)
    arguments = ("-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", __file__)
    assert "passed" in finish(start(*arguments, env=cleared | env, cwd=ROOT))[0]
