"""What a bucket holds. A folder is a prefix of some keys, and exists as long as one of them does."""

import contextlib
import errno
import fnmatch
import stat
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from gdspipe._model import StrPath
from gdspipe._store import urls
from gdspipe._store.clients import request
from gdspipe._store.urls import Remote, Version


class Status(NamedTuple):
    """The fields of `os.stat_result` that gdspipe uses. The times in nanoseconds only tell versions apart."""

    version: Version | None  # None for a folder
    st_mode: int = stat.S_IFDIR
    st_size: int = 0
    st_mtime: float = 0.0
    st_mtime_ns: int = 0
    st_ctime_ns: int = 0
    st_ino: int = 0
    st_dev: int = 0
    st_nlink: int = 1

    @classmethod
    def of(cls, version: Version) -> "Status":
        return cls(version, stat.S_IFREG, version.size, version.modified, *[version.number] * 3)


_FOLDER = Status(None)


class _Memory(threading.local):
    folders: dict[str, dict[str, Status]] | None = None  # the children of each, by name
    whole: set[str]  # folders that are known at every depth


_memory = _Memory()


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """Within the block, this thread answers from the listings that it has made. Nothing may be written meanwhile."""
    outer = _memory.folders
    if outer is None:
        _memory.folders, _memory.whole = {}, set()
    try:
        yield
    finally:
        _memory.folders = outer


def version_from(url: StrPath, meta: Any, *, has_ranges: bool = True) -> Version:
    """S3's and Google's ETags follow the content, so they are equal after a rename. Others' may be equal by chance."""
    etag, modified = (meta["e_tag"] or "").removeprefix("W/").strip('"') or None, meta["last_modified"].timestamp()
    tag = f"{meta['size']} {etag or modified or uuid.uuid4()}"
    if urls.split(url)[0] not in ("s3", "gs"):
        tag += f" {urls.plain(url)} {urls.selectors(url) if isinstance(url, Remote) and url.secret else ''}"
    return Version(meta["size"], etag, modified, tag, has_ranges)


def objects_below(folder: StrPath) -> dict[str, Status]:
    """By their paths from the folder."""
    folder, prefix = urls.plain(folder), urls.split(folder)[2]
    found = request(folder, lambda client, key: client.list(key or None).collect())
    named = ((meta["path"][len(prefix) :].lstrip("/"), meta) for meta in found)
    return {name: Status.of(version_from(f"{folder}/{name}", meta)) for name, meta in named if name}


def preload(folder: StrPath) -> None:
    """Remember a whole tree, from one listing."""
    if _memory.folders is None or _is_whole(top := urls.plain(folder)):
        return
    tree: dict[str, dict[str, Status]] = defaultdict(dict)
    with contextlib.suppress(FileNotFoundError):
        for path, status in objects_below(folder).items():
            parent, (*folders, name) = top, path.split("/")
            for each in folders:
                _add(tree[parent], parent, each, _FOLDER)
                parent = f"{parent}/{each}"
            _add(tree[parent], parent, name, status)
    _memory.folders.update(tree)
    _memory.whole.add(top)


def _add(children: dict[str, Status], folder: str, name: str, status: Status) -> None:
    """An empty object with a folder's name only marks that folder."""
    earlier = children.setdefault(name, status)
    if (earlier is _FOLDER) != (status is _FOLDER):
        if earlier.st_size or status.st_size:
            raise OSError(errno.EEXIST, "it is both an object and a folder of others", f"{folder}/{name}")
        children[name] = _FOLDER


def _is_whole(folder: str) -> bool:
    return any(f"{folder}/".startswith(f"{top}/") for top in _memory.whole)


def _remembered(folder: str) -> dict[str, Status] | None:
    if _memory.folders is None:
        return None
    return _memory.folders.get(folder, {} if _is_whole(folder) else None)


def _children(folder: str) -> dict[str, Status]:
    if (found := _remembered(folder)) is None:
        found, prefix = {}, urls.split(folder)[2]
        listing = request(folder, lambda client, key: client.list_with_delimiter(key or None))
        for meta in (meta for meta in listing["objects"] if meta["path"] != prefix):
            name = meta["path"].rpartition("/")[2]
            found[name] = Status.of(version_from(f"{folder}/{name}", meta))
        for path in listing["common_prefixes"]:
            _add(found, folder, path.rpartition("/")[2], _FOLDER)
        if _memory.folders is not None:
            _memory.folders[folder] = found
    return found


