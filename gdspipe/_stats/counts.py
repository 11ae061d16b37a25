"""The most frequent values of a column, counted exactly."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import pyarrow as pa

from gdspipe._compute import Column, Compute
from gdspipe._compute.keys import item_keys, item_type, key_type
from gdspipe._frame import Frame
from gdspipe._model import JsonObject

_RANKING = (("count", "descending"), ("value", "ascending"))


@dataclass(frozen=True)
class ValueCounts:
    """See `gdspipe._stats.Statistic`. Its table has each `value` and its `count`, by falling count, ties by value."""

    column: str
    dtype: pa.DataType  # The items of lists are counted one by one.
    min_count: int
    most: int
    advice: str
    keyed: ClassVar[bool] = True

    @property
    def _schema(self) -> pa.Schema:
        return pa.schema([("value", key_type(item_type(self.dtype)))])

    @classmethod
    def observe(
        cls, compute: Compute, statistics: Sequence[Self], columns: Sequence[Column], rows: int
    ) -> Iterator[Frame | None]:
        for statistic, column in zip(statistics, columns, strict=True):
            keys, count = item_keys(compute, column, statistic.dtype, rows)
            state = compute.countable(Frame(statistic._schema, (keys,), count))
            yield state if state.num_rows else None

    def merge(self, compute: Compute, states: Sequence[Frame]) -> Frame:
        return compute.count(compute.concat(states))

    def reduce(self, compute: Compute, state: Frame) -> pa.Table:
        if self.min_count > 1:
            counts = compute.values(state.column("count"), pa.int64())
            state = compute.filter(state, compute.between(counts, self.min_count, 2**63 - 1))
        return _best(compute, state, self.most) if state.num_rows else state.schema.empty_table()

    def summarize(self, buckets: Sequence[pa.Table]) -> JsonObject:
        rows, size = sum(map(len, buckets)), sum(bucket["value"].nbytes for bucket in buckets)
        kept = min(rows, self.most)
        return {"column": self.column, "values": kept, "bytes": size * kept // max(rows, 1)}

    def table(self, compute: Compute, buckets: Sequence[pa.Table], memory: int) -> pa.Table:
        if len(buckets) == 1:
            return buckets[0]
        ranked, room = [self._schema.append(pa.field("count", pa.int64())).empty_table()], self.most
        # Finding a range costs a search of every bucket, so there are never very many ranges.
        for rows in _ranges(buckets, max(memory, self.summarize(buckets)["bytes"] // 256)) if buckets else ():
            ranked.append(_best(compute, compute.from_host(rows), room))
            if not (room := room - len(ranked[-1])):
                break
        return pa.concat_tables(ranked)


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
