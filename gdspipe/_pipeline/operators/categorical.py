"""Operators that turn values, or the items of lists, into ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa

from gdspipe._compute import Column, Compute
from gdspipe._compute.keys import check_key, item_keys, item_type
from gdspipe._pipeline import checks
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import OnColumns
from gdspipe._pipeline.steps import Batch, ColumnStep, Pending, Step
from gdspipe._stats.counts import ValueCounts

RESERVED_IDS = 2
_TOO_LARGE = "Give categorify a lower max_size or a higher min_count, or use hash_bucket."


def _keys(batch: Batch, name: str) -> tuple[Column, int]:
    return item_keys(batch.compute, batch.columns[name], batch.fields[name].type, batch.rows)


def _put_ids(batch: Batch, steps: Sequence[Step], columns: Sequence[Column]) -> None:
    for (field,), ids in zip((step.writes for step in steps), columns, strict=True):
        is_list = pa.types.is_list(field.type)
        batch.put(field, batch.compute.with_items(batch.columns[field.name], ids) if is_list else ids)


@dataclass(frozen=True)
class Hash(ColumnStep):
    buckets: int

    @classmethod
    def apply_all(cls, steps: Sequence[Self], batch: Batch) -> None:
        keys = [_keys(batch, step.reads[0])[0] for step in steps]
        _put_ids(batch, steps, batch.compute.buckets(keys, [step.buckets for step in steps]))


@dataclass(frozen=True)
class Encode(ColumnStep):
    key: str
    cardinality: int

    @classmethod
    def apply_all(cls, steps: Sequence[Self], batch: Batch) -> None:
        def review(name: str, count: int, nulls: int, unseen: int) -> None:
            batch.unseen[name] = unseen, count - nulls

        keys = {step.reads[0]: _keys(batch, step.reads[0]) for step in steps}
        tallies = batch.tallies([partial(review, name, count) for name, (_, count) in keys.items()])
        indexes = batch.tables([step.key for step in steps], _index)
        _put_ids(batch, steps, batch.compute.encode(indexes, [column for column, _ in keys.values()], tallies))


def _index(compute: Compute, vocabulary: pa.Table) -> Any:
    return compute.index(compute.from_host(vocabulary.select(["value"])).columns[0])


def _id_field(builder: Builder, name: str) -> pa.Field:
    dtype = builder.simple(name, pa.string())
    check_key(name, item_type(dtype))
    return pa.field(name, pa.list_(pa.int32()) if pa.types.is_list(dtype) else pa.int32())


@dataclass(frozen=True)
class HashBucket(OnColumns):
    """A stable hash modulo `buckets`, as int32. Null goes to bucket 0."""

    buckets: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(buckets=checks.whole(self.buckets, "buckets", 1, 2**31))

    def _bind(self, builder: Builder) -> None:
        for name in builder.expand(self.columns):
            builder.add(Hash((name,), (_id_field(builder, name),), self.buckets))


@dataclass(frozen=True)
class Categorify(OnColumns):
    """Fitted int32 ids: 0 for null, 1 for rare or unseen values, and 2 upwards by falling count, ties by value.

    `max_size` bounds the number of ids, 0 and 1 included.
    """

    min_count: int = 1
    max_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(min_count=checks.whole(self.min_count, "min_count", 1, 2**63 - 1))
        if self.max_size is not None:
            self._settle(max_size=checks.whole(self.max_size, "max_size", 3, 2**31))

    def _bind(self, builder: Builder) -> None:
        for place, name in enumerate(builder.expand(self.columns)):
            writes, key = (_id_field(builder, name),), builder.key(place)
            if found := builder.statistics.get(key):
                builder.add(Encode((name,), writes, key, found["values"] + RESERVED_IDS))
            else:
                most = (self.max_size or 2**63) - RESERVED_IDS
                counts = ValueCounts(name, builder.types[name], self.min_count, most, _TOO_LARGE)
                builder.add(Pending((name,), writes, key, counts))
