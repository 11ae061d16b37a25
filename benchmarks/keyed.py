"""Time the steps that work by key against tuned dask-cudf, on one GPU, in one run.

    python benchmarks/keyed.py DATA_DIR [--jobs target_encode group_stats] [--rows 96000000] [--keys 10000000]

The data is Parquet, with a key of eight hexadecimal digits, a label and a price. Every job reads it, and writes its
result as Parquet; `copy` does nothing else. Each contestant has a process and a warm cluster of its own. A job runs
once to warm up, and the figure is the median of the next three runs. The contestants' results must agree. With
`--gpu-memory`, gdspipe also runs once within each of those limits.
"""

import argparse
import contextlib
import logging
import math
import multiprocessing
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from contestants import dask_cudf_client
from criteo_data import hexadecimal

FILES, FOLDS, SMOOTHING = 32, 5, 20
CHECKED = {"copy": "price", "target_encode": "key_te", "group_stats": "key_price"}  # the column whose mean must agree
Job = Callable[..., None]


def make_data(folder: Path, rows: int, keys: int) -> None:
    """Every key occurs, and the other rows favour the low ones."""

    def write(number: int) -> None:
        random, size = np.random.default_rng(number), rows // FILES
        ids = (random.random(size) ** 2 * keys).astype(np.int64)
        own = np.arange(number, keys, FILES)
        ids[: len(own)] = own
        random.shuffle(ids)
        label, price = random.random(size) < ids % 10 / 20, random.integers(1, 10_000, size) / 100
        table = pa.table({"key": hexadecimal(ids, np.ones(size, bool)), "label": label.astype("i4"), "price": price})
        pq.write_table(table, folder / f"{number:02}.parquet")

    if not folder.exists():
        folder.mkdir(parents=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(write, range(FILES)))


@contextlib.contextmanager
def gdspipe_jobs() -> Iterator[Job]:
    import gdspipe
    from gdspipe import ops
    from gdspipe._runtime.cluster import start_local

    logging.getLogger("gdspipe").setLevel(logging.ERROR)
    steps = {
        "target_encode": ops.TargetEncode("key", "label", SMOOTHING, FOLDS),
        "group_stats": ops.GroupStats("key", {"key_rows": "count(*)", "key_price": "avg(price)"}),
    }
    with start_local("gpu", 1, small=False) as client:

        def run(job: str, data: Path, out: Path, memory: str | None = None) -> None:
            gdspipe.ingest(
                data,
                out,
                client,
                gdspipe.Pipeline([steps[job]]) if job in steps else None,
                engine="gpu",
                gpu_memory=memory,
            )

        yield run


def _with_folds(part: Any, seed: int) -> Any:
    import cupy

    return part.assign(fold=cupy.random.RandomState(seed).randint(0, FOLDS, len(part)).astype("int8"))


def _totals(part: Any, by: list[str], value: str) -> Any:
    return part.groupby(by, sort=False)[value].agg(["sum", "count"]).reset_index()


def _merged(by: list[str], *parts: Any) -> Any:
    import cudf

    return cudf.concat(parts).groupby(by, sort=False).sum().reset_index()


def _encodings(totals: Any) -> Any:
    whole, folds = (totals.groupby(by, sort=False)[["sum", "count"]].transform("sum") for by in ("key", "fold"))
    means = (totals["sum"].sum() - folds["sum"]) / (totals["count"].sum() - folds["count"])
    encoded = (whole["sum"] - totals["sum"] + SMOOTHING * means) / (whole["count"] - totals["count"] + SMOOTHING)
    return totals[["key", "fold"]].assign(key_te=encoded)


def _means(totals: Any) -> Any:
    return totals[["key"]].assign(key_rows=totals["count"], key_price=totals["sum"] / totals["count"])


def _write(part: Any, table: Any, by: list[str], path: Path) -> None:
    part.merge(table, on=by, how="left").drop(columns=by[1:]).to_parquet(path, index=False)


def _save(table: Any, path: Path) -> None:
    table.to_parquet(path, index=False)


@contextlib.contextmanager
def dask_cudf_jobs() -> Iterator[Job]:
    """The data is read once and stays on the GPU. The table is one partition, which spares dask-cudf a shuffle."""

    def run(job: str, data: Path, out: Path) -> None:
        if job == "copy":
            dask_cudf.read_parquet(str(data)).to_parquet(str(out), write_index=False)
            return
        out.mkdir()
        parts, by, value, finish = dask_cudf.read_parquet(str(data)).to_delayed(), ["key"], "price", _means
        if job == "target_encode":
            parts = [delayed(_with_folds)(part, seed) for seed, part in enumerate(parts)]
            by, value, finish = ["key", "fold"], "label", _encodings
        table = delayed(finish)(delayed(_merged)(by, *(delayed(_totals)(part, by, value) for part in parts)))
        writes = [delayed(_write)(part, table, by, out / f"{n}.parquet") for n, part in enumerate(parts)]
        compute(writes, delayed(_save)(table, out / "_table"))

    with dask_cudf_client(tuned=True):
        import dask_cudf
        from dask import compute, delayed

        yield run


CONTESTANTS = {"dask-cudf-tuned": dask_cudf_jobs, "gdspipe": gdspipe_jobs}


def contest(name: str, args: argparse.Namespace) -> dict[str, tuple[int, float]]:
    """Print the figures, and return each job's rows and the mean of its checked column."""
    from gdspipe import GdspipeError

    results = {}
    with CONTESTANTS[name]() as run, tempfile.TemporaryDirectory(dir=args.data.parent) as scratch:

        def timed(job: str, *limit: str) -> float:
            shutil.rmtree(out, ignore_errors=True)
            started = time.perf_counter()
            run(job, args.data, out, *limit)
            return time.perf_counter() - started

        out = Path(scratch, "out")
        for job in args.jobs:
            first, *times = (timed(job) for _ in range(4))
            spread = f"{min(times):.2f} to {max(times):.2f}; first {first:.1f}"
            print(f"{job:14} {name:16} {statistics.median(times):6.2f} s ({spread})", flush=True)
            checked = pq.read_table(out, columns=[CHECKED[job]])[0]
            results[job] = len(checked), pc.mean(checked).as_py()
        for job, limit in (
            (job, limit) for job in args.jobs for limit in args.gpu_memory if name == "gdspipe" and job != "copy"
        ):
            try:
                print(f"{job:14} {name:16} {timed(job, limit):6.2f} s within {limit}", flush=True)
            except GdspipeError as error:
                print(f"{job:14} within {limit}, with {len(list(out.glob('*.parquet')))} parts written: {error}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=CHECKED, default=list(CHECKED))
    parser.add_argument("--only", nargs="*", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--rows", type=int, default=96_000_000)
    parser.add_argument("--keys", type=int, default=10_000_000)
    parser.add_argument("--gpu-memory", nargs="*", default=[], metavar="SIZE")
    args = parser.parse_args()
    make_data(args.data, args.rows, args.keys)
    results = []
    for name in args.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.append(process.submit(contest, name, args).result())
    for job in args.jobs:
        found = [each[job] for each in results]
        if not all(rows == found[0][0] and math.isclose(mean, found[0][1], rel_tol=1e-3) for rows, mean in found):
            raise SystemExit(f"The contestants disagree on {job}: {found}")


if __name__ == "__main__":
    main()
