"""The coordinates in which distances between rows are taken."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastanom.io.model_file import expect
from fastanom.kernels.arrays import Floats, Matrix
from fastanom.kernels.tiles import LARGEST
from fastanom.model.protocols import Training
from fastanom.threads import spans

VALUES_PER_RUN = 2**18
EDGE = 2.0**480  # Coordinates end here, so that no squared distance overflows.
_CHANGE = 2.0**20  # A constant column is 1 away once it changes by a millionth of its size.


class Space(NamedTuple):
    centre: Floats
    scale: Floats
    unit: float  # what a distance of 1, as the user means it, comes to here

    def place(self, rows: Matrix) -> Matrix:
        """Finite rows in these coordinates, as a new array without any -0.0."""
        moves, placed = self.centre.any() or (self.scale != 1).any(), np.empty(rows.shape)
        for part in short_runs(*rows.shape):
            with np.errstate(over="ignore"):
                moved = (rows[part] - self.centre) * self.scale if moves else rows[part]
            np.clip(moved, -EDGE, EDGE, out=placed[part])
            placed[part] += 0.0
        return placed

    def check(self, width: int) -> None:
        expect(self.centre.shape == self.scale.shape == (width,), "its scaling is misshapen")
        finite = np.isfinite([*self.centre, *self.scale, self.unit]).all()
        expect(finite and (self.scale > 0).all() and self.unit > 0, "its scaling is not valid")


def short_runs(count: int, width: int) -> Iterator[slice]:
    """Slices of a table's rows. Ctrl-C waits for a call, which on all the rows may take seconds."""
    return (slice(*span) for span in spans(count, VALUES_PER_RUN // width + 1))


def plain_space(rows: Matrix) -> Space:
    """The rows as they are. Only where their squares would not fit does a power of 2 scale them."""
    probes = rows[:: len(rows) // 256 + 1] / 2
    steps = np.abs(np.diff(probes, axis=0)).max(axis=1)
    steps = np.sort(steps[steps > 0])
    typical = steps[(len(steps) - 1) // 2] if len(steps) else 1.0
    unit = 1.0 if 2.0**-100 < typical < 2.0**100 else float(_inverse_power(typical))
    return Space(np.zeros(rows.shape[1]), np.full(rows.shape[1], unit), unit)


def robust_space(training: Training) -> tuple[Space, Matrix]:
    """The standard space of the sample without its gross errors, and that sample."""
    return standard_space(tamed := training.tamed()), tamed


def standard_space(rows: Matrix) -> Space:
    """Each column with mean 0 and variance 1 (divisor n). Any change in a constant one is far."""
    runs = [rows[part] for part in short_runs(*rows.shape)]
    low = np.min([run.min(axis=0) for run in runs], axis=0)
    high = np.max([run.max(axis=0) for run in runs], axis=0)
    shrink = _inverse_power(np.maximum(-low, high))
    mean = sum((run * shrink).sum(axis=0) for run in runs) / len(rows)
    variance = sum(np.square(run * shrink - mean).sum(axis=0) for run in runs) / len(rows)
    with np.errstate(over="ignore", divide="ignore"):
        scale = np.minimum(shrink / np.sqrt(variance), LARGEST)
    varies = low < high
    return Space(
        np.where(varies, mean / shrink, low), np.where(varies, scale, _CHANGE * shrink), 1.0
    )


def _inverse_power(sizes: Floats | float) -> Floats:
    """The power of 2 that brings each size near 1. Multiplying by it loses no bit."""
    return np.ldexp(1.0, np.clip(-np.frexp(sizes)[1], -1000, 1000))
