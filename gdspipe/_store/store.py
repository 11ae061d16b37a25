"""The functions of `local` for any path: each goes to this host's filesystems, or for a URL to its store."""

import contextlib
import functools
import glob
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

import pyarrow as pa

from gdspipe._errors import GdspipeError, UsageError
from gdspipe._model import Cache, StrPath
from gdspipe._store import listings, local, objects, urls
from gdspipe._store.remote_file import RemoteFile
from gdspipe._store.urls import Remote, UrlPath, is_url

F = TypeVar("F", bound=Callable[..., Any])


def _call(for_files: Callable[..., Any], for_objects: Callable[..., Any], path: StrPath, *more: Any) -> Any:
    return (for_objects if is_url(path) else for_files)(path, *more)


def _either(for_files: F, for_objects: Callable[..., Any]) -> F:
    """It can be pickled, and so sent to a worker."""
    return cast(F, functools.partial(_call, for_files, for_objects))


def is_pinned(path: object) -> bool:
    return isinstance(path, Remote) and path.version is not None


def _open_object(url: Any) -> BinaryIO:
    return io.BufferedReader(RemoteFile(url) if is_pinned(url) else cast(Any, io.BytesIO(objects.read(url))))


def _open_object_for_arrow(url: Any) -> pa.NativeFile:
    return (
        pa.PythonFile(RemoteFile(url, reads_ahead=False), "r") if is_pinned(url) else pa.BufferReader(objects.read(url))
    )


def _read_object_ranges(url: Remote, *ranges: tuple[int, int]) -> list[bytes]:
    with RemoteFile(url, reads_ahead=False) as file:
        return [file.read(length) for offset, length in ranges if file.seek(offset) >= 0]


exists = _either(local.exists, listings.exists)
is_visible = _either(local.is_visible, listings.is_visible)
visible_among = _either(local.visible_among, listings.visible_among)
is_file = _either(local.is_file, listings.is_file)
is_folder = _either(local.is_folder, listings.is_folder)
is_link = _either(local.is_link, lambda url: False)
is_writable = _either(local.is_writable, objects.is_writable)
resolve = _either(local.resolve, urls.plain)
status = _either(local.status, listings.status)
version = _either(local.version, listings.version)
children = _either(local.children, listings.children)
matches = _either(local.matches, listings.matches)
visible_files = _either(local.visible_files, listings.visible_files)
preload = _either(objects.nothing, listings.preload)
remembering = listings.remembering

open_file = _either(local.open_file, _open_object)
open_for_arrow = _either(local.open_for_arrow, _open_object_for_arrow)
read = _either(local.read, objects.read)
read_ranges = _either(local.read_ranges, _read_object_ranges)
read_table = _either(local.read_table, objects.read_table)
read_rows = _either(local.read_rows, objects.read_rows)
sha256 = _either(local.sha256, objects.sha256)
checksum = _either(local.checksum, objects.checksum)

create = _either(local.create, objects.create)
checksum_so_far = local.checksum_so_far
write_table = _either(local.write_table, objects.write_table)
replace = _either(local.replace, objects.replace)
publish = _either(local.publish, objects.publish)
make_folder = _either(local.make_folder, objects.nothing)
sync = _either(local.sync, objects.nothing)
delete = _either(local.delete, objects.delete)
delete_folder = _either(local.delete_folder, objects.delete_folder)
delete_if_empty = _either(local.delete_if_empty, objects.nothing)


def absolute(path: StrPath) -> str:
    """A path or URL as the user gave it, in the form that workers and the journal get."""
    path = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(path, str) or "\0" in path:
        raise UsageError(f"{path!r} is not a path.")
    if not path:
        raise UsageError("A path is empty. Is a shell variable unset?")
    if isinstance(path, Remote):
        return path
    if re.match(r"[a-zA-Z][\w+.-]+://", path) or is_url(path):
        return urls.parsed(re.sub("://?", "://", path, count=1))
    path = os.path.expanduser(path)
    return os.path.realpath(path) if ".." in path.split(os.sep) else os.path.abspath(path)


def as_path(path: StrPath) -> Path:
    return UrlPath(path) if is_url(path) else Path(path)


def folder(given: StrPath) -> Path:
    """A folder as the user gave it, on a drive or in a bucket."""
    if urls.is_web(found := absolute(given)):
        raise UsageError(f"{found} is a web address, which can only be a SOURCE.\nName a folder, or one in a bucket.")
    return as_path(found)


def has_wildcards(path: str) -> bool:
    return glob.has_magic(path) and not urls.is_web(path)


def pinned(path: str, found: Any, cache: Cache) -> str:
    """A path whose every read gives the version that `status` has `found`, if it is a URL."""
    return (path if isinstance(path, Remote) else Remote(path)).pinned(found.version, cache) if is_url(path) else path


def versions(paths: Iterable[StrPath]) -> list[tuple[int, int] | None]:
    paths = list(paths)
    return list(map(version, paths)) if any(map(is_url, paths)) else local.versions(paths)


def cause_of(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno and not is_url(error.filename) else str(error.strerror or error)


@contextlib.contextmanager
def writing(where: StrPath) -> Iterator[None]:
    """Report a full or read-only disk as an error that names the output."""
    try:
        yield
    except OSError as error:
        way_out = "Mend that and repeat the command: finished shards are kept."
        raise GdspipeError(f"Cannot write to {where}: {cause_of(error)}.\n{way_out}") from None
