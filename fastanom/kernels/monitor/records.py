"""What goes into the kernel that follows series, and what comes out."""

from typing import NamedTuple

import numpy as np

from fastanom.kernels.arrays import Array1D, Floats, Input1D, Integers, Matrix

WINDOW = 40  # rows
LONG_PAUSE = 8.0  # After so many usual steps, the rows before say nothing about the next.
SPIKE, SHIFT, NOISE, STUCK, GAP = range(5)
HIGHER, LOWER = 5, 6  # shifts that show only in the window, and not in the row itself


class Limits(NamedTuple):
    """How the statistics become one score, on the scale of one row's T²."""

    typical: float  # the mean T² of ordinary rows
    high: float  # A higher T² is far from the ordinary.
    offsets: Floats  # for the window's shift, its noise, and its levels
    gains: Floats
    event: float  # the least score of a stuck value or a gap
    step: Floats  # [series]: the usual time between rows
    pause: Floats  # [series]: the longest time that is no gap
    repeats: Matrix  # [series, column]: the longest run of one value that is not stuck
    # The defaults are what release 0.3.0 scored with.
    common: Matrix = np.empty((0, 0))  # [series, column]: a value that is never stuck, or NaN
    wild: float = 5.0  # In a spike, a larger error is not remembered. In standard deviations.
    spike_cap: float = (
        np.inf
    )  # on a high T² in the window, times the square of the high rows so far
    hindsight: float = 0.0  # the share of an error that also corrects a guess for the row before


class Readings(NamedTuple):
    values: Matrix
    series: Integers  # One that the model does not know is judged as its last.
    clock: Input1D[np.float64]  # the time by the wall clock
    elapsed: Floats  # since the row before in the series; 0 for the first
    waited: Floats  # the same without the hours or days in which no row is due
    ordinals: Integers  # the row's number in its series


class Verdicts(NamedTuple):
    """The results for each row. The last three may have no rows, and are then left out."""

    scores: Floats
    kinds: Array1D[np.int8]
    parts: Matrix  # the columns' shares in the score, not yet scaled to add up to it
    expected: Matrix
    statistics: Matrix  # T², and the window's shift, noise and levels
