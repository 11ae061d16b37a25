"""Delimited text and JSON as files: opening them, and finding each one's dialect and a sample of its values."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gdspipe._errors import DataError
from gdspipe._formats.signatures import text_format
from gdspipe._model import JSON, Contents, Layout, ReadOptions, SourceFile
from gdspipe._store import store
from gdspipe._text import delimited, dialect, encodings, json_lines, packing, shapes, stream, totals
from gdspipe._text.cut_points import record_starts
from gdspipe._text.packing import Inflated, Read
from gdspipe._text.records import after_last_line_end
from gdspipe._text.shapes import Shapes

_HEAD_BYTES = 64 << 10
_SAMPLE_BYTES = 1 << 20
_ENCODING_BLOCKS = 64  # of 1 MiB, searched for accented letters
_MOST_JSON_KINDS = 64


@dataclass
class TextEvidence:
    """What the samples of some text files showed."""

    shapes: dict[str, Shapes] = field(default_factory=dict)  # by family
    guesses: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # and the files they are about
    strays: dict[str, str] = field(default_factory=dict)  # by column, a word among its numbers
    bad_start: str | None = None  # a JSON file's first record, to explain a dataset that shows no column
    json_keys: dict[frozenset[str], str] = field(default_factory=dict)  # those near a file's start, and one such file
    lone_objects: dict[str, frozenset[str]] = field(default_factory=dict)  # the keys of `.json` files of one record
    sparse: str | None = None  # a JSON file whose keys are values, such as ids, and not columns

    def merged(self, later: "TextEvidence") -> "TextEvidence":
        return TextEvidence(
            shapes.merge_families(self.shapes, later.shapes),
            {key: self.guesses.get(key, []) + later.guesses.get(key, []) for key in self.guesses | later.guesses},
            self.strays | later.strays,
            self.bad_start or later.bad_start,
            self.json_keys | later.json_keys | self.json_keys,
            self.lone_objects | later.lone_objects,
            self.sparse or later.sparse,
        )


@contextlib.contextmanager
def open_inflated(path: str, compression: str | None, start: int = 0, threads: int = 1) -> Iterator[Inflated]:
    """A file's uncompressed bytes, from `start`."""
    with store.open_file(path) as file, packing.inflated(file, compression, start, threads) as read:
        yield read


@contextlib.contextmanager
def open_text(path: str, layout: Layout, start: int) -> Iterator[Read]:
    with open_inflated(path, layout.compression, start) as read:
        yield stream.as_records(read, layout)


