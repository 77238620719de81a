"""Explicit vectors, in LLVM's portable form: it splits any width to fit AVX-512, AVX2 or Arm.

Vectors take + - * / & | ^ and comparisons, between two of one type. A comparison gives a mask.
Lane counts must be compile-time constants, such as module globals.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()

REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
LANES = REGISTER_BYTES // 8  # float64 values in a register

Vector = Any  # For annotations: vectors exist in compiled code only.
_I32 = ir.IntType(32)
_primitive = intrinsic(prefer_literal=True)


class _Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float = isinstance(dtype, types.Float)
        self.is_signed = getattr(dtype, "signed", False)
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _call(builder: Any, name: str, result: Any, arguments: Any) -> Any:
    """Call an LLVM intrinsic that is overloaded on its first argument's vector type."""
    kind = arguments[0].type
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, arguments)


def _pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, vector: _Vector) -> Any:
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


def _primitive_of(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """The signature and code of a primitive that needs only the builder and its operands."""
    return result(*arguments), lambda context, builder, _, values: emit(builder, *values)


@_primitive
def load(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The `lanes` values from `array[index]` on, along the last axis."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = _Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values, vector), align=1)

    return vector(array, index, lanes), emit


@_primitive
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, signature, values, vector), align=1)

    return (types.none(array, index, vector), emit) if array.dtype == vector.dtype else None


@_primitive
def read(typing: Any, address: Any, dtype: Any, lanes: Any) -> Any:
    """The `lanes` values of `dtype` at a raw address."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = _Vector(dtype.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], context.get_value_type(vector).as_pointer())
        return builder.load(pointer, align=1)

    return vector(types.int64, dtype, lanes), emit


@_primitive
def prefetch(typing: Any, address: Any) -> Any:
    """Start to load the cache line at a raw address, which need not be valid."""

    def emit(builder: Any, value: Any) -> None:
        pointer = builder.inttoptr(value, cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [pointer, _I32(0), _I32(2), _I32(1)])

    return _primitive_of(types.none, (types.int64,), emit)


@_primitive
def splat(typing: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = _Vector(types.unliteral(value), lanes.literal_value)

    def emit(builder: Any, scalar: Any, _: Any) -> Any:
        single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _I32(0))
        return _pick(builder, single, single, [0] * vector.lanes)

    return _primitive_of(vector, (vector.dtype, lanes), emit)


@_primitive
def lane(typing: Any, vector: Any, index: Any) -> Any:
    return _primitive_of(vector.dtype, (vector, types.int64), ir.IRBuilder.extract_element)


@_primitive
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as `dtype`, by C's rules. A mask becomes 0 or 1."""
    result = _Vector(dtype.dtype, vector.lanes)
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


@_primitive
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the processor can."""
    return _primitive_of(a, (a, a, a), lambda to, *v: _call(to, "fmuladd", v[0].type, v))


@_primitive
def absolute(typing: Any, floats: Any) -> Any:
    return _primitive_of(floats, (floats,), lambda to, v: _call(to, "fabs", v.type, [v]))


@_primitive
def select(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return _primitive_of(chosen, (mask, chosen, chosen), ir.IRBuilder.select)


@_primitive
def bits(typing: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as an integer, with lane 0 in the lowest bit."""

    def emit(builder: Any, value: Any) -> Any:
        return builder.zext(builder.bitcast(value, ir.IntType(mask.lanes)), ir.IntType(64))

    return _primitive_of(types.uint64, (mask,), emit)


@_primitive
def total(typing: Any, vector: Any) -> Any:
    """The sum of a power of two of lanes, added half to half."""

    def emit(builder: Any, value: Any) -> Any:
        add = builder.fadd if vector.is_float else builder.add
        while half := value.type.count // 2:
            value = add(*(_pick(builder, value, value, range(i, i + half)) for i in (0, half)))
        return builder.extract_element(value, _I32(0))

    return _primitive_of(vector.dtype, (vector,), emit)


@_primitive
def join(typing: Any, a: Any, b: Any) -> Any:
    """The lanes of `a`, then those of `b`."""
    both = _Vector(a.dtype, 2 * a.lanes)
    return _primitive_of(both, (a, a), lambda to, x, y: _pick(to, x, y, range(both.lanes)))


@_primitive
def unzip(typing: Any, a: Any, b: Any) -> Any:
    """The even lanes of `join(a, b)`, and the odd ones."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        halves = [_pick(builder, x, y, range(first, 2 * a.lanes, 2)) for first in (0, 1)]
        return cgutils.pack_array(builder, halves)

    return _primitive_of(types.UniTuple(a, 2), (a, a), emit)


def _define(operation: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Any:
        def result(a: Any, b: Any) -> Any:
            if isinstance(a, _Vector) and a == b:
                return _Vector(types.boolean, a.lanes) if gives_mask else a
            return None

        return result

    @lower_builtin(operation, _Vector, _Vector)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, signature.args[0], *values)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda to, kind, a, b: getattr(to, f"f{name}" if kind.is_float else name)(a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"

    def emit(builder: Any, kind: _Vector, a: Any, b: Any) -> Any:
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
