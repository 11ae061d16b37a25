"""Compressed files as streams of their uncompressed bytes."""

import bz2
import contextlib
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow as pa

from gdspipe._errors import DataError
from gdspipe._text.gzip_streams import open_gzip

Read = Callable[[int], bytes]
"""Gives about that many bytes, and none only at the end."""

_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd", b"\xfd7zXZ\0": "xz"}
_MAGIC |= {b"PK\3\4": "zip", b"PK\5\6": "zip", b"\x04\x22\x4d\x18": "lz4", b"\xff\x06\0\0sNaPpY": "snappy"}
_WITHOUT_MAGIC = {".deflate": "zlib", ".zlib": "zlib", ".br": "brotli"}
_WITHOUT_MAGIC |= {".snappy": "Hadoop snappy", ".lz4": "Hadoop lz4"}
SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".zip", ".sz", *_WITHOUT_MAGIC)
_MOST_BLOCK_BYTES, _ARROW_READ_BYTES = 256 << 20, 1 << 20


def detect_compression(head: bytes, path: str) -> str | None:
    """By a file's first 16 bytes or, for the codecs that have no signature, by its suffix."""
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bz2"
    if found := next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None):
        return found
    if head.startswith((b"PAR1", b"ORC")):
        return None
    return "zlib" if head.startswith((b"x\x9c", b"x\xda")) else _WITHOUT_MAGIC.get(path[path.rfind(".") :].lower())


def unpacked_name(name: str) -> str:
    """`a.csv` for `a.csv.gz`."""
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


class Inflated:
    """A `Read` of a file's uncompressed bytes."""

    def __init__(self, stream: IO[bytes], file: IO[bytes], compression: str | None) -> None:
        self._stream, self._compression = stream, compression
        self.stored_position: Callable[[], int] = getattr(stream, "stored_position", file.tell)

    def __call__(self, size: int) -> bytes:
        with _damage(self._compression):
            return self._stream.read(size)


@contextlib.contextmanager
def inflated(file: IO[bytes], compression: str | None, start: int, threads: int = 1) -> Iterator[Inflated]:
    with contextlib.ExitStack() as stack:
        if compression:
            with _damage(compression):
                opened = open_gzip(file, threads) if compression == "gzip" else _STREAMS[compression](file)
                stream = stack.enter_context(opened)
                stream.read(start)
        else:
            (stream := file).seek(start)
        yield Inflated(stream, file, compression)


@contextlib.contextmanager
def _damage(compression: str | None) -> Iterator[None]:
    try:
        yield
    except (DataError, ImportError, MemoryError):
        raise
    except Exception as error:  # Each codec's library has errors of its own.
        if getattr(error, "errno", None) or not compression:  # That is the disk's fault, not the data's.
            raise
        raise DataError(f"its {compression} stream is damaged or cut short ({error})") from None


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    files = (member for member in archive.infolist() if not member.is_dir())
    members = [member for member in files if not re.search(r"(?:^|/)(?:\.|__MACOSX)", member.filename)]
    if any(member.filename in ("[Content_Types].xml", "mimetype") for member in members):
        raise DataError("it is an office document, which must be saved as CSV first")
    if len(members) != 1:
        raise DataError(f"it is a zip of {len(members)} files, and only a zip of one is read without unpacking")
    return archive.open(members[0])


class _Blocks(io.RawIOBase):
    """A stream of the blocks that cramjam unpacks, for the framings that no library reads as a stream."""

    def __init__(self, blocks: Iterator[Any]) -> None:
        self._blocks, self._block = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        import cramjam

        try:
            while not self._block and (block := next(self._blocks, None)) is not None:
                self._block = memoryview(block)
        except cramjam.DecompressionError as error:
            raise OSError(str(error)) from None
        size = min(len(buffer), len(self._block))
        buffer[:size], self._block = self._block[:size], self._block[size:]
        return size


def _exactly(file: IO[bytes], size: int) -> bytes:
    if size > _MOST_BLOCK_BYTES or len(data := file.read(size)) < size:
        raise EOFError("a block is incomplete")
    return data


def _hadoop_blocks(file: io.BufferedReader, codec: str) -> Iterator[memoryview]:
    """Each block has its uncompressed length, and then chunks that each start with their compressed one."""
    import cramjam

    while file.peek(1):
        if (left := int.from_bytes(_exactly(file, 4))) > _MOST_BLOCK_BYTES:
            raise EOFError("a block has an impossible length")
        while left:
            chunk, room = _exactly(file, int.from_bytes(_exactly(file, 4))), bytearray(left)
            if codec == "snappy":
                size = cramjam.snappy.decompress_raw_into(chunk, room)
            else:
                size = cramjam.lz4.decompress_block_into(chunk, room, output_len=left)
            left -= size
            yield memoryview(room)[:size]


def _snappy_frames(file: io.BufferedReader) -> Iterator[Any]:
    import cramjam

    signature = _exactly(file, 10)
    while file.peek(1):
        header = _exactly(file, 4)
        yield cramjam.snappy.decompress(signature + header + _exactly(file, int.from_bytes(header[1:], "little")))


def _by_arrow(file: IO[bytes], codec: str) -> pa.NativeFile:
    """Without the buffer, Arrow would wait for the GIL to read every 64 KiB."""
    return pa.input_stream(file, compression=codec, buffer_size=_ARROW_READ_BYTES)


_STREAMS: dict[str, Callable[..., Any]] = {
    "bz2": bz2.open,
    "xz": lzma.open,
    "zip": _only_member,
    "zstd": lambda file: _by_arrow(file, "zstd"),
    "lz4": lambda file: _by_arrow(file, "lz4"),
    "brotli": lambda file: _by_arrow(file, "brotli"),
    "zlib": lambda file: _by_arrow(file, "gzip"),  # Arrow's gzip codec reads both
    "snappy": lambda file: io.BufferedReader(_Blocks(_snappy_frames(file))),
    "Hadoop snappy": lambda file: io.BufferedReader(_Blocks(_hadoop_blocks(file, "snappy"))),
    "Hadoop lz4": lambda file: io.BufferedReader(_Blocks(_hadoop_blocks(file, "lz4"))),
}
