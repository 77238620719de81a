"""Single instructions on 64-bit words."""

from typing import Any

from llvmlite import ir
from numba import types

from fastanom.kernels.simd.vector import plain, primitive


@primitive
def leading_zeros(typing: Any, word: Any) -> Any:
    return plain(types.int64, (types.uint64,), lambda to, v: to.ctlz(v, ir.IntType(1)(0)))


@primitive
def lowest_bit(typing: Any, mask: Any) -> Any:
    """The place of the lowest bit that is set. There must be one."""
    return plain(types.int64, (types.int64,), lambda to, v: to.cttz(v, ir.IntType(1)(1)))


@primitive
def count_bits(typing: Any, mask: Any) -> Any:
    return plain(types.int64, (types.int64,), lambda to, v: to.ctpop(v))


@primitive
def high_product(typing: Any, a: Any, b: Any) -> Any:
    """The upper 64 bits of the product of two unsigned words."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(x, wide), builder.zext(y, wide))
        return builder.trunc(builder.lshr(product, wide(64)), x.type)

    return plain(types.uint64, (types.uint64, types.uint64), emit)


@primitive
def choose(typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """One of two scalars, without a branch: for a condition that cannot be predicted."""

    def emit(builder: Any, *operands: Any) -> Any:
        selected = builder.select(*operands)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    kind = types.unliteral(chosen)
    return plain(kind, (types.boolean, kind, kind), emit)
