"""The most frequent values of a column, counted exactly."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import pyarrow as pa

from gdspipe._compute import Compute
from gdspipe._compute.keys import as_keys
from gdspipe._errors import GdspipeError
from gdspipe._frame import Frame, empty_table
from gdspipe._model import JsonObject
from gdspipe._stats import Statistic

_RANKING = (("count", "descending"), ("value", "ascending"))


@dataclass(frozen=True)
class ValueCounts(Statistic[Frame]):
    """Its table has each `value` and its `count`, by falling count, ties by value."""

    dtype: pa.DataType  # of the keys
    min_count: int
    most: int
    is_counted = True

    @property
    def keys(self) -> int:
        return 1

    @cached_property
    def _schema(self) -> pa.Schema:
        return pa.schema([("value", self.dtype)])

    @classmethod
    def observe(cls, compute: Compute, statistics: Sequence[Self], frames: Sequence[Frame]) -> Iterator[Frame | None]:
        for statistic, frame in zip(statistics, frames, strict=True):
            keys = as_keys(compute, frame.columns[0], frame.schema.field(0).type)
            state = compute.countable(Frame(statistic._schema, (keys,), frame.num_rows))
            yield state if state.num_rows else None

    def merge(self, compute: Compute, states: Sequence[Frame]) -> Frame:
        return compute.count(compute.concat(states))

    def reduce(self, compute: Compute, state: Frame) -> pa.Table:
        if self.min_count > 1:
            counts = compute.values(state.column("count"), pa.int64())
            state = compute.filter(state, compute.between(counts, self.min_count, 2**63 - 1))
        return _best(compute, state, self.most) if state.num_rows else empty_table(state.schema)

    def summarize(self, buckets: Sequence[pa.Table]) -> JsonObject:
        rows, size = sum(map(len, buckets)), sum(bucket["value"].nbytes for bucket in buckets)
        kept = min(rows, self.most)
        return {"column": self.column, "values": kept, "bytes": size * kept // max(rows, 1)}

    def table(self, compute: Compute, buckets: Sequence[pa.Table], memory: int) -> pa.Table | None:
        if len(buckets) == 1:
            return buckets[0]
        ranked, room = [empty_table(self._schema.append(pa.field("count", pa.int64())))], self.most
        # Finding a range costs a search of every bucket, so there are never very many ranges.
        for rows in _ranges(buckets, max(memory, self.summarize(buckets)["bytes"] // 256)) if buckets else ():
            ranked.append(_best(compute, compute.from_host(rows), room))
            if not (room := room - len(ranked[-1])):
                break
        return pa.concat_tables(ranked)


@dataclass(frozen=True)
class Mode(ValueCounts):
    """The most frequent value, as a key; ties go to the least. Binary is stored as hexadecimal text."""

    min_count: int = 1
    most: int = 1

    def summarize(self, buckets: Sequence[pa.Table]) -> JsonObject:
        value = pa.concat_tables(buckets).sort_by(list(_RANKING))["value"][0].as_py()
        if value in (math.inf, -math.inf):
            raise GdspipeError(f"The most frequent value of {self.column!r} is {value}. {self.advice}")
        return {"column": self.column, "mode": value.hex() if isinstance(value, bytes) else value}

    def table(self, compute: Compute, buckets: Sequence[pa.Table], memory: int) -> None:
        return None


def _best(compute: Compute, counts: Frame, most: int) -> pa.Table:
    return compute.to_host(compute.slice(compute.sort(counts, _RANKING), 0, min(most, counts.num_rows)))


def _ranges(buckets: Sequence[pa.Table], size: int) -> Iterator[pa.Table]:
    """Cut ranked buckets into successive ranges of rank, of about `size` bytes each.

    A bucket is a sample by hash of all the values, so evenly spaced rows of one make even cuts of all.
    """

    def rank(bucket: pa.Table, row: int) -> tuple[int, Any]:
        return -bucket["count"][row].as_py(), bucket["value"][row].as_py()

    longest, starts = max(buckets, key=len), [0] * len(buckets)
    stride = max(1, len(longest) * size // sum(bucket.nbytes for bucket in buckets))
    for row in range(stride, len(longest), stride):
        stops = [bisect_left(range(len(bucket)), rank(longest, row), key=partial(rank, bucket)) for bucket in buckets]
        yield pa.concat_tables(bucket[start:stop] for bucket, start, stop in zip(buckets, starts, stops, strict=True))
        starts = stops
    yield pa.concat_tables(bucket[start:] for bucket, start in zip(buckets, starts, strict=True))
