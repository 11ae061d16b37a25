"""Reading and writing on one CUDA stream. What cuDF or our kernels cannot do correctly is left to the CPU engine."""

import bisect
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import cupy
import kvikio
import numpy as np
import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._compute.gpu import GpuCompute
from gdspipe._engines import cpu
from gdspipe._engines.gpu import writer
from gdspipe._engines.gpu.columnar_reader import ColumnarReader
from gdspipe._engines.gpu.failures import naming_io_failures
from gdspipe._engines.gpu.nodes import Unsupported
from gdspipe._engines.gpu.text import FINE, ODD, DeviceText, Parsed, parser_for
from gdspipe._engines.lane import Batch, Window
from gdspipe._errors import DataError
from gdspipe._formats.columnar import Selection
from gdspipe._formats.parquet.host import write_parquet
from gdspipe._frame import Frame
from gdspipe._model import Layout, Reject, Source
from gdspipe._proof.usage import SMALL_READ, Usage
from gdspipe._text import json_lines, values
from gdspipe._text.shapes import Block, TextSchema

_PAGE = 4096
_MOST_ODD_ROWS = 2000
_BLOCK_BYTES = 256 << 20
_HOST_BLOCK_BYTES = 32 << 20
_PINNED_BYTES = 8 << 20
_NOTHING = pa.table({})


class _DeviceWindow:
    def __init__(self, file: kvikio.CuFile, path: str, start: int, stop: int, lane: "GpuLane") -> None:
        self._file, self._path, self._position, self._stop, self._lane = file, path, start, stop, lane

    def peek(self, size: int) -> tuple[DeviceText, bool]:
        left = self._stop - self._position
        size = left if left < size + size // 2 else size
        begin = self._position % _PAGE  # direct reads want whole pages, in the file and on the device
        room = cupy.empty(begin + size + DeviceText.SPARE + _PAGE, np.uint8)
        data = room[-room.data.ptr % _PAGE :]
        if size:
            self._lane.stream.synchronize()  # KvikIO knows nothing of the stream that allocates this
            with naming_io_failures(self._path):
                got = self._file.pread(data, begin + size, self._position - begin).get()
            if got != begin + size:
                raise DataError("it is shorter than it was when listed")
            self._lane.usage.metadata_bytes += SMALL_READ
        return DeviceText(data, begin, begin + size), size == left

    def advance(self, size: int) -> int:
        self._position += size
        return size


