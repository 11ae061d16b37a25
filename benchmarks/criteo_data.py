"""Make Criteo-shaped data: a label, 13 integers and 26 hexadecimal strings, with nulls.

    python benchmarks/criteo_data.py DIR [--rows 100000] [--files 4] [--format parquet|tsv]

Values are skewed, and each column has about the cardinality and the share of nulls of its namesake in the click logs.
"""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

INTEGERS = [f"I{n}" for n in range(1, 14)]
STRINGS = [f"C{n}" for n in range(1, 27)]
NAMES = ["label", *INTEGERS, *STRINGS]
_LARGEST = [5e3, 2e5, 6e4, 900, 2e7, 4e5, 5e4, 6e3, 3e4, 11, 230, 4e3, 7e3]
_CARDINALITIES = [1460, 583, 1e7, 2.2e6, 305, 24, 12517, 633, 3, 93145, 5683, 8.3e6, 3194]
_CARDINALITIES += [27, 14992, 5.4e6, 10, 5652, 2173, 4, 7e6, 18, 15, 286181, 105, 142572]
_NULLS = [0.45, 0, 0.21, 0.22, 0.03, 0.22, 0.04, 0, 0.04, 0.45, 0.04, 0.76, 0.22]
_NULLS += [
    0,
    0,
    0.03,
    0.03,
    0,
    0.12,
    0,
    0,
    0,
    0,
    0,
    0.03,
    0,
    0,
    0,
    0.03,
    0,
    0,
    0.44,
    0.44,
    0.03,
    0.76,
    0,
    0.03,
    0.44,
    0.44,
]
_HEX = np.frombuffer("".join(f"{n:04x}" for n in range(65536)).encode(), np.uint32)


def hexadecimal(ids: np.ndarray, valid: np.ndarray) -> pa.Array:
    """Eight digits for each id, scrambled one to one."""
    mixed = ids[valid].astype(np.uint32) * np.uint32(2654435761)
    digits = np.stack([_HEX[mixed >> 16], _HEX[mixed & 65535]], axis=1)
    offsets = np.zeros(len(ids) + 1, np.int32)
    np.cumsum(valid * np.int32(8), out=offsets[1:])
    buffers = [np.packbits(valid, bitorder="little"), offsets, digits]
    return pa.Array.from_buffers(pa.string(), len(ids), [pa.py_buffer(buffer) for buffer in buffers])


def table(rows: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    columns = [pa.array((rng.random(rows, np.float32) < 0.25).astype(np.int64))]
    for name, most, nulls in zip(NAMES[1:], _LARGEST + _CARDINALITIES, _NULLS, strict=True):
        ids = np.exp(rng.random(rows, np.float32) * np.float32(np.log(most + 1))).astype(np.int64)
        valid = rng.random(rows, np.float32) >= nulls
        columns.append(pa.array(ids - 1 - (name == "I2"), mask=~valid) if name in INTEGERS else hexadecimal(ids, valid))
    return pa.table(columns, NAMES)


def write(data: pa.Table, path: Path) -> None:
    if path.suffix == ".parquet":
        pq.write_table(data, path)
    else:
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none", batch_size=65536)
        pyarrow.csv.write_csv(data, path, options)


def make(folder: Path, suffix: str, files: int, rows: int, distinct: int | None = None) -> None:
    """Files past the first `distinct` are copies of those, which is quicker and the same work to read."""
    folder.mkdir(parents=True, exist_ok=True)
    paths, distinct = [folder / f"day_{n:05}.{suffix}" for n in range(files)], min(files, distinct or files)

    def make_with_copies(number: int) -> None:
        write(table(rows, number), paths[number])
        for copy in paths[number + distinct :: distinct]:
            shutil.copyfile(paths[number], copy)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(make_with_copies, range(distinct)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=100_000, help="in each file")
    parser.add_argument("--files", type=int, default=4)
    parser.add_argument("--format", choices=["parquet", "tsv"], default="parquet")
    args = parser.parse_args()
    make(args.folder, args.format, args.files, args.rows)


if __name__ == "__main__":
    main()
