"""A text file as a stream of lines that the decoders take, whatever its packing, encoding and separator."""

import codecs

import numpy as np

from gdspipe._errors import DataError
from gdspipe._model import Layout
from gdspipe._text.encodings import is_transcoded
from gdspipe._text.packing import Read

MAX_RECORD_BYTES = 128 << 20
TOO_LONG = f"is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB (are its line ends missing?)"
STAND_IN = "\x1f"
"""Takes the place of a separator of several characters."""


def is_sequential(layout: Layout) -> bool:
    """Whether the host must rewrite the file's bytes from its start, so that it cannot be cut."""
    return bool(layout.compression) or not keeps_lengths(layout)


def block_encoding(layout: Layout) -> str:
    """The encoding of the bytes that `as_records` gives."""
    return "utf-8" if is_transcoded(layout.encoding) else layout.encoding


def shown(data: bytes, layout: Layout) -> str:
    """A rejected record's text, with any byte that is not text as an escape."""
    return data.decode(block_encoding(layout), "backslashreplace").replace(STAND_IN, layout.separator or STAND_IN)


def keeps_lengths(layout: Layout) -> bool:
    """Whether a block is as long as the uncompressed bytes that it came from."""
    return not (layout.separator or layout.format == "json" or is_transcoded(layout.encoding))


def stored_length(block: bytes, layout: Layout) -> int:
    """How many uncompressed bytes of the file became this block."""
    if layout.separator:
        block = block.replace(STAND_IN.encode(), layout.separator.encode())
    if layout.format == "json":
        block = block.replace(b"\r", b"")
    if is_transcoded(layout.encoding):
        return len(block.decode(errors="replace").encode(layout.encoding, "replace"))
    return len(block)


def as_records(read: Read, layout: Layout) -> Read:
    """The stream as lines of one record each, with a separator of one byte."""
    if is_transcoded(layout.encoding):
        read = _as_utf8(read, layout.encoding)
    if layout.separator:
        read = _with_stand_in(read, layout.separator)
    return as_lines(read) if layout.format == "json" else read


def with_stand_in(data: bytes, separator: str) -> bytes:
    if STAND_IN.encode() in data:
        raise DataError(f"it has the control character 0x1F, which cannot go with the separator {separator!r}")
    return data.replace(separator.encode(), STAND_IN.encode())


def _with_stand_in(read: Read, separator: str) -> Read:
    def rewritten(size: int) -> bytes:
        data = read(size)
        while data and data[-1] in separator.encode() and (more := read(64)):  # never stop inside a separator
            data += more
        return with_stand_in(data, separator)

    return rewritten


def _as_utf8(read: Read, encoding: str) -> Read:
    texts = codecs.iterdecode(iter(lambda: read(1 << 20), b""), encoding)

    def transcoded(size: int) -> bytes:
        try:
            return next(texts, "").encode()
        except UnicodeError as error:
            raise DataError(f"it is not valid {encoding} ({error}); --encoding names another") from None

    return transcoded


def as_lines(read: Read) -> Read:
    """Rewrite a JSON array, or objects that span or share lines, to have line ends between records and none within.

    Every byte keeps its place, but for a CR that is added after each object outside an array.
    """
    depth, in_string, in_array, escaped = 0, False, False, False

    def lines(size: int) -> bytes:
        nonlocal depth, in_string, in_array, escaped
        raw = read(size)
        if not raw:
            if depth or in_string:
                raise DataError("its JSON ends before every bracket and quote is closed, so it was cut short")
            return raw
        masked = (b"_" + raw[1:] if escaped else raw).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escaped = masked.endswith(b"\\")
        data, out = np.frombuffer(masked, np.uint8), np.frombuffer(raw, np.uint8).copy()
        quoted = np.logical_xor.accumulate(data == ord('"')) ^ in_string
        in_string = bool(quoted[-1])
        places = np.flatnonzero(_STRUCTURE[data] & ~quoted)
        if not len(places):
            return raw
        marks = data[places]
        steps = np.isin(marks, list(b"[{")).astype(np.int64) - np.isin(marks, list(b"]}"))
        after = depth + np.cumsum(steps)
        outer = ((after == 1) & (steps > 0)) | ((after == 0) & (steps < 0))
        latest = np.maximum.accumulate(np.where(outer, np.arange(len(marks)), -1))
        listed = np.where(latest < 0, in_array, marks[latest] == ord("["))
        line_ends = np.isin(marks, list(b"\r\n"))
        out[places[line_ends]] = np.where(after[line_ends] > 0, ord(" "), ord("\n"))
        between = (outer & np.isin(marks, list(b"[]"))) | ((marks == ord(",")) & (after == 1) & listed)
        out[places[between]] = ord("\n")
        depth, in_array = int(after[-1]), bool(listed[-1])
        return np.insert(out, places[outer & (marks == ord("}"))] + 1, ord("\r")).tobytes()

    return lines


_STRUCTURE = np.isin(np.arange(256), list(b"[]{},\r\n"))
