"""Further primitives in the style of `simd`, for the neighbour search."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastanom.kernels.simd import (
    _FEATURES,
    _I32,
    _call,
    _pick,
    _pointer,
    _primitive,
    _primitive_of,
    _Vector,
)

# x86 has an instruction for `dot_pairs`, which LLVM finds in the portable form only at times.
_PAIR_PRODUCT = (
    ("llvm.x86.avx512.pmaddw.d.512", 32)
    if "+avx512bw" in _FEATURES
    else ("llvm.x86.avx2.pmadd.wd", 16)
    if "+avx2" in _FEATURES
    else None
)


@_primitive
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bytes as lanes of `dtype`."""
    result = _Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector, dtype), emit


@_primitive
def magnitude(typing: Any, integers: Any) -> Any:
    """The absolute value of each signed lane."""

    def emit(builder: Any, value: Any) -> Any:
        return _call(builder, "abs", value.type, [value, ir.IntType(1)(0)])

    return _primitive_of(integers, (integers,), emit)


@_primitive
def dot_pairs(typing: Any, a: Any, b: Any) -> Any:
    """For whole registers of int16: a[2i] * b[2i] + a[2i + 1] * b[2i + 1], as int32."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        lanes = x.type.count
        if _PAIR_PRODUCT and lanes > _PAIR_PRODUCT[1]:
            halves = (range(lanes // 2), range(lanes // 2, lanes))
            low, high = (emit(builder, *(_pick(builder, v, v, h) for v in (x, y))) for h in halves)
            return _pick(builder, low, high, range(lanes // 2))
        if _PAIR_PRODUCT:
            kind = ir.FunctionType(ir.VectorType(_I32, lanes // 2), [x.type, y.type])
            function = cgutils.get_or_insert_function(builder.module, kind, _PAIR_PRODUCT[0])
            return builder.call(function, [x, y])
        wide = ir.VectorType(_I32, lanes)
        products = builder.mul(builder.sext(x, wide), builder.sext(y, wide))
        return builder.add(
            *(_pick(builder, products, products, range(i, lanes, 2)) for i in (0, 1))
        )

    return _primitive_of(_Vector(types.int32, a.lanes // 2), (a, a), emit)


@_primitive
def shift_in(typing: Any, before: Any, vector: Any) -> Any:
    """The last lane of `before`, then all but the last of `vector`."""
    lanes = range(vector.lanes - 1, 2 * vector.lanes - 1)
    return _primitive_of(vector, (vector, vector), lambda to, x, y: _pick(to, x, y, lanes))


@_primitive
def lowest_bit(typing: Any, mask: Any) -> Any:
    """The place of the lowest bit that is set. There must be one."""
    return _primitive_of(types.int64, (types.int64,), lambda to, v: to.cttz(v, ir.IntType(1)(1)))


@_primitive
def count_bits(typing: Any, mask: Any) -> Any:
    return _primitive_of(types.int64, (types.int64,), lambda to, v: to.ctpop(v))


@_primitive
def swap_if(typing: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Atomically set `array[index]` to `value` if it is `expected`, and say whether it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = _pointer(context, builder, signature, values, _Vector(array.dtype, 1))
        place = builder.bitcast(place, values[2].type.as_pointer())
        return builder.extract_value(builder.cmpxchg(place, values[2], values[3], "seq_cst"), 1)

    return types.boolean(array, index, array.dtype, array.dtype), emit
