"""Calls from Python into object code: arguments, results, errors and the GIL."""

import math
import pickle
import sys
import threading
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastanom.kernels import simd
from fastanom.kernels.arrays import Floats, Input1D, Integers, Matrix
from fastanom.kernels.compile import kernel, lean_kernel
from tests.processes import ROOT, run_code


class Line(NamedTuple):
    slopes: Input1D[np.float64]
    offset: float


class Model(NamedTuple):
    line: Line
    negate: bool


@lean_kernel
def apply(model: Model, times: int, out: Matrix) -> tuple[int, float, bool]:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            value = times * model.line.slopes[column] * row + model.line.offset
            out[row, column] = -value if model.negate else value
    return times, model.line.offset, model.negate


@kernel
def allocate(size: int, out: Integers) -> float:
    cube = np.arange(size * 6).reshape(2, 3, size)
    for axis in range(3):
        out[axis] = cube.strides[axis]
    out[3] = cube.ctypes.data % 32
    out[4:] = cube[1, 2]
    return np.nextafter(math.ldexp(math.frexp(3.0 * size)[0], 2), 0.0)


@lean_kernel
def answer(flags: Integers) -> bool:
    """Raise the first flag, and wait a while for the second."""
    simd.swap_if(flags, 0, 0, 1)
    for _ in range(10**9):  # noqa: SIM110
        if simd.swap_if(flags, 1, 1, 2):
            return True
    return False


@lean_kernel
def peek(values: Floats, place: int, as_vector: bool) -> float:
    return simd.total(simd.load(values, place, 4)) if as_vector else values[place]


def read_only(array):
    array.flags.writeable = False
    return array


MODEL = Model(Line(read_only(np.array([1.0, 2.0])), 0.5), True)


def test_nested_tuples_and_scalars_arrive_and_return():
    out = pickle.loads(pickle.dumps(np.zeros((2, 2))))  # Its dtype is a copy of NumPy's own.
    result = apply(MODEL, np.int32(-3), out)
    assert [(type(value), value) for value in result] == [(int, -3), (float, 0.5), (bool, True)]
    assert_array_equal(out, [[-0.5, -0.5], [2.5, 5.5]])
    other = Model(Line(np.ones(2), 2), np.False_)
    assert apply(other, 2**63 - 1, np.zeros((0, 2))) == (2**63 - 1, 2.0, False)


@pytest.mark.parametrize(
    "out",
    [
        np.zeros((2, 2), np.float32),
        np.zeros((2, 2), np.int64),
        np.zeros((2, 2), np.dtype(float).newbyteorder()),
        np.zeros(4),
        np.zeros((2, 2), order="F"),
        np.zeros((2, 4))[:, ::2],
        read_only(np.zeros((2, 2))),
        [[0.0, 0.0]],
        None,
    ],
)
def test_any_other_array_is_refused(out):
    with pytest.raises(TypeError, match="out must be a writable C-contiguous 2-D array of float64"):
        apply(MODEL, 1, out)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((MODEL,), "takes 3 arguments"),
        ((MODEL, 1.5), "times must be a number of type int64"),
        ((MODEL, 2**63), "times must be"),
        ((list(MODEL), 1), "model must be a Model"),
        ((Model((1, 2, 3), True), 1), "model.line must be a Line"),
        ((Model(Line(np.ones(2, int), 0.0), True), 1), "model.line.slopes must be"),
        ((Model(Line(np.ones(2), "0"), True), 1), "model.line.offset must be"),
        ((Model(MODEL.line, None), 1), "model.negate must be"),
    ],
)
def test_a_wrong_argument_is_named(arguments, cause):
    with pytest.raises(TypeError, match=cause):
        apply(*arguments, np.zeros((2, 2)))


def test_a_call_keeps_no_reference():
    out = np.zeros((2, 2))
    apply(MODEL, 1, out)
    before = [sys.getrefcount(value) for value in (out, MODEL, MODEL.line.slopes)]
    blocks = sys.getallocatedblocks()
    for times in range(1000, 3000):
        apply(MODEL, times, out)
    assert sys.getallocatedblocks() - blocks < 500
    assert [sys.getrefcount(value) for value in (out, MODEL, MODEL.line.slopes)] == before


def test_a_kernel_makes_arrays_and_its_errors_become_exceptions():
    out = np.zeros(8, np.int64)
    assert allocate(4, out) == math.nextafter(3, 0)
    assert_array_equal(out, [96, 32, 8, 0, 20, 21, 22, 23])
    with pytest.raises(MemoryError):
        allocate(2**56, out)
    with pytest.raises(ValueError):  # The slice is too short.
        allocate(5, out)


def test_python_runs_while_a_kernel_does():
    flags, answers = np.zeros(2, np.int64), []
    thread = threading.Thread(target=lambda: answers.append(answer(flags)))
    thread.start()
    while thread.is_alive() and not flags[0]:
        thread.join(0.001)
    flags[1] = 1
    thread.join()
    assert answers == [True]


def test_a_kernel_that_needs_more_of_numba_is_refused_when_it_is_compiled():
    @kernel
    def draw() -> float:
        return math.gamma(0.5 + np.zeros(1)[0])

    with pytest.raises(TypeError, match="numba_gamma"):
        draw()


def test_bounds_checks_raise_index_error():
    code = """
import numpy as np, pytest
from tests.kernels.test_loader import peek
assert (peek(np.ones(5), 4, False), peek(np.ones(5), 1, True)) == (1, 4)
for place, as_vector in ((5, False), (2, True)):
    with pytest.raises(IndexError):
        peek(np.ones(5), place, as_vector)
print("checked")
"""
    assert run_code(code, env={"NUMBA_BOUNDSCHECK": 1}, cwd=ROOT)[0] == "checked\n"
