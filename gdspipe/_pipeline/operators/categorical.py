"""Operators that turn values, or the items of lists, into ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa

from gdspipe._compute import Column, Compute
from gdspipe._compute.keys import check_key, item_keys, item_type, key_type
from gdspipe._compute.types import is_number
from gdspipe._errors import UsageError
from gdspipe._messages import listed
from gdspipe._pipeline import checks
from gdspipe._pipeline.batch import Batch
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.operators.base import OnColumns
from gdspipe._pipeline.steps import ColumnStep, Pending, Step
from gdspipe._stats.counts import ValueCounts

RESERVED_IDS = 2
_TOO_LARGE = "Give categorify a lower max_size or a higher min_count, or use hash_bucket."


def _keys(batch: Batch, name: str) -> tuple[Column, int]:
    return item_keys(batch.compute, batch.columns[name], batch.fields[name].type, batch.rows)


def _put_ids(batch: Batch, steps: Sequence[Step], columns: Sequence[Column]) -> None:
    compute = batch.compute
    for (field,), ids in zip((step.writes for step in steps), columns, strict=True):
        if field.type.num_fields:
            ids = compute.as_lists(compute.with_items(batch.columns[field.name], ids), field.type)
        batch.put(field, ids)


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
            batch.misses.unseen[name] = unseen, count - nulls

        keys = {step.reads[0]: _keys(batch, step.reads[0]) for step in steps}
        tallies = batch.tallies([partial(review, name, count) for name, (_, count) in keys.items()])
        indexes = batch.tables([step.key for step in steps], _index)
        _put_ids(batch, steps, batch.compute.encode(indexes, [column for column, _ in keys.values()], tallies))


def _index(compute: Compute, vocabulary: pa.Table) -> Any:
    return compute.index(compute.from_host(vocabulary.select(["value"])).columns[0])


def _id_field(builder: Builder, name: str) -> pa.Field:
    size, dtype = builder.list_size(name), builder.simple(name, pa.string())
    check_key(name, item_type(dtype))
    return pa.field(name, pa.list_(pa.int32(), size) if pa.types.is_list(dtype) else pa.int32())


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

    `max_size` bounds the number of ids, 0 and 1 included. With `shared`, the columns have one vocabulary.
    """

    min_count: int = 1
    max_size: int | None = None
    shared: bool = False
    _later = ("shared",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(min_count=checks.whole(self.min_count, "min_count", 1, 2**63 - 1))
        self._settle(shared=checks.flag(self.shared, "shared"))
        if self.max_size is not None:
            self._settle(max_size=checks.whole(self.max_size, "max_size", 3, 2**31))

    def _bind(self, builder: Builder) -> None:
        names = builder.expand(self.columns)
        for place, sharing in enumerate([names] if self.shared else [[name] for name in names]):
            writes, key = tuple(_id_field(builder, name) for name in sharing), builder.key(place)
            dtype = _shared_key_type({name: item_type(builder.types[name]) for name in sharing})
            if found := builder.statistics.get(key):
                for field in writes:
                    builder.add(Encode((field.name,), (field,), key, found["values"] + RESERVED_IDS))
            else:
                most = (self.max_size or 2**63) - RESERVED_IDS
                counts = ValueCounts(" and ".join(sharing), _TOO_LARGE, dtype, self.min_count, most)
                builder.add(Pending(tuple(sharing), writes, key, counts))


def _shared_key_type(dtypes: Mapping[str, pa.DataType]) -> pa.DataType:
    """Widths may differ. A time is keyed by the count of its unit, so it goes only with its own type."""
    kinds = {key_type(dtype) if is_number(dtype) else dtype: name for name, dtype in dtypes.items()}
    if len(kinds) > 1:
        found = listed(f"{name!r} is {dtypes[name]}" for name in kinds.values())
        raise UsageError(f"Columns that share a vocabulary need one type, but {found}. Cast them first.")
    return key_type(next(iter(kinds)))
