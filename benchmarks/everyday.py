"""Time the conversion of everyday files to Snappy Parquet, beside tuned dask-cudf and DuckDB on all the cores.

    python benchmarks/everyday.py DATA_DIR [--jobs wide ...] [--only gdspipe ...] [--out-dir /dev/shm] [--scale 1]

DATA_DIR gets the files of everyday_data.py, and is kept. Each contestant has a process of its own, and they take turns.
A figure is the better of two whole calls on a warm cluster (one, if it took over --seconds), in GB/s of uncompressed
text, or of stored Parquet and ORC. A result with the wrong number of rows gets no figure. The values are not compared.
"""

import argparse
import contextlib
import io
import json
import logging
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import everyday_data
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from contestants import dask_cudf_client
from everyday_data import JOBS, TIMES, US_DATES

Convert = Callable[[str, Path, Path], object]  # It takes a job's name, its folder and the output folder.
EMAIL = r"[a-z]+@[a-z]+\.com"
NO_EMAIL = f"not regexp_matches(text, '{EMAIL}')"
OPTIONS = {"corpus-regex": {"filter": NO_EMAIL}, "us-dates-csv": {"date_format": US_DATES}}


@contextlib.contextmanager
def gdspipe_defaults() -> Iterator[Convert]:
    import gdspipe
    from gdspipe._runtime.cluster import start_local
    from gdspipe._runtime.worker import why_no_gpu

    logging.getLogger("gdspipe").setLevel(logging.ERROR)
    with start_local("cpu" if why_no_gpu() else "gpu", 1, small=False) as client:
        yield lambda job, source, out: gdspipe.ingest(source, out, client, **OPTIONS.get(job, {}))


def _convert_with_cudf(path: Path, job: str, out: Path) -> None:
    """dask-cudf's own readers cannot do these jobs, so each file is a task that calls cuDF."""
    import cudf

    if job == "us-dates-csv":
        frame = cudf.read_csv(path)
        frame = frame.assign(**{name: cudf.to_datetime(frame[name], format=US_DATES) for name in TIMES})
    elif job == "corpus-zstd":
        frame = cudf.read_json(io.BytesIO(pa.input_stream(path).read()), lines=True)
    else:
        frame = cudf.read_parquet(path)
    frame.to_parquet(out / f"{path.name}.parquet", index=False)


@contextlib.contextmanager
def dask_cudf_tuned() -> Iterator[Convert]:
    def convert(job: str, source: Path, out: Path) -> object:
        import dask_cudf

        if job in ("us-dates-csv", "corpus-zstd", "embeddings"):
            out.mkdir()
            return client.gather(client.map(_convert_with_cudf, [*source.iterdir()], job=job, out=out, pure=False))
        paths, dates = sorted(map(str, source.iterdir())), list(TIMES) if job == "trips-csv" else None
        frame = {
            "csv": lambda: dask_cudf.read_csv(paths, blocksize=None, parse_dates=dates),  # Blocks ignore quotes.
            "tsv.gz": lambda: dask_cudf.read_csv(paths, blocksize=None, sep="\t", compression="gzip"),
            "jsonl": lambda: dask_cudf.read_json(paths, lines=True),
            "orc": lambda: dask_cudf.read_orc(paths),
            "parquet": lambda: dask_cudf.read_parquet(paths),
        }[JOBS[job].suffix]()
        kept = frame[~frame["text"].str.contains(EMAIL)] if job == "corpus-regex" else frame
        return kept.to_parquet(str(out), write_index=False)

    with dask_cudf_client(tuned=True) as client:
        yield convert


@contextlib.contextmanager
def duckdb_on_all_cores() -> Iterator[Convert]:
    import duckdb

    def convert(job: str, source: Path, out: Path) -> None:
        files = f"{source}/*.{JOBS[job].suffix}"
        if job == "us-dates-csv":
            rows = database.read_csv(files, timestamp_format=US_DATES)
        else:
            rows = database.sql(f"select * from '{files}' where {NO_EMAIL if job == 'corpus-regex' else 'true'}")
        rows.write_parquet(str(out), per_thread_output=True)

    with duckdb.connect(config={"preserve_insertion_order": False, "autoinstall_known_extensions": False}) as database:
        yield convert


CONTESTANTS = {"gdspipe": gdspipe_defaults, "dask-cudf": dask_cudf_tuned, "DuckDB": duckdb_on_all_cores}
CANNOT_READ = {("DuckDB", "trips-orc")}


def expected_rows(job: str, source: Path, rows: int) -> int:
    if job != "corpus-regex":
        return rows
    texts = pq.read_table(next(source.iterdir()))["text"]
    return rows - JOBS[job].files * pc.sum(pc.match_substring_regex(texts, EMAIL), min_count=0).as_py()


def timed(convert: Convert, job: str, source: Path, out_dir: str, rows: int) -> float:
    with tempfile.TemporaryDirectory(dir=out_dir) as scratch:
        started = time.perf_counter()
        convert(job, source, out := Path(scratch, "out"))
        seconds = time.perf_counter() - started
        if (written := sum(pq.read_metadata(part).num_rows for part in out.glob("*.parquet"))) != rows:
            raise ValueError(f"it wrote {written:,} rows, not {rows:,}")
    return seconds


def contest(name: str, jobs: list[str], data: Path, out_dir: str, patience: float) -> dict[str, float]:
    """The rate of each job that the contestant gets right."""
    rates = {}
    with CONTESTANTS[name]() as convert:
        for job in (job for job in jobs if (name, job) not in CANNOT_READ):
            totals = json.loads((data / f"{job}.json").read_text())
            rows, gigabytes = expected_rows(job, data / job, totals["rows"]), totals["bytes"] / 1e9
            try:
                times = [timed(convert, job, data / job, out_dir, rows)]
                if times[0] < patience:
                    times.append(timed(convert, job, data / job, out_dir, rows))
                rates[job] = gigabytes / min(times)
                result = f"{rates[job]:6.2f} GB/s  ({', '.join(f'{seconds:.2f} s' for seconds in times)})"
            except Exception as error:
                result = f"failed: {error!r:.200}"
            print(f"{name:10} {job:14} {gigabytes:4.1f} GB {result}", flush=True)
    return rates


def show(rates: dict[str, dict[str, float]], jobs: list[str]) -> None:
    print(f"\n| Files, in GB/s | {' | '.join(rates)} | Against the best |\n|{'---|' * (len(rates) + 2)}")
    leads = []
    for job in jobs:
        found = {name: own[job] for name, own in rates.items() if job in own}
        cells = [f"{found[name]:.2f}" if name in found else "" for name in rates]
        if is_compared := bool((ours := found.pop("gdspipe", None)) and found):
            leads.append(ours / max(found.values()))
        cells.append(f"{leads[-1]:.1f}x" if is_compared else "")
        print(f"| {JOBS[job].title} | {' | '.join(cells)} |")
    if leads:
        print(f"\nThe geometric mean against the best peer is {statistics.geometric_mean(leads):.2f}x.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--out-dir", default="/dev/shm", help="where jobs write")
    parser.add_argument("--scale", type=float, default=1, help="of the files that DATA_DIR lacks")
    parser.add_argument("--seconds", type=float, default=8, help="a call that takes longer is not repeated")
    args = parser.parse_args()
    everyday_data.make(args.data, args.jobs, args.scale)
    rates = {}
    for name in args.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            rates[name] = fresh.submit(contest, name, args.jobs, args.data, args.out_dir, args.seconds).result()
    show(rates, args.jobs)


if __name__ == "__main__":
    main()
