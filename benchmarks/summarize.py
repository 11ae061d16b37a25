"""`gdspipe.profile` beside DuckDB's SUMMARIZE on all cores, over Criteo-shaped Parquet, and its memory as rows grow.

    python benchmarks/summarize.py DATA_DIR [--files 20] [--rows 2000000]

Both give each column's nulls, distinct values, extremes, mean, deviation and median. gdspipe's time is the median of
three calls on a warm cluster, and DuckDB's is of one. Memory is measured as in growth.py.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import criteo_data
import duckdb
from growth import gpu_samples, host_peak

import gdspipe
from gdspipe._runtime.cluster import start_local
from gdspipe._runtime.worker import why_no_gpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--files", type=int, default=20, help="for the contest; memory is also measured on more")
    parser.add_argument("--rows", type=int, default=2_000_000, help="in each file")
    parser.add_argument("--times", type=int, nargs="*", default=[4], help="so many times the files")
    args = parser.parse_args()
    if not args.data.exists():
        criteo_data.make(args.data, "parquet", args.files * max(args.times, default=1), args.rows, distinct=8)
    files = sorted(map(str, args.data.iterdir()))
    with start_local("cpu" if why_no_gpu() else "gpu", None, small=False) as client:
        for times in [1, *args.times]:
            chosen, seconds = files[: args.files * times], []
            with gpu_samples() as samples:
                for _ in range(4 if times == 1 else 1):
                    started = time.perf_counter()
                    found = gdspipe.profile(chosen, client)
                    seconds.append(time.perf_counter() - started)
            size, middle = sum(map(os.path.getsize, chosen)), statistics.median(seconds[-3:])
            memory = f"host {host_peak(client) / 1e9:.1f} GB, GPU {max(samples) / 1e9:.1f} GB"
            print(f"gdspipe, {found.rows:,} rows, {size / 1e9:.1f} GB: {middle:.2f} s, {memory}", flush=True)
            if times == 1:
                ours, rows = found.columns, found.rows
    started = time.perf_counter()
    query = "SELECT min, max FROM (SUMMARIZE FROM read_parquet(?))"
    theirs = duckdb.execute(query, [files[: args.files]]).fetchall()
    print(f"DuckDB on {os.cpu_count()} cores, {rows:,} rows: {time.perf_counter() - started:.2f} s")
    assert theirs == [(str(column["min"]), str(column["max"])) for column in ours]


if __name__ == "__main__":
    main()
