"""A file of lines that only grows, and the lock that keeps it to one writer."""

import contextlib
import errno
import fcntl
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from gdspipe._errors import GdspipeError
from gdspipe._store import lease, local
from gdspipe._store.local import sync
from gdspipe._store.object_log import ObjectLog
from gdspipe._store.store import writing
from gdspipe._store.urls import is_url

_WHOLE_FILE = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
_LOCAL_LOCKS = ("localflock", "nolock", "local_lock=all", "local_lock=posix")


class Log:
    """Each line is on the disk before `append` returns."""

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

    def delete(self) -> None:
        local.delete(self.path)

    def move(self, target: Path) -> None:
        local.publish(self.path, target)


def log_at(path: Path) -> Log | ObjectLog:
    return ObjectLog(path) if is_url(path) else Log(path)


def locked(
    path: Path, folder: Path, holder: Callable[[], str] = str, waits: Callable[[str], None] = lambda what: None
) -> contextlib.AbstractContextManager[object]:
    """Lock the file at `path`, which guards `folder`, until the result is exited. `holder` describes who has it.

    The kernel frees the lock when its holder dies, so it is never stale.
    On GPFS, `flock` excludes only runs on the same node. `lockf` does not exclude two runs in one process. The lock of
    an open file description does both.
    """

    def in_use() -> GdspipeError:
        return GdspipeError(f"{folder} is in use by another run{holder()}.\nWait for it, or choose another --out.")

    if is_url(path):
        with writing(folder):
            return lease.Lease(path, folder, in_use, waits)
    with contextlib.ExitStack() as on_error:
        with writing(folder):
            file = on_error.enter_context(path.open("a"))
        try:
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, _WHOLE_FILE)
            if not os.path.samestat(os.fstat(file.fileno()), os.stat(file.name)):  # Its last holder removed it.
                raise OSError(errno.ENOENT, file.name)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES, errno.ENOENT):
                raise in_use() from None
            raise GdspipeError(f"Cannot lock {folder}: {error.strerror}.\nMount it with support for locks.") from None
        on_error.pop_all()
    return file


def is_locked(path: Path) -> bool:
    """Whether someone holds the lock of `locked`. Asking takes no lock, so it never turns a run away."""
    if is_url(path):
        return lease.is_held(path)
    with contextlib.suppress(OSError), path.open("rb") as file:
        return struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_OFD_GETLK, _WHOLE_FILE))[0] != fcntl.F_UNLCK
    return False


def local_lock_notice(folder: Path, mount_options: tuple[str, ...]) -> str | None:
    if not (option := next((option for option in mount_options if option in _LOCAL_LOCKS), None)):
        return None
    return (
        f"{folder} is mounted with {option}, so its lock holds on this node only, and a run from another node would "
        "spoil this one. Start every run from one node, or mount it with cluster-wide locks."
    )
