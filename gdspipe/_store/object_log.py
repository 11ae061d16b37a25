"""A `Log` in a bucket, where nothing can be appended to.

The object at its path has its first lines. Each later line is an object of its own in the folder `PATH.d`, named by
its number and created only once. When a writer closes the log, it gathers them all into the first object.
"""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gdspipe._errors import GdspipeError
from gdspipe._store import lease, listings, objects


class ObjectLog:
    def __init__(self, path: Path) -> None:
        self.path, self._more = path, f"{path}.d"
        self._lines: list[bytes] = []
        self._has_written = False

    def read(self) -> Iterator[bytes]:
        """A reader that has no lock may find the lines being gathered, and then starts again."""
        while first := self._first():
            lines = first.splitlines(keepends=True)
            later = sorted(name for name in listings.objects_below(self._more) if int(name) >= len(lines))
            with contextlib.suppress(FileNotFoundError), ThreadPoolExecutor(16) as pool:
                more = list(pool.map(objects.read, (f"{self._more}/{name}" for name in later)))
                if self._first() != first:
                    continue
                if later and int(later[-1]) != len(lines) + len(later) - 1:
                    raise GdspipeError(f"{self._more} has lost a record.\nRestore it, or choose another --out.")
                self._lines = lines + more
                break
        return iter(list(self._lines))

    def _first(self) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return objects.read(self.path)
        return b""

    def append(self, line: bytes) -> None:
        lease.require(self.path)
        if not self._lines:
            self._drop_numbered()
        self._has_written = False  # After a failure, the line may be there or not, so nothing must be gathered.
        if not lease.put_if(f"{self._more}/{len(self._lines):010}" if self._lines else self.path, line, None):
            raise lease.taken_over(self.path.parent.parent)
        self._lines.append(line)
        self._has_written = True

    def _drop_numbered(self) -> None:
        for name in listings.objects_below(self._more):
            objects.delete(f"{self._more}/{name}")

    def close(self) -> None:
        if self._has_written:
            self._has_written = False
            with contextlib.suppress(OSError, GdspipeError):
                objects.replace(self.path, b"".join(self._lines))
                objects.delete_folder(self._more)

    def delete(self) -> None:
        """Numbered lines count for nothing without the first object."""
        self._has_written, self._lines = False, []
        objects.delete(self.path)
        objects.delete_folder(self._more)

    def move(self, target: Path) -> None:
        """The target appears in one step, and this log goes in another."""
        ObjectLog(target)._drop_numbered()
        objects.replace(target, b"".join(self.read()))
        self.delete()
