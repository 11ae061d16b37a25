"""The CPU engine, on pyarrow. The GPU engine turns to it for whatever cuDF would get wrong."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa

from gdspipe import _types
from gdspipe._compute import Compute
from gdspipe._compute.cpu import CpuCompute
from gdspipe._engines.lane import Batch, DamagedFile
from gdspipe._errors import DataError
from gdspipe._formats import COLUMNAR
from gdspipe._formats.columnar import Selection
from gdspipe._formats.parquet.host import write_parquet
from gdspipe._frame import Frame
from gdspipe._model import Layout, Source
from gdspipe._proof.usage import Usage
from gdspipe._store import store
from gdspipe._text import delimited, json_lines, stream
from gdspipe._text.packing import Read
from gdspipe._text.shapes import Block, TextSchema

_BATCH_BYTES = 64 << 20
_BLOCK_BYTES = 8 << 20


class FileWindow:
    """A range of a file. What a block leaves over is read again, which is cheaper than copying the next to join it."""

    def __init__(self, file: pa.NativeFile, start: int, stop: int) -> None:
        """The file must have no buffer, which would keep what it saw of a cache's holes."""
        self._file, self._position, self._stop = file, start, stop

    def peek(self, size: int) -> tuple[bytes, bool]:
        size = min(size, left := self._stop - self._position)
        if len(data := self._file.read_at(size, self._position)) < size:
            raise DataError("it is shorter than it was when listed")
        return data, size == left

    def advance(self, size: int) -> int:
        self._position += size
        return size


class StreamWindow:
    def __init__(self, read: Read, layout: Layout) -> None:
        self._read, self._layout, self._data, self._ended = read, layout, b"", False

    def peek(self, size: int) -> tuple[bytes, bool]:
        parts, held = [self._data] if self._data else [], len(self._data)
        while held < size and not self._ended:
            parts.append(more := self._read(size - held))
            held, self._ended = held + len(more), not more
        self._data = b"".join(parts)  # Unlike a slice or `+`, this copies without the GIL.
        size = held if held < size + size // 2 else size
        return self._data[:size], self._ended and held <= size

    def advance(self, size: int) -> int:
        as_stored = stream.keeps_lengths(self._layout)
        length = size if as_stored else stream.stored_length(self._data[:size], self._layout)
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
    def open_text(self, source: Source, start: int, stop: int) -> Iterator[FileWindow]:
        with store.open_for_arrow(source.file.path) as file:
            yield FileWindow(file, start, stop)

    def decode_text(
        self, chunk: bytes, layout: Layout, schema: TextSchema, *, last: bool, can_read_more: bool
    ) -> tuple[Frame, Block]:
        block = decode_block(chunk, layout, schema, last=last, can_read_more=can_read_more)
        if block.one_by_one:
            self.usage.off_fast_path["irregular records or values were read one by one"] += block.consumed
        return Frame(block.table.schema, tuple(block.table.columns), block.rows), block

    def write(self, frame: Frame, file: BinaryIO, codec: str) -> None:
        write_parquet(frame.to_arrow(), file, codec)


def decode_block(data: bytes, layout: Layout, schema: TextSchema, *, last: bool, can_read_more: bool = True) -> Block:
    decoder = delimited if layout.dialect else json_lines
    return decoder.decode(data, layout, schema, last=last, can_read_more=can_read_more)


def standard_schema(selection: Selection, names: Sequence[str]) -> pa.Schema:
    stored = selection.source.schema
    types = dict(zip(stored.names, stored.types, strict=True))
    return pa.schema([(name, _types.standard(types[name])) for name in names])


def read_frames(selection: Selection, place: int, schema: pa.Schema, batch_bytes: int) -> Iterator[Frame]:
    try:
        yield from COLUMNAR[selection.source.layout.format].read_host(selection, schema, batch_bytes)
    except DataError as error:
        raise DamagedFile(place, error) from None
