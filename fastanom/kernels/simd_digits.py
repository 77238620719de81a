"""Further primitives in the style of `simd`, for digits."""

from typing import Any

from llvmlite import ir
from numba import types

from fastanom.kernels.simd import _pointer, _primitive, _primitive_of


@_primitive
def high_product(typing: Any, a: Any, b: Any) -> Any:
    """The upper 64 bits of the product of two unsigned words."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(x, wide), builder.zext(y, wide))
        return builder.trunc(builder.lshr(product, wide(64)), x.type)

    return _primitive_of(types.uint64, (types.uint64, types.uint64), emit)


@_primitive
def leading_zeros(typing: Any, word: Any) -> Any:
    return _primitive_of(types.int64, (types.uint64,), lambda to, v: to.ctlz(v, ir.IntType(1)(0)))


@_primitive
def choose(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """One of two scalars, without a branch: for a condition that cannot be predicted."""

    def emit(builder: Any, *operands: Any) -> Any:
        selected = builder.select(*operands)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    kind = types.unliteral(chosen)
    return _primitive_of(kind, (types.boolean, kind, kind), emit)


@_primitive
def stream(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """`store` past the caches, at an address that is a multiple of 64. End with `fence`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, signature, values, vector)
        hint = builder.module.add_metadata([ir.IntType(32)(1)])
        builder.store(values[2], pointer, align=64).set_metadata("nontemporal", hint)

    return (types.none(array, index, vector), emit) if array.dtype == vector.dtype else None


@_primitive
def fence(typing: Any) -> Any:
    """Make earlier stores visible to other threads before later ones."""

    def emit(builder: Any) -> None:
        builder.fence("seq_cst")

    return _primitive_of(types.none, (), emit)
