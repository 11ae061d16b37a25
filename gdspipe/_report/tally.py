"""Add up what shards measured, by worker, drive and I/O path. Pure."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable

from gdspipe._journal import Commit
from gdspipe._model import JsonObject
from gdspipe._placement import Assignment
from gdspipe._proof.usage import Meter, Usage
from gdspipe._report.watch import PREPARING
from gdspipe._report.workers import STAGES, WorkerTally, cpu_use, throughput
from gdspipe._topology import tier


class Tally:
    """This run's work, as it comes in."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.timeline: list[JsonObject] = []
        self.workers: dict[tuple[str, str], WorkerTally] = {}
        self._drives: dict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(Counter)  # bytes, by worker
        self._distances: Counter[str] = Counter()
        self._nearest = 0

    def register(self, name: str, host: str, gpu: str | None) -> WorkerTally:
        if (host, name) not in self.workers:
            self.workers[host, name] = WorkerTally(name, host, gpu)
        return self.workers[host, name]

    def add(self, name: str, where: Assignment, usage: Usage, before: Meter, after: Meter, stage: str) -> WorkerTally:
        worker = self.register(name, where.reader.host, where.reader.gpu)
        worker.shards += stage not in PREPARING
        worker.add(usage, before, after)
        if usage.bytes_read or stage not in PREPARING:
            self._drives[where.route.host, where.route.drive][worker.host, name] += usage.bytes_read
        self._distances[tier(where.distance)] += usage.bytes_read
        self._nearest += usage.bytes_read * where.nearest
        now = time.monotonic() - self.started
        span = {"start": round(max(0.0, now - (after.clock - before.clock)), 4), "stop": round(now, 4)}
        place = {"worker": name, "host": worker.host, "drive": where.route.drive, "distance": tier(where.distance)}
        self.timeline.append({"stage": stage, "shard": where.shard, **place, **span, "bytes_read": usage.bytes_read})
        return worker

    def off_fast_path(self) -> Counter[str]:
        found: Counter[str] = Counter()
        for worker in self.workers.values():
            found.update(worker.usage.off_fast_path)
        return found

    def summary(self) -> JsonObject:
        seconds = time.monotonic() - self.started
        workers = {key: worker.summary() for key, worker in sorted(self.workers.items())}
        total = sum(worker["bytes_read"] for worker in workers.values())
        paths: Counter[str] = Counter()
        for worker in workers.values():
            paths.update(worker["bytes_by_path"])
        stages = {stage: sum(worker.stage_seconds[stage] for worker in self.workers.values()) for stage in STAGES}
        drives = []
        for (host, drive), readers in sorted(self._drives.items()):
            by_path: Counter[str] = Counter()
            for key, size in readers.items():
                by_path[workers[key]["io_path"]] += _proved(workers[key], size)
            drives.append({"host": host, "drive": drive, **throughput(readers.total(), +by_path, seconds)})
        exchanged = sum(worker.usage.exchanged_bytes for worker in self.workers.values())
        spilled = sum(worker.usage.spilled_bytes for worker in self.workers.values())
        return {
            **({"bytes_exchanged": exchanged, "bytes_spilled": spilled} if exchanged else {}),
            **throughput(total, paths, seconds),
            "bytes_decoded": sum(worker["bytes_decoded"] for worker in workers.values()),
            "seconds": round(seconds, 4),
            **cpu_use(sum(worker.cpu_seconds for worker in self.workers.values()), total),
            "bottleneck": max(STAGES, key=stages.__getitem__) if total else None,
            "workers": list(workers.values()),
            "drives": drives,
            "share_by_distance": {name: size / total for name, size in self._distances.items() if size},
            "share_nearest": self._nearest / total if total else None,
            "off_fast_path": dict(self.off_fast_path()),
        }


def _proved(worker: JsonObject, size: int) -> int:
    """Counters know no drives, so a drive's bytes take their reader's verdict, as far as that was counted."""
    if worker["io_path"] != "gds" or not size:
        return size
    return min(size, size * worker["bytes_by_path"]["gds"] // worker["bytes_read"])


def row_totals(commits: Iterable[Commit], subsets: Iterable[str]) -> JsonObject:
    """Over the whole dataset. A row that was read or added, and neither written nor rejected, was filtered."""
    read = rejected = added = 0
    rows = Counter(dict.fromkeys(subsets, 0))
    dropped: dict[str, int] = {}
    for commit in commits:
        dropped |= commit.items_dropped
        read, rejected = read + sum(commit.read), rejected + sum(commit.rejected)
        added += commit.added
        rows.update(commit.rows)
    written = rows.total()
    totals: JsonObject = {"rows_read": read, "rows_added": added, "rows_written": written}
    totals |= {"rows_filtered": read + added - written - rejected, "rows_rejected": rejected}
    totals |= {"items_dropped": dropped} if dropped else {}
    return totals | ({} if "" in rows else {"subsets": dict(rows)})
