"""An argument that is a single column, such as labels or scores, as a NumPy array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastanom.errors import FastanomError
from fastanom.io.blocks import slice_columns, take_rows
from fastanom.io.inputs import Data, open_source
from fastanom.io.rows import Rows
from fastanom.kernels.arrays import Floats
from fastanom.kernels.tiles import Block


def one_column(data: Data, what: str) -> NDArray[Any]:
    """Numbers or booleans, with NaN where one is missing. A plain 1-D array is not copied."""
    if type(data) is np.ndarray and data.ndim == 1 and data.dtype.kind in "biuf":
        return data
    source = open_source(data)
    names = [name for name in source.names if name not in source.incidental]
    if len(names) != 1:
        raise FastanomError(f"The {what} must be one column, not {len(names):,}.")
    if not source.numeric_names():
        kind = source.schema.field(names[0]).type
        raise FastanomError(f"The {what} hold {kind}. Give numbers or booleans.")
    return Rows(source, names, 1).collect(
        lambda chunk, out: np.copyto(out, column_values(chunk.block, 0)), "Reading"
    )


def column_values(block: Block, column: int) -> Floats:
    return take_rows(slice_columns(block, column, column + 1))[:, 0]
