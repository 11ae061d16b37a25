"""Add up what shards measured, by worker, drive and I/O path. Pure."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gdspipe import _proof
from gdspipe._engines.lane import Usage
from gdspipe._output.journal import Commit
from gdspipe._placement import Assignment
from gdspipe._runtime.worker import Meter
from gdspipe._topology import tier

_STAGES = ("read", "decode", "transform", "write")


class Report(dict[str, Any]):
    """What `gdspipe ingest --json` prints. Its keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass
class _Worker:
    name: str
    host: str
    gpu: str | None
    shards: int = 0
    usage: Usage = field(default_factory=Usage)
    meters: dict[str, tuple[Meter, Meter]] = field(default_factory=dict)  # first and last, for each process it has had

    @property
    def seconds(self) -> float:
        return sum(last.clock - first.clock for first, last in self.meters.values())

    @property
    def evidence(self) -> list[_proof.Evidence]:
        return [
            last.evidence - first.evidence for first, last in self.meters.values() if last.evidence and first.evidence
        ]

    @property
    def paths(self) -> Counter[str]:
        """KvikIO's and cuFile's counters are a process's, so they are read over its whole interval, not by shard."""
        if not self.evidence:
            return Counter({"host": self.usage.bytes_read})
        found = Counter({"compat": self.usage.host_read_bytes})
        for evidence in self.evidence:
            found.update(_proof.bytes_by_path(evidence, self.usage.metadata_bytes))
        return +found

    @property
    def stage_seconds(self) -> dict[str, float]:
        """Lane time. cuDF reads inside its decoder, so KvikIO's busy time must divide the two."""
        spent = {stage: self.usage.seconds[stage] for stage in _STAGES}
        if self.evidence and self.seconds:
            reading = min(1.0, sum(evidence.read_seconds for evidence in self.evidence) / self.seconds)
            fetching = min(spent["decode"], reading**4 * spent["decode"])
            spent |= {"read": fetching, "decode": spent["decode"] - fetching}
        return spent

    def summary(self) -> dict[str, Any]:
        usage, paths = self.usage, self.paths
        cpu = sum(last.cpu_seconds - first.cpu_seconds for first, last in self.meters.values())
        idle = "unverified" if self.gpu else "host"
        return {
            "name": self.name,
            "host": self.host,
            "gpu": self.gpu,
            "shards": self.shards,
            "bytes_read": usage.bytes_read,
            "bytes_decoded": usage.decoded_bytes,
            "seconds": round(self.seconds, 4),
            "cpu_seconds": round(cpu, 4),
            "io_path": (next(iter(paths)) if len(paths) == 1 else "mixed") if self.shards and paths else idle,
            "bytes_by_path": dict(+paths),
            "stage_seconds": {stage: round(seconds, 4) for stage, seconds in self.stage_seconds.items()},
        }


class Tally:
    """This run's work, as it comes in."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.timeline: list[dict[str, Any]] = []
        self._workers: dict[tuple[str, str], _Worker] = {}
        self._drives: dict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(Counter)  # bytes, by worker
        self._distances: Counter[str] = Counter()
        self._nearest = 0

    def enrol(self, name: str, host: str, gpu: str | None) -> _Worker:
        return self._workers.setdefault((host, name), _Worker(name, host, gpu))

    def add(self, name: str, where: Assignment, usage: Usage, before: Meter, after: Meter, stage: str) -> _Worker:
        worker = self.enrol(name, where.reader.host, where.reader.gpu)
        worker.shards += stage == "ingest"
        total = worker.usage
        for measure in ("bytes_read", "decoded_bytes", "host_read_bytes", "metadata_bytes"):
            setattr(total, measure, getattr(total, measure) + getattr(usage, measure))
        total.detours.update(usage.detours)
        for step, seconds in usage.seconds.items():
            total.seconds[step] += seconds
        first, last = worker.meters.get(after.process, (before, after))
        worker.meters[after.process] = min(first, before, key=_clock), max(last, after, key=_clock)

        self._drives[where.route.host, where.route.drive][worker.host, name] += usage.bytes_read
        self._distances[tier(where.distance)] += usage.bytes_read
        self._nearest += usage.bytes_read * where.nearest
        now = time.monotonic() - self.started
        span = {"start": round(max(0.0, now - (after.clock - before.clock)), 4), "stop": round(now, 4)}
        place = {"worker": name, "host": worker.host, "drive": where.route.drive, "distance": tier(where.distance)}
        self.timeline.append({"stage": stage, "shard": where.shard, **place, **span, "bytes_read": usage.bytes_read})
        return worker

    def detours(self) -> Counter[str]:
        found: Counter[str] = Counter()
        for worker in self._workers.values():
            found.update(worker.usage.detours)
        return found

    def summary(self) -> dict[str, Any]:
        workers = {key: worker.summary() for key, worker in sorted(self._workers.items())}
        total = sum(worker["bytes_read"] for worker in workers.values())
        paths: Counter[str] = Counter()
        stages: Counter[str] = Counter()
        for worker in workers.values():
            paths.update(worker["bytes_by_path"])
            stages.update(worker["stage_seconds"])
        drives = []
        for (host, drive), readers in sorted(self._drives.items()):
            by_path: Counter[str] = Counter()
            for key, size in readers.items():
                by_path[workers[key]["io_path"]] += size
            drives.append({"host": host, "drive": drive, "bytes_read": readers.total(), "bytes_by_path": dict(by_path)})
        return {
            "bytes_read": total,
            "bytes_decoded": sum(worker["bytes_decoded"] for worker in workers.values()),
            "seconds": round(time.monotonic() - self.started, 4),
            "bytes_by_path": dict(paths),
            "bottleneck": stages.most_common(1)[0][0] if total else None,
            "workers": list(workers.values()),
            "drives": drives,
            "share_by_distance": {name: size / total for name, size in self._distances.items() if size},
            "share_nearest": self._nearest / total if total else None,
            "off_fast_path": dict(self.detours()),
        }


def _clock(meter: Meter) -> float:
    return meter.clock


def row_totals(commits: Iterable[Commit], subsets: Iterable[str]) -> dict[str, Any]:
    """Over the whole dataset. A row that was read, and neither written nor rejected, was filtered."""
    read = rejected = 0
    rows = Counter(dict.fromkeys(subsets, 0))
    for commit in commits:
        read, rejected = read + sum(commit.read), rejected + sum(commit.rejected)
        rows.update(commit.rows)
    written = rows.total()
    totals = {"rows_read": read, "rows_written": written, "rows_filtered": read - written - rejected}
    return totals | {"rows_rejected": rejected} | ({} if "" in rows else {"subsets": dict(rows)})
