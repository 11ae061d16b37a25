"""An object as a file that can be read anywhere. Each read first brings its bytes into the cache."""

import io
import os
from typing import Any

from gdspipe._store.cache import Copy, limit_of
from gdspipe._store.urls import Remote

_STEADY_BYTES = 1 << 20  # Whoever has read this much in sequence is likely to go on.
_MOST_AHEAD_BYTES = 32 << 20


class RemoteFile(io.RawIOBase):
    def __init__(self, url: Remote, *, reads_ahead: bool = True, stop: int | None = None) -> None:
        """It reads ahead no farther than `stop`. With one, it does so from its first read."""
        self._copy: Copy | None = None
        self._copy = copy = Copy(url)
        assert url.cache
        self.local_path, self._size, self._stop = copy.path, copy.size, stop or copy.size
        self._most_ahead = min(_MOST_AHEAD_BYTES, limit_of(url.cache) // 32) if reads_ahead else 0
        self._position, self._streak, self._is_steady = 0, 0, stop is not None
        self._held = range(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def hold(self, start: int, stop: int) -> None:
        """Have these bytes at `local_path` until others are asked for."""
        assert self._copy
        if start >= (stop := min(stop, self._size)) or (start in self._held and stop <= self._held.stop):
            return
        self._streak = self._streak + len(self._held) if self._held.start <= start <= self._held.stop else 0
        ahead = (
            self._most_ahead
            if self._is_steady
            else min(self._streak, self._most_ahead) * (self._streak >= _STEADY_BYTES)
        )
        stop = max(stop, min(start + ahead // 4, self._stop))  # Small reads then make few requests.
        self._held, last = range(0), max(stop, min(stop + ahead, self._stop))
        self._copy.release(0, start)
        self._copy.release(last, self._size)
        downloads = self._copy.hold([(start, stop)])
        self._copy.hold([(stop, last)])
        for download in downloads:
            download.result()
        self._held = range(start, stop)

    def read(self, size: int = -1) -> bytes:
        assert self._copy
        size = max(0, self._size - self._position if size < 0 else min(size, self._size - self._position))
        self.hold(self._position, self._position + size)
        data = os.pread(self._copy.descriptor, size, self._position)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        copy, self._copy = self._copy, None
        super().close()
        if copy:
            copy.__exit__()
