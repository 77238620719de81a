"""The vector type, its operators, and what the primitives are built from."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

I32 = ir.IntType(32)
primitive = intrinsic(prefer_literal=True)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float = isinstance(dtype, types.Float)
        self.is_signed = getattr(dtype, "signed", False)
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def call(builder: Any, name: str, result: Any, arguments: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on its first argument's vector type."""
    kind = arguments[0].type
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, arguments)


def pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def pointer_to(
    context: Any, builder: Any, signature: Any, arguments: Any, vector: VectorType
) -> Any:
    """Where `array[index]` is, for the first two arguments. Honours Numba's bounds checks."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    many = isinstance(index_type, types.BaseTuple)
    values = cgutils.unpack_tuple(builder, arguments[1]) if many else [arguments[1]]
    kinds = index_type if many else [index_type]
    first = [context.cast(builder, v, k, types.intp) for v, k in zip(values, kinds, strict=True)]
    last = [*first[:-1], builder.add(first[-1], first[-1].type(vector.lanes - 1))]
    for index in (last, first):
        pointer = cgutils.get_item_pointer(
            context, builder, array_type, array, index, boundscheck=context.enable_boundscheck
        )
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def plain(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """The signature and code of a primitive that needs only the builder and its operands."""
    return result(*arguments), lambda context, builder, _, values: emit(builder, *values)


def _define(operation: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Any:
        def result(a: Any, b: Any) -> Any:
            if isinstance(a, VectorType) and a == b:
                return VectorType(types.boolean, a.lanes) if gives_mask else a
            return None

        return result

    @lower_builtin(operation, VectorType, VectorType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, signature.args[0], *values)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda to, kind, a, b: getattr(to, f"f{name}" if kind.is_float else name)(a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"

    def emit(builder: Any, kind: VectorType, a: Any, b: Any) -> Any:
        integers = "icmp_signed" if kind.is_signed else "icmp_unsigned"
        return getattr(builder, floats if kind.is_float else integers)(symbol, a, b)

    return emit


for _name in ("add", "sub", "mul", "and_", "or_", "xor"):
    _define(getattr(operator, _name), _arithmetic(_name))
    _define(getattr(operator, f"i{_name.rstrip('_')}"), _arithmetic(_name))
_define(operator.truediv, _arithmetic("div"))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define(getattr(operator, _name), _comparison(_symbol), gives_mask=True)
