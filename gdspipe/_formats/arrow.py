"""Arrow IPC, as a file (also called Feather) or as a stream, which is what Hugging Face's `save_to_disk` writes."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from gdspipe._errors import DataError
from gdspipe._formats.columnar import ColumnarFormat, Selection, damage, require_distinct, with_host_columns, with_names
from gdspipe._model import Contents, Group, Layout, SourceFile
from gdspipe._store import store

_FILE, _MESSAGE = b"ARROW1\0\0", b"\xff\xff\xff\xff"
_STREAM_END = _MESSAGE + bytes(4)


class Arrow(ColumnarFormat):
    """A stream has no index, so it is one group. Rows are estimated, since only each batch knows its own."""

    name, title, suffixes, magic = "arrow", "Arrow IPC", (".arrow", ".arrows", ".feather", ".ipc"), (_FILE, _MESSAGE)

    @classmethod
    def recognises(cls, head: bytes, tail: bytes) -> bool:
        return True

    def inspect(self, file: SourceFile, tail: bytes) -> Contents:
        with _opened(file, None) as reader:
            schema = require_distinct(reader.schema.remove_metadata())
            count = getattr(reader, "num_record_batches", None)
        if count is None and store.read_ranges(file.path, (max(0, file.size - 8), 8))[0] != _STREAM_END:
            raise DataError("it is cut short, or still being written: it lacks the end mark of an Arrow stream")
        ends = [file.size * (place + 1) // count for place in range(count)] if count is not None else [file.size]
        sizes = (stop - start for start, stop in itertools.pairwise([0, *ends]))
        groups = tuple(Group(size // (8 * len(schema) or 1), size, size) for size in sizes)
        reasons = ((name, "is in Arrow IPC, which cuDF does not read") for name in schema.names)
        layout = with_host_columns(Layout(self.name, schema=schema), reasons)
        return Contents(with_names(layout, self.options.names), groups=groups, cuttable=bool(count))

    @classmethod
    def batches(cls, selection: Selection, schema: pa.Schema, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        places = sorted(map(selection.source.schema.get_field_index, schema.names)) or [0]
        with _opened(selection.source.file, places) as reader:
            stored = map(reader.get_batch, selection.groups) if hasattr(reader, "get_batch") else reader
            yield from _resized(stored, batch_bytes)

    @classmethod
    def metadata_bytes(cls, file: SourceFile) -> int:
        return 0


@contextlib.contextmanager
def _opened(file: SourceFile, columns: list[int] | None) -> Iterator[Any]:
    is_stream = store.read_ranges(file.path, (0, 4))[0] == _MESSAGE
    options = pa.ipc.IpcReadOptions(included_fields=columns, use_threads=False)
    with damage(Arrow.title), (store.open_file if is_stream else store.open_for_arrow)(file.path) as stored:
        yield (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(stored, options=options)


def _resized(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Arrow takes a batch as it is stored, so a damaged one could crash the process unless it is validated."""
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for batch in batches:
        batch.validate(full=True)
        stored = batch.get_total_buffer_size()
        if waiting and (waiting_bytes + stored > size or any(map(_has_dictionary, batch.schema.types))):
            yield pa.concat_batches(waiting)
            waiting, waiting_bytes = [], 0
        if stored > size:
            rows = max(1, len(batch) * size // stored)
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))
        else:
            waiting, waiting_bytes = [*waiting, batch], waiting_bytes + stored
    if waiting:
        yield pa.concat_batches(waiting)


def _has_dictionary(dtype: pa.DataType) -> bool:
    """Those of two batches may have too many values between them for the type of their indexes."""
    return pa.types.is_dictionary(dtype) or any(_has_dictionary(dtype.field(n).type) for n in range(dtype.num_fields))
