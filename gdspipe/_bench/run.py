"""Take every worker through every case, one path after another, so that all paths meet the same conditions."""

from collections.abc import Callable

from gdspipe._bench.advice import advise, totals
from gdspipe._bench.cases import CASES, HOST, PATHS
from gdspipe._bench.group import BenchGroup
from gdspipe._bench.worker import BenchWorker
from gdspipe._errors import GdspipeError
from gdspipe._messages import listed
from gdspipe._model import JsonObject

_READING = 0.7  # of the time; the rest goes to the cache and to verifying


def bench(
    group: BenchGroup, source: str, cache: str, seconds: float, progress: Callable[[int, int], None]
) -> JsonObject:
    workers = [name | found for name, found in zip(group.names, group.each(BenchWorker.start), strict=True)]
    paths = [path for path in PATHS if any(path not in worker["unavailable"] for worker in workers)]
    if not paths:
        reasons = dict.fromkeys(f"{worker['unavailable'][HOST]} on {worker['host']}" for worker in workers)
        raise GdspipeError(f"{source}: {listed(reasons, 3)}.\nName a large, readable file, or a folder of them.")
    steps = [(path, case) for case in CASES for path in paths if path != HOST or case.submission == "sync"]
    for worker in workers:
        worker["measurements"] = []
    for done, (path, case) in enumerate(steps):
        progress(done, len(steps))
        cached = group.each(BenchWorker.prepare, path, case)
        answers = group.each(BenchWorker.measure, path, case, _READING * seconds / len(steps))
        for worker, share, answer in zip(workers, cached, answers, strict=True):
            if answer and "error" in answer:
                kind = f"{case.pattern} {case.submission} reads of {case.request_bytes:,} bytes"
                worker["unavailable"][path] = f"from {kind} onwards: {answer['error']}"
            elif answer:
                worker["measurements"].append({"path": path, **case._asdict(), "cached_share": share, **answer})
    summed = totals(workers)
    return {"source": source, "cache": cache, "totals": summed, "advice": advise(summed), "workers": workers}
