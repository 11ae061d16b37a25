"""Add up the workers' measurements, and choose settings for `ingest` from them. Pure."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from gdspipe._bench.cases import CASES, HOST, MIB, PATHS, Case
from gdspipe._model import JsonObject

Row = JsonObject


def totals(workers: Sequence[Row]) -> list[JsonObject]:
    """A row for each case and path. The workers ran at once, so rates add; latencies are the worst worker's."""
    groups: dict[tuple[Case, str], list[Row]] = defaultdict(list)
    for row in (row for worker in workers for row in worker["measurements"]):
        groups[Case(*(row[name] for name in Case._fields)), row["path"]].append(row)
    measured = ((case, path) for case in CASES for path in PATHS if groups[case, path])
    return [{"path": path, **case._asdict(), **_total(groups[case, path])} for case, path in measured]


def _total(rows: list[Row]) -> JsonObject:
    def every(key: str) -> list[Any]:
        return [row[key] for row in rows]

    proved, cached = set(every("io_path")), every("cached_share")
    return {
        "workers": len(rows),
        "gib_per_second": round(sum(every("gib_per_second")), 6),
        "p50_microseconds": max(every("p50_microseconds")),
        "p99_microseconds": max(every("p99_microseconds")),
        "cpu_seconds_per_gb": round(sum(every("cpu_seconds")) * 1e9 / sum(every("bytes_read")), 4),
        "io_path": proved.pop() if len(proved) == 1 else "mixed",
        "cached_share": None if None in cached else max(cached),
        "bytes_verified": sum(every("bytes_verified")),
        "wrong_bytes": next(filter(None, every("wrong_bytes")), None),
    }


def advise(rows: Sequence[Row]) -> JsonObject:
    """From the cases that resemble `ingest`: large sequential reads, several at once, on all the GPU workers."""
    on_gpu = [row for row in rows if row["path"] != HOST]
    if not on_gpu:
        return _advice("No GPU path ran, so this shows only what the storage gives.", ["--engine", "cpu"], {})
    wrong, most = {row["path"] for row in rows if row["wrong_bytes"]}, max(row["workers"] for row in on_gpu)
    on_all = [row for row in on_gpu if row["workers"] == most and row["path"] not in wrong]
    sequential = [row for row in on_all if (row["pattern"], row["submission"]) == ("sequential", "sync")]
    alike = [row for row in sequential if row["request_bytes"] >= MIB and row["threads"] > 1]
    direct = _fastest([row for row in alike if row["path"] == "cufile" and row["io_path"] in ("gds", "unverified")])
    compat = _fastest([row for row in alike if row["path"] != "cufile"])
    best = _fastest([row for row in (direct, compat) if row])
    if not best:
        return _advice("No GPU path finished a case that resembles ingest, which takes 16 MiB a worker.", [], {})
    environment = {"KVIKIO_NTHREADS": str(best["threads"]), "KVIKIO_TASK_SIZE": str(best["request_bytes"])}
    if best is direct:
        io = "gds" if best["io_path"] == "gds" else "auto"
    else:
        io, environment["KVIKIO_AUTO_DIRECT_IO_READ"] = "compat", str(int(best["path"] == "compat-direct"))
    return _advice(_comparison(direct, compat), ["--io", io], environment)


def _fastest(rows: list[Row]) -> Row | None:
    return max(rows, key=lambda row: row["gib_per_second"], default=None)


def _advice(summary: str, options: list[str], environment: dict[str, str]) -> JsonObject:
    return {"summary": summary, "options": options, "environment": environment}


def _comparison(direct: Row | None, compat: Row | None) -> str:
    def result(row: Row) -> str:
        return f"{row['gib_per_second']:.2f} GiB/s for {row['cpu_seconds_per_gb']:.2f} CPU s/GB"

    if not direct:
        assert compat
        return f"GDS buys nothing here as it stands: no direct read was proved. {compat['path']} gave {result(compat)}."
    name = "GDS" if direct["io_path"] == "gds" else "cuFile, which kept no counters to prove it direct,"
    if not compat:
        return f"{name} gave {result(direct)}."
    gain = direct["gib_per_second"] / compat["gib_per_second"]
    return f"{name} gave {result(direct)}: {gain:.2f} times the speed of {compat['path']}, at {result(compat)}."
