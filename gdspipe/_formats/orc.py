"""ORC, by pyarrow. Its reader takes a while to load, so that waits for the first file."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gdspipe._errors import DataError
from gdspipe._formats.columnar import ColumnarFormat, Selection, damage, require_distinct, with_names
from gdspipe._formats.signatures import is_text
from gdspipe._model import Contents, Group, Layout, SourceFile
from gdspipe._store import store

_BATCH_ROWS = 2048  # Arrow cannot tell how much a dictionary will expand, so batches stay small.
_HIVE_EVENT = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


class Orc(ColumnarFormat):
    name, title, suffixes, magic = "orc", "ORC", (".orc",), b"ORC"

    @classmethod
    def recognises(cls, head: bytes, tail: bytes) -> bool:
        return not is_text(head + tail[-4:])

    def inspect(self, file: SourceFile, tail: bytes) -> Contents:
        with _opened(file) as orc:
            schema, stripes, rows = require_distinct(orc.schema.remove_metadata()), orc.nstripes, orc.nrows
            reason = None
            if orc.file_version not in ("0.11", "0.12"):
                reason = "cuDF misreads this pre-release version of ORC"
            elif "timestamp" in str(schema):
                reason = "cuDF and Arrow treat ORC's time zones differently"
        if schema.names == _HIVE_EVENT:
            raise DataError("it holds the inserts and deletes of a Hive transactional table, and not that table's rows")
        ends = [file.size * (place + 1) // stripes for place in range(stripes)]  # Arrow does not give their sizes.
        shares = [stop - start for start, stop in itertools.pairwise([0, *ends])]
        groups = tuple(Group(rows // stripes, share, 4 * share + 8 * len(schema) * rows // stripes) for share in shares)
        layout = with_names(Layout(self.name, schema=schema, host_only=reason), self.options.names)
        return Contents(layout, groups=groups, cuttable=bool(groups))

    @classmethod
    def batches(cls, selection: Selection, schema: pa.Schema, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        source, names = selection.source, selection.source.layout.stored(schema.names)
        columns = None if any("." in name for name in names) else names  # Arrow would take a dot for a path.
        with _opened(source.file) as orc:
            for stripe in selection.groups:
                group = source.contents.groups[stripe]
                rows = max(1, min(group.rows * batch_bytes // max(1, group.decoded_bytes), _BATCH_ROWS))
                yield from orc.iter_batches(rows, [stripe], columns)

    @classmethod
    def metadata_bytes(cls, file: SourceFile) -> int:
        with _opened(file) as orc:
            return file.size - orc.content_length


@contextlib.contextmanager
def _opened(file: SourceFile) -> Iterator[Any]:
    import pyarrow.orc

    with damage(Orc.title), store.open_for_arrow(file.path) as stored:
        yield pyarrow.orc.ORCFile(stored)
