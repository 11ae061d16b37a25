"""The CPU engine, on pyarrow. The GPU engine turns to it for whatever cuDF would get wrong."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gdspipe import _types
from gdspipe._compute import Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._engines.lane import Batch, Damaged, Selection, Usage
from gdspipe._errors import DataError
from gdspipe._frame import Frame
from gdspipe._model import Layout, Source
from gdspipe._sources import columnar, conversions
from gdspipe._text import delimited, json_lines, stream
from gdspipe._text.packing import Read
from gdspipe._text.shapes import Block, TextSchema

_BATCH_BYTES = 64 << 20
_BLOCK_BYTES = 8 << 20
_FIRST_ROWS = 1024
_MOST_ROWS = 1 << 20
_ORC_ROWS = 2048  # Arrow cannot tell how much an ORC dictionary will expand
_WORST_BATCH_BYTES = 256 << 20


class HostWindow:
    def __init__(self, read: Read, length: int | None, layout: Layout) -> None:
        self._read, self._left, self._layout = read, length, layout
        self._data, self._ended = b"", length == 0

    def peek(self, size: int) -> tuple[bytes, bool]:
        while len(self._data) < size and not self._ended:
            more = self._read(min(size - len(self._data), self._left or size))
            self._data += more
            if self._left is not None:
                self._left -= len(more)
                if self._left and not more:
                    raise DataError("it is shorter than it was when listed")
            self._ended = not more or self._left == 0
        return self._data[:size], self._ended and len(self._data) <= size

    def advance(self, size: int) -> int:
        length = stream.stored_length(self._data[:size], self._layout) if self._left is None else size
        self._data = self._data[size:]
        return length


class CpuLane:
    """See `gdspipe._engines.lane.Lane`."""

    def __init__(self, shrink: int = 1) -> None:
        self.compute: Compute = CpuCompute()
        self.usage = Usage()
        self.batch_bytes, self.block_bytes = _BATCH_BYTES // shrink, _BLOCK_BYTES // shrink
        self.part_bytes = 2 * self.batch_bytes

    def read_columnar(self, run: Sequence[Selection], names: Sequence[str]) -> Iterator[Batch]:
        schema = standard_schema(run[0], names)
        for place, selection in enumerate(run):
            for frame in read_frames(selection, place, schema, self.batch_bytes // 4):
                yield frame, place, [frame.num_rows]

    @contextlib.contextmanager
    def open_text(self, source: Source, start: int, stop: int | None) -> Iterator[HostWindow]:
        layout = source.contents.layout
        assert layout
        with stream.open_text(source.file.path, layout, start) as read:
            yield HostWindow(read, None if stop is None else stop - start, layout)

    def decode_text(
        self, chunk: bytes, layout: Layout, schema: TextSchema, *, last: bool, patient: bool
    ) -> tuple[Frame, Block]:
        block = decode_block(chunk, layout, schema, last=last, patient=patient)
        if block.one_by_one:
            self.usage.detours["irregular records or values were read one by one"] += block.consumed
        return Frame(block.table.schema, tuple(block.table.columns), block.rows), block

    def write(self, frame: Frame, file: Any, codec: str) -> None:
        write_table(frame.to_arrow(), file, codec)


def decode_block(data: bytes, layout: Layout, schema: TextSchema, *, last: bool, patient: bool = True) -> Block:
    return (delimited if layout.dialect else json_lines).decode(data, layout, schema, last=last, patient=patient)


def write_table(table: pa.Table, file: Any, codec: str) -> None:
    pq.write_table(table, file, compression=codec, write_batch_size=8192)


def standard_schema(selection: Selection, names: Sequence[str]) -> pa.Schema:
    layout = selection.source.contents.layout
    assert layout and layout.schema is not None
    return pa.schema([(name, _types.standard(layout.schema.field(name).type)) for name in names])


def read_frames(selection: Selection, place: int, schema: pa.Schema, batch_bytes: int) -> Iterator[Frame]:
    """These columns of a Parquet or ORC file, on the host, in batches of about that size."""
    layout = selection.source.contents.layout
    assert layout
    kind, batches = ("Parquet", _parquet_batches) if layout.format == "parquet" else ("ORC", _orc_batches)
    try:
        with columnar.damage(kind):
            for batch in batches(selection, schema, batch_bytes) if selection.groups else ():
                table = pa.Table.from_batches([batch]).select(layout.stored(schema.names))
                table = table.rename_columns(schema.names) if layout.stored_names and schema.names else table
                table = table if table.schema.equals(schema) else table.cast(schema)
                yield Frame(schema, tuple(table.columns), batch.num_rows)
    except DataError as error:
        raise Damaged(place, error) from None


def _parquet_batches(selection: Selection, schema: pa.Schema, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    path, groups, layout = (
        selection.source.file.path,
        selection.source.contents.groups,
        selection.source.contents.layout,
    )
    assert layout
    expected, done = sum(groups[group].rows for group in selection.groups), 0
    kinds, stored = dict(layout.conversions), layout.stored(schema.names)
    with columnar.open_parquet(path) as file, contextlib.ExitStack() as stack:
        most = max(1, min(_WORST_BATCH_BYTES // columnar.widest_row(file, path, selection.groups, stored), _MOST_ROWS))
        old_times = [name for name in columnar.int96_columns(file) if name in stored]
        finer = stack.enter_context(columnar.open_parquet(path, "ns")) if old_times else None
        readers = [file.reader, *([finer.reader] if finer else [])]
        streams = [columnar.read_columns(file, selection.groups, stored, min(most, _FIRST_ROWS))]
        streams += [columnar.read_columns(finer, selection.groups, old_times, min(most, _FIRST_ROWS))] if finer else []
        indexed = any(kinds.get(name) == conversions.INDEX for name in schema.names)
        index = conversions.index_values(file.metadata, list(selection.groups)) if indexed else None
        for batch, *nanoseconds in zip(*streams, strict=True):
            columns = []
            for field, name in zip(schema, stored, strict=True):
                if (kind := kinds.get(field.name)) == conversions.INDEX and index is not None:
                    columns.append(pa.array(index[done : done + batch.num_rows]))
                    continue
                column = (
                    _int96(name, batch[name], nanoseconds[0][name], field.type) if name in old_times else batch[name]
                )
                columns.append(conversions.converted(field.name, column, kind, field.type) if kind else column)
            expected, done = expected - batch.num_rows, done + batch.num_rows
            yield pa.record_batch(columns, names=stored) if columns else batch
            for reader in readers:  # the footer cannot tell how much dictionaries will expand
                rows = batch.num_rows * batch_bytes // max(1, batch.get_total_buffer_size())
                reader.set_batch_size(max(1, min(rows, 64 * batch.num_rows, most)))
    if expected:
        raise DataError(f"its pages hold {abs(expected):,} rows {'fewer' if expected > 0 else 'more'} than its footer")


def _int96(name: str, micros: pa.Array, nanos: pa.Array, planned: pa.DataType) -> pa.Array:
    if planned != _types.standard(nanos.type):
        if not columnar.has_nanoseconds(micros, nanos):
            return micros
        raise DataError(
            f"column {name!r} has nanoseconds after its first rows (--type '{name}=timestamp[ns]' keeps them)"
        )
    limit = 2**63 // 1000 - 1
    if any(pc.any(pc.greater(pc.abs(us), limit)).as_py() for us, _ in columnar.int96_values(micros, nanos)):
        raise DataError(f"column {name!r} has both nanoseconds and dates too far for them (--columns leaves it out)")
    return nanos


def _orc_batches(selection: Selection, schema: pa.Schema, batch_bytes: int) -> Iterator[pa.RecordBatch]:
    import pyarrow.orc

    file = pyarrow.orc.ORCFile(selection.source.file.path)
    assert selection.source.contents.layout
    names = selection.source.contents.layout.stored(schema.names)
    columns: list[Any] | None = None if any("." in name for name in names) else names or [0]
    for stripe in selection.groups:
        if hasattr(file, "iter_batches"):  # older Arrow decodes only whole stripes
            group = selection.source.contents.groups[stripe]
            rows = max(1, min(group.rows * batch_bytes // max(1, group.decoded_bytes), _ORC_ROWS))
            yield from file.iter_batches(rows, [stripe], columns)
        else:
            yield file.read_stripe(stripe, columns)
