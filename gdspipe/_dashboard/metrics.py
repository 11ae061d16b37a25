"""gdspipe's part of the scheduler's /metrics."""

import functools
from collections.abc import Iterator

from prometheus_client.core import REGISTRY, CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gdspipe._dashboard.board import Board
from gdspipe._messages import printable

_WORKER = ("host", "worker")
_COUNTERS = {
    "bytes_read": ("gdspipe_read_bytes", "Stored bytes read", _WORKER),
    "shards": ("gdspipe_shards", "Shards read", _WORKER),
    "cpu_seconds": ("gdspipe_cpu_seconds", "CPU time of workers while they had shards", _WORKER),
    "drive_bytes": ("gdspipe_drive_read_bytes", "Stored bytes read, by drive", ("host", "drive")),
    "fallbacks": ("gdspipe_fallbacks", "Runs whose reads fell back to host memory", ()),
    "runs": ("gdspipe_runs", "Runs that ended", ("state",)),
}


class _Collector(Collector):
    board: Board | None = None

    def collect(self) -> Iterator[Metric]:
        if not self.board:
            return
        runs = self.board.runs()  # This first counts those whose client has gone.
        for measure, (name, meaning, labels) in _COUNTERS.items():
            counter = CounterMetricFamily(name, meaning, labels=labels)
            for values, total in self.board.totals[measure].items():
                counter.add_metric(list(map(printable, values)), total)
            yield counter
        paths = GaugeMetricFamily("gdspipe_io_path", "1 for a worker's latest I/O path", labels=(*_WORKER, "io_path"))
        for worker, path in self.board.io_paths.items():
            paths.add_metric([*map(printable, worker), path], 1)
        yield paths
        active = GaugeMetricFamily("gdspipe_active_runs", "Runs that have not ended", labels=("state",))
        for state in ("running", "waiting", "silent"):
            active.add_metric([state], sum(run["state"] == state for run in runs))
        yield active
        running = [run["progress"] for run in runs if run["state"] in ("running", "waiting")]
        left = sum(progress["total_bytes"] - progress["done_bytes"] for progress in running)
        yield GaugeMetricFamily("gdspipe_remaining_bytes", "Stored bytes left in the running passes", left)


@functools.cache
def _registered() -> _Collector:
    REGISTRY.register(collector := _Collector())
    return collector


def install(board: Board) -> None:
    """Prometheus has one registry a process, which outlives a scheduler, so one collector follows the latest."""
    _registered().board = board
