"""Arrow IPC files and streams, Feather among them."""

from collections.abc import Iterator

import pyarrow as pa

from fastanom.io.source import Request
from fastanom.io.sources.batches import Batches, arranged, coalesced
from fastanom.io.sources.dataset import FileReader
from fastanom.io.sources.files import File
from fastanom.io.sources.ipc_slices import is_flat, read_in_slices
from fastanom.threads import ordered_map, spans

MAGIC = b"ARROW1"
_TASK_BYTES = 2**22
_LARGE_BATCH_BYTES = 2**25  # Batches larger than this are never in memory together.


class IpcReader(FileReader):
    def __init__(self, file: File) -> None:
        self.file = file
        with file.open() as handle:
            self._indexed = handle.read_at(len(MAGIC), 0) == MAGIC
            handle.seek(0)
            reader = pa.ipc.open_file(handle) if self._indexed else pa.ipc.open_stream(handle)
            self.schema = reader.schema
            self._batches = reader.num_record_batches if self._indexed else 0

    def batches(self, request: Request, alone: bool) -> Iterator[Batches]:
        places = [self.schema.get_field_index(name) for name in request.columns]
        options = pa.ipc.IpcReadOptions(included_fields=places or [0], use_threads=False)
        read = self._read_file if self._indexed else self._read_stream
        return coalesced(read(request, options), request)

    def _read_stream(
        self, request: Request, options: pa.ipc.IpcReadOptions
    ) -> Iterator[pa.RecordBatch]:
        with self.file.open() as handle:
            for batch in pa.ipc.open_stream(handle, options=options):
                yield _checked(batch, request)

    def _read_file(
        self, request: Request, options: pa.ipc.IpcReadOptions
    ) -> Iterator[pa.RecordBatch]:
        batch_bytes = self.file.info.size // max(self._batches, 1)

        def read(span: tuple[int, int]) -> list[pa.RecordBatch]:
            with self.file.open() as handle:
                reader = pa.ipc.open_file(handle, options=options)
                return [_checked(reader.get_batch(index), request) for index in range(*span)]

        if batch_bytes > _LARGE_BATCH_BYTES:
            for index in range(self._batches):
                yield from self._read_large(index, request, options)
            return
        tasks = spans(self._batches, max(_TASK_BYTES // batch_bytes, 1))
        for batches in ordered_map(read, tasks, request.jobs):
            yield from batches

    def _read_large(
        self, index: int, request: Request, options: pa.ipc.IpcReadOptions
    ) -> Iterator[pa.RecordBatch]:
        """A whole table may be one batch, so read it in slices if its columns allow that."""
        flat = all(is_flat(self.schema.field(name).type) for name in request.columns)
        with self.file.open() as handle:
            if flat and self.file.is_local:
                yield from read_in_slices(handle, self.file.info.path, index, request)
            else:
                yield _checked(pa.ipc.open_file(handle, options=options).get_batch(index), request)


def _checked(batch: pa.RecordBatch, request: Request) -> pa.RecordBatch:
    """Validate the batch, as Arrow trusts a file's offsets and our kernels check no bounds."""
    batch.validate(full=True)
    return arranged(batch, request)
