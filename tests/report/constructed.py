"""A four-hour run of 64 GPU workers on 8 hosts, with every I/O path. Its counters are constructed, not measured."""

import dataclasses
import random

from gdspipe._placement import Assignment, Reader, Route
from gdspipe._proof import Evidence
from gdspipe._proof.usage import Meter, Usage
from gdspipe._report.tally import Tally
from gdspipe._report.watch import Progress

HOSTS = [f"dgx-h100-{number:03}" for number in range(17, 25)]
SECONDS, _SIZE = 14_400, 40 * 10**12
_EVIDENCE = {
    "gds": Evidence(cufile_bytes=_SIZE, direct_reads=9_536_743, posix_reads=0),
    "compat": Evidence(cufile_bytes=_SIZE, direct_reads=0, posix_reads=9_536_743),
    "mixed": Evidence(posix_bytes=_SIZE // 2, cufile_bytes=_SIZE // 2, direct_reads=4_768_371, posix_reads=0),
    "unverified": Evidence(cufile_bytes=_SIZE),
}
PATHS = ["gds"] * 5 + ["compat", "mixed", "unverified"]  # by host


def report():
    """The report, the spans of its timeline, its hosts' trees, and the cause of its fallback."""
    tally, chance, spans, trees = Tally(), random.Random(1), [], []
    tally.started -= SECONDS
    for host, path in zip(HOSTS, PATHS, strict=True):
        switches = []
        for number in range(8):
            name, gpu, drive = (
                f"{host}-2840517-{number}",
                f"0000:{0x18 + 0x1B * number:02x}:00.0",
                f"nvme{number // 4}n1",
            )
            where = Assignment(0, Reader(name, host, gpu, 8), Route(host, drive, ()), 1.0, True)
            usage = Usage(bytes_read=_SIZE, decoded_bytes=3 * _SIZE)
            usage.seconds.update(read=90_000, decode=14_000, transform=7_000, write=4_000)
            start = Evidence(direct_reads=0, posix_reads=0) if path != "unverified" else Evidence()
            tally.add(name, where, usage, Meter("p", 0, 0, start), Meter("p", SECONDS, 9000, _EVIDENCE[path]), "ingest")
            for begin, length in [
                *((n, 300) for n in range(0, SECONDS - 300, 300)),
                *((SECONDS - n, 3) for n in range(300, 0, -3)),
            ]:
                size = _SIZE * length / SECONDS * chance.uniform(0.7, 1.3)
                span = {"start": begin, "stop": begin + length, "bytes_read": size}
                spans.append(tally.timeline[-1] | span | {"stage": "fit" if begin < 6000 else "ingest"})
            switches.append({"label": f"GPU {number} ({gpu})", "children": []})
        trees.append({"label": host, "children": [{"label": "NUMA node 0", "children": switches}]})
    found = {"engine": "gpu", "started": "2026-03-14T22:00:05+00:00", "sources": ["/mnt/nvme/clicks"], "notices": []}
    found |= {"files": 9000, "shards": 9000, "shards_reused": 0, "rows_read": 4_373_472_329_000}
    found |= {"rows_written": found["rows_read"], "rows_filtered": 0, "rows_rejected": 0}
    cause = next(filter(None, (worker.fallback() for worker in tally.workers.values())))
    return found | tally.summary(), spans, trees, cause


def live_run(client):
    """The same run as its client would send it to the scheduler, and its spans."""
    found, spans, _, cause = report()
    progress = Progress("ingest", 0.93, 1080, 2, 2, 1100 * 10**12, 1280 * 10**12, found["rows_read"], 1.8e11, None)
    run = {"id": "constructed", "client": client, "out": "/shared/clicks", "state": "running", "error": None}
    run |= {"progress": dataclasses.asdict(progress), "fallback": cause, "notices": [cause], "now": SECONDS}
    run |= {"reading_since": 0, "unfinished": {"shards": [], "tasks": []}}
    return found | run, sorted(spans, key=lambda span: span["stop"])
