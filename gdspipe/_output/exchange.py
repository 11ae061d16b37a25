"""Bring together the rows that have equal keys, through files in a folder that all workers share.

A writer orders its rows by bucket, which is a part of the key's hash. A reader takes a range of buckets from every
file. Only the files' names and sizes pass through the client, and the files outlive a worker that is lost.
"""

import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._compute.keys import hash_rows
from gdspipe._frame import Frame
from gdspipe._store import store

_BUCKET_BITS = 10
BUCKETS = 1 << _BUCKET_BITS


class Spill(NamedTuple):
    path: Path
    nbytes: int


def spill(folder: Path, table: pa.Table) -> Spill:
    store.write_table(path := folder / f"{uuid.uuid4().hex}.arrow", table)
    return Spill(path, table.nbytes)


def write_buckets(compute: Compute, frame: Frame, keys: int, folder: Path) -> Spill:
    """The first `keys` columns are the key. Buckets take the hash's top bits, since hash tables use the bottom ones."""
    buckets = hash_rows(compute, frame.columns[:keys]) >> np.uint64(64 - _BUCKET_BITS)
    frame = frame.with_column("bucket", pa.int16(), compute.column(buckets, None, pa.int16()))
    return spill(folder, compute.to_host(compute.sort(frame, [("bucket", "ascending")])))


def read_buckets(spills: Sequence[Spill], buckets: tuple[int, int], size: int) -> Iterator[pa.Table]:
    """The rows of a range of buckets, in tables of about that many bytes."""
    waiting: list[pa.RecordBatch] = []
    waiting_bytes = 0
    for number, file in enumerate(spills, 1):
        for batch in store.read_table(file.path).to_batches():
            start, stop = np.searchsorted(batch["bucket"].to_numpy(), np.array(buckets, np.int16))
            if start < stop:  # The rows are copied, so that thousands of files do not stay mapped.
                waiting.append(pa.concat_batches([batch.drop_columns("bucket").slice(start, stop - start)]))
                waiting_bytes += waiting[-1].nbytes
        if waiting and (waiting_bytes > size or number == len(spills)):
            yield pa.Table.from_batches(waiting)
            waiting, waiting_bytes = [], 0
