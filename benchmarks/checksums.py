"""What checksums cost: the same ingest in turn with them, and with that work taken out.

`convert` and `recipe` read Criteo-shaped TSV. `copy` writes the most: Parquet whose text does not compress.
"""

import argparse
import io
import shutil
import statistics
import time
from pathlib import Path
from unittest import mock

import across
import criteo_data

import gdspipe
from gdspipe._runtime.cluster import start_local

RECIPE = Path(__file__).parents[1] / "pipelines/criteo.yaml"


def use_checksums(on: bool) -> None:
    mock.patch.stopall()
    if not on:
        mock.patch("gdspipe._store.local._SummedFile.write", io.FileIO.write).start()
        mock.patch("gdspipe._store.store.checksum", return_value="").start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--rows", type=int, default=250_000, help="in each file")
    parser.add_argument("--files", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    tsv, events, out = args.folder / "tsv", args.folder / "events", args.folder / "out"
    criteo_data.make(tsv, "tsv", args.files, args.rows, distinct=2)
    across.make_data(events, 4 * args.files * args.rows, 4 * args.files)
    jobs = {"convert": (tsv, {"header": False}), "recipe": (tsv, {"pipeline": RECIPE}), "copy": (events, {})}
    with start_local(args.engine, 1, small=False) as client:
        for job, (source, options) in jobs.items():
            seconds: dict[bool, list[float]] = {True: [], False: []}
            for on in [True] + [True, False, False, True] * ((args.rounds + 1) // 2):
                use_checksums(on)
                client.run(use_checksums, on)
                started = time.perf_counter()
                gdspipe.ingest(source, out, client, engine=args.engine, **options)
                seconds[on].append(time.perf_counter() - started)
                shutil.rmtree(out)
            del seconds[True][0]  # It warmed up.
            for on, times in seconds.items():
                middle = f"{statistics.median(times):.3f} s ({min(times):.3f} to {max(times):.3f})"
                print(f"{job}, {'with' if on else 'without'} checksums: {middle}", flush=True)


if __name__ == "__main__":
    main()