def status(path: StrPath) -> Status:
    """A path that ends in a slash must be a folder."""
    if version := getattr(path, "version", None):
        return Status.of(version)
    if urls.is_web(path):
        return Status.of(_probe(path))
    url, failure = urls.plain(path), OSError(errno.ENOENT, "there is no such object", urls.plain(path))
    parent, _, name = url.rpartition("/")
    may_be_object = bool(urls.split(url)[2]) and not str(path).endswith("/")
    if (siblings := _remembered(parent)) is not None:
        if name in siblings and (may_be_object or siblings[name] is _FOLDER):
            return siblings[name]
        raise failure
    if _remembered(url):
        return _FOLDER
    try:
        if may_be_object and (found := _head(url)).st_size:
            return found
        empty = found if may_be_object else None
    except (FileNotFoundError, PermissionError):  # A policy may allow only what is below the folder.
        empty = None
    if request(url, lambda client, key: next(iter(client.list(key or None, chunk_size=1)), None)):
        return _FOLDER
    if not empty:
        raise failure
    return empty


def _head(url: str) -> Status:
    return Status.of(version_from(url, request(url, lambda client, key: client.head(key))))


def _probe(url: StrPath) -> Version:
    """A link that is signed for GET refuses HEAD."""
    try:
        return version_from(url, request(url, lambda client, key: client.get(key, options={"range": (0, 1)}).meta))
    except OSError as error:
        if error.errno not in (errno.ESPIPE, errno.EINVAL):  # An empty file has no such range either.
            raise
    return version_from(url, request(url, lambda client, key: client.get(key).meta), has_ranges=False)


def exists(path: StrPath) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return bool(status(path))
    return False


def is_visible(path: StrPath) -> bool:
    """Unlike `exists`, it is False where this user may not look."""
    with contextlib.suppress(PermissionError):
        return exists(path)
    return False


def is_file(path: StrPath) -> bool:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        if _remembered(urls.plain(path).rpartition("/")[0]) is not None or urls.is_web(path):
            return status(path) is not _FOLDER
        return bool(urls.split(path)[2] and _head(urls.plain(path)).st_size)
    return False


def is_folder(path: StrPath) -> bool:
    return not urls.is_web(path) and is_visible(f"{path}/")


def visible_among(folder: StrPath, names: tuple[str, ...]) -> set[str]:
    if (known := _remembered(urls.plain(folder))) is not None:
        return known.keys() & names
    with ThreadPoolExecutor(len(names)) as pool:
        seen = pool.map(is_visible, (f"{folder}/{name}" for name in names))
        return {name for name, is_there in zip(names, seen, strict=True) if is_there}


def version(path: StrPath) -> tuple[int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        return (found := status(path)).st_size, found.st_mtime_ns
    return None


def children(folder: StrPath) -> dict[str, bool]:
    return dict.fromkeys(_children(urls.plain(folder)), False)


def matches(folder: StrPath, pattern: str) -> Iterator[str]:
    first, _, rest = pattern.partition("/")
    folder = urls.plain(folder)
    if rest and not set(first) & set("*?["):
        yield from matches(f"{folder}/{first}", rest)
        return
    with contextlib.suppress(FileNotFoundError):
        for name, found in sorted(_children(folder).items()):
            if name[0] != "." and fnmatch.fnmatchcase(name, first) and (found is _FOLDER or not rest):
                yield from matches(f"{folder}/{name}", rest) if rest else [f"{folder}/{name}"]


def visible_files(folder: StrPath) -> Iterator[str]:
    with remembering():
        preload(folder)
        found = list(_visible(urls.plain(folder)))
    return iter(found)


def _visible(folder: str) -> Iterator[str]:
    """An empty object whose name has no suffix marks an empty folder."""
    for name, found in _children(folder).items():
        if name[0] not in "_." and found is _FOLDER:
            yield from _visible(f"{folder}/{name}")
        elif name[0] not in "_." and (found.st_size or "." in name):
            yield f"{folder}/{name}"
