"""Inflate gzip with ISA-L, which is about twice as fast as zlib, or one large stream on several threads."""

import contextlib
import io
import struct
from typing import IO, Any

from gdspipe._isal import GzipFile, crc32

# Inflating one stream in parallel takes over three times the work, so it pays only with several cores and some data.
_LEAST_THREADS, _MOST_THREADS, _LEAST_BYTES = 5, 16, 16 << 20
_CHECK_BYTES = 4 << 20


def open_gzip(file: IO[bytes], threads: int = 1) -> Any:
    size = file.seek(0, io.SEEK_END) if threads >= _LEAST_THREADS else 0
    file.seek(0)
    if size >= _LEAST_BYTES:
        return _ParallelGzip(file, size, min(threads, _MOST_THREADS))
    return GzipFile(mode="rb", fileobj=file)


class _ParallelGzip(io.BufferedIOBase):
    """A stream that rapidgzip inflates, and whose rows and errors are still those of the usual reader.

    rapidgzip refuses some sound files, such as those padded with zeros, and can take one that is cut short for whole.
    So at its first complaint, or at an end that is not proved, the usual reader takes over from the same byte.
    """

    def __init__(self, file: IO[bytes], size: int, threads: int) -> None:
        import rapidgzip

        file.seek(size - 8)
        self._trailer = struct.unpack("<II", file.read(8))  # the checksum and the length of the last member
        file.seek(0)
        self._file, self._size, self._position, self._checksum, self._is_parallel = file, size, 0, 0, True
        self._stream = rapidgzip.RapidgzipFile(file.fileno(), parallelization=threads)

    def read(self, size: int | None = -1) -> bytes:
        if self._is_parallel and size:
            with contextlib.suppress(ValueError, RuntimeError):
                data = self._stream.read(size)
                self._checksum = crc32(data, self._checksum)
                if len(data) == size or self._ends_at_trailer(self._position + len(data)):
                    self._position += len(data)
                    return data
            self._stream.close()
            self._stream, self._is_parallel = open_gzip(self._file), False
            self._stream.seek(self._position)
        return self._stream.read(size)

    def stored_position(self) -> int:
        return self._stream.tell_compressed() // 8 if self._is_parallel else self._file.tell()

    def _ends_at_trailer(self, total: int) -> bool:
        checksum, length = self._trailer
        if self._stream.tell_compressed() != 8 * self._size or length > total:
            return False
        if length != total % 2**32:  # The file has several members, so the last is read again.
            self._stream.seek(total - length)
            self._checksum = 0
            while data := self._stream.read(_CHECK_BYTES):
                self._checksum = crc32(data, self._checksum)
            self._trailer = checksum, total % 2**32  # A further read need not check that again.
        return self._checksum == checksum

    def close(self) -> None:
        self._stream.close()
