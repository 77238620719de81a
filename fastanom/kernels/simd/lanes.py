"""Arithmetic on lanes, and moving them about."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastanom.kernels.jit import features
from fastanom.kernels.simd.vector import I32, VectorType, call, pick, plain, primitive

# x86 has instructions for `dot_pairs`, which LLVM finds in the portable form only at times.
_PAIR_PRODUCTS = {
    lanes: instruction
    for lanes, feature, instruction in (
        (32, "+avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
        (16, "+avx2", "llvm.x86.avx2.pmadd.wd"),
    )
    if feature in features()
}


@primitive
def splat(typing: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(types.unliteral(value), lanes.literal_value)

    def emit(builder: Any, scalar: Any, _: Any) -> Any:
        single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
        return pick(builder, single, single, [0] * vector.lanes)

    return plain(vector, (vector.dtype, lanes), emit)


@primitive
def lane(typing: Any, vector: Any, index: Any) -> Any:
    return plain(vector.dtype, (vector, types.int64), ir.IRBuilder.extract_element)


@primitive
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as `dtype`, by C's rules. A mask becomes 0 or 1."""
    result = VectorType(dtype.dtype, vector.lanes)
    widens = result.dtype.bitwidth > getattr(vector.dtype, "bitwidth", 1)
    if vector.is_float and result.is_float:
        name = "fpext" if widens else "fptrunc"
    elif vector.is_float:
        name = "fptosi" if result.is_signed else "fptoui"
    elif result.is_float:
        name = "sitofp" if vector.is_signed else "uitofp"
    else:
        name = ("sext" if vector.is_signed else "zext") if widens else "trunc"

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, name)(values[0], context.get_value_type(result))

    return result(vector, dtype), emit


@primitive
def reinterpret(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bytes as lanes of `dtype`."""
    result = VectorType(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector, dtype), emit


@primitive
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the processor can."""
    return plain(a, (a, a, a), lambda to, *v: call(to, "fmuladd", v[0].type, v))


@primitive
def absolute(typing: Any, floats: Any) -> Any:
    return plain(floats, (floats,), lambda to, v: call(to, "fabs", v.type, [v]))


@primitive
def sqrt(typing: Any, floats: Any) -> Any:
    return plain(floats, (floats,), lambda to, v: call(to, "sqrt", v.type, [v]))


@primitive
def magnitude(typing: Any, integers: Any) -> Any:
    """The absolute value of each signed lane."""

    def emit(builder: Any, value: Any) -> Any:
        return call(builder, "abs", value.type, [value, ir.IntType(1)(0)])

    return plain(integers, (integers,), emit)


@primitive
def dot_pairs(typing: Any, a: Any, b: Any) -> Any:
    """For whole registers of int16: a[2i] * b[2i] + a[2i + 1] * b[2i + 1], as int32."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        lanes = x.type.count
        if _PAIR_PRODUCTS and lanes > max(_PAIR_PRODUCTS):
            halves = (range(lanes // 2), range(lanes // 2, lanes))
            low, high = (emit(builder, *(pick(builder, v, v, h) for v in (x, y))) for h in halves)
            return pick(builder, low, high, range(lanes // 2))
        if instruction := _PAIR_PRODUCTS.get(lanes):
            kind = ir.FunctionType(ir.VectorType(I32, lanes // 2), [x.type, y.type])
            function = cgutils.get_or_insert_function(builder.module, kind, instruction)
            return builder.call(function, [x, y])
        wide = ir.VectorType(I32, lanes)
        products = builder.mul(builder.sext(x, wide), builder.sext(y, wide))
        return builder.add(*(pick(builder, products, products, range(i, lanes, 2)) for i in (0, 1)))

    return plain(VectorType(types.int32, a.lanes // 2), (a, a), emit)


@primitive
def select(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return plain(chosen, (mask, chosen, chosen), ir.IRBuilder.select)


@primitive
def bits(typing: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as an integer, with lane 0 in the lowest bit."""

    def emit(builder: Any, value: Any) -> Any:
        return builder.zext(builder.bitcast(value, ir.IntType(mask.lanes)), ir.IntType(64))

    return plain(types.uint64, (mask,), emit)


@primitive
def count(typing: Any, mask: Any) -> Any:
    """How many lanes of a mask are set."""

    def emit(builder: Any, value: Any) -> Any:
        word = builder.zext(builder.bitcast(value, ir.IntType(mask.lanes)), ir.IntType(64))
        return builder.ctpop(word)

    return plain(types.int64, (mask,), emit)


@primitive
def total(typing: Any, vector: Any) -> Any:
    """The sum of a power of two of lanes, added half to half."""

    def emit(builder: Any, value: Any) -> Any:
        add = builder.fadd if vector.is_float else builder.add
        while half := value.type.count // 2:
            value = add(*(pick(builder, value, value, range(i, i + half)) for i in (0, half)))
        return builder.extract_element(value, I32(0))

    return plain(vector.dtype, (vector,), emit)


@primitive
def join(typing: Any, a: Any, b: Any) -> Any:
    """The lanes of `a`, then those of `b`."""
    both = VectorType(a.dtype, 2 * a.lanes)
    return plain(both, (a, a), lambda to, x, y: pick(to, x, y, range(both.lanes)))


@primitive
def unzip(typing: Any, a: Any, b: Any) -> Any:
    """The even lanes of `join(a, b)`, and the odd ones."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        halves = [pick(builder, x, y, range(first, 2 * a.lanes, 2)) for first in (0, 1)]
        return cgutils.pack_array(builder, halves)

    return plain(types.UniTuple(a, 2), (a, a), emit)


@primitive
def shift_in(typing: Any, before: Any, vector: Any) -> Any:
    """The last lane of `before`, then all but the last of `vector`."""
    lanes = range(vector.lanes - 1, 2 * vector.lanes - 1)
    return plain(vector, (vector, vector), lambda to, x, y: pick(to, x, y, lanes))
