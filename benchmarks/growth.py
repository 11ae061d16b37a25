"""What ten times the data costs in time and in peak memory, on one worker with default settings.

    python benchmarks/growth.py DATA_DIR [--out-dir /dev/shm] [--rows 3000000]

Each job has a fresh cluster. It runs on the smaller input to warm up, again to be timed, and then on ten times as many
files. The smaller input already fills every lane. They take up to 47 GB in DATA_DIR.
Host memory is the peak resident size of the client and the worker together; GPU memory is NVML's highest reading.
"""

import argparse
import contextlib
import logging
import multiprocessing
import os
import resource
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import across
import criteo_data
import pynvml
from contestants import RECIPE, etl_pipeline

import gdspipe
from gdspipe._runtime.cluster import Client, start_local
from gdspipe._runtime.worker import why_no_gpu

JOBS = {"etl": ("parquet", 16), "recipe": ("tsv", 3)}  # the format, and the files of the smaller input
JOBS |= dict.fromkeys(("dedup", "shuffle"), ("events.parquet", 3))


def resident_peak() -> int:
    """Unlike ru_maxrss, this does not inherit the peak of the process that started this one."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0] if "VmHWM" in status else resource.getrusage(0).ru_maxrss)


@contextlib.contextmanager
def gpu_samples() -> Iterator[list[int]]:
    samples, done = [0], threading.Event()

    def sample() -> None:
        while not done.wait(0.05):
            samples.append(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used)

    if not why_no_gpu():
        threading.Thread(target=sample, daemon=True).start()
    yield samples
    done.set()


def measure(job: str, data: Path, out_dir: str, rows: int) -> None:
    logging.getLogger("gdspipe").setLevel(logging.ERROR)
    suffix, count = JOBS[job]
    distinct, figures = sorted((data / suffix).iterdir()), []
    pipeline = {"etl": etl_pipeline(), "recipe": RECIPE, **across.pipelines()}[job]
    with (
        tempfile.TemporaryDirectory(dir=data) as copies,
        start_local("cpu" if why_no_gpu() else "gpu", 1, small=False) as client,
    ):
        files = [Path(copies, f"{number:03}.{suffix}") for number in range(10 * count)]
        if len(distinct) == len(files):  # Copies would be all duplicates.
            files = distinct
        else:
            for number, path in enumerate(files):
                shutil.copyfile(distinct[number % len(distinct)], path)
        for chosen in (files[:count], files[:count], files):
            with tempfile.TemporaryDirectory(dir=out_dir) as out, gpu_samples() as samples:
                started = time.perf_counter()
                report = gdspipe.ingest(chosen, out, client, pipeline)
                seconds = time.perf_counter() - started
            assert report["rows_read"] == len(chosen) * rows, report
            figures.append(
                (sum(map(os.path.getsize, chosen)) / 1e9, seconds, host_peak(client) / 1e9, max(samples) / 1e9)
            )
    ratios = [large / (small or 1) for small, large in zip(*figures[1:], strict=True)]
    for label, row in (("", figures[1]), ("", figures[2]), ("ratio", ratios)):
        print(f"{job:7}{label:6}" + "".join(f"{figure:10.2f}" for figure in row), flush=True)


def _own_peak() -> tuple[int, int]:
    return os.getpid(), resident_peak()


def host_peak(client: Client) -> int:
    return sum(({os.getpid(): resident_peak()} | dict(client.run(_own_peak).values())).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out-dir", default="/dev/shm", help="where jobs write; it must hold the larger output")
    parser.add_argument("--rows", type=int, default=3_000_000, help="in each file")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    args = parser.parse_args()
    print(f"{'':13}{'input GB':>10}{'seconds':>10}{'host GB':>10}{'GPU GB':>10}", flush=True)
    for job in args.jobs:
        suffix = JOBS[job][0]
        if job in across.CHECKED:
            across.make_data(args.data / suffix, 30 * args.rows, 30)
        elif not (args.data / suffix).exists():
            criteo_data.make(args.data / suffix, suffix, 3, args.rows)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            fresh.submit(measure, job, args.data, args.out_dir, args.rows).result()


if __name__ == "__main__":
    main()
