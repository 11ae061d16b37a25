"""What a run tells whoever is watching it."""

import logging
from dataclasses import dataclass

from gdspipe._messages import printable

PREPARING = ("count", "fit", "exchange", "write", "cut", "balance")
"""The passes whose rows are not counted as read. Only the first two read the source."""


@dataclass
class Progress:
    stage: str
    total_bytes: int
    done_bytes: int = 0
    rows: int = 0
    rows_in_flight: int = 0


class Watcher:
    """The library's: notices go to the `gdspipe` logger, and nothing else is shown."""

    def started(self, engine: str, why: str, workers: int, dashboard: str | None) -> None:
        logging.getLogger("gdspipe").info("%s engine%s", engine, f": {why}" if why else "")

    def notice(self, text: str) -> None:
        logging.getLogger("gdspipe").warning("%s", printable(text))

    def progress(self, progress: Progress) -> None:
        pass
