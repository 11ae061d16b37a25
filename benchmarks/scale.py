"""What many files and many shards cost the client.

    python benchmarks/scale.py [--files 100000] [--shards 1000] [--folder DIR]

Every command runs in a process of its own, against a scheduler and a CPU worker on loopback. The time and memory
shown are those of the whole command; CPU seconds are the client's, and the scheduler's and worker's together.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

GDSPIPE = [sys.executable, "-m", "gdspipe"]
ROWS = pa.table({"id": range(20), "price": [n / 4 for n in range(20)], "name": [f"item{n}" for n in range(20)]})


def make_files(folder: Path, count: int, suffix: str) -> int:
    """Small files, a thousand to a folder. Returns the size of one."""
    if suffix == "parquet":
        pq.write_table(ROWS, buffer := io.BytesIO())
        content = buffer.getvalue()
    else:
        content = ROWS.to_pandas().to_csv(index=False).encode()
    for number in range(count):
        if not number % 1000:
            (parent := folder / f"{number // 1000:04}").mkdir(parents=True)
        (parent / f"{number:07}.{suffix}").write_bytes(content)
    return len(content)


@contextlib.contextmanager
def cluster(file: Path) -> Iterator[None]:
    place = ["--scheduler-file", str(file), "--host", "127.0.0.1"]
    scheduler = [sys.executable, "-m", "dask", "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0"]
    commands = [scheduler, [*GDSPIPE, "worker", "--engine", "cpu", "--workers", "1"]]
    processes = [subprocess.Popen([*command, *place], stderr=subprocess.DEVNULL) for command in commands]
    try:
        while not file.exists() and processes[0].poll() is None:
            time.sleep(0.1)
        yield
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def cluster_cpu() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def measure(label: str, scheduler_file: Path, *args: object, **expected: int) -> None:
    command = [*GDSPIPE, *map(str, args), "--scheduler-file", str(scheduler_file), "--json"]
    started, busy = time.monotonic(), cluster_cpu()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout and process.stderr
        output, errors = process.stdout.read(), process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started
    if status or any(json.loads(output)[key] != value for key, value in expected.items()):
        raise SystemExit(f"{label}: expected {expected}, and got {output[:300]}\n{errors}")
    cpu = f"{usage.ru_utime + usage.ru_stime:>12.1f}{cluster_cpu() - busy:>13.1f}"
    print(f"{label:<38}{seconds:>8.1f}{cpu}{usage.ru_maxrss / 1024:>12.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=100_000, help="how many to plan, in each format")
    parser.add_argument("--shards", type=int, default=1000, help="how many to ingest, and then ten times as many")
    parser.add_argument("--folder", help="where to make the data")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.folder) as name, cluster(file := Path(name, "scheduler.json")):
        home = Path(name)
        print(f"{'':<38}{'seconds':>8}{'client CPU':>12}{'cluster CPU':>13}{'client MiB':>12}")
        make_files(home / "one", 1, "csv")
        measure("ingest 1 file, on a cold cluster", file, "ingest", home / "one", files=1)
        for suffix in ("parquet", "csv"):
            make_files(home / suffix, given.files, suffix)
            measure(f"plan {given.files:,} {suffix} files", file, "plan", home / suffix, files=given.files)
        for count in (given.shards, 10 * given.shards):
            size = make_files(source := home / f"in{count}", count, "parquet")
            command = ["ingest", source, "--out", home / f"out{count}", "--shard-size", size]
            measure(f"ingest {count:,} shards", file, *command, shards=count, rows_written=count * len(ROWS))
        measure("repeat it, with nothing to do", file, *command, shards_reused=count)


if __name__ == "__main__":
    main()
