"""A text file as a stream of uncompressed bytes, whatever it is packed in."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from gdspipe._errors import DataError
from gdspipe._model import Layout

MAX_RECORD_BYTES = 128 << 20
TOO_LONG = f"is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB (are its line ends missing?)"
Read = Callable[[int], bytes]
"""Gives about that many bytes, and none only at the end."""

_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd", b"\xfd7zXZ\0": "xz"}
_MAGIC |= {b"PK\3\4": "zip", b"PK\5\6": "zip"}
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def detect_compression(head: bytes) -> str | None:
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bz2"
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


def detect_encoding(head: bytes, declared: str | None) -> tuple[str, int]:
    """The encoding, and the length of its byte order mark."""
    for bom, name in _BOMS.items():
        if head.startswith(bom) and (not declared or name.startswith(declared)):
            return name, len(bom)
    if declared:
        return (f"{declared}-le" if declared in ("utf-16", "utf-32") else declared), 0
    even, odd = head[:400:2].count(0), head[1:400:2].count(0)
    if max(even, odd) > len(head[:400]) / 4 and min(even, odd) <= max(even, odd) / 10:
        return ("utf-16-le" if odd > even else "utf-16-be"), 0
    return ("cp1252" if is_windows_1252(iter([head])) else "utf-8"), 0


def is_windows_1252(blocks: Iterator[bytes]) -> bool:
    """Whether there are bytes that UTF-8 forbids and none that it needs. A mix is damaged UTF-8."""
    decoder, invalid = codecs.getincrementaldecoder("utf-8")("surrogateescape"), False
    for block in blocks:
        if not block.isascii():
            text = decoder.decode(block)
            if not text.encode(errors="ignore").isascii():
                return False
            invalid = invalid or not text.isascii()
    return invalid


def is_transcoded(encoding: str) -> bool:
    """Whether separators cannot be found in the raw bytes, so that the file is read in sequence as UTF-8."""
    return not (encoding == "utf-8" or encoding.startswith(("cp125", "iso8859", "mac-", "koi8", "cp437")))


def block_encoding(layout: Layout) -> str:
    """The encoding of the bytes that `open_text` gives."""
    return "utf-8" if is_transcoded(layout.encoding) else layout.encoding


def is_utf8(data: bytes | memoryview) -> bool:
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def decode_text(data: bytes, encoding: str) -> str:
    """Text in a one-byte encoding. As on Windows, a byte with no character is the control code of that number."""
    return data.decode(encoding, "gdspipe-latin-1")


def _as_latin_1(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("gdspipe-latin-1", _as_latin_1)


def shown(data: bytes, encoding: str) -> str:
    """A rejected record's text, with any byte that is not text as an escape."""
    return data.decode(encoding, "backslashreplace")


def stored_length(block: bytes, layout: Layout) -> int:
    """How many uncompressed bytes of the file became this block."""
    if is_transcoded(layout.encoding):
        return len(block.decode(errors="replace").encode(layout.encoding, "replace"))
    return len(block)


@contextlib.contextmanager
def open_inflated(path: str, compression: str | None, start: int = 0) -> Iterator[Read]:
    with contextlib.ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(open(path, "rb"))
        if compression:
            with _damage(compression):
                file = stack.enter_context(_INFLATERS[compression](file))
                file.read(start)
        else:
            file.seek(start)

        def read(size: int) -> bytes:
            with _damage(compression):
                return file.read(size)

        yield read


@contextlib.contextmanager
def open_text(path: str, layout: Layout, start: int) -> Iterator[Read]:
    """The stream from byte `start`. A JSON array comes out as JSON Lines, with every record where it was."""
    with open_inflated(path, layout.compression, start) as read:
        if is_transcoded(layout.encoding):
            read = _as_utf8(read, layout.encoding)
        yield as_lines(read) if layout.format == "json" else read


@contextlib.contextmanager
def _damage(compression: str | None) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
        if getattr(error, "errno", None) or not compression:  # the disk's fault, not the data's
            raise
        raise DataError(f"its {compression} stream is damaged or cut short ({error})") from None


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not any(part.startswith((".", "__MACOSX")) for part in member.filename.split("/"))
    ]
    if any(member.filename in ("[Content_Types].xml", "mimetype") for member in members):
        raise DataError("it is an office document, which must be saved as CSV first")
    if len(members) != 1:
        raise DataError(f"it is a zip of {len(members)} files, and only a zip of one is read without unpacking")
    return archive.open(members[0])


_INFLATERS: dict[str, Callable[..., Any]] = {
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zip": _only_member,
    "zstd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


def _as_utf8(read: Read, encoding: str) -> Read:
    decoder = codecs.getincrementaldecoder(encoding)()

    def transcoded(size: int) -> bytes:
        try:
            while raw := read(size):
                if text := decoder.decode(raw):
                    return text.encode()
            return decoder.decode(b"", final=True).encode()
        except UnicodeError as error:
            raise DataError(f"it is not valid {encoding} ({error}); --encoding names another") from None

    return transcoded


def as_lines(read: Read) -> Read:
    """Rewrite a JSON array, or objects that span lines, byte for byte: one line end between records and none within."""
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
        out[places[np.isin(marks, list(b"\r\n")) & (after > 0)]] = ord(" ")
        between = (outer & np.isin(marks, list(b"[]"))) | ((marks == ord(",")) & (after == 1) & listed)
        out[places[between]] = ord("\n")
        depth, in_array = int(after[-1]), bool(listed[-1])
        return out.tobytes()

    return lines


_STRUCTURE = np.isin(np.arange(256), list(b"[]{},\r\n"))
