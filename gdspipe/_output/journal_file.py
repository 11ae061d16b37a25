"""A journal on disk: one JSON record a line, each synced before anything follows from it."""

import json
from pathlib import Path

from gdspipe._errors import GdspipeError
from gdspipe._journal import VERSION, Journal, Record
from gdspipe._store import store
from gdspipe._store.log import Log

JOURNAL = "journal.jsonl"


class JournalFile:
    """Reads the journal in the folder `home`, if there is one, and appends that journal's new records."""

    def __init__(self, home: Path, out: Path) -> None:
        self.home, self.journal, self._out = home, Journal(self._append), out
        self.log = Log(home / JOURNAL)
        for number, line in enumerate(self.log.read(), 1):
            self._replay(line, number)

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
        with store.writing(self._out):
            self.log.append(json.dumps(record, separators=(",", ":")).encode() + b"\n")
