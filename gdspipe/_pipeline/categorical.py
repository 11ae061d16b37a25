"""Operators that turn values, or the items of lists, into ids."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gdspipe._compute import Column, Compute
from gdspipe._pipeline import keys, operators
from gdspipe._pipeline.builder import Builder
from gdspipe._pipeline.steps import Batch, Pending, Step

RESERVED_IDS = 2


def keys_of(batch: Batch, name: str) -> tuple[Column, int]:
    """The values of a column, or all the items of its lists, as keys; and how many they are."""
    column, dtype, count = batch.columns[name], batch.fields[name].type, batch.rows
    if pa.types.is_list(dtype):
        column, count = batch.compute.items(column)
    return keys.as_keys(batch.compute, column, item_type(dtype)), count


def item_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if pa.types.is_list(dtype) else dtype


def _put_ids(batch: Batch, field: pa.Field, ids: Column) -> None:
    batch.put(field, batch.compute.with_items(batch.columns[field.name], ids) if pa.types.is_list(field.type) else ids)


@dataclass(frozen=True)
class Hash(Step):
    buckets: int

    def apply(self, batch: Batch) -> None:
        _put_ids(batch, self.writes[0], batch.compute.bucket(keys_of(batch, self.reads[0])[0], self.buckets))


@dataclass(frozen=True)
class Encode(Step):
    key: str
    cardinality: int

    def apply(self, batch: Batch) -> None:
        name = self.reads[0]
        values, count = keys_of(batch, name)

        def review(nulls: int, unseen: int) -> None:
            batch.unseen[name] = unseen, count - nulls

        _put_ids(
            batch, self.writes[0], batch.compute.encode(batch.table(self.key, _index), values, batch.tally(review))
        )


def _index(compute: Compute, vocabulary: pa.Table) -> Any:
    return compute.index(compute.from_host(vocabulary.select(["value"])).columns[0])


def _id_field(builder: Builder, name: str) -> pa.Field:
    dtype = builder.simple(name, pa.string())
    keys.check_key(name, item_type(dtype))
    return pa.field(name, pa.list_(pa.int32()) if pa.types.is_list(dtype) else pa.int32())


def bind_hash_bucket(builder: Builder, operator: operators.HashBucket) -> None:
    for name in builder.expand(operator.columns):
        builder.add(Hash((name,), (_id_field(builder, name),), operator.buckets))


def bind_categorify(builder: Builder, operator: operators.Categorify) -> None:
    for place, name in enumerate(builder.expand(operator.columns)):
        writes, key = (_id_field(builder, name),), builder.key(place)
        if found := builder.statistics.get(key):
            builder.add(Encode((name,), writes, key, found["values"] + RESERVED_IDS))
        else:
            builder.add(Pending((name,), writes, key, operator, keys.key_type(item_type(builder.types[name]))))
