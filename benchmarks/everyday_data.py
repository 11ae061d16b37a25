"""Make files as other systems write them: taxi trips, web pages, click logs, embeddings and a very wide table.

    python benchmarks/everyday_data.py DATA_DIR [--scale 1]

Each job gets a folder of one file and its copies, about 25 GB in all at scale 1. The values are made up.
"""

import argparse
import gzip
import json
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import criteo_data
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet as pq

US_DATES = "%m/%d/%Y %I:%M:%S %p"
TIMES = ("pickup", "dropoff")
_VOCABULARY = 20_000


def trips(rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    pickups = np.datetime64("2024-01-01", "s") + rng.integers(365 * 86_400, size=rows)
    zones = pa.array([f"District {n}, Ward {n % 7}" for n in range(260)])
    return pa.table(
        {"vendor": rng.integers(1, 4, rows), "pickup": pickups, "dropoff": pickups + rng.integers(60, 4000, rows)}
        | {name: rng.exponential(9, rows).round(2) for name in ("distance", "fare", "tip", "tolls", "total")}
        | {f"{end}_{axis}": rng.uniform(40, 41, rows).round(6) for end in TIMES for axis in ("lat", "lon")}
        | {"zone": zones.take(rng.integers(len(zones), size=rows))}
    )


def trips_with_us_dates(rows: int) -> pa.Table:
    table = trips(rows)
    columns = {name: table[name] for name in table.column_names}
    return pa.table(columns | {name: pc.strftime(table[name], US_DATES) for name in TIMES})


def trips_with_tags(rows: int) -> pa.Table:
    words = pa.array(["app", "os"]).take(np.tile([0, 1], rows))
    return trips(rows).append_column("tags", pa.MapArray.from_arrays(np.arange(0, 2 * rows + 1, 2), words, words))


def documents(rows: int, words: int) -> pa.Table:
    """Texts of about so many words, with line ends, quotes, accents and a rare e-mail address."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("etaoinshrdlucmfwyp"), (_VOCABULARY, 8))
    vocabulary = ["".join(word[:size]) for word, size in zip(letters, rng.integers(2, 9, _VOCABULARY), strict=True)]
    vocabulary[30:35], vocabulary[15_000] = ["so.\n", '"so"', "déjà", "well,", "so.\n\n"], "info@example.com"
    ends = rng.integers(words // 8, 2 * words, rows).cumsum()
    ranks = (_VOCABULARY ** rng.random(ends[-1])).astype(np.int32) - 1  # Zipf's law
    texts = pc.binary_join(pa.ListArray.from_arrays(np.append(0, ends), pa.array(vocabulary).take(ranks)), " ")
    return pa.table({"id": rng.integers(2**62, size=rows), "score": rng.random(rows).round(4), "text": texts})


def reviews(rows: int) -> pa.Table:
    return pa.concat_tables([documents(rows // 10, words=100)] * 10)


def embeddings(rows: int) -> pa.Table:
    numbers = np.random.default_rng(0).standard_normal(768 * rows, np.float32)
    return pa.table({"id": np.arange(rows), "embedding": pa.FixedSizeListArray.from_arrays(numbers, 768)})


def wide(rows: int) -> pa.Table:
    numbers = np.random.default_rng(0).standard_normal((2000, rows), np.float32)
    return pa.table(list(numbers), [f"feature_{n}" for n in range(len(numbers))])


def write_csv(table: pa.Table, path: Path) -> None:
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(batch_size=1 << 16))


def write_tsv(table: pa.Table, path: Path) -> None:
    options = pyarrow.csv.WriteOptions(batch_size=1 << 16, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(table, path, options)


def write_jsonl(table: pa.Table, path: Path) -> None:
    with path.open("w") as file:
        for row in table.to_pylist():
            print(json.dumps({"text": row["text"], "meta": {"id": row["id"], "score": row["score"]}}), file=file)


@dataclass(frozen=True)
class Job:
    title: str
    suffix: str
    table: Callable[[int], pa.Table]
    rows: int  # in each file
    write: Callable[[pa.Table, Path], None] = pq.write_table
    files: int = 16


_clicks, _pages = partial(criteo_data.table, seed=0), partial(documents, words=400)
_write_int96 = partial(pq.write_table, use_deprecated_int96_timestamps=True)
_write_orc = partial(pyarrow.orc.write_table, compression="zstd")
JOBS = {
    "trips-csv": Job("Taxi trips, CSV", "csv", trips, 1_500_000, write_csv),
    "us-dates-csv": Job("The same with US dates", "csv", trips_with_us_dates, 500_000, write_csv),
    "reviews-csv": Job("One CSV with quoted line ends", "csv", reviews, 3_000_000, write_csv, files=1),
    "clicks-gzip": Job("Click logs, gzipped TSV", "tsv.gz", _clicks, 700_000, write_tsv),
    "one-gzip": Job("One gzipped TSV", "tsv.gz", _clicks, 2_000_000, write_tsv, files=1),
    "corpus-jsonl": Job("Web pages, JSON Lines", "jsonl", _pages, 70_000, write_jsonl),
    "corpus-zstd": Job("The same in zstd", "jsonl.zst", _pages, 70_000, write_jsonl),
    "corpus-regex": Job(
        "Web pages in Parquet, filtered by a regex",
        "parquet",
        _pages,
        70_000,
        partial(pq.write_table, row_group_size=10**4),
    ),
    "trips-parquet": Job("Taxi trips, Parquet", "parquet", trips, 3_000_000),
    "spark-int96": Job("The same with Spark's INT96 times", "parquet", trips, 3_000_000, _write_int96),
    "spark-map": Job("The same with a map", "parquet", trips_with_tags, 3_000_000),
    "trips-orc": Job("Taxi trips, ORC", "orc", trips, 3_000_000, _write_orc),
    "embeddings": Job("Embeddings of 768 floats", "parquet", embeddings, 60_000),
    "wide": Job("2,000 columns", "parquet", wide, 10_000, partial(pq.write_table, use_dictionary=False)),
}
_PACKERS = {".gz": partial(gzip.compress, compresslevel=1), ".zst": partial(pa.compress, codec="zstd")}


def make_job(data: Path, scale: float, name: str) -> None:
    """Beside the job's folder goes a JSON file with its rows, and its bytes before any gzip or zstd."""
    job, folder = JOBS[name], data / name
    folder.mkdir(parents=True, exist_ok=True)
    first, *copies = (folder / f"part-{number:02}.{job.suffix}" for number in range(job.files))
    packer, table = _PACKERS.get(first.suffix), job.table(max(100, int(job.rows * scale)))
    job.write(table, plain := first.with_suffix("") if packer else first)
    totals = {"bytes": job.files * plain.stat().st_size, "rows": job.files * len(table)}
    if packer:
        first.write_bytes(packer(plain.read_bytes()))
        plain.unlink()
    for copy in copies:
        shutil.copyfile(first, copy)
    folder.with_suffix(".json").write_text(json.dumps(totals))


def make(data: Path, names: Iterable[str], scale: float = 1) -> None:
    """Make the jobs that are not there yet."""
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(make_job, data, scale), (n for n in names if not (data / f"{n}.json").exists())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scale", type=float, default=1)
    args = parser.parse_args()
    make(args.data, JOBS, args.scale)
