"""Time whole processes on the CPU: CSV to Parquet against dask.dataframe and DuckDB, and gdspipe's start-up.

    python benchmarks/cpu.py DATA_DIR [--rows 4000000] [--runs 7]

The input is one Criteo-shaped CSV file with a header, 1 GB by default, in a warm page cache. Each figure is a median.
The tools take turns, so that a host whose speed drifts treats them alike. Each writes Snappy Parquet with all the
cores, and must write every row.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import criteo_data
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
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    large, tiny, out = args.data / f"{args.rows}.csv", args.data / "100.csv", args.data / "out"
    args.data.mkdir(parents=True, exist_ok=True)
    for path in (large, tiny):
        if not path.exists():
            options = pyarrow.csv.WriteOptions(quoting_style="none")
            pyarrow.csv.write_csv(criteo_data.table(int(path.stem), 0), path, options)

    python, gdspipe = [sys.executable, "-c"], [sys.executable, "-m", "gdspipe"]
    ingest = [*gdspipe, "ingest", "--engine", "cpu", "--out", str(out)]
    print(f"{large.stat().st_size / 1e9:.2f} GB of CSV, {pyarrow.cpu_count()} cores")
    contestants = (
        ("gdspipe", [*ingest, str(large)], args.rows),
        ("dask.dataframe", [*python, DASK, str(large), str(out)], args.rows),
        ("DuckDB", [*python, DUCKDB, str(large), str(out)], args.rows),
        ("gdspipe, 100 rows", [*ingest, str(tiny)], 100),
        ("gdspipe --help", [*gdspipe, "--help"], None),
    )
    rounds = [[timed(command, out, rows) for _, command, rows in contestants] for _ in range(args.runs)]
    for (name, _, _), times in zip(contestants, zip(*rounds, strict=True), strict=True):
        print(f"{name:18} {statistics.median(times):6.2f} s  ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
