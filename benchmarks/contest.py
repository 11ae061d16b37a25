"""Run jobs that read Parquet and write Parquet, for several contestants in turn."""

import argparse
import contextlib
import logging
import math
import multiprocessing
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

Jobs = Mapping[str, Callable[..., Any]]  # Each takes the data's folder and a new one to write to.
Contestant = Callable[[], contextlib.AbstractContextManager[Jobs]]


@contextlib.contextmanager
def gdspipe_with(pipelines: Mapping[str, Any]) -> Iterator[Jobs]:
    import gdspipe
    from gdspipe._runtime.cluster import start_local

    logging.getLogger("gdspipe").setLevel(logging.ERROR)
    with start_local("gpu", 1, small=False) as client:
        yield {job: partial(gdspipe.ingest, client=client, pipeline=each) for job, each in pipelines.items()}


def arguments(
    description: str, jobs: Mapping[str, str], contestants: Mapping[str, Contestant]
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--only", nargs="*", choices=contestants, default=list(contestants))
    parser.add_argument("--gpu-memory", nargs="*", default=[], metavar="SIZE", help="also run gdspipe within these")
    parser.add_argument(
        "--seconds", type=float, default=10, help="stop repeating a job after this long; 0 runs only --gpu-memory"
    )
    return parser


def _play(
    name: str, contestant: Contestant, checked: Mapping[str, str], args: argparse.Namespace
) -> dict[str, list[Any]]:
    """Print the figures. Returns, for each result of each job, its rows and the mean of its checked column."""
    from gdspipe import GdspipeError

    results: dict[str, list[Any]] = {}
    with contestant() as jobs, tempfile.TemporaryDirectory(dir=args.data.parent) as scratch:
        out = Path(scratch, "out")

        def timed(job: str, **options: str) -> float:
            shutil.rmtree(out, ignore_errors=True)
            started = time.perf_counter()
            jobs[job](args.data, out, **options)
            return time.perf_counter() - started

        def note_result(job: str) -> None:
            column = pq.read_table(out, columns=[checked[job]])[0]
            results.setdefault(job, []).append((len(column), pc.mean(column).as_py()))

        for job in (job for job in args.jobs if job in jobs and args.seconds):
            times = [timed(job), timed(job)]
            while len(times) < 4 and sum(times) < args.seconds:
                times.append(timed(job))
            print(
                f"{job:14} {name:16} {statistics.median(times[1:]):6.2f} s ({', '.join(f'{t:.2f}' for t in times)})",
                flush=True,
            )
            note_result(job)
        for job, limit in ((job, limit) for job in args.jobs for limit in args.gpu_memory if name == "gdspipe"):
            try:
                print(f"{job:14} {name:16} {timed(job, gpu_memory=limit):6.2f} s within {limit}", flush=True)
                note_result(job)
            except GdspipeError as error:
                print(f"{job:14} within {limit}, with {len(list(out.glob('*.parquet')))} parts written: {error}")
    return results


def hold(contestants: Mapping[str, Contestant], checked: Mapping[str, str], args: argparse.Namespace) -> None:
    """Each contestant has a process and a warm cluster of its own. `checked` names a column of each job's result."""
    results = []
    for name in args.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.append(process.submit(_play, name, contestants[name], checked, args).result())
    for job in args.jobs:
        found = [result for each in results for result in each.get(job, ())]
        if not all(rows == found[0][0] and math.isclose(mean, found[0][1], rel_tol=1e-3) for rows, mean in found):
            raise SystemExit(f"The contestants disagree on {job}: {found}")