class GpuLane:
    """See `gdspipe._engines.lane.Lane`. Its stream must be CuPy's current one."""

    def __init__(self, stream: Any, batch_bytes: int, most_files: int, *, low_memory: bool) -> None:
        self.stream, self._most_files, self._low_memory = stream, most_files, low_memory
        self.compute: Compute = GpuCompute(stream)
        self.usage = Usage()
        self.batch_bytes, self.block_bytes = batch_bytes, max(1 << 16, min(_BLOCK_BYTES, batch_bytes // 4))
        self.part_bytes = batch_bytes // 4
        self._host = cpu.CpuLane()

    def read_columnar(self, run: Sequence[Selection], names: Sequence[str]) -> Iterator[Batch]:
        reader = ColumnarReader(self, self.stream, self._most_files, low_memory=self._low_memory)
        return reader.batches(run, cpu.standard_schema(run[0], names))

    @contextlib.contextmanager
    def open_text(self, source: Source, start: int, stop: int) -> Iterator[Window]:
        with naming_io_failures(source.file.path):
            file = kvikio.CuFile(source.file.path)
        with file:
            yield _DeviceWindow(file, source.file.path, start, stop, self)

    def decode_text(
        self, chunk: bytes | DeviceText, layout: Layout, schema: TextSchema, *, last: bool, can_read_more: bool
    ) -> tuple[Frame, Block]:
        reason = "irregular records or values"
        try:
            parser = parser_for(layout, schema)
            text = chunk if isinstance(chunk, DeviceText) else self._to_device(chunk)
            parsed = parser.parse(text, self.stream, last=last)
            line_end = layout.dialect and layout.dialect.line_end
            if parsed and line_end and _skips_lines(parsed, text, line_end, last=last):
                raise Unsupported("empty lines in a file of one column")
            if parsed and (result := self._settle(parsed, text, layout, schema)):
                return result
            del parsed, text
        except Unsupported as unsupported:
            reason = str(unsupported)
        self.block_bytes = min(self.block_bytes, _HOST_BLOCK_BYTES)  # the next block is likely to come here too
        data = chunk.to_host() if isinstance(chunk, DeviceText) else chunk
        frame, block = self._host.decode_text(data, layout, schema, last=last, can_read_more=can_read_more)
        if block.rows or block.rejects:
            self.usage.off_fast_path[f"decoded on the host: {reason}"] += block.consumed
        return self.compute.from_host(frame.to_arrow()) if frame.columns else frame, block

    def _to_device(self, chunk: bytes) -> DeviceText:
        """Through pinned memory, since the driver makes every other lane wait while it copies pageable memory."""
        data, source = cupy.empty(len(chunk) + DeviceText.SPARE, np.uint8), np.frombuffer(chunk, np.uint8)
        pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(_PINNED_BYTES), np.uint8, _PINNED_BYTES)
        for start in range(0, len(source), _PINNED_BYTES):
            size = min(_PINNED_BYTES, len(source) - start)
            np.copyto(pinned[:size], source[start : start + size])
            data[start : start + size].set(pinned[:size])
            self.stream.synchronize()
        return DeviceText(data, 0, len(chunk))

    def _settle(
        self, parsed: Parsed, text: DeviceText, layout: Layout, schema: TextSchema
    ) -> tuple[Frame, Block] | None:
        """Deal with what the kernels left, or give None if the host must read the whole block."""
        frame, block = parsed.frame, Block(_NOTHING, 0, parsed.consumed, [])
        has_lists = parser_for(layout, schema).nodes.lists
        if parsed.odd and (has_lists or not _only_bad_rows(parsed, text, layout, schema, block)):
            return None
        if parsed.odd or parsed.blank:
            frame = self.compute.filter(frame, self.compute.column(parsed.statuses == FINE, None, pa.bool_()))
        options = json_lines.options_for(layout.family, schema.options)
        for name in parsed.unconverted:
            rule, texts = schema.rules[name], self.compute.to_host(frame.select([name]))[name].combine_chunks()
            column, broken = values.convert(texts, rule, options)
            if broken is not None:
                return None
            self.usage.off_fast_path[f"column {name!r} was converted on the host"] += texts.nbytes
            frame = frame.with_column(name, rule.dtype, self.compute.from_host(pa.table([column], [name])).columns[0])
        return frame, block

    def write(self, frame: Frame, file: BinaryIO, codec: str) -> None:
        if writer.can_write(frame, codec, self.stream):
            writer.write(frame, file, codec, self.stream)
        else:
            reason = "encoded on the host: cuDF lacks the codec, or would change the type of a column"
            self.usage.off_fast_path[reason] += self.compute.nbytes(frame)
            write_parquet(self.compute.to_host(frame), file, codec)


def _skips_lines(parsed: Parsed, text: DeviceText, line_end: bytes, *, last: bool) -> bool:
    """The kernels pass over empty lines, which are rows in a file of one column."""
    ends = text.data[text.begin : text.begin + parsed.consumed] == line_end[0]
    closed = bool(ends[-1])
    lines = int(cupy.count_nonzero(ends)) + (not closed)
    return bool(parsed.blank) or lines != parsed.frame.num_rows or not (closed or last)


def _only_bad_rows(parsed: Parsed, text: DeviceText, layout: Layout, schema: TextSchema, block: Block) -> bool:
    """Show the host just the odd rows. If none is data, add them to `block`, and the rest stay on the GPU."""
    if parsed.odd > _MOST_ODD_ROWS:
        return False
    statuses = parsed.statuses.get()
    rows, good_before = np.flatnonzero(statuses == ODD), np.cumsum(statuses == FINE)
    ends = parsed.ends.get().astype(np.int64) - text.begin
    lines = [text.to_host(int(ends[row]), int(ends[row + 1])).lstrip(b"\r\n") for row in rows]
    if any(b"\n" in line or b"\r" in line for line in lines):  # the host may take a stray quote's lines apart
        return False
    found = cpu.decode_block(b"\n".join(lines), layout, schema, last=True)
    if found.rows or found.paused or len(found.rejects) + found.left_out.total() != len(rows):
        return False
    starts = [0, *itertools.accumulate(len(line) + 1 for line in lines)]

    def moved(reject: Reject) -> Reject:
        assert reject.offset is not None
        place = bisect.bisect_right(starts, reject.offset) - 1
        offset = int(ends[rows[place] + 1]) - len(lines[place]) + reject.offset - starts[place]
        return replace(reject, offset=offset, rows_before=int(good_before[rows[place]]))

    block.rejects, block.left_out = list(map(moved, found.rejects)), found.left_out
    return True
