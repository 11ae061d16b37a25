"""What a run tells whoever is watching it."""

import logging
import math
from dataclasses import dataclass

from gdspipe._messages import counted, printable, show_clock, show_rate, show_size

PREPARING = ("count", "fit", "exchange", "write", "cut", "balance")
"""The passes whose rows are not counted as read. Only the first two read the source."""


READING = ("count", "fit", "scan", "read", "ingest", "profile")
"""The passes that may read the source."""

_PHASES = {
    "start": "Starting",
    "plan": "Listing and inspecting files",
    "count": "Counting rows",
    "fit": "Fitting",
    "merge": "Merging statistics",
    "scan": "Reading",
    "read": "Reading",
    "profile": "Profiling",
    "ingest": "Reading and writing",
    "exchange": "Exchanging rows",
    "write": "Writing",
    "cut": "Cutting parts to balance the hosts",
    "balance": "Moving parts to balance the hosts",
    "widen": "Adding columns to older parts",
    "finish": "Finishing",
}


@dataclass(frozen=True)
class Progress:
    """A run at one moment. The terminal and the dashboard describe it in the same words."""

    phase: str
    fraction: float  # of the whole job
    seconds_left: float | None
    pass_number: int
    passes: int
    done_bytes: int  # of this pass
    total_bytes: int
    rows: int  # those of reused shards included
    bytes_per_second: float  # over the last few seconds
    waiting_for: str | None

    @property
    def overall(self) -> str:
        left = "time left unknown" if self.seconds_left is None else f"{show_clock(math.ceil(self.seconds_left))} left"
        return f"{int(100 * self.fraction)}%, {left}"

    @property
    def activity(self) -> str:
        name = _PHASES[self.phase]
        if not self.total_bytes:
            return name
        place = f" (pass {self.pass_number} of {self.passes})" if self.passes > 1 else ""
        return f"{name}{place}: {show_size(self.done_bytes)} of {show_size(self.total_bytes)}"

    @property
    def line(self) -> str:
        text = f"{self.overall}. {self.activity}"
        if self.total_bytes:
            text += f", {counted(self.rows, 'row')}" * bool(self.rows)
            text += f", {show_rate(self.bytes_per_second)}" * (self.phase in READING)
        return text


class Watcher:
    """The library's: notices go to the `gdspipe` logger, and nothing else is shown."""

    def started(self, engine: str, why: str, workers: int, dashboard: str | None) -> None:
        logging.getLogger("gdspipe").info("%s engine%s", engine, f": {why}" if why else "")

    def notice(self, text: str) -> None:
        logging.getLogger("gdspipe").warning("%s", printable(text))

    def waits(self, what: str) -> None:
        """It is called once for each thing that has held the run up for a few seconds."""
        self.notice(f"Waiting for {what}.")

    def progress(self, progress: Progress) -> None:
        pass
