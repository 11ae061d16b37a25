"""Files on this host's filesystems."""

import contextlib
import glob
import hashlib
import io
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.fs

from gdspipe._isal import crc32
from gdspipe._model import StrPath

is_visible, status = os.path.lexists, os.stat
is_file, is_folder, is_link, resolve = os.path.isfile, os.path.isdir, os.path.islink, os.path.realpath

_BLOCK_BYTES = 1 << 20


def exists(path: StrPath) -> bool:
    """Unlike `os.path.lexists`, this raises if it may not look, so that a closed folder never seems empty."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def version(path: StrPath) -> tuple[int, int] | None:
    """A file's size and modification time, or None if it is gone."""
    return versions([path])[0]


def versions(paths: Iterable[StrPath]) -> list[tuple[int, int] | None]:
    """Arrow lets go of the GIL once for them all. Getting it back from the other lanes takes longer than a `stat`."""
    found = pyarrow.fs.LocalFileSystem().get_file_info([os.fsencode(path) for path in paths])
    return [None if each.size is None else (each.size, each.mtime_ns) for each in found]


def visible_among(folder: StrPath, names: tuple[str, ...]) -> set[str]:
    return {name for name in names if is_visible(os.path.join(folder, name))}


def is_writable(folder: StrPath) -> bool:
    return os.access(folder, os.W_OK)


def children(folder: StrPath) -> dict[str, bool]:
    """The names in a folder, each with whether it is a symbolic link."""
    with os.scandir(folder) as scan:
        return {child.name: child.is_symlink() for child in scan}


def matches(folder: StrPath, pattern: str) -> Iterator[str]:
    """The paths that a glob matches below a folder, which need not exist."""
    return (os.path.join(folder, name) for name in glob.iglob(pattern, root_dir=folder))


def visible_files(folder: StrPath) -> Iterator[str]:
    """The files at any depth that a reader of a dataset would meet."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name[0] not in "_." and name != "lost+found"]
        yield from (os.path.join(parent, name) for name in files if name[0] not in "_.")


def open_file(path: StrPath) -> BinaryIO:
    return open(path, "rb")


def open_for_arrow(path: StrPath) -> pa.NativeFile:
    """Arrow reads such a file without the GIL."""
    return pa.OSFile(os.fsencode(path))


def read(path: StrPath) -> bytes:
    return Path(path).read_bytes()


def sha256(path: StrPath) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(path: StrPath) -> str:
    """The CRC-32 of a file, as gzip computes it, in hexadecimal."""
    crc, block = 0, bytearray(_BLOCK_BYTES)
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(block):
            crc = crc32(memoryview(block)[:size], crc)
    return f"{crc:08x}"


def read_ranges(path: StrPath, *ranges: tuple[int, int]) -> list[bytes]:
    """The bytes at each (offset, length). With many small files this is much quicker than `open_file`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return [os.pread(descriptor, length, offset) for offset, length in ranges]
    finally:
        os.close(descriptor)


def read_table(path: StrPath) -> pa.Table:
    """An Arrow IPC file, mapped into memory."""
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def read_rows(path: StrPath, start: int, count: int) -> pa.Table:
    return read_table(path).slice(start, count)


def write_table(path: StrPath, table: pa.Table) -> None:
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table)


class _SummedFile(io.FileIO):
    crc = 0

    def write(self, data: Any) -> int:
        size = super().write(data)
        self.crc = crc32(memoryview(data)[:size], self.crc)
        return size


@contextlib.contextmanager
def create(path: StrPath) -> Iterator[BinaryIO]:
    """A new file, which is on its disk when the block ends. It fails if its folder has been swept away."""
    with io.BufferedWriter(_SummedFile(os.fspath(path), "x"), _BLOCK_BYTES) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def checksum_so_far(file: Any) -> str:
    """The `checksum` of what has been written to a file of `create`. Nothing is read back."""
    file.flush()
    return f"{file.raw.crc:08x}"


def replace(path: StrPath, data: bytes, scratch: StrPath | None = None) -> None:
    """Give a file this content in one step. It is first written in the folder `scratch`, or else beside its place."""
    staged = os.path.join(scratch or os.path.dirname(path), f".{uuid.uuid4().hex}.tmp")
    try:
        with create(staged) as file:
            file.write(data)
        publish(staged, path)
    finally:
        delete(staged)


def make_folder(path: StrPath) -> None:
    os.makedirs(path, exist_ok=True)


def publish(staged: StrPath, final: StrPath) -> None:
    """Give a file or folder its final name in one step. That is safe to repeat."""
    if exists(staged) or not exists(final):
        make_folder(os.path.dirname(final))
        os.replace(staged, final)


def sync(path: StrPath) -> None:
    """Flush a file or a folder to its disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def delete(path: StrPath) -> None:
    Path(path).unlink(missing_ok=True)


def delete_folder(path: StrPath) -> None:
    """Delete as much of it as can be. What a worker is still writing is left for the next run."""
    shutil.rmtree(path, ignore_errors=True)


def delete_if_empty(folder: StrPath) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(folder)
