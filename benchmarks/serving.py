"""Time `Pipeline.transform` of one row of the Criteo recipe, for each kind of input.

    python benchmarks/serving.py [--rows 300000]

The recipe is fitted on made-up rows, on the CPU. A figure is the median of one call for each of 500 other rows.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import criteo_data
from contestants import RECIPE

import gdspipe

KINDS = {
    "dict": lambda row: row.to_pylist()[0],
    "Arrow table": lambda row: row.take([0]),
    "pandas frame": lambda row: row.to_pandas(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=300_000, help="to fit on")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        criteo_data.make(Path(folder, "in"), "tsv", 1, args.rows)
        gdspipe.ingest(Path(folder, "in"), Path(folder, "out"), pipeline=RECIPE, engine="cpu")
        fitted, rows = gdspipe.Pipeline.load(Path(folder, "out")), criteo_data.table(500, seed=1).drop_columns("label")
        for kind in args.kinds:
            times = []
            for request in [KINDS[kind](rows.slice(row, 1)) for row in range(len(rows))]:
                started = time.perf_counter()
                fitted.transform(request)
                times.append(time.perf_counter() - started)
            print(f"{kind:14}{1000 * statistics.median(times):6.2f} ms")


if __name__ == "__main__":
    main()
