"""Look at the start or the footer of each file: its format, dialect and a sample of its values. Runs on workers."""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gdspipe._errors import DataError, GdspipeError
from gdspipe._model import Contents, Layout, ReadOptions, SourceFile
from gdspipe._sources.columnar import ParquetInspector, inspect_orc
from gdspipe._text import delimited, dialect, json_lines, shapes, stream
from gdspipe._text.records import after_last_line_end
from gdspipe._text.shapes import Shapes

_HEAD_BYTES = 64 << 10
_SAMPLE_BYTES = 1 << 20
_SNIFF_BYTES = 1 << 20
_QUICK_SECONDS = 200e-6  # for a file that is in the page cache and like the one before
_GRACE_SECONDS = 0.05
_turn = threading.Lock()
PACKED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".zip")
_SUFFIXES = {".parquet": "parquet", ".parq": "parquet", ".pq": "parquet", ".orc": "orc"}
_SUFFIXES |= {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json"}
_JSON_START = re.compile(rb'\s*(?:\{\s*(?:"(?:[^"\\]|\\.)*"\s*:|\})|\[\s*(?:\{\s*["}]|\]\s*$))')
_CONTROL = re.compile(rb"[\0\2-\x08\x0e-\x19]")
_OTHERS = (
    (rb"PAR1|ORC", "a Parquet or ORC file inside a compressed one, which must be unpacked first"),
    (rb".{257}ustar", "a tar archive, which must be unpacked first"),
    (rb"\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY|7z\xbc\xaf|Rar!|\x1f\x8b", "packed in a way that must be undone first"),
    (rb"\xd0\xcf\x11\xe0", "an office document, which must be saved as CSV first"),
    (rb"Obj\x01|ARROW1|SQLite format 3", "an Avro, Arrow or SQLite file, which must be converted to Parquet first"),
)


@dataclass
class Inspection:
    contents: list[Contents] = field(default_factory=list)
    shapes: dict[str, Shapes] = field(default_factory=dict)  # by family
    guesses: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # and the files they are about
    strays: dict[str, str] = field(default_factory=dict)  # by column, a word among its numbers
    bad_start: str | None = None  # a JSON file's first record, to explain a dataset that shows no column


def inspect_files(files: Sequence[SourceFile], options: ReadOptions) -> Inspection:
    inspector = _Inspector(options, _SAMPLE_BYTES // len(files))
    for file in _taking_turns(files):
        try:
            if file.fault:
                raise DataError(file.fault)
            contents = inspector.inspect(file) if file.size else Contents()
        except DataError as error:
            contents = Contents(fault=str(error))
        except OSError as error:
            raise GdspipeError(
                f"{file.path}: cannot be read: {error.strerror or error}.\nCheck that the workers' user may read it."
            ) from None
        inspector.result.contents.append(contents)
    return inspector.finish()


def _taking_turns(files: Sequence[SourceFile]) -> Iterator[SourceFile]:
    """Threads that never wait for a disk only fight over the GIL, at half the speed of one. Slow ones run together."""
    with contextlib.ExitStack() as turn:
        if _turn.acquire(timeout=1):
            turn.callback(_turn.release)
        deadline, blocks = time.monotonic() + _GRACE_SECONDS, _blocks_read()
        for done, file in enumerate(files):
            if done % 16 == 1 and (time.monotonic() > deadline + done * _QUICK_SECONDS or _blocks_read() > blocks):
                turn.close()
            yield file


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock


class _Inspector:
    def __init__(self, options: ReadOptions, share: int) -> None:
        self.options, self.share, self.result = options, share, Inspection()
        self._parquet = ParquetInspector(options)
        self._layouts: dict[Layout, Layout] = {}  # one object each, so that it is pickled once
        self._firsts: dict[Layout, str] = {}
        self._samples: dict[Layout, bytearray] = defaultdict(bytearray)
        self._detector = dialect.Detector(options)

    def inspect(self, file: SourceFile) -> Contents:
        magic, end = _both_ends(file, self._parquet.end_bytes)
        if magic.startswith(b"PAR1") and not file.disputed and (alike := self._parquet.recognise(end, file.size)):
            return alike
        tail = end[-4:]
        stem, suffix = os.path.splitext(file.path.lower())
        suffix = os.path.splitext(stem)[1] if suffix in PACKED else suffix
        compression, named = stream.detect_compression(magic), _SUFFIXES.get(suffix)
        if self.options.format:
            kind = self.options.format
        elif magic.startswith(b"PAR1") and (tail == b"PAR1" or not _is_text(magic)):
            kind = "parquet"
        elif magic.startswith(b"ORC") and not _is_text(magic + tail):
            kind = "orc"
        else:
            kind = named if named in ("parquet", "orc") and not compression else "text"
        if kind == "parquet":
            return self._parquet.inspect(file.path, file.size, file.disputed)
        if kind == "orc":
            return inspect_orc(file.path, file.size)
        return self._inspect_text(file, compression, suffix)

    def _inspect_text(self, file: SourceFile, compression: str | None, suffix: str) -> Contents:
        size = max(_HEAD_BYTES, self.share)
        with stream.open_inflated(file.path, compression) as read:
            raw = read(size)
            while True:
                whole = len(raw) < size
                if contents := self._detect(file, raw, compression, suffix, whole=whole):
                    return contents
                if size >= stream.MAX_RECORD_BYTES:
                    raise DataError(f"its first record {stream.TOO_LONG}")
                size = min(8 * size, stream.MAX_RECORD_BYTES)
                raw += read(size - len(raw))

    def _detect(
        self, file: SourceFile, raw: bytes, packing: str | None, suffix: str, *, whole: bool
    ) -> Contents | None:
        """What the file holds, or None if more of it must be seen."""
        encoding, mark = stream.detect_encoding(raw, self.options.encoding or file.encoding)
        transcoded = stream.is_transcoded(encoding)
        head = raw[mark:].decode(encoding, "replace").encode() if transcoded else raw[mark:]
        if not head or head.isspace():
            return Contents() if whole else None
        kind = self.options.format or _text_format(head, suffix)
        if kind != "json" and not whole:
            head = head[: after_last_line_end(head, len(head))]
            if not head or head.isspace():
                return None
        if kind in ("csv", "tsv"):
            enough = whole or len(raw) >= stream.MAX_RECORD_BYTES  # so a quote that is still open is never closed
            found = self._detector.detect(head, "utf-8" if transcoded else encoding, whole=enough, tabbed=kind == "tsv")
            if not found or not found.dialect:
                return Contents() if found else None
            layout, guesses, start = Layout("csv", packing, encoding, found.dialect), list(found.guesses), found.start
            records, cuttable = head[start:], not found.multiline
            start = mark + stream.stored_length(head[:start], layout)
        else:
            layout, guesses, start, cuttable = Layout(kind, packing, encoding), [], mark, kind == "jsonl"
            lines = stream.as_lines(lambda _: head)(0) if kind == "json" else head
            records = lines if whole else lines[: after_last_line_end(lines, len(lines))]
            if not whole and not records.strip():
                return None
            if layout not in self._layouts and (fault := json_lines.first_fault(records, layout)):
                self.result.bad_start = self.result.bad_start or f"{file.path}, {fault}"
            if whole and json_lines.is_wrapped_table(records):
                guesses.append(
                    "it is one JSON object, and so one row (for more, save its records as an array or lines)"
                )
        if encoding == "cp1252" and not self.options.encoding:
            guesses.append("it is not UTF-8, and is read as Windows-1252 (--encoding names another)")
        for guess in guesses:
            self.result.guesses[guess].append(file.path)
        layout = self._layouts.setdefault(layout, layout)
        self._firsts.setdefault(layout, file.path)
        self._keep_sample(layout, records)
        return Contents(layout, start, cuttable=cuttable and not (packing or transcoded or file.uncut))

    def _keep_sample(self, layout: Layout, records: bytes) -> None:
        sample = self._samples[layout]
        if len(sample) < _SAMPLE_BYTES:
            sample += delimited.whole_records(records + b"\n", layout.dialect) if layout.dialect else records
            sample += b"\n"

    def finish(self) -> Inspection:
        for layout, sample in self._samples.items():
            if layout.dialect:
                found, strays = delimited.sample(bytes(sample), layout, self.options)
                self.result.strays |= strays
            else:
                try:
                    found = json_lines.sample(bytes(sample), layout, self.options)
                except DataError as error:
                    raise DataError(f"{self._firsts[layout]} and files like it: {error}.") from None
            self.result.shapes[layout.family] = shapes.merge_columns(self.result.shapes.get(layout.family, {}), found)
        self.result.guesses = dict(self.result.guesses)
        return self.result


def _both_ends(file: SourceFile, length: int) -> tuple[bytes, bytes]:
    """The first bytes and, if they may be Parquet's or ORC's, so many of the last."""
    descriptor = os.open(file.path, os.O_RDONLY)
    try:
        magic = os.read(descriptor, 16)
        columnar = magic.startswith((b"PAR", b"ORC"))
        return magic, os.pread(descriptor, length, max(0, file.size - length)) if columnar else b""
    finally:
        os.close(descriptor)


def _is_text(data: bytes) -> bool:
    return not re.search(rb"[\0-\x08\x0e-\x1f]", data)


def _text_format(head: bytes, suffix: str) -> str:
    if not _is_text(head[:512]) and (other := next((n for magic, n in _OTHERS if re.match(magic, head, re.S)), None)):
        raise DataError(f"it is {other}")
    if len(_CONTROL.findall(head[:4096])) > max(2, len(head[:4096]) // 50) or head.startswith(b"%PDF"):
        raise DataError("it is not text, Parquet or ORC (--format and --encoding override detection)")
    head = head[:_SNIFF_BYTES]
    if _SUFFIXES.get(suffix) not in ("json", "jsonl") and not _JSON_START.match(head):
        return "tsv" if suffix in (".tsv", ".tab") else "csv"
    first, _, rest = head.strip().replace(b"\r", b"\n").partition(b"\n")
    if first.startswith(b"[") and (_SUFFIXES.get(suffix) != "jsonl" or _JSON_START.match(head)):
        return "json"
    try:
        json.loads(first.decode(errors="replace"))
    except (ValueError, RecursionError):
        spans_lines = first.startswith(b"{") and rest and not re.match(rb'\s*\{".*\}\s*(?:\n|$)', rest)
        return "json" if spans_lines else "jsonl"
    return "jsonl"
