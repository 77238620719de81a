"""Further vector primitives."""

from typing import Any

from llvmlite import ir

from fastanom.kernels.simd import _call, _primitive, _primitive_of


@_primitive
def compress(typing: Any, vector: Any, mask: Any) -> Any:
    """The lanes whose mask is set, moved to the front. The lanes after them mean nothing."""

    def emit(builder: Any, lanes: Any, chosen: Any) -> Any:
        return _call(builder, "experimental.vector.compress", lanes.type, [lanes, chosen, lanes])

    return _primitive_of(vector, (vector, mask), emit)


@_primitive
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
