"""The larger and the smaller of two vectors, lane by lane. Beside a NaN, both give `b`."""

from fastanom.kernels.compile import inline
from fastanom.kernels.simd.lanes import select
from fastanom.kernels.simd.vector import Vector


@inline
def larger(a: Vector, b: Vector) -> Vector:
    return select(a > b, a, b)


@inline
def smaller(a: Vector, b: Vector) -> Vector:
    return select(a < b, a, b)
