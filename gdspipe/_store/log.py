"""A file of lines that only grows, for one writer. Each line is on the disk before `append` returns."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from gdspipe._store.local import sync


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None
        self._length = 0  # This counts whole lines only, since a crash may leave half of one after them.

    def read(self) -> Iterator[bytes]:
        """The whole lines so far. Read them all before appending."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self.path.open("rb") as lines:
            for line in lines:
                if not line.endswith(b"\n") or (b"\0" in line and not lines.peek(1)):  # A power cut can leave holes.
                    break
                self._length += len(line)
                yield line

    def append(self, line: bytes) -> None:
        if self._descriptor is None:
            self.path.parent.mkdir(exist_ok=True)
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666)
            os.ftruncate(self._descriptor, self._length)
            sync(self.path.parent)
        written = 0
        while written < len(line):
            written += os.pwrite(self._descriptor, line[written:], self._length + written)
        os.fsync(self._descriptor)
        self._length += len(line)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
