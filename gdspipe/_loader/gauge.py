"""What one pass of the loader read, by which I/O path, and how long the training waited for it."""

import socket
import threading
import time

from gdspipe._loader.decoder import Decoder
from gdspipe._model import JsonObject
from gdspipe._proof.usage import Meter, Usage
from gdspipe._report.workers import WorkerTally

_WORKER_ONLY = ("name", "shards", "stage_seconds", "cpu_seconds", "cpu_seconds_per_gb")  # The CPU also trains.


class Gauge:
    """Runs from when it is made until it is closed. Any thread may `add`."""

    def __init__(self, decoder: Decoder) -> None:
        self.batches = self.rows = 0
        self.wait_seconds = 0.0
        self._decoder, self._lock = decoder, threading.Lock()
        gpu = str(decoder.device) if decoder.device.type == "cuda" else None
        self._tally = WorkerTally("loader", socket.gethostname(), gpu)
        self._first, self._stopped = self._meter(), False

    def add(self, usage: Usage) -> None:
        with self._lock:
            if not self._stopped:  # Prefetching outlives a pass that was left early.
                self._tally.add(usage, self._first, self._first)

    def close(self) -> None:
        with self._lock:
            self._catch_up()
            self._stopped = True

    def summary(self) -> JsonObject:
        with self._lock:
            self._catch_up()
            tally = self._tally
            return {
                "batches": self.batches,
                "rows": self.rows,
                "wait_seconds": round(self.wait_seconds, 4),
                **{key: value for key, value in tally.summary().items() if key not in _WORKER_ONLY},
                "fallback": tally.fallback(unfinished=self._decoder.lanes),
                "off_fast_path": dict(tally.usage.off_fast_path),
            }

    def _catch_up(self) -> None:
        if not self._stopped:
            self._tally.add(Usage(), self._first, self._meter())

    def _meter(self) -> Meter:
        return Meter("loader", time.monotonic(), time.process_time(), self._decoder.evidence())
