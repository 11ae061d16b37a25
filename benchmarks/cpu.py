"""Time whole processes on the CPU: CSV to Parquet against dask.dataframe and DuckDB, and gdspipe's start-up.

    python benchmarks/cpu.py DATA_DIR [--scale 1] [--runs 7]

Each input is one CSV file of 1 GB with a header, in a warm page cache. One has Criteo's 40 columns. The other has two
integers, a price and an MD5. Each figure is a median. The tools take turns, so that a host whose speed drifts treats
them alike. Each writes Snappy Parquet with all the cores, and must write every row.
"""

import argparse
import functools
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import criteo_data
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

DASK = """
import sys, dask.dataframe as dd
types = {f"I{n}": "int64[pyarrow]" for n in range(1, 14)} | {f"C{n}": "string[pyarrow]" for n in range(1, 27)}
dd.read_csv(sys.argv[1], dtype=types, engine="pyarrow").to_parquet(sys.argv[2], write_index=False)
"""
DUCKDB = """
import sys, duckdb
duckdb.read_csv(sys.argv[1]).write_parquet(sys.argv[2], per_thread_output=True)
"""


def four_columns(rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    digests = pa.array(np.frombuffer(rng.bytes(16 * rows).hex().encode(), "S32"), pa.binary())
    prices = np.round(rng.random(rows) * 1000, 2)
    return pa.table({"id": np.arange(rows), "user": rng.integers(0, 10**6, rows), "price": prices, "md5": digests})


def timed(command: list[str], out: Path, rows: int | None) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    seconds = time.perf_counter() - started
    if rows is not None and rows != sum(pq.read_metadata(part).num_rows for part in out.glob("*.parquet")):
        raise SystemExit(f"{command} did not write {rows} rows")
    shutil.rmtree(out, ignore_errors=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    out, criteo = args.data / "out", functools.partial(criteo_data.table, seed=0)

    def made(name: str, make: Callable[[int], pa.Table], rows: int) -> str:
        if not (path := args.data / f"{name}-{rows}.csv").exists():
            pyarrow.csv.write_csv(make(rows), path, pyarrow.csv.WriteOptions(quoting_style="none"))
        return str(path)

    python, gdspipe = [sys.executable, "-c"], [sys.executable, "-m", "gdspipe"]
    ingest = [*gdspipe, "ingest", "--engine", "cpu", "--out", str(out)]
    contestants: list[tuple[str, list[str], int | None]] = []
    for columns, make, full in ((40, criteo, 4_000_000), (4, four_columns, 18_500_000)):
        path = made(str(columns), make, rows := int(full * args.scale))
        contestants += [
            (f"{columns} columns, gdspipe", [*ingest, path], rows),
            (f"{columns} columns, dask.dataframe", [*python, DASK, path, str(out)], rows),
            (f"{columns} columns, DuckDB", [*python, DUCKDB, path, str(out)], rows),
        ]
    contestants += [("gdspipe, 100 rows", [*ingest, made("40", criteo, 100)], 100)]
    contestants += [("gdspipe --help", [*gdspipe, "--help"], None)]
    print(f"{pa.cpu_count()} cores")
    rounds = [[timed(command, out, rows) for _, command, rows in contestants] for _ in range(args.runs)]
    for (name, _, _), times in zip(contestants, zip(*rounds, strict=True), strict=True):
        print(f"{name:28} {statistics.median(times):6.2f} s  ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
