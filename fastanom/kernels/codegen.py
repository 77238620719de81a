"""Compiles a kernel to object code. This is the one module that uses Numba's private names.

A kernel becomes two object files. One is Numba's. The other holds an entry point that Python calls
directly: it checks and unpacks the arguments, releases the GIL, and packs the result.
"""

import pickle
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import typeof_impl
from numba.np.arrayobj import populate_array

from fastanom.kernels import jit, loader, runtime
from fastanom.kernels.arrays import array_spec
from fastanom.kernels.compile import Deferred

_NO_WRAPPERS = {"no_cfunc_wrapper": True, "no_cpython_wrapper": True}

_BYTE, _INT, _WORD, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_POINTER = cgutils.voidptr_t
# Where fields lie after the header of a Python object, in NumPy 2's arrays and dtypes.
_DATA, _RANK, _SHAPE, _STRIDES, _DTYPE, _FLAGS = 0, 8, 16, 24, 40, 48
_KIND, _BYTE_ORDER, _ITEM_SIZE = 8, 10, 24
_CONTIGUOUS, _WRITABLE = 0x1, 0x400


@jit.enabled()
def compile_kernel(name: str, function: Callable[..., Any], lean: bool) -> bytes:
    """Object code for `loader.load`."""
    compiled = jit.compiled(function, **_NO_WRAPPERS, _nrt=not lean)
    entry = binding.parse_assembly(str(_EntryPoint(name, compiled, [*jit.hints(function)]).module))
    entry.link_in(binding.parse_assembly(runtime.SOURCE))
    provided = {defined.name for defined in entry.functions}
    for called in compiled.library._final_module.functions:  # LLVM would abort at loading.
        foreign = called.is_declaration and called.name not in provided
        if foreign and called.name.startswith(("NRT_", "numba_", "_numba_")):
            raise TypeError(f"{name} calls {called.name}, which kernels/runtime.py lacks.")
    images = [compiled.library._get_compiled_object(), loader.machine().emit_object(entry)]
    return pickle.dumps(images, protocol=5)


def helper(function: Callable[..., Any], inline: bool) -> Any:
    # A helper is compiled once, with its first caller's options. Arrays that it returns must be
    # counted even if that caller is lean, or a later caller would free them twice.
    counted = _holds_arrays(get_type_hints(function, include_extras=True)["return"])
    options = {"_nrt": True} if counted else {}
    return jit.dispatcher(function, forceinline=inline, **_NO_WRAPPERS, **options)


@typeof_impl.register(Deferred)
def _deferred_type(deferred: Deferred, _: Any) -> Any:
    resolved = deferred.resolve()
    for context in (cpu_target.typing_context, cpu_target.target_context):
        context.refresh()  # Resolving may have imported a module that defines types and operators.
    return cpu_target.typing_context.resolve_value_type(resolved)


def _holds_arrays(annotation: Any) -> bool:
    if hasattr(annotation, "_fields"):
        return any(map(_holds_arrays, jit.hints(annotation).values()))
    return bool(array_spec(annotation)) or any(map(_holds_arrays, get_args(annotation)))


