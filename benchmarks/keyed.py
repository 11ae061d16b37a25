"""Time the steps that work by key against tuned dask-cudf, on one GPU, in one run.

    python benchmarks/keyed.py DATA_DIR [--jobs target_encode group_stats] [--rows 96000000] [--keys 10000000]

The data is Parquet, with a key of eight hexadecimal digits, a label and a price. Every job reads it, and writes its
result as Parquet; `copy` does nothing else. A job runs once to warm up, and the figure is the median of up to three
more runs. The contestants' results must agree.
"""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import contest
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from contest import Jobs
from contestants import dask_cudf_client
from criteo_data import hexadecimal

FILES, FOLDS, SMOOTHING = 32, 5, 20
CHECKED = {"copy": "price", "target_encode": "key_te", "group_stats": "key_price"}  # the column whose mean must agree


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


def gdspipe_jobs() -> contextlib.AbstractContextManager[Jobs]:
    from gdspipe import Pipeline, ops

    steps = {
        "target_encode": ops.TargetEncode("key", "label", SMOOTHING, FOLDS),
        "group_stats": ops.GroupStats("key", {"key_rows": "count(*)", "key_price": "avg(price)"}),
    }
    return contest.gdspipe_with({"copy": None} | {job: Pipeline([step]) for job, step in steps.items()})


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
def dask_cudf_jobs() -> Iterator[Jobs]:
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

        yield {job: functools.partial(run, job) for job in CHECKED}


CONTESTANTS = {"dask-cudf-tuned": dask_cudf_jobs, "gdspipe": gdspipe_jobs}


def main() -> None:
    parser = contest.arguments(__doc__, CHECKED, CONTESTANTS)
    parser.add_argument("--rows", type=int, default=96_000_000)
    parser.add_argument("--keys", type=int, default=10_000_000)
    args = parser.parse_args()
    make_data(args.data, args.rows, args.keys)
    contest.hold(CONTESTANTS, CHECKED, args)


if __name__ == "__main__":
    main()
