"""What checksums cost: the same ingest in turn with them, and with a CRC function that does nothing."""

import argparse
import shutil
import statistics
import time
from pathlib import Path

import criteo_data

import gdspipe
from gdspipe._runtime.cluster import start_local

RECIPE = Path(__file__).parents[1] / "pipelines/criteo.yaml"


def use_checksums(on: bool) -> None:
    from isal import isal_zlib

    from gdspipe._store import local

    local.crc32 = isal_zlib.crc32 if on else lambda data, crc: crc


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--rows", type=int, default=250_000, help="in each file")
    parser.add_argument("--files", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    source, out = args.folder / "tsv", args.folder / "out"
    criteo_data.make(source, "tsv", args.files, args.rows, distinct=2)
    with start_local(args.engine, 1, small=False) as client:
        for job, options in {"convert": {"header": False}, "recipe": {"pipeline": RECIPE}}.items():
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