class _EntryPoint:
    """Writes `PyObject *entry(PyObject *self, PyObject **arguments, Py_ssize_t count)`.

    `self` is a tuple that starts with the ndarray class and a function that raises pickled errors.
    """

    def __init__(self, name: str, compiled: Any, parameters: list[str]) -> None:
        self.name, self.context = name, compiled.target_context
        self.module = self.context.create_module(name)
        kind = ir.FunctionType(_POINTER, [_POINTER, _POINTER.as_pointer(), _WORD])
        function = ir.Function(self.module, kind, loader.ENTRY)
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        owner, given, count = function.args
        self.ndarray, self.raiser = (self._item(owner, place) for place in (0, 1))

        self._require(self._equal(count, len(parameters)), f"it takes {len(parameters)} arguments")
        kinds, result_kind = compiled.signature.args, compiled.signature.return_type
        arguments = [
            self._unpack(builder.load(builder.gep(given, [_WORD(place)])), kinds[place], parameter)
            for place, parameter in enumerate(parameters)
        ]
        thread = self._call("PyEval_SaveThread", _POINTER)
        body = self.context.declare_function(self.module, compiled.fndesc)
        status, result = self.context.call_conv.call_function(
            builder, body, result_kind, kinds, arguments
        )
        self._call("PyEval_RestoreThread", ir.VoidType(), thread)
        with builder.if_then(status.is_error, likely=False):
            error = builder.load(status.excinfoptr)
            self._raise(builder.extract_value(error, 0), builder.extract_value(error, 1))
        builder.ret(self._pack(result, result_kind))

    def _unpack(self, value: Any, kind: Any, path: str) -> Any:
        if isinstance(kind, types.Array):
            return self._unpack_array(value, kind, path)
        if isinstance(kind, types.BaseNamedTuple):
            size = self._call("PyTuple_Size", _WORD, value)
            wanted = f"{path} must be a {kind.instance_class.__name__}"
            self._require(self._equal(size, len(kind)), wanted)
            fields = [
                self._unpack(self._item(value, place), kind[place], f"{path}.{field}")
                for place, field in enumerate(kind.fields)
            ]
            return self.context.make_tuple(self.builder, kind, fields)
        if not isinstance(kind, types.Integer):
            number, read = self._call("PyFloat_AsDouble", _DOUBLE, value), types.float64
        elif kind.signed:
            number, read = self._call("PyLong_AsLongLong", _WORD, value), types.int64
        else:
            number, read = self._call("PyLong_AsUnsignedLongLongMask", _WORD, value), types.uint64
        failure = self._call("PyErr_Occurred", _POINTER)
        self._require(self._equal(failure, None), f"{path} must be a number of type {kind}")
        if kind == types.boolean:
            return self.builder.fcmp_unordered("!=", number, _DOUBLE(0))
        return self.context.cast(self.builder, number, read, kind)

    def _unpack_array(self, value: Any, kind: Any, path: str) -> Any:
        builder, dtype = self.builder, np.dtype(str(kind.dtype))
        access = "writable " if kind.mutable else ""
        wanted = f"{path} must be a {access}C-contiguous {kind.ndim}-D array of {dtype}"
        own_class = self._field(value, -8, _POINTER)  # It is the last word of the header.
        is_array = self._call("PyType_IsSubtype", _INT, own_class, self.ndarray)
        self._require(self._equal(is_array, 1), wanted)
        own_dtype = self._field(value, _DTYPE, _POINTER)
        flags = _CONTIGUOUS | _WRITABLE * kind.mutable
        swapped = ord(np.dtype(np.int16).newbyteorder().byteorder)
        fits = builder.not_(self._equal(self._field(own_dtype, _BYTE_ORDER, _BYTE), swapped))
        for found, expected in (
            (self._field(value, _RANK, _INT), kind.ndim),
            (builder.and_(self._field(value, _FLAGS, _INT), _INT(flags)), flags),
            (self._field(own_dtype, _KIND, _BYTE), ord(dtype.kind)),
            (self._field(own_dtype, _ITEM_SIZE, _WORD), dtype.itemsize),
        ):
            fits = builder.and_(fits, self._equal(found, expected))
        self._require(fits, wanted)
        array = self.context.make_array(kind)(self.context, builder)
        axes = ir.ArrayType(_WORD, kind.ndim).as_pointer()
        populate_array(
            array,
            data=self._field(value, _DATA, array.data.type),
            shape=builder.load(self._field(value, _SHAPE, axes)),
            strides=builder.load(self._field(value, _STRIDES, axes)),
            itemsize=_WORD(dtype.itemsize),
            meminfo=None,  # The caller holds the array, so its references need no counting.
        )
        return array._getvalue()

    def _pack(self, value: Any, kind: Any) -> Any:
        kind = types.unliteral(kind)
        if kind == types.none:
            return self._build("")
        if isinstance(kind, types.BaseAnonymousTuple):
            items = map(self._pack, cgutils.unpack_tuple(self.builder, value), kind)
            return self._build(f"({'N' * len(kind)})", *items)
        if isinstance(kind, types.Boolean):
            return self._call("PyBool_FromLong", _POINTER, self.builder.zext(value, _WORD))
        if isinstance(kind, types.Float):
            return self._build("d", self.context.cast(self.builder, value, kind, types.float64))
        if isinstance(kind, types.Integer):
            letter, wide = ("L", types.int64) if kind.signed else ("K", types.uint64)
            return self._build(letter, self.context.cast(self.builder, value, kind, wide))
        raise TypeError(f"{self.name} returns {kind}, but a kernel can return only numbers.")

    def _require(self, condition: Any, message: str) -> None:
        pickled = pickle.dumps((TypeError, (f"Kernel {self.name}: {message}.",)), protocol=5)
        with self.builder.if_then(self.builder.not_(condition), likely=False):
            self._raise(self._constant(pickled), _INT(len(pickled)))

    def _raise(self, pickled: Any, size: Any) -> None:
        self._call("PyErr_Clear", ir.VoidType())
        length = self.builder.zext(size, _WORD)
        text = self._call("PyBytes_FromStringAndSize", _POINTER, pickled, length)
        arguments = (self.raiser, self._constant(b"N\0"), text)
        self.builder.ret(self._call("PyObject_CallFunction", _POINTER, *arguments, fixed=2))

    def _build(self, form: str, *values: Any) -> Any:
        letters = self._constant(f"{form}\0".encode())
        return self._call("Py_BuildValue", _POINTER, letters, *values, fixed=1)

    def _item(self, items: Any, place: int) -> Any:
        return self._call("PyTuple_GetItem", _POINTER, items, _WORD(place))

    def _call(self, name: str, result: Any, *arguments: Any, fixed: int | None = None) -> Any:
        """Call a C function. One that is variadic has `fixed` arguments before the others."""
        kind = ir.FunctionType(result, [a.type for a in arguments[:fixed]], var_arg=bool(fixed))
        return self.builder.call(cgutils.get_or_insert_function(self.module, kind, name), arguments)

    def _field(self, value: Any, offset: int, kind: Any) -> Any:
        place = self.builder.gep(value, [_WORD(object.__basicsize__ + offset)])
        return self.builder.load(self.builder.bitcast(place, kind.as_pointer()))

    def _equal(self, value: Any, constant: int | None) -> Any:
        return self.builder.icmp_unsigned("==", value, value.type(constant))

    def _constant(self, data: bytes) -> Any:
        name = self.module.get_unique_name("constant")
        stored = cgutils.global_constant(self.module, name, cgutils.make_bytearray(data))
        return self.builder.bitcast(stored, _POINTER)
