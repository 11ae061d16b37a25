"""Read one piece of a text file, block by block, on either engine."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gdspipe._engines.lane import Lane, Reading
from gdspipe._engines.outcomes import Amend
from gdspipe._errors import DataError
from gdspipe._frame import Frame
from gdspipe._model import Layout, Reject, Source, SourceFile
from gdspipe._text import shapes, stream
from gdspipe._text.records import LINE_END, MAX_COLUMNS
from gdspipe._text.shapes import Block, Outgrown, Shapes

_MANY_KEYS = 256


class TextReader:
    """When values outgrow their types it reads on with wider ones, so that one pass finds every widening."""

    def __init__(self, lane: Lane, reading: Reading) -> None:
        self._lane, self._schemas = lane, dict(reading.text)
        self.outgrown: dict[str, Shapes] = {}

    def blocks(self, source: Source) -> Iterator[tuple[Frame, Block]]:
        """Frames, and blocks whose rejects have offsets in the file."""
        layout = source.contents.layout
        assert layout
        position, stop = _bounds(source)
        self._lane.usage.bytes_read += (source.piece.stop or source.file.size) - source.piece.start
        size, patient = self._block_bytes(layout), True
        with self._lane.open_text(source, position, stop) as window:
            while True:
                chunk, ended = window.peek(size)
                if not len(chunk):
                    return
                schema, last = self._schemas[layout.family], ended and stop in (None, source.file.size)
                try:
                    frame, block = self._lane.decode_text(chunk, layout, schema, last=last, patient=patient)
                except Outgrown as outgrown:
                    self._widen(layout.family, outgrown.shapes)
                    size = self._block_bytes(layout)
                    continue
                if ended and block.consumed < len(chunk):
                    raise Amend(source.piece.file, source.file._replace(uncut=True))
                if not block.consumed:
                    if not patient:
                        raise DataError(f"the record at byte {position:,} {stream.TOO_LONG}")
                    size, patient = min(4 * size, stream.MAX_RECORD_BYTES), size < stream.MAX_RECORD_BYTES
                    continue
                self._question_encoding(source, block)
                block.rejects = list(_located(block, chunk, position, layout))
                position += window.advance(block.consumed)
                del chunk
                yield frame, block
                if ended:
                    return
                size, patient = self._block_bytes(layout), True

    def _block_bytes(self, layout: Layout) -> int:
        """A JSON record takes room for each key that it lacks, so with very many keys a block holds fewer."""
        keys = 0 if layout.dialect else shapes.leaves(self._schemas[layout.family].shapes)
        return max(1, self._lane.block_bytes * _MANY_KEYS // max(keys, _MANY_KEYS))

    def _widen(self, family: str, found: Shapes) -> None:
        schema = self._schemas[family]
        merged = shapes.merge_columns(schema.shapes, found)
        rules = schema.rules | {name: shapes.inferred_rule(merged[name], schema.options) for name in found}
        assert rules != schema.rules, "a value broke a rule that the evidence still allows"
        if shapes.leaves(merged) > MAX_COLUMNS:
            raise DataError(shapes.TOO_MANY_KEYS)
        self._schemas[family] = replace(schema, shapes=merged, rules=rules)
        self.outgrown[family] = shapes.merge_columns(self.outgrown.get(family, {}), found)

    def _question_encoding(self, source: Source, block: Block) -> None:
        """A file whose first bytes were ASCII was only presumed to be UTF-8."""
        layout = source.contents.layout
        assert layout
        presumed = layout.encoding == "utf-8" and not self._schemas[layout.family].options.encoding
        if presumed and any("UTF-8" in r.reason for r in block.rejects) and _is_1252(source.file, layout.compression):
            raise Amend(source.piece.file, source.file._replace(encoding="cp1252"))


def _located(block: Block, chunk: Any, position: int, layout: Layout) -> Iterator[Reject]:
    passed = 0
    for reject in block.rejects:
        assert reject.offset is not None
        transcoded = stream.is_transcoded(layout.encoding)
        position += (
            stream.stored_length(chunk[passed : reject.offset], layout) if transcoded else reject.offset - passed
        )
        passed = reject.offset
        yield replace(reject, offset=position)


@functools.lru_cache(64)
def _is_1252(file: SourceFile, compression: str | None) -> bool:
    with stream.open_inflated(file.path, compression) as read:
        return stream.is_windows_1252(iter(lambda: read(8 << 20), b""))


def _bounds(source: Source) -> tuple[int, int | None]:
    """A piece owns the lines that start in it. The stop is None where the file's size does not tell it."""
    piece, first, layout = source.piece, source.contents.start, source.contents.layout
    assert layout
    if layout.compression or stream.is_transcoded(layout.encoding) or layout.format == "json":
        return first, None
    if piece.whole:
        return first, source.file.size
    descriptor = os.open(source.file.path, os.O_RDONLY)
    try:
        stop = source.file.size if piece.stop is None else _line_start(descriptor, source.file, piece.stop, first)
        return _line_start(descriptor, source.file, piece.start, first), stop
    finally:
        os.close(descriptor)


def _line_start(descriptor: int, file: SourceFile, offset: int, first: int) -> int:
    """Where the first line at or after this offset begins."""
    if offset <= first:
        return first
    position = offset - 1
    while position - offset < stream.MAX_RECORD_BYTES:
        data = os.pread(descriptor, max(4096, position - offset), position)
        if not data:
            return file.size
        if match := LINE_END.search(data):
            return position + match.end()
        position += len(data)
    raise DataError(f"the record around byte {offset:,} {stream.TOO_LONG}")


def line_number(source: Source, offset: int) -> int | None:
    """For an error message, where counting is quick."""
    layout = source.contents.layout
    assert layout
    if offset > 256 << 20:
        return None
    with stream.open_inflated(source.file.path, layout.compression) as read:
        before = read(offset)
    if stream.is_transcoded(layout.encoding):
        before = before.decode(layout.encoding, "replace").encode()
    return 1 + before.count(b"\n") + before.count(b"\r") - before.count(b"\r\n")