class TextInspector:
    def __init__(self, options: ReadOptions, files: int, shard_size: int | None) -> None:
        self._shard_size = shard_size
        self.options, self.share, self.result = options, _SAMPLE_BYTES // files, TextEvidence()
        self._layouts: dict[Layout, Layout] = {}  # Equal layouts share an object, which is pickled once.
        self._firsts: dict[Layout, str] = {}
        self._samples: dict[Layout, bytearray] = defaultdict(bytearray)
        self._detector = dialect.Detector(options)
        self._json_heads: dict[frozenset[str], tuple[str, bytes]] = {}  # one file for each kind of first record

    def inspect(self, file: SourceFile, compression: str | None, suffix: str) -> Contents:
        size = max(_HEAD_BYTES, self.share)
        with open_inflated(file.path, compression) as read:
            raw = read(size)
            while True:
                whole = len(raw) < size
                encoding, mark = self._encoding(file, raw, compression, whole=whole)
                if contents := self._detect(file, raw, Layout("", compression, encoding), mark, suffix, whole=whole):
                    return contents
                if size >= stream.MAX_RECORD_BYTES:
                    raise DataError(f"its first record {stream.TOO_LONG}")
                size = min(8 * size, stream.MAX_RECORD_BYTES)
                raw += read(size - len(raw))

    def _encoding(self, file: SourceFile, raw: bytes, compression: str | None, *, whole: bool) -> tuple[str, int]:
        """The encoding, and the length of its byte order mark."""
        stated, mark = encodings.stated_encoding(raw, self.options.encoding)
        if stated or (not file.encoding and encodings.starts_as_utf8(raw, whole=whole)):
            return stated or "utf-8", mark
        with open_inflated(file.path, compression) as read:
            blocks = itertools.islice(iter(lambda: read(1 << 20), b""), _ENCODING_BLOCKS)
            guessed = file.encoding or encodings.guess_encoding(blocks)
        if not guessed.startswith("utf"):
            name = guessed.replace("cp125", "Windows-125")
            self.result.guesses[f"it is not UTF-8, and is read as {name} (--encoding names another)"].append(file.path)
        return guessed, 0

    def _detect(
        self, file: SourceFile, raw: bytes, layout: Layout, mark: int, suffix: str, *, whole: bool
    ) -> Contents | None:
        """What the file holds, or None if more of it must be seen. `layout` has its packing and encoding so far."""
        head = _as_block(raw[mark:], layout)
        if not head or head.isspace():
            return Contents() if whole else None
        kind = self.options.format or text_format(head, suffix)
        if kind != "json" and not whole:
            head = head[: after_last_line_end(head, len(head))]
            if not head or head.isspace():
                return None
        if kind in ("csv", "tsv"):
            enough = whole or len(raw) >= stream.MAX_RECORD_BYTES  # An open quote then stays open.
            encoding = stream.block_encoding(layout)
            found = self._detector.detect(head, encoding, file.quoting, whole=enough, tabbed=kind == "tsv")
            if not found or not found.dialect:
                return Contents() if found else None
            layout = replace(layout, format="csv", dialect=found.dialect, separator=found.separator)
            head = stream.with_stand_in(head, found.separator) if found.separator else head
            records, multiline, guesses = head[found.start :], found.multiline or file.multiline, list(found.guesses)
            start = mark + stream.stored_length(head[: found.start], layout)
            layout = _with_total(file, layout, records, whole=whole)
        else:
            layout, start, multiline = replace(layout, format=kind), mark, False
            lines = stream.as_lines(lambda _: head)(0) if kind == "json" else head
            records = lines if whole else lines[: after_last_line_end(lines, len(lines))]
            if not whole and not records.strip():
                return None
            guesses = self._study_json(file.path, layout, records, whole=whole, suffix=suffix)
        for guess in guesses:
            self.result.guesses[guess].append(file.path)
        layout = self._layouts.setdefault(layout, layout)
        self._firsts.setdefault(layout, file.path)
        self._keep_sample(layout, records)
        cuttable = not (stream.is_sequential(layout) or file.uncut)
        if not (cuttable and multiline and layout.dialect):
            return Contents(layout, start, cuttable=cuttable)

        def read_at(offset: int, length: int) -> bytes:
            return store.read_ranges(file.path, (offset, length))[0]

        starts = record_starts(read_at, start, file.size, layout.dialect, self._shard_size)
        return Contents(layout, start, cuttable=bool(starts), record_starts=starts)

    def _study_json(self, path: str, layout: Layout, records: bytes, *, whole: bool, suffix: str) -> list[str]:
        """Note what the file's first record shows, and return the notices about it."""
        first = json_lines.first_record(records, layout)
        if not first and layout not in self._layouts and (fault := json_lines.first_fault(records, layout)):
            self.result.bad_start = self.result.bad_start or f"{path}, {fault}"
        single = whole and after_last_line_end(stripped := records.strip(), len(stripped)) == 0
        if single and first and suffix == ".json":
            self.result.lone_objects[path] = frozenset(first)
        elif first and len(self._json_heads) < _MOST_JSON_KINDS:
            self._json_heads.setdefault(frozenset(first), (path, records))
        return [notice] if single and (notice := json_lines.wrapped_table(first)) else []

    def _keep_sample(self, layout: Layout, records: bytes) -> None:
        sample = self._samples[layout]
        if len(sample) < _SAMPLE_BYTES:
            sample += delimited.whole_records(records + b"\n", layout.dialect) if layout.dialect else records
            sample += b"\n"

    def finish(self) -> TextEvidence:
        for layout, sample in self._samples.items():
            if layout.dialect:
                found, strays = delimited.sample(bytes(sample), layout, self.options)
            else:
                try:
                    found, strays, sparse = json_lines.sample(bytes(sample), layout, self.options)
                except DataError as error:
                    raise DataError(f"{self._firsts[layout]} and files like it: {error}.") from None
                self.result.sparse = self._firsts[layout] if sparse else self.result.sparse
            self.result.strays |= strays
            self.result.shapes[layout.family] = shapes.merge_columns(self.result.shapes.get(layout.family, {}), found)
        known = frozenset(self.result.shapes.get(JSON, ())).union(*self._json_heads)
        for first, (path, records) in self._json_heads.items():
            self.result.json_keys.setdefault(first | json_lines.keys_among(records, known - first), path)
        self.result.guesses = dict(self.result.guesses)
        return self.result


def _as_block(raw: bytes, layout: Layout) -> bytes:
    return raw.decode(layout.encoding, "replace").encode() if encodings.is_transcoded(layout.encoding) else raw


def _with_total(file: SourceFile, layout: Layout, records: bytes, *, whole: bool) -> Layout:
    """The end of a long stream cannot be seen yet, so its reader looks for a total there."""
    assert layout.dialect
    tail = records
    if not whole:
        if stream.is_sequential(layout):
            return layout
        with open_inflated(file.path, None, max(0, file.size - totals.TAIL_BYTES)) as read:
            tail = read(totals.TAIL_BYTES)
    return totals.with_total(layout, records, tail, whole=whole)
