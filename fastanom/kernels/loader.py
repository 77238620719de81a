"""Makes a Python function of a kernel's object code, with llvmlite alone."""

import ctypes
import pickle
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from llvmlite import binding

ENTRY = "fastanom_entry"
_FASTCALL = 0x80  # CPython's METH_FASTCALL: the arguments arrive as a C array.


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDef), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def load(code: bytes) -> Callable[..., Any]:
    """Link what `codegen.compile_kernel` made, and return its entry point."""
    # Each kernel has its own engine, since two compilations may give one name to different code.
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine())
    for image in pickle.loads(code):
        engine.add_object_file(binding.ObjectFileRef.from_data(image))
    # Asking for the address links the code. `finalize_object` would compile the empty module.
    method = _MethodDef(b"kernel", engine.get_function_address(ENTRY), _FASTCALL, None)
    # The entry point reads the first two of these. The others only have to live as long as it.
    return _new_function(method, (np.ndarray, _raise, engine, method), None)


def machine() -> Any:
    """LLVM's description of the plainest processor of this computer's kind."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(jit=True)


def _raise(pickled: bytes) -> NoReturn:
    """Raise an exception that was pickled at compile time, without any values from run time."""
    kind, arguments, *_ = pickle.loads(pickled)
    raise kind(*(argument for argument in arguments if isinstance(argument, str)))
