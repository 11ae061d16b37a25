"""Find each file's format, and have that format look at its footer or its first records. Runs on workers."""

import contextlib
import os
import resource
import threading
import time
from collections.abc import Iterator, Sequence

from gdspipe._errors import DataError, unreadable
from gdspipe._formats import COLUMNAR, COLUMNAR_SUFFIXES
from gdspipe._formats.parquet import Parquet
from gdspipe._formats.parquet.mapping import as_table_file
from gdspipe._formats.signatures import is_text, text_format
from gdspipe._formats.text import TextEvidence, TextInspector
from gdspipe._model import Contents, Layout, ReadOptions, SourceFile, Table
from gdspipe._store import cache, store
from gdspipe._store.urls import Remote
from gdspipe._text import packing

_END_BYTES = 64 << 10  # So much is read first: by Arrow of a footer, and by us of text.
_QUICK_SECONDS = 400e-6  # A file in the page cache takes well under this, even on a slow core.
_GRACE_SECONDS = 0.05  # A task keeps its turn until it has fallen so far behind that pace.
_PAUSE_SECONDS = 0.01  # No file counts for more, so that one pause, as for garbage collection, does not end a turn.
_STUCK_SECONDS = 3  # A task waits no longer for its turn, in case another hangs on its drive.
_turn = threading.Lock()
Inspection = tuple[list[Contents], TextEvidence]


def inspect_files(files: Sequence[SourceFile], options: ReadOptions, shard_size: int | None = None) -> Inspection:
    inspector, found = _Inspector(options, len(files), shard_size), []
    prefetch_ends([file.path for file in files])
    for file in _taking_turns(files):
        try:
            if file.fault:
                raise DataError(file.fault)
            found.append(inspector.inspect(file) if file.size or file.in_table else Contents())
        except DataError as error:
            found.append(Contents(fault=str(error)))
        except OSError as error:
            raise unreadable(file.path, error) from None
    return found, inspector.text.finish()


def prefetch_ends(paths: Sequence[str]) -> None:
    """Download the ends of those that are remote, many at once."""
    wanted = []
    for url in (path for path in paths if isinstance(path, Remote) and path.version):
        size, is_columnar = store.status(url).st_size, url.lower().endswith(tuple(COLUMNAR_SUFFIXES))
        wanted.append((url, [(0, 16 if is_columnar else _END_BYTES), (size - _END_BYTES, size)]))
    try:
        cache.prefetch(wanted)
    except OSError as error:
        raise unreadable(error.filename, error) from None


class _Inspector:
    def __init__(self, options: ReadOptions, files: int, shard_size: int | None) -> None:
        self._declared, self.text = options.format, TextInspector(options, files, shard_size)
        self._columnar = {name: kind(options) for name, kind in COLUMNAR.items()}
        self._tail_bytes = 4
        self._mapped: dict[tuple[int, Table], tuple[Layout, Layout]] = {}  # Equal schemas may differ in their ids.

    def inspect(self, file: SourceFile) -> Contents:
        contents = self._inspect(file)
        if not (file.in_table and (layout := contents.layout)):
            return contents
        if (key := (id(layout), file.in_table.table)) not in self._mapped:
            self._mapped[key] = layout, as_table_file(layout, file.in_table.table)
        return contents._replace(layout=self._mapped[key][1])

    def _inspect(self, file: SourceFile) -> Contents:
        """`--format` decides a file's format, or else its bytes do, or else its suffix does."""
        tail_start = max(0, file.size - self._tail_bytes)
        head, tail = store.read_ranges(file.path, (0, 16), (tail_start, self._tail_bytes))
        for chosen in [self._columnar[Parquet.name]] if file.in_table else self._columnar.values():
            possible = head.startswith(chosen.magic) and self._declared in (None, chosen.name)
            if possible and chosen.recognises(head, tail):
                contents = chosen.inspect(file, tail)
                self._tail_bytes = chosen.tail_bytes
                return contents
        suffix = os.path.splitext(packing.unpacked_name(file.path.lower()))[1]
        compression = packing.detect_compression(head, file.path)
        name = (
            Parquet.name
            if file.in_table
            else self._declared or (None if compression else COLUMNAR_SUFFIXES.get(suffix))
        )
        if name not in self._columnar:
            return self.text.inspect(file, compression, suffix)
        if is_text(head) and not head.startswith(self._columnar[name].magic):
            text_format(store.read_ranges(file.path, (0, 1024))[0], suffix)  # It names a pointer or an error page.
        return self._columnar[name].inspect(file, b"")


def _taking_turns(files: Sequence[SourceFile]) -> Iterator[SourceFile]:
    """Let one task run at a time until its files prove slow or cold. Threads that never wait fight over the GIL."""
    with contextlib.ExitStack() as turn:
        if _turn.acquire(timeout=_STUCK_SECONDS):
            turn.callback(_turn.release)
        behind, blocks = 0.0, _blocks_read()
        for done, file in enumerate(files):
            started = time.monotonic()
            yield file
            behind += min(time.monotonic() - started, _PAUSE_SECONDS) - _QUICK_SECONDS
            if behind > _GRACE_SECONDS or (done % 16 == 0 and _blocks_read() > blocks):
                turn.close()


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
