"""Download ranges of objects into their copies on this host's drive. Decoders then read those as any local file."""

import contextlib
import errno
import fcntl
import functools
import glob
import hashlib
import os
import shutil
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gdspipe._errors import UsageError
from gdspipe._messages import parse_size
from gdspipe._model import Cache, StrPath
from gdspipe._store import urls
from gdspipe._store.cache_index import IN_USE, Extent, Index, Range, lock
from gdspipe._store.clients import CHANGED, request
from gdspipe._store.listings import version_from
from gdspipe._store.urls import Remote

_REQUESTS = 16  # at once, in each process
_MOST_TEMPORARY_BYTES = 8 << 30
_ABANDONED_SECONDS = 3600
_GAP_BYTES = 4096  # A gap this small costs less than another request.
_turn = threading.Lock()
_indexes: dict[str, Index] = {}
_downloaded: Counter[str] = Counter()  # by run


@functools.cache
def _pool(name: str, threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, f"gdspipe-{name}")


def cache_of(folder: StrPath | None, size: str | int | None) -> Cache:
    """That of a new run, from the options that a user gave."""
    if urls.is_url(folder):
        raise UsageError("--cache-dir takes a folder on each host's own drive, not a URL.")
    path = None if folder is None else os.path.abspath(os.path.expanduser(folder))
    return Cache(uuid.uuid4().hex, path, None if size is None else parse_size(size, "--cache-size"))


def folder_of(cache: Cache) -> str:
    """Only its user may enter it, since others may not have the right to read the bucket."""
    if cache.folder:
        return os.path.join(cache.folder, f"gdspipe-cache-v1-{os.getuid()}")
    return os.path.join(tempfile.gettempdir(), f"gdspipe-downloads-{cache.run}")


def _index(cache: Cache) -> Index:
    with _turn:
        if (folder := folder_of(cache)) not in _indexes or not _indexes[folder].is_current:
            for other in glob.glob(os.path.join(glob.escape(tempfile.gettempdir()), "gdspipe-downloads-*")):
                with contextlib.suppress(OSError):  # A run that is killed leaves its temporary folder.
                    touched = max(map(os.path.getmtime, [other, *os.scandir(other)]))
                    if time.time() - touched > _ABANDONED_SECONDS:
                        shutil.rmtree(other)
            _indexes[folder] = Index(folder)
        return _indexes[folder]


def limit_of(cache: Cache) -> int:
    """By default half of the room on its drive, or for a temporary one a quarter."""
    if cache.size:
        return cache.size
    index = _index(cache)
    room = shutil.disk_usage(index.folder).free + index.bytes
    return room // 2 if cache.folder else min(room // 4, _MOST_TEMPORARY_BYTES)


def downloaded(cache: Cache) -> int:
    """By this process, so far."""
    return _downloaded[cache.run]


def end_run(cache: Cache) -> int:
    """Delete a temporary cache, and return the bytes that this process has downloaded for the run."""
    with _turn:
        if not cache.folder:
            _indexes.pop(folder_of(cache), None)
            shutil.rmtree(folder_of(cache), ignore_errors=True)
        return _downloaded.pop(cache.run, 0)


def _key(url: Remote) -> str:
    assert url.version
    endpoints = sorted(
        pair for pair in os.environ.items() if pair[0].startswith(("AWS_ENDPOINT", "AZURE_STORAGE_ACCOUNT_N"))
    )
    return hashlib.sha256(repr((str(url), url.version.tag, endpoints)).encode()).hexdigest()


def note_piece(url: Remote, piece: Range) -> None:
    if url.cache and url.cache.folder:
        _index(url.cache).note_piece(_key(url), piece)


def pieces_held(files: Sequence[Remote]) -> dict[str, list[tuple[int, ...]]]:
    """The pieces of these files that were decoded on this host, so that their bytes are likely to be here."""
    found = ((str(url), _index(url.cache).pieces(_key(url))) for url in files if url.cache)
    return {url: pieces for url, pieces in found if pieces}


def _merged(ranges: Iterable[Range], size: int) -> list[Range]:
    merged: list[Range] = []
    for start, stop in sorted((max(0, start), min(stop, size)) for start, stop in ranges):
        if merged and start <= merged[-1][1] + _GAP_BYTES:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        elif start < stop:
            merged.append((start, stop))
    return merged


