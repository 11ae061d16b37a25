"""Time gdspipe against dask-cudf and against the hardware's limits, on one GPU, in one run.

    python benchmarks/gpu.py DATA_DIR [--jobs parquet tsv ...] [--only gdspipe ...] [--out-dir /dev/shm]

Each contestant has a process and a warm cluster of its own, and runs while the others wait. A job runs once to warm
up; the figure is the median of the next runs, timed around the whole call. The page cache is warm, except for `cold`.
Every contestant decodes every column, and must come to the right number of rows. DATA_DIR needs 31 GB, and is kept.
`cold` runs only when named, since it empties the cache and needs DATA_DIR on a disk.
"""

import argparse
import contextlib
import functools
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import criteo_data
import psutil
from contestants import CONTESTANTS


@dataclass(frozen=True)
class Dataset:
    name: str
    suffix: str
    rows: int  # in each file
    distinct: int


PARQUET = Dataset("parquet", "parquet", 3_000_000, 8)
TSV = Dataset("tsv", "tsv", 3_000_000, 8)
SMALL = Dataset("small", "parquet", 1000, 100)
JOBS = {  # the dataset, how many of its files, and the timed runs
    "parquet": (PARQUET, 64, 3),
    "tsv": (TSV, 16, 3),
    "etl": (PARQUET, 16, 3),  # fill, clip, log, hash and write
    "small": (SMALL, 10_000, 3),
    "recipe": (TSV, 8, 1),  # pipelines/criteo.yaml
    "cold": (PARQUET, 16, 1),
}


def make_data(folder: Path, jobs: list[str], data: Dataset) -> None:
    files = max(JOBS[job][1] for job in jobs if JOBS[job][0] is data)
    if len(list((folder / data.name).glob("*"))) < files:
        criteo_data.make(folder / data.name, data.suffix, files, data.rows, data.distinct)


def evict(files: list[str]) -> None:
    for path in files:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def contest(name: str, pipe: Connection, out_dir: str) -> None:
    """Answer each (job, files) with the rows and the seconds of each run, of which a job that it lacks has none."""
    with CONTESTANTS[name]() as jobs, tempfile.TemporaryDirectory(dir=out_dir) as scratch:
        pipe.send("ready")
        for job, files in iter(pipe.recv, None):
            out, times, rows = Path(scratch, "out"), [], 0
            for _ in range(1 + JOBS[job][2]) if job in jobs else ():
                if job == "cold":
                    evict(files)
                started = time.perf_counter()
                rows = jobs[job](files, out)
                times.append(time.perf_counter() - started)
                shutil.rmtree(out, ignore_errors=True)
            pipe.send((rows, times[1:]))


def answer(name: str, pipe: Connection, process: BaseProcess, timeout: float) -> Any:
    """None, with the contestant stopped, if it died or took too long."""
    with contextlib.suppress(EOFError):
        if pipe.poll(timeout):
            return pipe.recv()
    print(f"{name} failed, or took more than {timeout:g} s", flush=True)
    stop(process)
    return None


def stop(process: BaseProcess) -> None:
    """With its workers, which would otherwise hold the GPU into the next contestant's turn."""
    workers = psutil.Process(process.pid).children(recursive=True) if process.is_alive() else []
    process.kill()
    process.join()
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    psutil.wait_procs(workers, timeout=5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=[job for job in JOBS if job != "cold"])
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--out-dir", default="/dev/shm", help="where jobs write")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait for a job and its repeats")
    parser.add_argument("--json", type=Path, help="also save the figures here")
    args = parser.parse_args()

    spawn, players = multiprocessing.get_context("spawn"), {}
    for name in args.only:
        ours, theirs = spawn.Pipe()
        players[name] = ours, spawn.Process(target=contest, args=(name, theirs, args.out_dir))
        players[name][1].start()
        theirs.close()
    with ThreadPoolExecutor() as pool:
        list(pool.map(functools.partial(make_data, args.data, args.jobs), {JOBS[job][0] for job in args.jobs}))
    os.sync()  # or write-back would slow whoever goes first
    ready = {name: player for name, player in players.items() if answer(name, *player, args.timeout)}

    gpus = subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True)
    gpu, figures = gpus.splitlines()[0], []
    print(f"{gpu}, {len(os.sched_getaffinity(0))} cores")
    # The one that has taken half of the GPU's memory for its pool goes first, and gives it back.
    for name, (pipe, process) in sorted(ready.items(), key=lambda player: player[0] != "dask-cudf-tuned"):
        for job in args.jobs:
            data, count, _ = JOBS[job]
            files = sorted(map(str, (args.data / data.name).glob("*")))[:count]
            pipe.send((job, files))
            if not (result := answer(name, pipe, process, args.timeout)):
                break
            rows, times = result
            if times and rows != count * data.rows and name != "read-alone":
                raise SystemExit(f"{name} came to {rows} rows in {job}, not {count * data.rows}")
            if times:
                size, spread = sum(map(os.path.getsize, files)), f"{min(times):.2f} to {max(times):.2f} s"
                rate = size / statistics.median(times) / 1e9
                print(f"{job:8} {name:17} {size / 1e9:5.1f} GB {rate:6.2f} GB/s  ({spread})", flush=True)
                figures.append({"job": job, "contestant": name, "bytes": size, "seconds": times})
        else:
            pipe.send(None)
            process.join(10)
            stop(process)
        if args.json:  # after each contestant, so that a run cut short keeps what it has
            figures.sort(key=lambda figure: args.only.index(figure["contestant"]))
            args.json.write_text(json.dumps({"gpu": gpu, "figures": figures}, indent=1))


if __name__ == "__main__":
    main()
