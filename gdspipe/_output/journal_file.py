"""A journal on disk: one JSON record a line, each synced before anything follows from it."""

import json
import os
from pathlib import Path

from gdspipe._errors import GdspipeError
from gdspipe._journal import VERSION, Journal, Output, Record
from gdspipe._store import store
from gdspipe._store.log import log_at

JOURNAL = "journal.jsonl"


class DamagedJournal(GdspipeError):
    """A line of the journal cannot be understood."""


class JournalFile:
    """Reads the journal in the folder `home`, if there is one, and appends that journal's new records."""

    def __init__(self, home: Path, out: Path) -> None:
        self.home, self.journal, self._out = home, Journal(self._append), out
        self.log = log_at(home / JOURNAL)
        for number, line in enumerate(self.log.read(), 1):
            self._replay(line, number)

    def place(self, output: Output, *, held: bool) -> Path:
        """Where a committed file lies, unless it is hosted."""
        return self.home / "held" / os.path.basename(output.staged) if held else self._out / output.name

    def _replay(self, line: bytes, number: int) -> None:
        try:
            record = json.loads(line)
            if record.get("version", VERSION) > VERSION:
                raise GdspipeError(f"{self._out} was written by a newer gdspipe.\nUpgrade, or choose another --out.")
            self.journal.apply(record)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DamagedJournal(
                f"{self.home / JOURNAL}, line {number}: the journal is damaged ({error}).\n"
                "Restore it, or choose another --out."
            ) from None

    def _append(self, record: Record) -> None:
        with store.writing(self._out):
            self.log.append(json.dumps(record, separators=(",", ":")).encode() + b"\n")