class Copy(contextlib.AbstractContextManager["Copy"]):
    """An open copy, for one thread. Only the ranges that it holds are sure to be there; the rest may be holes."""

    def __init__(self, url: Remote) -> None:
        assert url.version and url.cache
        self._url, self._version, self._cache = url, url.version, url.cache
        self.size, self._index = url.version.size, _index(url.cache)
        self._downloads: dict[int, Future[None]] = {}
        while True:
            self.path = self._index.path_of(_key(url), self.size)
            with contextlib.suppress(FileNotFoundError):
                self.descriptor = os.open(self.path, os.O_RDWR)
                lock(self.descriptor, fcntl.F_RDLCK, IN_USE, IN_USE + 1)
                if os.path.exists(self.path):  # It may have been freed before the lock was granted.
                    return
                os.close(self.descriptor)

    def hold(self, ranges: Iterable[Range]) -> list[Future[None]]:
        """Keep these ranges from being freed, and start to download what they lack."""
        if not (ranges := _merged(ranges, self.size)):
            return []
        ranges = ranges if self._version.has_ranges else [(0, self.size)]
        for start, stop in ranges:
            lock(self.descriptor, fcntl.F_RDLCK, start, stop)
        missing = self._index.claim(os.path.basename(self.path), ranges, self._cache.run)
        self._downloads = {id: each for id, each in self._downloads.items() if not each.done()}
        if new := [extent for extent in missing if extent.id not in self._downloads]:
            self._index.trim(limit_of(self._cache), self._cache.run)
            for run in [[extent] for extent in new] if self._version.has_ranges else [new]:
                started = _pool("download", _REQUESTS).submit(self._download, run)
                self._downloads |= dict.fromkeys((extent.id for extent in run), started)
        return [self._downloads[extent.id] for extent in missing]

    def release(self, start: int, stop: int) -> None:
        if start < stop and self._version.has_ranges:
            lock(self.descriptor, fcntl.F_UNLCK, start, stop)

    def __exit__(self, *failure: object) -> None:
        for download in self._downloads.values():
            download.cancel()
        os.close(self.descriptor)
        if self._index.is_current:
            self._index.trim(limit_of(self._cache), self._cache.run)

    def _download(self, extents: list[Extent]) -> None:
        """Whoever else needs the same extents waits for this to end, or for this process to die."""
        start, stop = (extents[0].start, extents[0].stop) if self._version.has_ranges else (0, self.size)
        with open(self.path, "r+b", buffering=0) as file:
            lock(file.fileno(), fcntl.F_RDLCK, start, stop)
            turn = IN_USE + 1 + (extents[0].id if self._version.has_ranges else 0)
            lock(file.fileno(), fcntl.F_WRLCK, turn, turn + 1)
            if not (extents := list(filter(self._index.is_missing, extents))):
                return
            request(self._url, functools.partial(self._transfer, file.fileno(), start, stop))
            for extent in extents:
                self._index.mark(extent, is_synced=False)
        if self._cache.folder:
            _pool("sync", 1).submit(self._sync, extents)

    def _transfer(self, descriptor: int, start: int, stop: int, client: Any, key: str) -> None:
        """A web server may ignore a condition, so the reply's own version is checked too."""
        ours, options = self._version, {"range": (start, stop)} if self._version.has_ranges else {}
        condition = {"if_match": f'"{ours.etag}"'} if ours.etag and not urls.is_web(self._url) else {}
        reply = client.get(key, options=options | condition)
        theirs = version_from(self._url, reply.meta)
        if (theirs.size, theirs.etag) != (ours.size, ours.etag) or not (ours.etag or theirs.modified == ours.modified):
            raise OSError(errno.ESTALE, CHANGED, str(self._url))
        for block in (memoryview(each) for each in reply.stream(min_chunk_size=1 << 20)):
            with _turn:
                _downloaded[self._cache.run] += len(block)
            while block and start + len(block) <= stop:
                try:
                    written = os.pwrite(descriptor, block, start)
                except OSError as error:
                    cause = (
                        f"it does not fit in {self._index.folder} ({error.strerror}); see --cache-dir and --cache-size"
                    )
                    raise OSError(errno.ENOSPC, cause, str(self._url)) from None
                start, block = start + written, block[written:]
        if start != stop:
            raise OSError(errno.EIO, "the reply does not have the length that was asked for", str(self._url))

    def _sync(self, extents: list[Extent]) -> None:
        with contextlib.suppress(OSError), open(self.path, "rb") as file:
            os.fdatasync(file.fileno())
            for extent in extents:
                self._index.mark(extent, is_synced=True)


Wanted = Sequence[tuple[Remote, Sequence[Range]]]


def staged(steps: Iterable[Wanted]) -> Generator[list[str]]:
    """For each step, the paths of copies that hold its ranges until the next is asked for. That downloads meanwhile."""

    def start(step: Wanted, stack: contextlib.ExitStack) -> tuple[list[str], list[Future[None]]]:
        copies = [(stack.enter_context(Copy(url)), ranges) for url, ranges in step]
        return [copy.path for copy, _ in copies], [each for copy, ranges in copies for each in copy.hold(ranges)]

    with contextlib.ExitStack() as even, contextlib.ExitStack() as odd:
        ready = None
        for number, step in enumerate([*steps, None]):
            (stack := odd if number % 2 else even).close()
            coming = None if step is None else start(step, stack)
            if ready:
                for download in ready[1]:
                    download.result()
                yield ready[0]
            ready = coming


def prefetch(wanted: Wanted) -> None:
    """Download small ranges of many files at once, for readers that will then ask for them one by one."""
    for _ in staged(wanted[at : at + _REQUESTS] for at in range(0, len(wanted), _REQUESTS)):
        pass
