"""What the tests of sources share: reading a source back into plain arrays."""

import numpy as np
import pyarrow as pa

from fastanom.io.blocks import take_rows
from fastanom.io.rows import Rows, choose_columns
from fastanom.io.source import Source
from fastanom.io.sources.inputs import open_source


def chunks(data, names=None, keep=(), jobs=2):
    source = data if isinstance(data, Source) else open_source(data)
    names = choose_columns(source, names) if names != [] else []
    source.require(keep)
    found = list(Rows(source, names, jobs).map(lambda chunk: chunk, "Reading", keep))
    sizes = [chunk.block.rows for chunk in found]
    assert [chunk.start for chunk in found] == np.cumsum([0, *sizes])[:-1].tolist()
    assert source.rows in (None, sum(sizes))
    return found


def numbers(data, names=None, jobs=2):
    parts = [take_rows(chunk.block) for chunk in chunks(data, names, jobs=jobs)]
    return np.concatenate(parts) if parts else np.empty((0, 0))


def kept(data, name, jobs=2):
    return pa.chunked_array([chunk.kept[name] for chunk in chunks(data, [], [name], jobs)])
