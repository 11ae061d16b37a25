"""Read one piece of a text file, block by block, on either engine."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from gdspipe._engines import staging
from gdspipe._engines.cpu import StreamWindow
from gdspipe._engines.lane import Lane, PlanOutdated, Window
from gdspipe._engines.unpacking import Unpacker
from gdspipe._errors import DataError
from gdspipe._formats.reading import Findings, Reading
from gdspipe._formats.text import open_inflated, open_text
from gdspipe._frame import Frame
from gdspipe._model import Layout, Reject, Source, SourceFile
from gdspipe._store import store
from gdspipe._text import encodings, shapes, stream, totals
from gdspipe._text.delimited import QUOTE_ADVICE
from gdspipe._text.records import LINE_END, MAX_COLUMNS, after_last_line_end, grammar
from gdspipe._text.shapes import SLOW_BYTES, Block, Outgrown, Shapes

_MANY_KEYS = 256
_SCAN_BYTES = 8 << 20
_STREAM_BYTES = 28 << 20  # A block of a stream is decoded while the next is unpacked. malloc reuses those under 32 MiB.
_HELD = "\uffff"  # Unicode keeps this out of text, so it can stand for a backslash while the other escapes are undone
_ESCAPES = (
    ("\\\\", _HELD),
    *zip(("\\t", "\\n", "\\r", "\\b", "\\f", "\\v"), "\t\n\r\b\f\v", strict=True),
    (_HELD, "\\"),
)


class TextReader:
    """When values outgrow their types it reads on with wider ones, so that one pass finds every widening."""

    def __init__(self, lane: Lane, reading: Reading, unpacker: Unpacker) -> None:
        self._lane, self._schemas, self._unpacker = lane, dict(reading.text), unpacker
        self.outgrown: dict[str, Shapes] = {}
        self.share_read = 0.0  # of the piece that is open

    def blocks(self, source: Source) -> Iterator[tuple[Frame, Block]]:
        """Frames, and blocks whose rejects have offsets in the file."""
        layout = source.layout
        position, stop = _bounds(source)
        self._lane.usage.bytes_read += (stored := stored_bytes(source))
        size, can_read_more, head = self._block_bytes(layout), True, None
        with self._opened(source, position, stop) as (window, stored_position):
            while True:
                chunk, ended = window.peek(size)
                if not len(chunk):
                    return
                schema, last = self._schemas[layout.family], ended and stop in (None, source.file.size)
                if layout.dialect and stream.is_sequential(layout):  # inspection could not see its end
                    whole, head = position == source.contents.start, head or chunk[: 64 << 10]
                    layout = totals.with_total(layout, chunk if whole else head, chunk, whole=whole) if last else layout
                try:
                    frame, block = self._lane.decode_text(chunk, layout, schema, last=last, can_read_more=can_read_more)
                except Outgrown as outgrown:
                    self._widen(layout.family, outgrown.shapes)
                    size = self._block_bytes(layout)
                    continue
                ended = ended and not block.paused
                if ended and block.consumed < len(chunk):
                    was_careful = source.contents.record_starts or source.file.multiline
                    raise _read_again(source, uncut=True) if was_careful else _read_again(source, multiline=True)
                if not block.consumed:
                    if not can_read_more:
                        raise DataError(f"the record at byte {position:,} {stream.TOO_LONG}")
                    size, can_read_more = min(4 * size, stream.MAX_RECORD_BYTES), size < stream.MAX_RECORD_BYTES
                    continue
                self._check_assumptions(source, block)
                block.rejects = list(_located(block, chunk, position, layout))
                position += window.advance(block.consumed)
                reached = stored_position() if stored_position else position - source.piece.start
                self.share_read = min(1.0, reached / stored)
                del chunk
                yield self._as_typed(frame, layout), block
                if ended:
                    return
                size, can_read_more = SLOW_BYTES if block.paused else self._block_bytes(layout), True

    @contextlib.contextmanager
    def _opened(
        self, source: Source, start: int, stop: int | None
    ) -> Iterator[tuple[Window, Callable[[], int] | None]]:
        """A stream also tells its place in the stored file."""
        if stop is not None:
            with staging.open_text(self._lane, source, start, stop) as window:
                yield window, None
            return
        if self._lane.compute.engine == "gpu":
            usage, size = self._lane.usage, source.file.size
            usage.host_read_bytes += size
            usage.off_fast_path["unpacked on the host: compressed, transcoded or a JSON array"] += size
        with self._unpacker.opened(source) as (read, position):
            yield StreamWindow(read, source.layout), position

    def _as_typed(self, frame: Frame, layout: Layout) -> Frame:
        """Put back the long separators inside quoted text, and undo backslash escapes."""
        changes = [(stream.STAND_IN, layout.separator)] if layout.separator else []
        changes += _ESCAPES if layout.dialect and layout.dialect.escapes else ()
        for field in frame.schema if changes and frame.num_rows else ():
            for old, new in changes if field.type == pa.string() else ():
                column = self._lane.compute.text("replace", frame.column(field.name), old, new)
                frame = frame.with_column(field.name, field.type, column)
        return frame

    def _block_bytes(self, layout: Layout) -> int:
        """A JSON record takes room for each key that it lacks, so with very many keys a block holds fewer."""
        keys = 0 if layout.dialect else shapes.leaves(self._schemas[layout.family].shapes)
        size = min(self._lane.block_bytes, _STREAM_BYTES) if stream.is_sequential(layout) else self._lane.block_bytes
        return max(1, size * _MANY_KEYS // max(keys, _MANY_KEYS))

    def _widen(self, family: str, found: Shapes) -> None:
        schema = self._schemas[family]
        merged = shapes.merge_columns(schema.shapes, found)
        rules = schema.rules | {name: shapes.inferred_rule(merged[name], schema.options) for name in found}
        assert rules != schema.rules, "a value broke a rule that the evidence still allows"
        if shapes.leaves(merged) > MAX_COLUMNS:
            raise DataError(shapes.TOO_MANY_KEYS)
        self._schemas[family] = replace(schema, shapes=merged, rules=rules)
        self.outgrown[family] = shapes.merge_columns(self.outgrown.get(family, {}), found)

    def _check_assumptions(self, source: Source, block: Block) -> None:
        """A file whose first bytes were ASCII, or had no quotes, was only presumed to be UTF-8 or to quote its text."""
        file, layout = source.file, source.layout
        reasons = {reject.reason for reject in block.rejects}
        presumed = layout.encoding == "utf-8" and not self._schemas[layout.family].options.encoding
        if presumed and any("UTF-8" in reason for reason in reasons):
            encoding = _encoding_of(file, layout.compression)
            if encoding != "utf-8" and not file.encoding:
                raise _read_again(source, encoding=encoding)
        strays = layout.dialect and layout.dialect.stray_quotes and any(QUOTE_ADVICE in reason for reason in reasons)
        if strays and _never_quotes(file, layout, source.contents.start):
            raise _read_again(source, quoting="none", uncut=False, multiline=False)


def stored_bytes(source: Source) -> int:
    return (source.piece.stop or source.file.size) - source.piece.start


def _read_again(source: Source, **how: Any) -> PlanOutdated:
    return PlanOutdated(Findings({source.piece.file: source.file._replace(**how)}))


def _located(block: Block, chunk: Any, position: int, layout: Layout) -> Iterator[Reject]:
    passed = 0
    for reject in block.rejects:
        assert reject.offset is not None
        rewritten = stream.is_sequential(layout)
        position += stream.stored_length(chunk[passed : reject.offset], layout) if rewritten else reject.offset - passed
        passed = reject.offset
        yield replace(reject, offset=position)


@functools.lru_cache(64)
def _encoding_of(file: SourceFile, compression: str | None) -> str:
    with open_inflated(file.path, compression) as read:
        return encodings.guess_encoding(iter(lambda: read(_SCAN_BYTES), b""))


@functools.lru_cache(64)
def _never_quotes(file: SourceFile, layout: Layout, start: int) -> bool:
    """Whether every line is a whole row, and its quotes mostly enclose no field."""
    assert layout.dialect
    used, marks = grammar(layout.dialect.delimiter, "double", False), len(layout.dialect.names) - 1
    enclosed, stray, rest, ended = 0, 0, b"", False
    with open_text(file.path, layout, start) as read:
        while not ended:
            data, ended = rest + (more := read(_SCAN_BYTES)), not more
            stop = len(data) if ended else after_last_line_end(data, len(data))
            data, rest = data[:stop], data[stop:]
            if any(line.count(used.delimiter) != marks for line in data.splitlines() if line):
                return False
            counts = used.enclosed_and_stray(data)
            enclosed, stray = enclosed + counts[0], stray + counts[1]
    return stray >= max(1, enclosed)


def _bounds(source: Source) -> tuple[int, int | None]:
    """A piece owns the lines that start in it. The stop is None where the file's size does not tell it."""
    piece, first, layout = source.piece, source.contents.start, source.layout
    if stream.is_sequential(layout):
        assert piece.whole, "a stream cannot be read in pieces"
        return first, None
    if piece.whole:
        return first, source.file.size
    return _line_start(source, piece.start), source.file.size if piece.stop is None else _line_start(source, piece.stop)


def _line_start(source: Source, offset: int) -> int:
    """Where the first line at or after this offset begins."""
    if offset <= source.contents.start:
        return source.contents.start
    dialect = source.layout.dialect
    line_end = re.compile(dialect.line_end) if dialect and dialect.line_end else LINE_END
    position = offset - 1
    while position - offset < stream.MAX_RECORD_BYTES:
        (data,) = store.read_ranges(source.file.path, (position, max(4096, position - offset)))
        if not data:
            return source.file.size
        if match := line_end.search(data):
            return position + match.end()
        position += len(data)
    raise DataError(f"the record around byte {offset:,} {stream.TOO_LONG}")


def line_number(source: Source, offset: int) -> int | None:
    """For an error message, where counting is quick."""
    layout = source.layout
    if offset > 256 << 20:
        return None
    with open_inflated(source.file.path, layout.compression) as read:
        before = read(offset)
    if encodings.is_transcoded(layout.encoding):
        before = before.decode(layout.encoding, "replace").encode()
    return 1 + before.count(b"\n") + before.count(b"\r") - before.count(b"\r\n")
