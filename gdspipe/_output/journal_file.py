"""A journal on disk: one JSON record a line, each synced before anything follows from it."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from gdspipe._errors import GdspipeError
from gdspipe._output.journal import VERSION, Journal, Record
from gdspipe._stored import sync

JOURNAL = "journal.jsonl"


@contextlib.contextmanager
def writing(where: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise GdspipeError(
            f"Cannot write to {where}: {cause}.\nMend that and repeat the command: finished shards are kept."
        ) from None


class JournalFile:
    """Reads the journal in the folder `home`, if there is one, and appends that journal's new records."""

    def __init__(self, home: Path, out: Path) -> None:
        self.home, self.journal, self._out = home, Journal(self._append), out
        self._descriptor: int | None = None
        self._length = 0  # of its whole lines; a crash may leave half of one after them
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), (home / JOURNAL).open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n") or (b"\0" in line and not lines.peek(1)):  # a power cut can leave holes
                    break
                self._replay(line, number)
                self._length += len(line)

    def _replay(self, line: bytes, number: int) -> None:
        try:
            record = json.loads(line)
            if record.get("version", VERSION) > VERSION:
                raise GdspipeError(f"{self._out} was written by a newer gdspipe.\nUpgrade, or choose another --out.")
            self.journal.apply(record)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise GdspipeError(
                f"{self.home / JOURNAL}, line {number}: the journal is damaged ({error}).\n"
                "Restore it, or choose another --out."
            ) from None

    def _append(self, record: Record) -> None:
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        with writing(self._out):
            if self._descriptor is None:
                self.home.mkdir(exist_ok=True)
                self._descriptor = os.open(self.home / JOURNAL, os.O_WRONLY | os.O_CREAT, 0o666)
                os.ftruncate(self._descriptor, self._length)
                sync(self.home)
            written = 0
            while written < len(line):
                written += os.pwrite(self._descriptor, line[written:], self._length + written)
            os.fsync(self._descriptor)
        self._length += len(line)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
