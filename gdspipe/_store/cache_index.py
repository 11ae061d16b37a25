"""Which bytes a host's cache holds, in an SQLite database that its processes share, and which to give up for room.

An object's copy is a sparse file of its full size. An *extent* is a range of one, and no two overlap. It is recorded
before it is downloaded and forgotten after it is freed, so a kill never leaves bytes that are not counted.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import sqlite3
import struct
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

EXTENT_BYTES = 8 << 20  # the most, and so one request
IN_USE = 1 << 62  # Whoever has a copy open holds a shared lock on this byte, and on each range that it needs.
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE and FALLOC_FL_KEEP_SIZE
_SCHEMA = (
    "copies (name TEXT PRIMARY KEY, key TEXT UNIQUE)",
    # `boot` is set until the bytes are known to be on the drive. A power cut may have left a hole in their place.
    "extents (id INTEGER PRIMARY KEY AUTOINCREMENT, copy TEXT, start INT, stop INT, "
    "ready INT, boot TEXT, run TEXT, used REAL)",
    "pieces (copy TEXT, start INT, stop INT, PRIMARY KEY (copy, start, stop))",  # those that were decoded on this host
    "total (bytes INT)",
)
_EXTRAS = (
    "INDEX IF NOT EXISTS by_place ON extents (copy, start)",
    "INDEX IF NOT EXISTS by_use ON extents (used)",
    *(
        f"TRIGGER IF NOT EXISTS on_{event} AFTER {event} ON extents "
        f"BEGIN UPDATE total SET bytes = bytes {sign} ({row}.stop - {row}.start + 4096); END"  # and a partial block
        for event, sign, row in (("insert", "+", "new"), ("delete", "-", "old"))
    ),
)
Range = tuple[int, int]


class Extent(NamedTuple):
    id: int
    start: int
    stop: int


def lock(descriptor: int, kind: int, start: int, stop: int, *, wait: bool = True) -> bool:
    """The kernel frees these when the file is closed, or its process dies."""
    try:
        asked = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, stop - start, 0)
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, asked)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _boot() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return uuid.uuid4().hex


class Index:
    def __init__(self, folder: str) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)
        if os.lstat(folder).st_uid != os.getuid():
            raise PermissionError(errno.EACCES, "it belongs to another user", folder)
        self.folder, self._turn, self._boot = folder, threading.Lock(), _boot()
        self._path = os.path.join(folder, "index.db")
        with open(os.path.join(folder, "lock"), "w") as first:  # SQLite does not wait for others to change its mode.
            lock(first.fileno(), fcntl.F_WRLCK, 0, 1)
            self._db = sqlite3.connect(self._path, timeout=120, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
        self._file = os.stat(self._path)
        with self._changing() as db:
            for statement in (*(f"TABLE IF NOT EXISTS {table}" for table in _SCHEMA), *_EXTRAS):
                db.execute(f"CREATE {statement}")
            db.execute("INSERT INTO total SELECT 0 WHERE NOT EXISTS (SELECT * FROM total)")
            db.execute("UPDATE extents SET ready = 0, boot = NULL WHERE boot != ?", [self._boot])
            known = {name for (name,) in db.execute("SELECT name FROM copies")}
            for name in {name for name in os.listdir(folder) if name.endswith(".copy")} - known:
                os.unlink(os.path.join(folder, name))

    @property
    def is_current(self) -> bool:
        """False once someone has deleted the folder."""
        with contextlib.suppress(FileNotFoundError):
            return os.path.samestat(os.stat(self._path), self._file)
        return False

    @contextlib.contextmanager
    def _changing(self, *, durably: bool = False) -> Iterator[sqlite3.Connection]:
        with self._turn:
            try:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if durably else 'NORMAL'}")
                self._db.execute("BEGIN IMMEDIATE")
                with self._db:
                    yield self._db
            except sqlite3.Error as error:
                raise OSError(
                    errno.EIO, f"the cache's index fails ({error}); free its drive, or delete it", self.folder
                ) from None

    def _query(self, statement: str, *values: object) -> list[tuple[int, ...]]:
        with self._turn:
            return self._db.execute(statement, values).fetchall()

    def path_of(self, key: str, size: int) -> str:
        """The copy of an object. One that someone has deleted or cut short starts again, under a new name."""
        with self._changing() as db:
            for (name,) in db.execute("SELECT name FROM copies WHERE key = ?", [key]).fetchall():
                with contextlib.suppress(FileNotFoundError):
                    if os.path.getsize(path := os.path.join(self.folder, name)) == size:
                        return path
                self._forget(db, name)
            with open(path := os.path.join(self.folder, name := f"{uuid.uuid4().hex}.copy"), "xb") as file:
                file.truncate(size)
            db.execute("INSERT INTO copies VALUES (?, ?)", [name, key])
            return path

    def _forget(self, db: sqlite3.Connection, name: str) -> None:
        for table, column in (("copies", "name"), ("extents", "copy"), ("pieces", "copy")):
            db.execute(f"DELETE FROM {table} WHERE {column} = ?", [name])
        Path(self.folder, name).unlink(missing_ok=True)

    def claim(self, name: str, ranges: Sequence[Range], run: str) -> list[Extent]:
        """Cover ranges that the caller has locked with extents. Returns those that have yet to be downloaded."""
        overlaps = "copy = :copy AND start > :start - :most AND start < :stop AND stop > :start"
        missing = []
        with self._changing() as db:
            for start, stop in ranges:
                values = {
                    "copy": name,
                    "start": start,
                    "stop": stop,
                    "most": EXTENT_BYTES,
                    "run": run,
                    "now": time.time(),
                }
                db.execute(f"UPDATE extents SET run = :run, used = :now WHERE {overlaps}", values)
                found = db.execute(
                    f"SELECT id, start, stop, ready FROM extents WHERE {overlaps} ORDER BY start", values
                )
                for id, low, high, ready in [*found, (0, stop, stop, True)]:
                    for begin in range(start, low, EXTENT_BYTES):
                        row = name, begin, (end := min(begin + EXTENT_BYTES, low)), run, values["now"]
                        added = db.execute("INSERT INTO extents VALUES (NULL, ?, ?, ?, 0, NULL, ?, ?)", row)
                        missing.append(Extent(added.lastrowid or 0, begin, end))
                    missing += [] if ready else [Extent(id, low, high)]
                    start = high
        return missing

    def is_missing(self, extent: Extent) -> bool:
        return bool(self._query("SELECT 1 FROM extents WHERE id = ? AND NOT ready", extent.id))

    def mark(self, extent: Extent, *, is_synced: bool) -> None:
        with self._changing() as db:
            change = "boot = NULL" if is_synced else "ready = 1, boot = :boot"
            db.execute(f"UPDATE extents SET {change} WHERE id = :id", {"id": extent.id, "boot": self._boot})

    def note_piece(self, key: str, piece: Range) -> None:
        with self._changing() as db:
            db.execute("INSERT OR IGNORE INTO pieces SELECT name, ?, ? FROM copies WHERE key = ?", [*piece, key])

    def pieces(self, key: str) -> list[tuple[int, ...]]:
        return self._query("SELECT start, stop FROM pieces JOIN copies ON copy = name WHERE key = ?", key)

    @property
    def bytes(self) -> int:
        return self._query("SELECT bytes FROM total")[0][0]

    def trim(self, limit: int, run: str) -> None:
        """Free other runs' oldest extents, and then this run's newest. Those that are in use stay, even over the limit.

        If a run freed its own oldest, each pass over more than the cache holds would find nothing of the pass before.
        """
        for whose, order in (("!=", ""), ("=", "DESC")):
            statement, kept = f"SELECT copy, id, start, stop FROM extents WHERE run {whose} ? ORDER BY used {order}", 0
            while self.bytes > limit and (rows := self._query(f"{statement} LIMIT 32 OFFSET ?", run, kept)):
                for name, *extent in rows:
                    kept += self.bytes > limit and not self._free(str(name), Extent(*extent))

    def _free(self, name: str, extent: Extent) -> bool:
        try:
            descriptor = os.open(os.path.join(self.folder, name), os.O_RDWR)
        except FileNotFoundError:
            with self._changing() as db:
                self._forget(db, name)
            return True
        try:
            if not lock(descriptor, fcntl.F_WRLCK, extent.start, extent.stop, wait=False):
                return False
            is_synced = bool(self._query("SELECT 1 FROM extents WHERE id = ? AND ready AND boot IS NULL", extent.id))
            with self._changing(durably=is_synced) as db:
                if not db.execute("UPDATE extents SET ready = 0 WHERE id = ?", [extent.id]).rowcount:
                    return True  # Another has freed it, and its range may be in use again.
            span = ctypes.c_int64(extent.start), ctypes.c_int64(extent.stop - extent.start)
            is_freed = not ctypes.CDLL(None).fallocate(descriptor, _PUNCH_HOLE, *span)
            with self._changing() as db:
                if is_freed:
                    db.execute("DELETE FROM extents WHERE id = ?", [extent.id])
                has_more = is_freed and db.execute("SELECT 1 FROM extents WHERE copy = ?", [name]).fetchone()
                if not has_more and lock(descriptor, fcntl.F_WRLCK, IN_USE, IN_USE + 1, wait=False):
                    self._forget(db, name)  # A filesystem that cannot punch holes frees only whole copies.
                    return True
            return is_freed
        finally:
            os.close(descriptor)
