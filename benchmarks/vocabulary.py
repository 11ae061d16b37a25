"""Fit `categorify` on 26 columns with 100 million distinct values between them, and check the ids.

    python benchmarks/vocabulary.py DATA_DIR [--distinct 100000000] [--gpu-memory 1GiB]

The second run has less memory than the counts take, and so keeps only the commonest values of each column.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from criteo_data import STRINGS, hexadecimal

import gdspipe
from gdspipe import ops
from gdspipe._runtime.cluster import start_local
from gdspipe._runtime.worker import why_no_gpu

FILES = 16


def column(place: int, ids: np.ndarray, values: int) -> pa.Array:
    return hexadecimal(ids + place * values, np.ones(len(ids), bool))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--distinct", type=int, default=100_000_000)
    parser.add_argument("--gpu-memory", default="1GiB")
    args = parser.parse_args()
    values = -(-args.distinct // len(STRINGS))
    common = values // 40
    ids = np.concatenate([np.arange(values), np.arange(common)])  # the first ones come twice
    args.data.mkdir(parents=True, exist_ok=True)

    def write(number: int) -> None:
        part = np.array_split(ids, FILES)[number]
        table = pa.table([column(place, part, values) for place in range(len(STRINGS))], STRINGS)
        pq.write_table(table, args.data / f"{number:02}.parquet")

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(FILES)))
    keys = column(0, np.arange(values), values).to_numpy(zero_copy_only=False).astype("S8")
    ranks = np.empty(values, np.int64)
    ranks[np.lexsort((keys, np.arange(values) >= common))] = np.arange(values)

    with start_local("cpu" if why_no_gpu() else "gpu", 1, small=False) as client:
        for memory, most in ((None, values + 2), (args.gpu_memory, common + 2)):
            with tempfile.TemporaryDirectory(dir=args.data.parent) as out:
                started, pipeline = time.perf_counter(), gdspipe.Pipeline([ops.Categorify("C*", max_size=most)])
                report = gdspipe.ingest(args.data, out, client, pipeline, gpu_memory=memory)
                seconds, sizes = time.perf_counter() - started, gdspipe.Pipeline.load(out).cardinalities
                assert sizes == dict.fromkeys(STRINGS, most), sizes
                expected = np.where(ranks + 2 < most, ranks + 2, 1)[ids]
                assert np.array_equal(pq.read_table(out, columns=["C1"])["C1"].to_numpy(), expected)
            print(
                f"{report['engine']}: {values * len(STRINGS):,} distinct values, {sum(sizes.values()):,} ids kept, "
                f"memory {memory or 'unlimited'}: fitted and written in {seconds:.1f} s"
            )


if __name__ == "__main__":
    main()
