"""ORC, by pyarrow. Its reader takes a while to load, so that waits for the first file."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gdspipe._compute import is_native
from gdspipe._compute.types import is_plain
from gdspipe._errors import DataError
from gdspipe._formats.columnar import (
    ColumnarFormat,
    Selection,
    damage,
    require_distinct,
    type_trouble,
    with_host_columns,
    with_names,
)
from gdspipe._formats.signatures import is_text
from gdspipe._model import Contents, Group, Layout, SourceFile
from gdspipe._store import store

_BATCH_ROWS = 2048  # Arrow cannot tell how much a dictionary will expand, so batches stay small.
_PLAIN_BATCH_ROWS = 1 << 18  # for columns of a fixed width
_TIMESTAMPS = "has ORC timestamps, whose time zones cuDF and Arrow treat differently"
_HIVE_EVENT = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


class Orc(ColumnarFormat):
    name, title, suffixes, magic = "orc", "ORC", (".orc",), b"ORC"

    @classmethod
    def recognises(cls, head: bytes, tail: bytes) -> bool:
        return not is_text(head + tail[-4:])

    def inspect(self, file: SourceFile, tail: bytes) -> Contents:
        with _opened(file) as orc:
            schema, stripes, rows = require_distinct(orc.schema.remove_metadata()), orc.nstripes, orc.nrows
            is_released = orc.file_version in ("0.11", "0.12")
        if schema.names == _HIVE_EVENT:
            raise DataError("it holds the inserts and deletes of a Hive transactional table, and not that table's rows")
        ends = [file.size * (place + 1) // stripes for place in range(stripes)]  # Arrow does not give their sizes.
        shares = [stop - start for start, stop in itertools.pairwise([0, *ends])]
        groups = tuple(Group(rows // stripes, share, 4 * share + 8 * len(schema) * rows // stripes) for share in shares)
        reasons = [(name, "is in a pre-release version of ORC") for name in schema.names if not is_released]
        reasons += [(field.name, _TIMESTAMPS) for field in schema if "timestamp[" in str(field.type)]
        layout = with_host_columns(Layout(self.name, schema=schema), [*reasons, *type_trouble(schema, is_native)])
        return Contents(with_names(layout, self.options.names), groups=groups, cuttable=bool(groups))

    @classmethod
    def batches(cls, selection: Selection, schema: pa.Schema, batch_bytes: int) -> Iterator[pa.RecordBatch]:
        source, names = selection.source, selection.source.layout.stored(schema.names)
        columns = None if any("." in name for name in names) else names  # Arrow would take a dot for a path.
        is_bounded = columns and all(map(is_plain, schema.types))
        with _opened(source.file) as orc:
            for stripe in selection.groups:
                group = source.contents.groups[stripe]
                fitting = group.rows * batch_bytes // max(1, group.decoded_bytes)
                rows = min(fitting, _PLAIN_BATCH_ROWS if is_bounded else _BATCH_ROWS)
                yield from orc.iter_batches(max(1, rows), [stripe], columns)

    @classmethod
    def metadata_bytes(cls, file: SourceFile) -> int:
        with _opened(file) as orc:
            return file.size - orc.content_length


@contextlib.contextmanager
def _opened(file: SourceFile) -> Iterator[Any]:
    import pyarrow.orc

    with damage(Orc.title), store.open_for_arrow(file.path) as stored:
        yield pyarrow.orc.ORCFile(stored)
