"""Between memory and vectors."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastanom.kernels.simd.vector import I32, VectorType, plain, pointer_to, primitive


@primitive
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The `lanes` values from `array[index]` on, along the last axis."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(pointer_to(context, builder, signature, values, vector), align=1)

    return vector(array, index, lanes), emit


@primitive
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], pointer_to(context, builder, signature, values, vector), align=1)

    return (types.none(array, index, vector), emit) if array.dtype == vector.dtype else None


@primitive
def read(typing: Any, address: Any, dtype: Any, lanes: Any) -> Any:
    """The `lanes` values of `dtype` at a raw address."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(dtype.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], context.get_value_type(vector).as_pointer())
        return builder.load(pointer, align=1)

    return vector(types.int64, dtype, lanes), emit


@primitive
def take(typing: Any, array: Any, places: Any) -> Any:
    """`array[place]` for each lane of unsigned places."""
    vector = type(places)(array.dtype, places.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        taken = context.get_value_type(vector)(None)
        for lane in map(ir.IntType(32), range(places.lanes)):
            place = builder.zext(builder.extract_element(values[1], lane), ir.IntType(64))
            taken = builder.insert_element(taken, builder.load(builder.gep(data, [place])), lane)
        return taken

    return vector(array, places), emit


@primitive
def prefetch(typing: Any, address: Any) -> Any:
    """Start to load the cache line at a raw address, which need not be valid."""

    def emit(builder: Any, value: Any) -> None:
        pointer = builder.inttoptr(value, cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [pointer, I32(0), I32(2), I32(1)])

    return plain(types.none, (types.int64,), emit)


@primitive
def stream(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """`store` past the caches, at an address that is a multiple of 64. End with `fence`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = pointer_to(context, builder, signature, values, vector)
        hint = builder.module.add_metadata([ir.IntType(32)(1)])
        builder.store(values[2], pointer, align=64).set_metadata("nontemporal", hint)

    return (types.none(array, index, vector), emit) if array.dtype == vector.dtype else None


@primitive
def fence(typing: Any) -> Any:
    """Make earlier stores visible to other threads before later ones."""

    def emit(builder: Any) -> None:
        builder.fence("seq_cst")

    return plain(types.none, (), emit)


@primitive
def swap_if(typing: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Atomically set `array[index]` to `value` if it is `expected`, and say whether it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = pointer_to(context, builder, signature, values, VectorType(array.dtype, 1))
        place = builder.bitcast(place, values[2].type.as_pointer())
        return builder.extract_value(builder.cmpxchg(place, values[2], values[3], "seq_cst"), 1)

    return types.boolean(array, index, array.dtype, array.dtype), emit
