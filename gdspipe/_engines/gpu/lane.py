"""Reading and writing on one CUDA stream. What cuDF or our kernels cannot do correctly is left to the CPU engine."""

import bisect
import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import cupy
import kvikio
import numpy as np
import pyarrow as pa

from gdspipe._compute import Compute, gpu_holds
from gdspipe._compute.gpu import GpuCompute
from gdspipe._engines import cpu
from gdspipe._engines.gpu import columnar, writer
from gdspipe._engines.gpu.nodes import Unsupported
from gdspipe._engines.gpu.text import FINE, ODD, DeviceText, Parsed, parser_for
from gdspipe._engines.lane import Batch, Window
from gdspipe._errors import DataError
from gdspipe._formats import COLUMNAR
from gdspipe._formats.columnar import Selection
from gdspipe._formats.parquet.host import write_parquet
from gdspipe._frame import Frame
from gdspipe._model import Layout, Reject, Source
from gdspipe._proof.usage import Usage
from gdspipe._text import json_lines, values
from gdspipe._text.shapes import Block, TextSchema
from gdspipe._types import leaf_types

_PAGE = 4096
_FOOTER_BYTES = 64 << 10  # cuDF's first read of a file
_TINY_FILE_BYTES = 1 << 20  # all of such a file is allowed for, rather than opening it once more
_SMALL_READ = 16 << 10  # KvikIO's threshold for cuFile
_MOST_ODD_ROWS = 2000
_BLOCK_BYTES = 256 << 20
_HOST_BLOCK_BYTES = 32 << 20
_NOTHING = pa.table({})


class IoFailure(Exception):
    """KvikIO or cuFile refused a file."""


@contextlib.contextmanager
def _io(path: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if re.search("(?i)cufile|kvikio", str(error)):
            raise IoFailure(path, str(error)) from error
        raise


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
            with _io(self._path):
                got = self._file.pread(data, begin + size, self._position - begin).get()
            if got != begin + size:
                raise DataError("it is shorter than it was when listed")
            self._lane.usage.metadata_bytes += _SMALL_READ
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
        layout, schema = run[0].source.layout, cpu.standard_schema(run[0], names)
        decoder, share = columnar.DECODERS.get(layout.format), len(names) / max(1, len(run[0].source.schema))
        reason = layout.host_only or next((f"cuDF has no {f.type}" for f in schema if not gpu_holds(f.type)), None)
        reason = reason if decoder else "cuDF has no decoder for the format"
        for batch in columnar.batches(run, share, self.batch_bytes, self._most_files):
            parts = {place: Selection(run[place].source, groups) for place, groups in batch}
            if reason or not (names and decoder):
                for place, part in parts.items():
                    yield from self._on_host(part, place, schema, reason or "only row counts were wanted", 0)
            elif together := self._together(decoder, parts, schema):
                yield together.pop()
            else:
                for place, part in parts.items():
                    yield from self._alone(decoder, part, place, schema, share)

    def _together(self, decoder: columnar.Decoder, parts: dict[int, Selection], schema: pa.Schema) -> list[Batch]:
        """Small files in one call, if cuDF takes them. The batch is in a list so that the caller can let go of it."""
        if len(parts) == 1 or self._low_memory or not decoder.takes_several_files:
            return []
        first = min(parts)
        try:
            with _io(parts[first].source.file.path):
                (frame,) = decoder.read(list(parts.values()), schema, self.stream, None)
        except (RuntimeError, ValueError, columnar.Misread):
            return []
        self._allow_metadata(parts.values(), schema)
        return [(frame, first, [_total(parts[p], "rows") if p in parts else 0 for p in range(first, max(parts) + 1)])]

    def _alone(
        self, decoder: columnar.Decoder, part: Selection, place: int, schema: pa.Schema, share: float
    ) -> Iterator[Batch]:
        self._allow_metadata([part], schema)
        large, done = self._low_memory or _total(part, "decoded_bytes") * share > self.batch_bytes, 0
        try:
            with _io(part.source.file.path):
                for frame in decoder.read([part], schema, self.stream, self.batch_bytes if large else None):
                    done += frame.num_rows
                    yield frame, place, [frame.num_rows]
                    del frame
        except (RuntimeError, ValueError, columnar.Misread) as error:
            cause = re.sub(r"CUDF failure at: ?\S+ ", "", str(error))[:100]
            yield from self._on_host(part, place, schema, f"cuDF could not decode them ({cause})", done)

    def _allow_metadata(self, parts: Iterable[Selection], schema: pa.Schema) -> None:
        """For one call of cuDF, which reads the whole footer and every page index, whichever columns it decodes."""
        small_reads = _SMALL_READ * sum(len(leaf_types(dtype)) for dtype in schema.types)
        for part in parts:
            file, groups, stored = part.source.file, part.source.contents.groups, COLUMNAR[part.source.layout.format]
            footer = file.size if file.size <= _TINY_FILE_BYTES else stored.metadata_bytes(file)
            small = sum(min(groups[group].stored_bytes, small_reads) for group in part.groups)
            self.usage.metadata_bytes += _FOOTER_BYTES + footer + small

    def _on_host(self, part: Selection, place: int, schema: pa.Schema, reason: str, skip: int) -> Iterator[Batch]:
        stored = _total(part, "stored_bytes") * len(schema) // max(1, len(part.source.schema))
        if len(schema):
            self.usage.host_read_bytes += stored
            self.usage.off_fast_path[f"decoded on the host: {reason}"] += stored
        for frame in cpu.read_frames(part, place, schema, min(self.batch_bytes, self._host.batch_bytes)):
            frame, skip = self._host.compute.slice(frame, skip, frame.num_rows), max(0, skip - frame.num_rows)
            yield self._uploaded(frame), place, [frame.num_rows]

    def _uploaded(self, frame: Frame) -> Frame:
        return self.compute.from_host(frame.to_arrow()) if frame.columns else frame

    @contextlib.contextmanager
    def open_text(self, source: Source, start: int, stop: int) -> Iterator[Window]:
        with _io(source.file.path):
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
            parsed = parser.parse(text, last=last)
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
        return self._uploaded(frame), block

    def _to_device(self, chunk: bytes) -> DeviceText:
        data = cupy.empty(len(chunk) + DeviceText.SPARE, np.uint8)
        data[: len(chunk)].set(np.frombuffer(chunk, np.uint8))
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
            reason = "encoded on the host: cuDF lacks the codec, or would change a type of time"
            self.usage.off_fast_path[reason] += self.compute.nbytes(frame)
            write_parquet(self.compute.to_host(frame), file, codec)


def _total(part: Selection, measure: str) -> int:
    return sum(getattr(part.source.contents.groups[group], measure) for group in part.groups)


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
