"""Time the steps across rows against tuned dask-cudf on one GPU, and against DuckDB on all cores, in one run.

    python benchmarks/across.py DATA_DIR [--jobs dedup group shuffle window] [--rows 100000000] [--gpu-memory 2500MB]

The data is 10 GB of Parquet: events of two million users over 90 days, each with a text of 80 bytes, of which about one
in five is a repeat. Every job reads it, and writes its result as Parquet. A job runs once to warm up, and the figure is
the median of up to three more runs. The contestants' results must agree.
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

FILES, USERS, TEXT_WORDS = 32, 2_000_000, 10
CHECKED = {"copy": "price", "dedup": "price", "group": "n", "shuffle": "price", "window": "n"}  # its mean must agree
QUERIES = {
    "copy": "FROM events",
    "dedup": "SELECT DISTINCT ON (text) * FROM events",
    "group": "SELECT user, list(item ORDER BY time) AS items, count(*) AS n FROM events GROUP BY user",
    "shuffle": "FROM events ORDER BY random()",
    "window": """SELECT user, time, price, count(*) OVER past AS n, avg(price) OVER past AS usual FROM events
        WINDOW past AS (PARTITION BY user ORDER BY time
                        RANGE BETWEEN INTERVAL 7 DAY PRECEDING AND INTERVAL 1 MICROSECOND PRECEDING)""",
}


def make_data(folder: Path, rows: int, files: int = FILES) -> None:
    def write(number: int) -> None:
        random, size = np.random.default_rng(number), rows // files
        words = random.integers(1, 2 * rows, (size, 1), np.uint64) * np.arange(1, 2 * TEXT_WORDS, 2, dtype=np.uint64)
        for _ in range(2):
            words *= np.uint64(0x9E3779B97F4A7C15)
            words ^= words >> np.uint64(29)
        words = words & np.uint64(0x3F3F3F3F3F3F3F3F) | np.uint64(0x4040404040404040)
        offsets = np.arange(size + 1, dtype=np.int32) * 8 * TEXT_WORDS
        table = {
            "user": (random.random(size) ** 2 * USERS).astype(np.int64),
            "time": pa.array(random.integers(0, 90 * 86_400, size) * 1_000_000, pa.timestamp("us")),
            "item": random.integers(0, 50_000, size, np.int32),
            "price": random.integers(1, 10_000, size) / 100,
            "text": pa.StringArray.from_buffers(size, pa.py_buffer(offsets), pa.py_buffer(words)),
        }
        pq.write_table(pa.table(table), folder / f"{number:03}.parquet", row_group_size=1 << 18)

    if not folder.exists():
        folder.mkdir(parents=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(write, range(files)))


def pipelines() -> dict[str, Any]:
    from gdspipe import Pipeline, ops

    window = ops.Window(by="user", time="time", over="7d", aggregates={"n": "count(*)", "usual": "avg(price)"})
    return {
        "copy": None,
        "dedup": Pipeline([ops.Dedup("text")]),
        "group": Pipeline([ops.Group("user", {"items": "list(item)", "n": "count(*)"}, order_by="time")]),
        "shuffle": Pipeline(shuffle={"scope": "global"}),
        "window": Pipeline([ops.Select(["user", "time", "price"]), window]),
    }


def gdspipe_jobs() -> contextlib.AbstractContextManager[Jobs]:
    return contest.gdspipe_with(pipelines())


@contextlib.contextmanager
def duckdb_jobs() -> Iterator[Jobs]:
    import duckdb

    def run(query: str, data: Path, out: Path) -> None:
        with duckdb.connect(config={"preserve_insertion_order": "ORDER BY random" in query}) as connection:
            connection.execute(f"SET enable_progress_bar = false; CREATE VIEW events AS FROM '{data}/*.parquet'")
            connection.execute(f"COPY ({query}) TO '{out}' (FORMAT parquet, PER_THREAD_OUTPUT)")

    yield {job: functools.partial(run, query) for job, query in QUERIES.items()}


def _with_chance(part: Any, partition_info: Any = None) -> Any:
    import cupy

    random = cupy.random.RandomState(partition_info["number"] if partition_info else 0)
    return part.assign(chance=random.randint(0, 2**31 - 1, len(part)))


def _histories(part: Any) -> Any:
    grouped = part.sort_values("time").groupby("user", sort=False)["item"].agg([list, "count"]).reset_index()
    grouped.columns = ["user", "items", "n"]
    return grouped


@contextlib.contextmanager
def dask_cudf_jobs() -> Iterator[Jobs]:
    """Its task shuffle keeps the rows on the GPU. It has no window by key and time."""

    def run(job: str, data: Path, out: Path) -> None:
        def shuffled(frame: Any, key: str, partitions: int) -> Any:
            return frame.shuffle(key, ignore_index=True, npartitions=partitions, shuffle_method="tasks")

        frame = dask_cudf.read_parquet(str(data), columns=["user", "time", "item"] if job == "group" else None)
        if job == "dedup":
            frame = shuffled(frame, "text", 16).map_partitions(lambda part: part.drop_duplicates("text"))
        elif job == "group":
            frame = shuffled(frame, "user", 8).map_partitions(_histories)
        elif job == "shuffle":
            frame = shuffled(frame.map_partitions(_with_chance), "chance", 16)
            frame = frame.map_partitions(lambda part: part.sort_values("chance").drop(columns="chance"))
        frame.to_parquet(str(out), write_index=False)

    with dask_cudf_client(tuned=True):
        import dask_cudf

        yield {job: functools.partial(run, job) for job in CHECKED if job != "window"}


CONTESTANTS = {"gdspipe": gdspipe_jobs, "dask-cudf-tuned": dask_cudf_jobs, "duckdb": duckdb_jobs}


def main() -> None:
    parser = contest.arguments(__doc__, CHECKED, CONTESTANTS)
    parser.add_argument("--rows", type=int, default=100_000_000)
    args = parser.parse_args()
    make_data(args.data, args.rows)
    contest.hold(CONTESTANTS, CHECKED, args)


if __name__ == "__main__":
    main()
