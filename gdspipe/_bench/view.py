"""A bench's results in a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Console

from gdspipe._bench.cases import CASES, KIB, MIB, Case
from gdspipe._messages import counted, listed, show_size
from gdspipe._model import JsonObject
from gdspipe._report.terminal import speaker, table

_HEADINGS = ("Reads", "Path", ">GiB/s", ">p50 µs", ">p99 µs", ">CPU s/GB", "Proved")


def _name(case: Case) -> str:
    size = f"{case.request_bytes // MIB}M" if case.request_bytes >= MIB else f"{case.request_bytes // KIB}K"
    kind = "stream" if case.submission == "stream" else "seq" if case.pattern == "sequential" else "random"
    return f"{kind} {size} x{case.threads}"


def _lines(totals: Sequence[JsonObject]) -> Iterator[Sequence[str]]:
    last = None
    for row in totals:
        name = _name(Case(*(row[field] for field in Case._fields)))
        latencies = f"{row['p50_microseconds']:.0f}", f"{row['p99_microseconds']:.0f}"
        figures = f"{row['gib_per_second']:.2f}", *latencies, f"{row['cpu_seconds_per_gb']:.2f}"
        verdict = "WRONG BYTES" if row["wrong_bytes"] else row["io_path"]
        yield name if name != last else "", row["path"], *figures, verdict
        last = name


def _cache(result: JsonObject) -> str:
    shares = [row["cached_share"] for row in result["totals"]]
    done = "dropped" if result["cache"] == "cold" else "filled"
    if None in shares or not shares:
        return f"{done} before each measurement; Linux does not show the result for these files"
    low, high = f"{min(shares):.0%}", f"{max(shares):.0%}"
    stuck = ", so these reads were not cold" if result["cache"] == "cold" and max(shares) > 0.1 else ""
    held = low if low == high else f"{low} to {high}"
    return f"{done} before each measurement, and then held {held} of the data{stuck}"


def print_bench(console: Console, result: JsonObject) -> None:
    say = speaker(console)
    workers, totals, advice = result["workers"], result["totals"], result["advice"]
    console.print(table(_HEADINGS, _lines(totals)))
    say(f"\nReads: the pattern, the request size and the threads{' of each worker' if len(workers) > 1 else ''}.")
    for worker in workers:
        best = max((row["gib_per_second"] for row in worker["measurements"]), default=0)
        gpu = f", GPU {worker['gpu']}" if worker["gpu"] else ""
        data = f"{show_size(worker['bytes'])} in {counted(worker['files'], 'file')}"
        say(f"Worker {worker['name']} on {worker['host']}{gpu}: {data}, at best {best:.2f} GiB/s.")
    say(f"Page cache: {_cache(result)}.")
    say(f"Verified against plain reads: {show_size(sum(row['bytes_verified'] for row in totals))}.")
    ran = {Case(*(row[field] for field in Case._fields)) for row in totals}
    if skipped := [_name(case) for case in CASES if case not in ran and case.submission == "sync"]:
        say(f"Not run, since each thread needs a request's worth of data: {listed(skipped)}.")
    missing: dict[str, tuple[dict[str, None], dict[str, None]]] = defaultdict(lambda: ({}, {}))
    for worker in workers:
        for path, reason in worker["unavailable"].items():
            missing[reason][0][path] = missing[reason][1][worker["host"]] = None
    for reason, (paths, hosts) in missing.items():
        say(f"Unavailable on {listed(hosts)}: {listed(paths)}: {reason}")
    say(f"\n{advice['summary']}")
    if advice["options"]:
        variables = "".join(f"{name}={value} " for name, value in advice["environment"].items())
        say(f"Use: {variables}gdspipe ingest {' '.join(advice['options'])} ...")
        if variables and len(workers) > 1:
            say("On a cluster, set those variables where the workers start.")
