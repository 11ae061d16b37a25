"""Whole objects in a bucket, through the functions of `local`. A put is atomic and durable, and a rename is a copy."""

import contextlib
import functools
import hashlib
import io
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import pyarrow as pa

from gdspipe._isal import crc32
from gdspipe._model import StrPath
from gdspipe._store import lease, listings, urls
from gdspipe._store.clients import request

_CHUNK_BYTES = 16 << 20
_BATCH_BYTES = 1 << 20  # of a table, so that some of its rows can be downloaded alone


def read(path: StrPath) -> bytes:
    return request(path, lambda client, key: client.get(key).bytes().to_bytes())


def sha256(path: StrPath) -> str:
    return hashlib.sha256(read(path)).hexdigest()


def checksum(path: StrPath) -> str:
    def stream(client: Any, key: str) -> int:
        return functools.reduce(lambda crc, block: crc32(block, crc), client.get(key), 0)

    return f"{request(path, stream):08x}"


def read_table(path: StrPath) -> pa.Table:
    return pa.ipc.open_file(pa.py_buffer(read(path))).read_all()


def write_table(path: StrPath, table: pa.Table) -> None:
    """The footer gives the rows of each batch, for `read_rows`."""
    batches = table.to_batches(max(1, len(table) * _BATCH_BYTES // max(1, table.nbytes)))
    rows, sink = {"rows": json.dumps([len(batch) for batch in batches])}, pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, metadata=rows) as writer:
        for batch in batches:
            writer.write_batch(batch)
    _put(path, sink.getvalue())


class _Ranges(io.RawIOBase):
    """An object that is never replaced, read without a cache."""

    def __init__(self, path: StrPath) -> None:
        self._path, self._size, self._position = path, listings.status(path).st_size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, self._position = self._position, min(self._size, self._position + size)

        def get(client: Any, key: str) -> bytes:
            return client.get_range(key, start=start, end=self._position).to_bytes()

        return request(self._path, get) if start < self._position else b""


def read_rows(path: StrPath, start: int, count: int) -> pa.Table:
    file, batches, first = pa.ipc.open_file(pa.PythonFile(_Ranges(path), "r")), [], 0
    for number, rows in enumerate(json.loads(file.metadata[b"rows"])):
        if (low := max(start, first)) < (high := min(start + count, first + rows)):
            batches.append(file.get_batch(number).slice(low - first, high - low))
        first += rows
    return pa.Table.from_batches(batches, file.schema)


def _put(path: StrPath, data: Any) -> None:
    def put() -> None:
        request(path, lambda client, key: client.put(key, memoryview(data).cast("B"), chunk_size=_CHUNK_BYTES))

    lease.require(path)
    try:
        put()
    except FileNotFoundError:  # So ends the repeat of a last step that had succeeded, in an upload of several parts.
        put()


class _Upload(io.RawIOBase):
    def __init__(self, name: str) -> None:
        self.name, self.crc, self.data = name, 0, pa.BufferOutputStream()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.data.tell()

    def write(self, data: Any) -> int:
        self.crc = crc32(data, self.crc)
        return self.data.write(data)


@contextlib.contextmanager
def create(path: StrPath) -> Iterator[BinaryIO]:
    """It is gathered in memory, and appears when the block ends."""
    with io.BufferedWriter(upload := _Upload(urls.plain(path))) as file:
        yield file
        file.flush()
        _put(path, upload.data.getvalue())


def replace(path: StrPath, data: bytes, scratch: StrPath | None = None) -> None:
    _put(path, data)


def publish(staged: StrPath, final: StrPath) -> None:
    """A folder's objects are copied one by one, and only then deleted, so a repeat completes it."""
    lease.require(final)
    try:
        _copy(staged, final)
        delete(staged)
    except FileNotFoundError:
        if not ((names := listings.objects_below(staged)) or listings.exists(final)):
            raise
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda name: _copy(f"{staged}/{name}", f"{final}/{name}"), names))
        _delete_all(staged, list(names))


def _copy(source: StrPath, target: StrPath) -> None:
    request(source, lambda client, key: client.copy(key, urls.split(target)[2]))


def delete(path: StrPath) -> None:
    lease.require(path)
    with contextlib.suppress(FileNotFoundError):
        request(path, lambda client, key: client.delete(key))


def _delete_all(folder: StrPath, names: list[str]) -> None:
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(delete, (f"{folder}/{name}" for name in names)))


def delete_folder(path: StrPath) -> None:
    lease.require(path)
    lease.abandon_below(path)
    with contextlib.suppress(OSError):
        _delete_all(path, list(listings.objects_below(path)))


def nothing(path: StrPath) -> None:
    """A bucket has no folders to make, flush or remove."""


def is_writable(folder: StrPath) -> bool:
    """Also that this process sees the bucket in which the client has put something there."""
    with contextlib.suppress(OSError):
        if listings.is_folder(folder):
            _put(f"{folder}/written", b"")
            return True
    return False
