"""Further vector primitives."""

from typing import Any

from llvmlite import ir
from numba import types

from fastanom.kernels.simd import _primitive, _primitive_of


@_primitive
def count(typing: Any, mask: Any) -> Any:
    """How many lanes of a mask are set."""

    def emit(builder: Any, value: Any) -> Any:
        word = builder.zext(builder.bitcast(value, ir.IntType(mask.lanes)), ir.IntType(64))
        return builder.ctpop(word)

    return _primitive_of(types.int64, (mask,), emit)
