"""Text that the host must unpack or rewrite, read on spare cores while the lane decodes what came before."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from gdspipe._formats.text import open_inflated
from gdspipe._model import Source
from gdspipe._store import store
from gdspipe._text import stream
from gdspipe._text.packing import Read

_CHUNK_BYTES = 4 << 20
_CHUNKS_AHEAD = 16
_LEAST_BYTES = 64 << 10  # A smaller file is unpacked in less time than it takes to hand it to a thread.


Opened = tuple[Read, Callable[[], int]]
"""A stream of records, and how far into the stored file it has come."""


@contextlib.contextmanager
def _opened(source: Source, threads: int) -> Iterator[Opened]:
    threads = 1 if store.is_url(source.file.path) else threads  # rapidgzip needs a whole file on a drive.
    with open_inflated(source.file.path, source.layout.compression, source.contents.start, threads) as read:
        yield stream.as_records(read, source.layout), read.stored_position


class _ReadAhead:
    """A thread that stays a bounded way ahead of `read`. An error comes after the bytes that preceded it."""

    def __init__(self, source: Source, threads: int) -> None:
        self._chunks: queue.Queue[tuple[bytes | Exception, int]] = queue.Queue(_CHUNKS_AHEAD)
        self._closed, self._ended, self._position = False, False, 0
        self._thread = threading.Thread(target=self._fill, args=(source, threads), name="gdspipe-unpack", daemon=True)
        self._thread.start()

    def _fill(self, source: Source, threads: int) -> None:
        try:
            with _opened(source, threads) as (read, position):
                while not self._closed and (chunk := read(_CHUNK_BYTES)):
                    self._chunks.put((chunk, position()))
            self._chunks.put((b"", source.file.size))
        except Exception as error:
            self._chunks.put((error, 0))

    def read(self, size: int) -> bytes:
        chunk, self._position = (b"", self._position) if self._ended else self._chunks.get()
        self._ended = not isinstance(chunk, bytes) or not chunk
        if isinstance(chunk, Exception):
            raise chunk
        return chunk

    def position(self) -> int:
        return self._position

    def close(self) -> None:
        """Emptying the queue leaves room for the thread's last chunk and its end."""
        self._closed = True
        with contextlib.suppress(queue.Empty):
            while True:
                self._chunks.get_nowait()
        self._thread.join()


class Unpacker:
    """Opens the streams of one shard, in order. With spare cores, the next few are unpacked at the same time."""

    def __init__(self, sources: Sequence[Source], threads: int) -> None:
        large = (each for each in sources if threads > 1 and each.contents.layout and each.file.size >= _LEAST_BYTES)
        self._waiting = deque(source for source in large if stream.is_sequential(source.layout))
        self._at_once = min(threads, len(self._waiting))
        self._threads_each = threads // max(1, self._at_once)
        self._started: dict[int, _ReadAhead] = {}  # by file

    @contextlib.contextmanager
    def opened(self, source: Source) -> Iterator[Opened]:
        while self._waiting and len(self._started) < self._at_once:
            following = self._waiting.popleft()
            self._started[following.piece.file] = _ReadAhead(following, self._threads_each)
        if ahead := self._started.get(source.piece.file):
            try:
                yield ahead.read, ahead.position
            finally:
                self._started.pop(source.piece.file, ahead).close()
        else:
            with _opened(source, 1) as opened:
                yield opened

    def close(self) -> None:
        while self._started:
            self._started.popitem()[1].close()
