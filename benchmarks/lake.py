"""Read Criteo-shaped Parquet from MinIO on loopback, beside dask.dataframe with s3fs, and count the bytes downloaded.

    pip install s3fs
    python benchmarks/lake.py DATA_DIR /path/to/minio [--files 24] [--rows 1000000]

Every contestant decodes every column, on a warm cluster or Dask's threads. They take turns, and a figure is a median.
The bytes are those that MinIO itself says it has sent.
"""

import argparse
import contextlib
import functools
import os
import re
import shutil
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import criteo_data
import dask.dataframe as dd
import distributed
import pyarrow.parquet as pq
import s3fs

import gdspipe
from gdspipe import Pipeline, ops
from gdspipe._runtime.cluster import start_local

URL, KEY = "s3://lake/clicks", "benchmark"


@contextlib.contextmanager
def minio(program: Path, folder: Path) -> Iterator[Callable[[], int]]:
    """Yields a function that gives the bytes sent so far."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=KEY, AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(AWS_ENDPOINT_URL=f"http://{address}", AWS_METADATA_ENDPOINT=f"http://{address}")
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": KEY, "BROWSER": "off", "UPDATE": "off"}
    env = os.environ | {f"MINIO_{name}": value for name, value in settings.items()}

    def sent() -> int:
        with urllib.request.urlopen(f"http://{address}/minio/metrics/v3/api/requests") as reply:
            found = re.search(r"^minio_api_requests_traffic_sent_bytes\S* (\S+)", reply.read().decode(), re.M)
        return int(float(found[1])) if found else 0

    command = [program, "server", folder, "--address", address, "--quiet"]
    with subprocess.Popen(command, env=env | {"MINIO_PROMETHEUS_AUTH_TYPE": "public"}) as server:
        try:
            time.sleep(3)
            yield sent
        finally:
            server.kill()


def with_dask(scheduler: object) -> int:
    return dd.read_parquet(URL).map_partitions(len).compute(scheduler=scheduler).sum()


def race(contestants: dict[str, Callable[[], int]], rows: int, size: int, runs: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(runs + 1):
        for name, read in contestants.items():
            os.sync()  # One contestant's writing must not slow the next.
            started = time.perf_counter()
            assert read() == rows
            seconds[name].append(time.perf_counter() - started)
    for name, (_, *times) in seconds.items():
        middle = statistics.median(times)
        print(f"{name:36}{middle:6.2f} s ({min(times):.2f} to {max(times):.2f}), {size / middle / 1e9:.2f} GB/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("minio", type=Path)
    parser.add_argument("--files", type=int, default=24)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in each file")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--engine", default="cpu")
    args = parser.parse_args()
    local, caches = args.data / "clicks", args.data / "caches"
    criteo_data.make(local, "parquet", args.files, args.rows, distinct=2)
    size = sum(file.stat().st_size for file in local.iterdir())
    print(f"{size / 1e9:.2f} GB in {args.files} files, on {os.cpu_count()} cores")
    with (
        minio(args.minio, args.data / "store") as sent,
        start_local(args.engine, None, small=False) as client,
        distributed.Client(host="127.0.0.1", dashboard_address="127.0.0.1:0", set_as_default=False) as plain,
    ):
        (files := s3fs.S3FileSystem()).mkdirs("lake", exist_ok=True)
        files.put(f"{local}/", URL, recursive=True)
        ingest = functools.partial(gdspipe.ingest, client=client, engine=args.engine)
        fresh = (caches / str(number) for number in range(1000))
        contestants = {
            "dask.dataframe with s3fs, threads": lambda: with_dask("threads"),
            "dask.dataframe with s3fs, processes": lambda: with_dask(plain),
            "gdspipe, into an empty cache": lambda: ingest(URL, cache_dir=next(fresh)).rows_read,
            "gdspipe, with no --cache-dir": lambda: ingest(URL).rows_read,
            "gdspipe, from the cache": lambda: ingest(URL, cache_dir=caches / "0").rows_read,
            "gdspipe, from a local folder": lambda: ingest(local).rows_read,
        }
        race(contestants, args.files * args.rows, size, args.runs)

        before, pipeline = sent(), Pipeline([ops.Normalize("I*"), ops.Categorify(["C6", "C9"])])
        report = ingest(URL, args.data / "out", pipeline=pipeline, overwrite=True)
        print(f"A fit and its write: {report.bytes_read / size:.2f}x read, {(sent() - before) / size:.4f}x downloaded")
        footers = [pq.read_metadata(file) for file in local.iterdir()]
        groups = [footer.row_group(n) for footer in footers for n in range(footer.num_row_groups)]
        needed, before = sum(group.column(n).total_compressed_size for group in groups for n in (5, 20)), sent()
        ingest(URL, columns=[criteo_data.NAMES[n] for n in (5, 20)])
        print(f"2 of 40 columns: {(sent() - before) / needed:.3f}x their {needed / 1e6:.0f} MB downloaded")
    for folder in (caches, args.data / "out"):
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
