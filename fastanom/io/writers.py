"""Result files, written batch by batch in the format that their ending names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from fastanom.io.atomic import PathLike, check_target, replacing
from fastanom.io.source import Source


def check_output(path: PathLike, source: Source) -> None:
    """Refuse, before any work, an output that cannot be written or would replace the input."""
    check_target(path, source.files)


@contextmanager
def open_writer(path: PathLike) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """Yield `write(batch)`. The first batch sets the schema, so write one even for no rows."""
    batches: list[pa.RecordBatch] = []
    with replacing(path) as draft:
        yield batches.append
        pq.write_table(pa.Table.from_batches(batches), draft, use_dictionary=False)
