"""One worker's totals, and what its counters prove about them. Pure."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from gdspipe import _proof
from gdspipe._model import JsonObject
from gdspipe._proof.usage import Meter, Usage

STAGES = ("read", "decode", "transform", "write")
_UNCOUNTED = 0.05  # the share of bytes that small reads and estimated sizes may leave out of a "gds" verdict
_SATURATED = 0.9


def throughput(size: int, paths: Mapping[str, int], seconds: float) -> JsonObject:
    """The keys that a worker, a drive and a run have in common."""

    def rate(some: int) -> float:
        return round(some / seconds / 1e9, 9) if seconds else 0.0

    return {
        "bytes_read": size,
        "gb_per_second": rate(size),
        "bytes_by_path": dict(paths),
        "gb_per_second_by_path": {path: rate(some) for path, some in paths.items()},
    }


def cpu_use(seconds: float, size: int) -> JsonObject:
    return {"cpu_seconds": round(seconds, 4), "cpu_seconds_per_gb": round(seconds * 1e9 / size, 4) if size else None}


@dataclass
class WorkerTally:
    name: str
    host: str
    gpu: str | None
    shards: int = 0
    usage: Usage = field(default_factory=Usage)
    meters: dict[str, tuple[Meter, Meter]] = field(default_factory=dict)  # first and last, for each process it has had
    _most_metadata: int = 0  # of one shard

    def add(self, usage: Usage, before: Meter, after: Meter) -> None:
        total = self.usage
        for measure in (
            "bytes_read",
            "decoded_bytes",
            "host_read_bytes",
            "metadata_bytes",
            "exchanged_bytes",
            "spilled_bytes",
        ):
            setattr(total, measure, getattr(total, measure) + getattr(usage, measure))
        total.off_fast_path.update(usage.off_fast_path)
        for stage, seconds in usage.seconds.items():
            total.seconds[stage] += seconds
        self._most_metadata = max(self._most_metadata, usage.metadata_bytes)
        first, last = self.meters.get(after.process, (before, after))
        self.meters[after.process] = min(first, before, key=_clock), max(last, after, key=_clock)

    @property
    def seconds(self) -> float:
        return sum(last.clock - first.clock for first, last in self.meters.values())

    @property
    def cpu_seconds(self) -> float:
        return sum(last.cpu_seconds - first.cpu_seconds for first, last in self.meters.values())

    @property
    def evidence(self) -> list[_proof.Evidence]:
        """KvikIO's and cuFile's counters are a process's, so they are read over its whole interval, not by shard."""
        spans = ((first.evidence, last.evidence) for first, last in self.meters.values())
        return [last - first for first, last in spans if last and first]

    @property
    def paths(self) -> Counter[str]:
        usage, evidence = self.usage, self.evidence
        if not evidence:
            return +Counter({"host": usage.bytes_read})
        found = Counter({"compat": usage.host_read_bytes})
        for one in evidence:
            found.update(_proof.bytes_by_path(one, usage.metadata_bytes))
        rest = usage.bytes_read - found.total()
        if found["gds"] and rest > _UNCOUNTED * usage.bytes_read:  # the verdict must not cover what cuFile never saw
            small = sum(one.posix_bytes + one.cufile_bytes for one in evidence) + usage.host_read_bytes - found.total()
            found.update({"compat": min(rest, small), "unverified": max(0, rest - small)})
        return +found

    @property
    def io_path(self) -> str:
        paths = list(self.paths) or ["unverified" if self.gpu else "host"]
        return paths[0] if len(paths) == 1 else "mixed"

    def fallback(self, unfinished: int = 0) -> str | None:
        """The cause and fix, if the counters show one. They already hold the footers of `unfinished` shards too."""
        allowance = self.usage.metadata_bytes + unfinished * self._most_metadata
        return next((cause for one in self.evidence if (cause := _proof.fallback_cause(one, allowance))), None)

    @property
    def read_busy(self) -> float | None:
        """The share of its time with a KvikIO read in flight."""
        if not (self.evidence and self.seconds):
            return None
        return min(1.0, sum(one.read_seconds for one in self.evidence) / self.seconds)

    @property
    def stage_seconds(self) -> dict[str, float]:
        """Lane time. cuDF reads and decodes in one call, which counts as reading when reads hardly ever paused."""
        spent = {stage: self.usage.seconds[stage] for stage in STAGES}
        if (self.read_busy or 0) >= _SATURATED:
            spent |= {"read": spent["read"] + spent["decode"], "decode": 0.0}
        return spent

    def summary(self) -> JsonObject:
        size, busy = self.usage.bytes_read, self.read_busy
        return {
            "name": self.name,
            "host": self.host,
            "gpu": self.gpu,
            "shards": self.shards,
            "io_path": self.io_path,
            **throughput(size, self.paths, self.seconds),
            "bytes_decoded": self.usage.decoded_bytes,
            "seconds": round(self.seconds, 4),
            **cpu_use(self.cpu_seconds, size),
            "stage_seconds": {stage: round(seconds, 4) for stage, seconds in self.stage_seconds.items()},
            "read_busy": busy and round(busy, 4),
            "evidence": _proof.describe(self.evidence) if self.evidence else None,
        }


def _clock(meter: Meter) -> float:
    return meter.clock
